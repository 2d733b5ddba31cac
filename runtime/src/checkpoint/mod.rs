//! GGUF or safetensors files as keys and named tensors. What a key or a name means is for a family to say.

mod derived;
mod files;
mod fingerprint;
mod gguf;
mod naming;
mod rotation;
mod safetensors;
mod stored;
mod tensors;

pub(crate) use files::Files;
#[cfg(feature = "encoders")]
pub(crate) use files::read_safetensors;
pub(crate) use fingerprint::{Fingerprint, hash};
pub(crate) use naming::{Naming, layer_prefix};
use rotation::Rotations;
pub(crate) use stored::Stored;
use stored::StoredType;
pub(crate) use tensors::Tensors;

/// How much of a model's files is read before its weights are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    /// The headers, and the small tensors that a graph holds by value.
    ToRun,
    /// The headers. Zeros stand for the small tensors, so the graphs have the right sizes but must not run.
    ToMeasure,
}
