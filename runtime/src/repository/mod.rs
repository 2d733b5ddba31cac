//! What a hub name means, what the hub's answers do, and which files of a repository make up the model. It does no I/O.
#![cfg_attr(not(feature = "hub"), allow(unused, reason = "a browser needs only some of it, and a local folder less"))]

mod answers;
mod gguf_choice;
mod gguf_file;
mod gguf_kind;
#[cfg(feature = "encoders")]
mod modules;
mod name;
#[cfg(feature = "encoders")]
mod projector;
mod selection;
#[cfg(test)]
mod tests;

pub(crate) use answers::{Inquiry, check_commit, check_hash, check_path, is_commit, keeps_changing, missing_file};
pub(crate) use gguf_choice::{likeliest_ggufs, model_tags};
#[cfg(target_family = "wasm")]
pub use gguf_file::shards_of;
pub(crate) use gguf_kind::is_projector_file;
#[cfg(all(feature = "encoders", target_family = "wasm"))]
pub(crate) use modules::{ADDED_TOKENS, ENCODER_COMPANIONS, VOCABULARY, module_files};
#[cfg(feature = "encoders")]
pub(crate) use modules::{INPUT_SETTINGS, MODEL_SETTINGS, MODULES, Module};
pub(crate) use name::{MAIN, Name, explain_absence, is_hub_address};
#[cfg(any(target_family = "wasm", test))]
pub(crate) use name::{is_download_url, is_plain_url};
#[cfg(feature = "encoders")]
pub(crate) use projector::projectors_for;
#[cfg(target_family = "wasm")]
pub(crate) use selection::{COMPANIONS, INDEX, WEIGHTS};
pub(crate) use selection::{FetchScope, Selection, Wanted, select, serves_only_images};
