//! What a hub name means, and which files of its repository make up the model. It does no I/O.
#![cfg_attr(not(feature = "hub"), allow(unused, reason = "a browser needs only some of it, and a local folder less"))]

mod gguf_choice;
mod gguf_file;
mod gguf_kind;
mod name;
mod selection;
#[cfg(test)]
mod tests;

pub(crate) use gguf_choice::likeliest_ggufs;
pub(crate) use name::{MAIN, Name};
#[cfg(target_family = "wasm")]
pub(crate) use selection::{COMPANIONS, INDEX, WEIGHTS};
pub(crate) use selection::{FetchScope, Selection, Wanted, select};
