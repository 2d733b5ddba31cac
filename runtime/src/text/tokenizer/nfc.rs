//! Unicode's composed normal form.

/// `None` means that the text is in that form already.
#[cfg(not(all(target_arch = "wasm32", target_os = "unknown")))]
pub fn compose(text: &str) -> Option<String> {
    use unicode_normalization::{UnicodeNormalization, is_nfc};

    (!is_nfc(text)).then(|| text.nfc().collect())
}

/// JavaScript has the tables already, and ours would add over 50 kB, gzipped, to a page's download.
#[cfg(all(target_arch = "wasm32", target_os = "unknown"))]
pub fn compose(text: &str) -> Option<String> {
    (!text.is_ascii()).then(|| js_sys::JsString::from(text).normalize("NFC").into())
}
