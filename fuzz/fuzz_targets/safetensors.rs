//! The input is a byte that picks a miniature, and the header that its weights get.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [miniature, header @ ..] = input {
        tokmill_fuzz::folder(*miniature, "model.safetensors", header);
    }
});
