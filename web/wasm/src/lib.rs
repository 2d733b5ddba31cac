//! The runtime as the npm package's worker calls it. Settings and results cross as JSON, in the shapes of `types.ts`.
#![cfg(target_family = "wasm")]

mod errors;
mod files;
mod guides;
mod model;
mod reply;
mod repository;
mod saved;
mod settings;
