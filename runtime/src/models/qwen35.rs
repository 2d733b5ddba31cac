//! Qwen3.5, its MoE form and Bonsai 2: GatedDeltaNet layers, with gated attention in every few.

use super::{Builder, attention::attention, delta::gated_delta_net, feed_forward::feed_forward};
use crate::{
    Result,
    checkpoint::Mixer,
    plan::{Expr, HIDDEN, Value},
};

pub(super) fn build(model: &mut Builder) -> Result<()> {
    let x = model.embed(1.0)?;
    let x = model.layers(x, |model, index, x| layer(model, x, model.config.mixers[index]))?;
    model.norm_and_head("output_norm", x)
}

/// From the hidden state at one position and the token at the next, predicts the token after that.
pub(super) fn build_mtp(model: &mut Builder) -> Result<()> {
    let width = model.config.width;
    model.graph.layer = Some(model.config.mixers.len());
    let (embedded, hidden) = (model.embed(1.0)?, model.graph.input(HIDDEN, width));
    let (embedded, hidden) = (model.normed("nextn.enorm", embedded)?, model.normed("nextn.hnorm", hidden)?);
    let joined = model.graph.map(Expr::Join(embedded.into(), hidden.into()));
    let x = model.project("nextn.eh_proj", joined, width)?;
    let x = layer(model, x, Mixer::Attention)?;
    if model.has("nextn.shared_head_norm") {
        return model.norm_and_head("nextn.shared_head_norm", x);
    }
    model.graph.layer = None;
    model.norm_and_head("output_norm", x)
}

fn layer(model: &mut Builder, x: Value, mixer: Mixer) -> Result<Value> {
    let normed = model.normed("attn_norm", x)?;
    let update = mix(model, normed, mixer)?;
    let x = model.graph.residual(x + update);

    let normed = model.normed("post_attention_norm", x)?;
    let update = feed_forward(model, normed)?;
    Ok(model.graph.residual(x + update))
}

pub(super) fn mix(model: &mut Builder, x: Value, mixer: Mixer) -> Result<Value> {
    match model.config.delta.filter(|_| mixer == Mixer::Delta) {
        Some(shape) => gated_delta_net(model, x, shape),
        None => attention(model, x, mixer),
    }
}
