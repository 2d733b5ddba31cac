//! GGUF or safetensors files as one neutral description.

pub(crate) mod gguf;
mod metadata;

pub(crate) use metadata::Metadata;
