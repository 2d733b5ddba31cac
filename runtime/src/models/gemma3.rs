//! Gemma 3's text model: a scaled embedding, and a norm after each block as well as before it.

use super::{Builder, attention::attention, feed_forward::mlp};
use crate::Result;

pub(super) fn build(model: &mut Builder) -> Result<()> {
    let x = model.embed((model.config.width as f32).sqrt())?;
    let x = model.layers(x, |model, layer, x| {
        let normed = model.normed("attn_norm", x)?;
        let update = attention(model, normed, model.config.mixers[layer])?;
        let update = model.norm("post_attention_norm", update)?;
        let x = model.graph.residual(x + update);

        let normed = model.normed("ffn_norm", x)?;
        let update = mlp(model, normed, "", model.config.ffn_width, None)?;
        let update = model.norm("post_ffw_norm", update)?;
        Ok(model.graph.residual(x + update))
    })?;
    model.norm_and_head("output_norm", x)
}
