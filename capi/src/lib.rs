//! The C library. Its doc comments become those of `include/tokmill.h`.
#![allow(non_camel_case_types, reason = "the constants are named as C spells them")]
#![allow(clippy::missing_safety_doc, reason = "each pointer is null, or is valid as the header describes")]

mod arguments;
mod chat;
mod encoders;
mod image;
mod model;
mod process;
mod progress;
mod status;
#[cfg(test)]
mod tests;

use std::ffi::c_char;

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
