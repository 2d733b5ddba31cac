//! What a hub name means, and which files of its repository make up the model. It does no I/O.
#![cfg_attr(not(feature = "hub"), allow(dead_code, reason = "a browser fetches whole models only"))]

mod gguf_choice;
mod name;
mod selection;

pub(crate) use name::Name;
#[cfg(feature = "hub")]
pub(crate) use selection::Selection;
#[cfg(target_family = "wasm")]
pub(crate) use selection::{COMPANIONS, INDEX, WEIGHTS};
pub(crate) use selection::{FetchScope, select};
