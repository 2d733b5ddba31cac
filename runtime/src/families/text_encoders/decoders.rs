//! Decoders as trunks: Qwen3-Embedding and Qwen3-Reranker, and EmbeddingGemma, which attends in both directions.

use super::{CLASSIFIER_OUTPUT, Trunk};
use crate::{
    Result,
    blocks::{Builder, FeedForward},
    checkpoint::Naming,
    families::{
        gemma3::{self, Gemma3},
        llama::Llama,
        qwen3,
        shared::{Architecture, Config, Gguf, Outline, names},
    },
    plan::{Function, Value},
};

/// The embedding of a checkpoint that was saved without an output matrix.
pub(super) const BARE_EMBEDDING: &str = "embed_tokens.weight";
/// Such a checkpoint lacks the prefix that the names of a whole model have.
const BARE_PREFIXES: &[(&str, &str)] =
    &[("embed_tokens.", "model.embed_tokens."), ("layers.", "model.layers."), ("norm.", "model.norm.")];

struct Qwen3(Llama);

impl Trunk for Qwen3 {
    fn outline(&self) -> Outline {
        self.0.outline()
    }

    fn is_causal(&self) -> bool {
        true
    }

    fn build(&self, model: &mut Builder) -> Result<Value> {
        let x = self.0.layers(model)?;
        self.0.decoder.norm.apply(model, "output_norm", x)
    }
}

struct Gemma {
    layers: Gemma3,
    is_causal: bool,
}

impl Gemma {
    /// A window that reaches both ways is as wide in all as the files say, so half of it lies on each side.
    fn new(mut layers: Gemma3, is_causal: bool) -> Box<Self> {
        if !is_causal {
            for attention in &mut layers.attention {
                attention.window = attention.window.map(|window| window / 2 + 1);
            }
        }
        Box::new(Self { layers, is_causal })
    }
}

impl Trunk for Gemma {
    fn outline(&self) -> Outline {
        self.layers.outline()
    }

    fn is_causal(&self) -> bool {
        self.is_causal
    }

    fn build(&self, model: &mut Builder) -> Result<Value> {
        let x = self.layers.layers(model)?;
        self.layers.decoder.norm.apply(model, "output_norm", x)
    }
}

pub(super) fn qwen3_from_gguf(file: &mut Gguf) -> Result<Box<dyn Trunk>> {
    let mlp = file.mlp(Function::Silu)?;
    Ok(Box::new(Qwen3(qwen3::from_gguf(file, FeedForward::Dense(mlp))?)))
}

pub(super) fn qwen3_from_config(config: &mut Config) -> Result<Box<dyn Trunk>> {
    let layers = qwen3::read_dense_config(config)?;
    config.tensors.set_naming(with_trunk_names(names::dense()))?;
    Ok(Box::new(Qwen3(layers)))
}

pub(super) fn gemma_from_gguf(file: &mut Gguf) -> Result<Box<dyn Trunk>> {
    file.keys.remove("attention.causal");
    Ok(Gemma::new(gemma3::read_gguf(file)?, false))
}

pub(super) fn gemma_from_config(config: &mut Config) -> Result<Box<dyn Trunk>> {
    const BIDIRECTIONAL: &str = "use_bidirectional_attention";
    let is_bidirectional = config.keys.get(BIDIRECTIONAL)?.unwrap_or(false);
    config.keys.remove(BIDIRECTIONAL);
    let layers = gemma3::read_config(config)?;
    config.tensors.set_naming(with_trunk_names(gemma3::naming()))?;
    Ok(Gemma::new(layers, !is_bidirectional))
}

fn with_trunk_names(naming: Naming) -> Naming {
    naming.unwrap_prefixes(BARE_PREFIXES).rename(&[(CLASSIFIER_OUTPUT, "score")])
}
