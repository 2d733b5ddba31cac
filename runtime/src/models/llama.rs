//! Llama, and what differs from it only in settings: Mistral, Qwen2, Qwen3 and Qwen3-MoE.

use super::{Builder, attention::attention, feed_forward::feed_forward};
use crate::Result;

pub(super) fn build(model: &mut Builder) -> Result<()> {
    let x = model.embed(1.0)?;
    let x = model.layers(x, |model, layer, x| {
        let normed = model.normed("attn_norm", x)?;
        let update = attention(model, normed, model.config.mixers[layer])?;
        let x = model.graph.residual(x + update);

        let normed = model.normed("ffn_norm", x)?;
        let update = feed_forward(model, normed)?;
        Ok(model.graph.residual(x + update))
    })?;
    model.norm_and_head("output_norm", x)
}
