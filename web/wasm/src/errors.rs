//! Errors, warnings and panics, as JavaScript gets them.

use js_sys::{Function, Reflect};
use log::{LevelFilter, Log, Metadata, Record};
use send_wrapper::SendWrapper;
use serde::de::DeserializeOwned;
use tokmill::{Error, ErrorKind, unstable::web};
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

/// It is thrown as an `Error` with a `code`.
pub struct Thrown(Error);

pub type Result<T> = std::result::Result<T, Thrown>;

impl From<Error> for Thrown {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<Thrown> for JsValue {
    fn from(Thrown(error): Thrown) -> Self {
        let thrown = js_sys::Error::new(&error.to_string());
        _ = Reflect::set(&thrown, &"code".into(), &code(&error).into());
        thrown.into()
    }
}

pub fn code(error: &Error) -> &'static str {
    CODES.iter().find(|(kind, _)| *kind == error.kind()).map_or("internal", |(_, code)| code)
}

/// What reading `file` threw.
pub fn caught(file: &str, thrown: &JsValue) -> Error {
    let text =
        |key: &str| Reflect::get(thrown, &key.into()).ok().and_then(|value| value.as_string()).unwrap_or_default();
    let (code, message) = (text("code"), text("message"));
    match CODES.iter().find(|(_, known)| *known == code) {
        Some(&(kind, _)) => web::error(kind, message),
        None => web::error(ErrorKind::Io, format!("{file}: {message}")),
    }
}

pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|cause| Thrown(web::error(ErrorKind::InvalidInput, cause.to_string())))
}

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = console)]
    fn warn(message: &str);
}

struct Warnings;

impl Log for Warnings {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("tokmill")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            warn(&format!("tokmill: {}", record.args()));
        }
    }

    fn flush(&self) {}
}

/// A panic never settles the promise that it interrupts, so `on_panic` gets its message and must.
#[wasm_bindgen]
pub fn start(#[wasm_bindgen(unchecked_param_type = "(message: string) => void")] on_panic: Function) {
    let on_panic = SendWrapper::new(on_panic);
    std::panic::set_hook(Box::new(move |panic| _ = on_panic.call1(&JsValue::NULL, &panic.to_string().into())));
    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}
