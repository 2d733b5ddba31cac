//! Errors, warnings and panics, as JavaScript gets them.

use std::cell::OnceCell;

use js_sys::{Function, Object, Reflect};
use log::{LevelFilter, Log, Metadata, Record};
use send_wrapper::SendWrapper;
use serde::de::DeserializeOwned;
use tokmill::{Error, ErrorKind};
use wasm_bindgen::prelude::*;

const CODES: [(ErrorKind, &str); 10] = [
    (ErrorKind::NotFound, "not-found"),
    (ErrorKind::Io, "io"),
    (ErrorKind::Download, "download"),
    (ErrorKind::InvalidModel, "invalid-model"),
    (ErrorKind::Unsupported, "unsupported"),
    (ErrorKind::InvalidInput, "invalid-input"),
    (ErrorKind::Template, "template"),
    (ErrorKind::Unavailable, "unavailable"),
    (ErrorKind::Device, "device"),
    (ErrorKind::OutOfMemory, "out-of-memory"),
];

/// An error that reaches JavaScript as an `Error` with a `code`, and an `overflow` if a prompt does not fit.
pub struct Thrown(Error);

pub type Result<T> = std::result::Result<T, Thrown>;

impl From<Error> for Thrown {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<tokmill_protocols::Error> for Thrown {
    fn from(error: tokmill_protocols::Error) -> Self {
        Self(error.into())
    }
}

impl From<Thrown> for JsValue {
    fn from(Thrown(error): Thrown) -> Self {
        let thrown = js_sys::Error::new(&error.to_string());
        _ = Reflect::set(&thrown, &"code".into(), &code(&error).into());
        if let Some(overflow) = error.overflow() {
            let counts = Object::new();
            _ = Reflect::set(&counts, &"tokens".into(), &overflow.tokens.into());
            _ = Reflect::set(&counts, &"limit".into(), &overflow.limit.into());
            _ = Reflect::set(&thrown, &"overflow".into(), &counts);
        }
        thrown.into()
    }
}

pub fn code(error: &Error) -> &'static str {
    CODES.iter().find(|(kind, _)| *kind == error.kind()).map_or("internal", |(_, code)| code)
}

/// The error for what JavaScript threw while reading `file`. One with a `code` of ours keeps its kind and message.
pub fn caught(file: &str, thrown: &JsValue) -> Error {
    let text =
        |key: &str| Reflect::get(thrown, &key.into()).ok().and_then(|value| value.as_string()).unwrap_or_default();
    let code = text("code");
    let message = text("message");
    match CODES.iter().find(|(_, known)| *known == code) {
        Some(&(kind, _)) => Error::new(kind, message),
        None => Error::new(ErrorKind::Io, format!("{file}: {message}")),
    }
}

pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|cause| Thrown(Error::new(ErrorKind::InvalidInput, cause.to_string())))
}

thread_local! {
    /// A JavaScript function belongs to the thread that gave it.
    static ON_WARNING: OnceCell<Function> = const { OnceCell::new() };
}

struct Warnings;

impl Log for Warnings {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("tokmill")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            // Only the thread that has the function may touch JavaScript.
            let warn = |warn: &Function| warn.call1(&JsValue::NULL, &record.args().to_string().into());
            ON_WARNING.with(|on_warning| _ = on_warning.get().map(warn));
        }
    }

    fn flush(&self) {}
}

/// Sends the runtime's warnings to `on_warning`.
#[wasm_bindgen(js_name = warnThrough)]
pub fn warn_through(#[wasm_bindgen(unchecked_param_type = "(message: string) => void")] on_warning: Function) {
    ON_WARNING.with(|slot| _ = slot.set(on_warning));
    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

/// Sets up panics. A panic never settles the promise that it interrupts, so `on_panic` must do that.
#[wasm_bindgen]
pub fn start(#[wasm_bindgen(unchecked_param_type = "(message: string) => void")] on_panic: Function) {
    let on_panic = SendWrapper::new(on_panic);
    std::panic::set_hook(Box::new(move |panic| {
        let is_first_thread = on_panic.valid();
        if is_first_thread {
            _ = on_panic.call1(&JsValue::NULL, &panic.to_string().into());
        } else {
            tokmill::browser::report_thread_failure(panic.to_string());
        }
    }));
}
