//! The settings of M-RoPE, by which Qwen's models place the tokens of an image in two dimensions.
//!
//! transformers and llama.cpp interleave the axes of these families whatever `mrope_interleaved` says, and so do we.

use super::{Config, Gguf, RopeKeys};
use crate::{Result, blocks::Sections, error::bail, metadata::Metadata};

pub(crate) fn from_gguf(file: &Gguf, default: Sections) -> Result<Sections> {
    read(&file.keys, "rope.dimension_sections", default)
}

pub(crate) fn from_config(config: &Config, default: Sections) -> Result<Sections> {
    read(&config.rope_parameters(RopeKeys::FULL)?, "mrope_section", default)
}

/// Time has whatever the other two leave. GGUF adds a fourth section, which these models do not use.
fn read(keys: &Metadata, key: &str, default: Sections) -> Result<Sections> {
    match keys.get::<Vec<usize>>(key)?.unwrap_or_default()[..] {
        [] => Ok(default),
        [_time, row, column, ..] => Ok(Sections { row, column }),
        _ => bail!(InvalidModel, "{}: {key} does not list three axes", keys.origin),
    }
}
