//! What `web/wasm` and `web/encoders` share. Its items with `#[wasm_bindgen]` are exports of both modules.
#![cfg(target_family = "wasm")]
#![allow(missing_docs, reason = "only those two crates use it")]

pub mod devices;
pub mod errors;
pub mod files;
mod hub;
mod repository;
pub mod settings;
#[cfg(not(feature = "wgpu"))]
mod threads;
