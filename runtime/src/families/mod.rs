//! The model families, with one module each.
//!
//! A family's module owns its names in both formats, its defaults, its tensor names and conventions, and its graph.
//! It knows nothing of devices or weight types. `docs/models.md` says how to add one.

mod blueprint;
mod registry;
mod shared;
#[cfg(feature = "encoders")]
mod text_encoders;
#[cfg(feature = "encoders")]
pub(crate) mod towers;

pub(crate) use blueprint::{Blueprint, Description};
#[cfg(feature = "encoders")]
pub use text_encoders::Task;
#[cfg(feature = "encoders")]
pub(crate) use text_encoders::{
    EMBEDDING_GEMMA, EncoderBlueprint, EncoderShape, PLACES, POOLED, QWEN3, RESULT, read_modules,
};

/// Declares each family's module, and lists its `NAMES` in `FAMILIES`.
macro_rules! families {
    ($($family:ident,)+) => {
        $(mod $family;)+
        const FAMILIES: &[&[registry::Name]] = &[$($family::NAMES),+];
    };
}

families! {
    flash_next,
    gemma3,
    gemma4,
    gpt_oss,
    granite,
    lfm2,
    llama,
    ministral3,
    mixtral,
    phi3,
    qwen2,
    qwen2_moe,
    qwen3,
    qwen3_vl,
    qwen35,
    smollm3,
}
