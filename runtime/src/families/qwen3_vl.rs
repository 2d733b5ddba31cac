//! The text model of Qwen3-VL. It is Qwen3 with M-RoPE and DeepStack, neither of which changes anything for text.

use serde_json::json;

use super::{
    llama::Llama,
    qwen2_moe, qwen3,
    registry::Name,
    shared::{Architecture, Config, Decoder, Gguf, RopeKeys, m_rope, names},
};
use crate::{
    Result,
    blocks::{Axes, Experts, FeedForward, Sections},
    checkpoint::{Tensors, layer_prefix},
    plan::Function,
};

pub(super) const NAMES: &[Name] = &[
    Name::Gguf("qwen3vl", dense_from_gguf),
    Name::Gguf("qwen3vlmoe", moe_from_gguf),
    Name::ModelType("qwen3_vl", dense_from_config),
    Name::ModelType("qwen3_vl_moe", moe_from_config),
];

const DEFAULT_SECTIONS: Sections = Sections { row: 20, column: 20 };

fn for_images(mut model: Llama, sections: Sections, deepstack_layers: usize) -> Llama {
    model.ropes().for_each(|rope| rope.axes = Axes::Interleaved(sections));
    Llama { deepstack_layers, ..model }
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

fn from_gguf(file: &mut Gguf, feed_forward: FeedForward) -> Result<Llama> {
    let model = qwen3::from_gguf(file, feed_forward)?;
    let deepstack_layers = file.keys.get("n_deepstack_layers")?.unwrap_or(0);
    Ok(for_images(model, m_rope::from_gguf(file, DEFAULT_SECTIONS)?, deepstack_layers))
}

/// Each layer of the tower that DeepStack taps feeds one layer of the text model.
fn for_images_from_config(config: &Config, model: Llama) -> Result<Llama> {
    let mut tower = config.keys.nested("vision_config")?.unwrap_or_default();
    tower.set_defaults(&json!({ "depth": 27, "deepstack_visual_indexes": [8, 16, 24] }));
    let depth: usize = tower.require("depth")?;
    let tapped: Vec<usize> = tower.get("deepstack_visual_indexes")?.unwrap_or_default();
    let deepstack_layers = tapped.iter().filter(|&&layer| layer < depth).count();
    Ok(for_images(model, m_rope::from_config(config, DEFAULT_SECTIONS)?, deepstack_layers))
}

fn set_defaults(config: &mut Config) {
    config.set_defaults(&json!({ "max_position_embeddings": 128000, "rope_theta": 5e5 }));
}

fn dense_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    set_defaults(config);
    let model = qwen3::read_dense_config(config)?;
    Ok(Box::new(for_images_from_config(config, model)?))
}

fn moe_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    set_defaults(config);
    config.tensors.set_naming(names::with_experts())?;
    let decoder = config.decoder()?;
    let attention = vec![config.attention(&decoder, RopeKeys::FULL)?; decoder.layers];
    let experts = Experts { normalized: true, ..config.experts("moe_intermediate_size")? };
    transpose_experts(config.tensors, &decoder, experts.expert.width)?;
    let model = for_images_from_config(config, qwen3::qwen3(decoder, attention, FeedForward::Mixture(experts)))?;
    qwen2_moe::with_dense_layers_from_config(config, model)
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
