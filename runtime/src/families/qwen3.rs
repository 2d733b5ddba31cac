//! Qwen3, its MoE form and Bonsai: Llama's graph with a norm on each head of the queries and the keys.

use serde_json::json;

use super::{
    llama::Llama,
    qwen2, qwen2_moe,
    registry::Name,
    shared::{Architecture, Config, Decoder, Gguf, names},
};
use crate::{
    Result,
    blocks::{Attention, FeedForward},
    plan::{Function, Pairing},
};

pub(super) const NAMES: &[Name] = &[
    Name::Gguf("qwen3", dense_from_gguf),
    Name::Gguf("qwen3moe", moe_from_gguf),
    Name::ModelType("qwen3", dense_from_config),
    Name::ModelType("qwen3_moe", moe_from_config),
];

pub(super) fn qwen3(decoder: Decoder, mut attention: Vec<Attention>, feed_forward: FeedForward) -> Llama {
    for layer in &mut attention {
        layer.head_norm = Some(decoder.norm);
    }
    Llama::new(decoder, attention, feed_forward)
}

fn dense_from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    let mlp = file.mlp(Function::Silu)?;
    Ok(Box::new(from_gguf(file, FeedForward::Dense(mlp))?))
}

fn moe_from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    let experts = file.experts("expert_feed_forward_length", Function::Silu)?;
    let model = from_gguf(file, FeedForward::Mixture(experts))?;
    qwen2_moe::with_dense_layers_from_gguf(file, model)
}

pub(super) fn from_gguf(file: &mut Gguf, feed_forward: FeedForward) -> Result<Llama> {
    let decoder = file.decoder()?;
    let attention = file.attention(&decoder, Pairing::Halves)?;
    let attention = file.with_windows(attention, decoder.layers)?;
    Ok(qwen3(decoder, attention, feed_forward))
}

fn dense_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    Ok(Box::new(read_dense_config(config)?))
}

pub(super) fn read_dense_config(config: &mut Config) -> Result<Llama> {
    config.set_defaults(&json!({ "max_position_embeddings": 32768, "sliding_window": 4096, "head_dim": 128 }));
    config.tensors.set_naming(names::dense())?;
    let decoder = config.decoder()?;
    let attention = qwen2::attention_by_layer(config, &decoder)?;
    let mlp = config.mlp("intermediate_size")?;
    Ok(qwen3(decoder, attention, FeedForward::Dense(mlp)))
}

fn moe_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    config.set_defaults(&json!({ "max_position_embeddings": 32768, "sliding_window": 4096 }));
    config.tensors.set_naming(names::with_experts())?;
    let decoder = config.decoder()?;
    let attention = config.with_windows(&decoder, config.window_if_enabled()?, vec![true; decoder.layers])?;
    let experts = config.experts("moe_intermediate_size")?;
    qwen2_moe::with_dense_layers_from_config(config, qwen3(decoder, attention, FeedForward::Mixture(experts)))
}
