//! The text model of Qwen3-VL. It is Qwen3, since M-RoPE gives text the same position on each of its axes.

use serde_json::json;

use super::{
    qwen2_moe, qwen3,
    registry::Name,
    shared::{Architecture, Config, Decoder, RopeKeys, names},
};
use crate::{
    Result,
    blocks::{Experts, FeedForward},
    checkpoint::{Tensors, layer_prefix},
};

pub(super) const NAMES: &[Name] = &[
    Name::Gguf("qwen3vl", qwen3::dense_from_gguf),
    Name::Gguf("qwen3vlmoe", qwen3::moe_from_gguf),
    Name::ModelType("qwen3_vl", dense_from_config),
    Name::ModelType("qwen3_vl_moe", moe_from_config),
];

fn set_defaults(config: &mut Config) {
    config.set_defaults(&json!({ "max_position_embeddings": 128000, "rope_theta": 5e5 }));
}

fn dense_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    set_defaults(config);
    qwen3::dense_from_config(config)
}

fn moe_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    set_defaults(config);
    config.tensors.set_naming(names::with_experts())?;
    let decoder = config.decoder()?;
    let attention = vec![config.attention(&decoder, RopeKeys::FULL)?; decoder.layers];
    let experts = Experts { normalized: true, ..config.experts("moe_intermediate_size")? };
    transpose_experts(config.tensors, &decoder, experts.expert.width)?;
    qwen2_moe::with_dense_layers_from_config(config, qwen3::qwen3(decoder, attention, FeedForward::Mixture(experts)))
}

/// The released checkpoints store each expert's matrices with a row for each input, and transformers 5 with one for
/// each output. Gate and up together are square only if down is not, so the two show which it is.
fn transpose_experts(tensors: &mut Tensors, decoder: &Decoder, inner: usize) -> Result<()> {
    for layer in 0..decoder.layers {
        let names = ["ffn_gate_up_exps.weight", "ffn_down_exps.weight"].map(|name| layer_prefix(layer) + name);
        let lacks_width = |name: &String, width: usize| {
            tensors.shape(name).is_some_and(|shape| shape.last() != Some(&(width as u64)))
        };
        if !lacks_width(&names[0], decoder.width) && !lacks_width(&names[1], inner) {
            continue;
        }
        for name in &names {
            if let Some(stored) = tensors.take(name) {
                tensors.put(name, stored.transposed()?);
            }
        }
    }
    Ok(())
}
