//! The GatedDeltaNet block.

use super::Builder;
use crate::{
    Result,
    checkpoint::Delta,
    plan::{DeltaShape, KeySharing, Value},
};

pub(super) fn gated_delta_net(model: &mut Builder, x: Value, shape: Delta) -> Result<Value> {
    let Delta { key_heads, value_heads, key_width, value_width, .. } = shape;
    let inner = value_heads * value_width;
    let parts = [("attn_qkv", 2 * key_heads * key_width + inner), ("attn_gate", inner)];
    let [qkv, z] = model.project_each("attn_qkv_gate", parts, x, None)?;
    let parts = [("ssm_beta", value_heads), ("ssm_alpha", value_heads)];
    let [beta, alpha] = model.project_each("ssm_beta_alpha", parts, x, None)?;

    // Early in a sequence the output hangs on the sign of q · k, which rounding to f16 would flip now and then.
    let qkv = model.graph.precise(qkv);
    let qkv = model.conv("ssm_conv1d", qkv, shape.taps, 1)?;
    let qkv = model.graph.precise(qkv);
    let (rates, biases) = (model.vector("ssm_a", &[value_heads])?, model.vector("ssm_dt.bias", &[value_heads])?);
    let constants = rates.into_iter().zip(biases).flat_map(|(rate, bias)| [rate, bias]).collect();
    let sharing = if shape.tiled { KeySharing::Tiled } else { KeySharing::Grouped };
    let heads = DeltaShape { key_heads, value_heads, key_width, value_width, sharing };
    let mixed = model.graph.delta(qkv, [alpha, beta], constants, heads);

    let heads = match model.is_regrouped("ssm_out") {
        true => vec![(key_heads, value_width), (value_heads / key_heads, key_heads * value_width), (value_width, 1)],
        false => vec![(inner, 1)],
    };
    let normed = model.group_norm("ssm_norm", mixed.view(0, &heads), value_width, value_width)?;
    let gated = model.graph.map(normed * shape.gate.of(z.view(0, &heads)));
    model.project("ssm_out", gated, x.width)
}
