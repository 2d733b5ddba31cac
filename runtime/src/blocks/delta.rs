//! The GatedDeltaNet block, and what it shares with Mamba-2.

use std::sync::Arc;

use super::{Builder, Convolution, MatrixRole, RmsNorm};
use crate::{
    Result,
    error::ensure,
    plan::{DeltaShape, Function, Update, Value, View},
};

/// The kernels take a key head's elements this many at a time.
pub(super) const KEY_WIDTH_MULTIPLE: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct GatedDeltaNet {
    pub shape: DeltaShape,
    /// The taps of the convolution before the recurrence.
    pub taps: usize,
    /// Norms each head's output, before its gate.
    pub norm: RmsNorm,
    pub gate: Function,
    /// Whether the recurrence has its value heads tiled, while the output matrix reads them grouped by key head.
    pub regroups_heads: bool,
}

impl GatedDeltaNet {
    pub fn check(&self) -> Result<()> {
        check_shape(self.shape)
    }

    pub fn apply(&self, model: &mut Builder, x: Value) -> Result<Value> {
        let DeltaShape { key_heads, value_heads, key_width, value_width, .. } = self.shape;
        let key_rows = key_heads * key_width;
        let value_rows = value_heads * value_width;
        let parts = [("attn_qkv", 2 * key_rows + value_rows), ("attn_gate", value_rows)];
        let [qkv, z] = model.project_each(MatrixRole::Ordinary, "attn_qkv_gate", parts, x)?;
        let parts = [("ssm_beta", value_heads), ("ssm_alpha", value_heads)];
        let [beta, alpha] = model.project_each(MatrixRole::Ordinary, "ssm_beta_alpha", parts, x)?;

        // Early in a sequence the output depends on the sign of q · k, which rounding to f16 would sometimes flip.
        let qkv = model.graph.precise(qkv);
        let convolution = Convolution { taps: self.taps, dilation: 1, activation: Some(Function::Silu) };
        let qkv = convolution.apply(model, "ssm_conv1d", qkv)?;
        let qkv = model.graph.precise(qkv);

        let constants = decay_constants(model, value_heads)?;
        let mixed = model.graph.delta(qkv, alpha, Update::Corrective { beta }, constants, self.shape);

        let mixed = self.in_output_order(mixed);
        let normed = self.norm.formula_by_group(model, "ssm_norm", mixed, value_width, value_width)?;
        let gated = model.graph.map(normed * self.gate.of(self.in_output_order(z)));
        model.project("ssm_out", gated, x.width)
    }

    /// The value heads of `x`, in the order in which the output matrix reads them.
    fn in_output_order(&self, x: Value) -> View {
        if !self.regroups_heads {
            return x.into();
        }
        let DeltaShape { key_heads, value_heads, value_width, .. } = self.shape;
        let tiles = value_heads / key_heads;
        x.view(0, &[(key_heads, value_width), (tiles, key_heads * value_width), (value_width, 1)])
    }
}

pub(super) fn check_shape(shape: DeltaShape) -> Result<()> {
    let DeltaShape { key_heads, value_heads, key_width, value_width, .. } = shape;
    let divides = value_heads.is_multiple_of(key_heads);
    ensure!(divides, InvalidModel, "{value_heads} value heads cannot share {key_heads} key heads");
    let supported =
        key_width.is_multiple_of(KEY_WIDTH_MULTIPLE) && (1..=DeltaShape::MAX_HEAD_WIDTH).contains(&value_width);
    ensure!(supported, Unsupported, "recurrent heads of {key_width} by {value_width} are not supported");
    Ok(())
}

/// For each value head, its decay rate and the bias of its alpha.
pub(super) fn decay_constants(model: &mut Builder, heads: usize) -> Result<Arc<[f32]>> {
    let rates = model.vector("ssm_a", &[heads])?;
    let biases = model.vector("ssm_dt.bias", &[heads])?;
    Ok(rates.into_iter().zip(biases).flat_map(|(rate, bias)| [rate, bias]).collect())
}
