//! A portable LLM runtime.

mod checkpoint;
mod error;
#[cfg(feature = "hub")]
mod hub;
mod source;
mod text;

pub use error::{Error, ErrorKind, Result};
