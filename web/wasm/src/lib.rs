//! The runtime as the npm package's worker calls it. Settings and results cross as JSON, in the shapes of `types.ts`.
#![cfg(target_family = "wasm")]

#[path = "../../glue/src/check_whole.rs"]
mod check_whole;
mod guides;
mod model;
mod reply;
mod saved;
mod vision;
