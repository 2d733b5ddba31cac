//! Embedders, rerankers and vision towers, as `web/src/worker/encoders` calls them.
#![cfg(target_family = "wasm")]

#[path = "../../glue/src/check_whole.rs"]
mod check_whole;
mod texts;
mod tower;
