//! Qwen1.5-MoE and Qwen2-MoE: Qwen2 with routed experts, whose weights need not sum to 1, and a shared one.

use serde_json::json;

use super::{
    llama::Llama,
    registry::Name,
    shared::{Architecture, Config, Gguf, limits::*, names},
};
use crate::{
    Result,
    blocks::{FeedForward, Mlp, SharedExpert},
    checkpoint::layer_prefix,
    plan::{Function, Pairing},
};

pub(super) const NAMES: &[Name] = &[Name::Gguf("qwen2moe", from_gguf), Name::ModelType("qwen2_moe", from_config)];

fn from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    let decoder = file.decoder()?;
    let attention = file.attention(&decoder, Pairing::Halves)?;
    let attention = file.with_windows(attention, decoder.layers)?;
    let mut experts = file.experts("expert_feed_forward_length", Function::Silu)?;
    experts.normalized = file.keys.get("expert_weights_norm")?.unwrap_or(false);
    experts.shared = Some(shared_expert_from_gguf(file)?);
    with_dense_layers_from_gguf(file, Llama::new(decoder, attention, FeedForward::Mixture(experts)))
}

/// Only their tensors show which layers have no experts.
pub(super) fn with_dense_layers_from_gguf(file: &Gguf, mut model: Llama) -> Result<Box<dyn Architecture>> {
    for (layer, feed_forward) in model.feed_forward.iter_mut().enumerate() {
        if file.tensors.has(&(layer_prefix(layer) + "ffn_down.weight")) {
            *feed_forward = FeedForward::Dense(file.mlp(Function::Silu)?);
        }
    }
    Ok(Box::new(model))
}

pub(super) fn shared_expert_from_gguf(file: &Gguf) -> Result<SharedExpert> {
    let width = file.size_or_width_of("expert_shared_feed_forward_length", "ffn_down_shexp")?;
    Ok(SharedExpert { mlp: Mlp::new(width, Function::Silu), is_weighed: true })
}

fn from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    config.set_defaults(&json!({ "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28 }));
    config.tensors.set_naming(names::with_experts())?;
    let decoder = config.decoder()?;
    // Unlike Qwen2, it has its window in every other one of the first layers.
    let window_layers: usize = config.keys.require("max_window_layers")?;
    let slides = (0..decoder.layers).map(|layer| layer.is_multiple_of(2) && layer < window_layers).collect();
    let attention = config.with_windows(&decoder, config.window_if_enabled()?, slides)?;
    let mut experts = config.experts("moe_intermediate_size")?;
    experts.shared = Some(shared_expert_from_config(config)?);
    with_dense_layers_from_config(config, Llama::new(decoder, attention, FeedForward::Mixture(experts)))
}

/// Experts are in the last of every few layers, unless that one is listed as dense.
pub(super) fn with_dense_layers_from_config(config: &mut Config, mut model: Llama) -> Result<Box<dyn Architecture>> {
    const LISTED: &str = "mlp_only_layers";
    const INTERVAL: &str = "decoder_sparse_step";
    let listed: Vec<usize> = config.keys.get(LISTED)?.unwrap_or_default();
    let interval = config.keys.size_or(INTERVAL, MAX_LAYERS, 1)?;
    for (layer, feed_forward) in model.feed_forward.iter_mut().enumerate() {
        if listed.contains(&layer) || !(layer + 1).is_multiple_of(interval) {
            *feed_forward = FeedForward::Dense(config.mlp("intermediate_size")?);
        }
    }
    config.keys.remove(LISTED);
    config.keys.remove(INTERVAL);
    Ok(Box::new(model))
}

pub(super) fn shared_expert_from_config(config: &Config) -> Result<SharedExpert> {
    Ok(SharedExpert { mlp: config.mlp("shared_expert_intermediate_size")?, is_weighed: true })
}
