//! Embedders, rerankers and vision towers, as `web/src/worker/encoders` calls them.
#![cfg(target_family = "wasm")]

mod texts;
mod tower;
