//! Qwen2 and Qwen2.5: Llama's graph with biases on Q, K and V, and perhaps a window in the later layers.

use serde_json::json;

use super::{
    llama::Llama,
    registry::Name,
    shared::{Architecture, Config, Decoder, Gguf, names},
};
use crate::{
    Result,
    blocks::{Attention, FeedForward},
    plan::{Function, Pairing},
};

pub(super) const NAMES: &[Name] = &[Name::Gguf("qwen2", from_gguf), Name::ModelType("qwen2", from_config)];

const DEFAULT_FULL_LAYERS: i64 = 28;

fn from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    let decoder = file.decoder()?;
    let attention = file.attention(&decoder, Pairing::Halves)?;
    let attention = file.with_windows(attention, decoder.layers)?;
    let feed_forward = FeedForward::Dense(file.mlp(Function::Silu)?);
    Ok(Box::new(Llama::new(decoder, attention, feed_forward)))
}

fn from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    config.set_defaults(&json!({ "max_position_embeddings": 32768, "sliding_window": 4096 }));
    config.tensors.set_naming(names::dense())?;
    let decoder = config.decoder()?;
    let attention = attention_by_layer(config, &decoder)?;
    let feed_forward = FeedForward::Dense(config.mlp("intermediate_size")?);
    Ok(Box::new(Llama::new(decoder, attention, feed_forward)))
}

/// Despite its name, `max_window_layers` counts the first layers, which have no window.
pub(super) fn attention_by_layer(config: &Config, decoder: &Decoder) -> Result<Vec<Attention>> {
    let full_layers = config.keys.get("max_window_layers")?.unwrap_or(DEFAULT_FULL_LAYERS);
    let slides = (0..decoder.layers).map(|layer| layer as i64 >= full_layers).collect();
    config.with_windows(decoder, config.window_if_enabled()?, slides)
}
