//! The Mamba-2 block. Its `B` and `C` are the keys and queries of a recurrence, and its groups are key heads.

use std::iter::repeat_n;

use super::{
    Builder, Convolution, MatrixRole, RmsNorm,
    delta::{KEY_WIDTH_MULTIPLE, check_shape, decay_constants},
};
use crate::{
    Result,
    error::ensure,
    plan::{DeltaShape, Expr, Function, Update, Value},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mamba2 {
    pub shape: DeltaShape,
    /// The taps of the convolution before the recurrence.
    pub taps: usize,
    /// Norms each group's output, after its gate.
    pub norm: RmsNorm,
}

impl Mamba2 {
    pub fn check(&self) -> Result<()> {
        let inner = self.inner_width();
        // The keys follow the values in a row.
        ensure!(inner.is_multiple_of(KEY_WIDTH_MULTIPLE), Unsupported, "a Mamba width of {inner} is not supported");
        check_shape(self.shape)
    }

    fn inner_width(&self) -> usize {
        self.shape.value_heads * self.shape.value_width
    }

    pub fn apply(&self, model: &mut Builder, input: Value) -> Result<Value> {
        let DeltaShape { key_heads: groups, value_heads: heads, key_width, value_width, .. } = self.shape;
        let inner = self.inner_width();
        let rows = [inner, inner + 2 * groups * key_width, heads];
        let [z, xbc, dt] = model.project_parts(MatrixRole::Ordinary, "ssm_in", input, rows)?;

        let convolution = Convolution { taps: self.taps, dilation: 1, activation: Some(Function::Silu) };
        let xbc = model.graph.precise(xbc);
        let xbc = convolution.apply(model, "ssm_conv1d", xbc)?;
        let xbc = model.graph.precise(xbc);

        let constants = decay_constants(model, heads)?;
        let y = model.graph.delta(xbc, dt, Update::Additive, constants, self.shape);

        let skip_by_head = model.vector("ssm_d", &[heads])?;
        let skip = skip_by_head.into_iter().flat_map(|gain| repeat_n(gain, value_width)).collect();
        let gated = model.graph.map((y + xbc.part(0, inner) * Expr::Vector(skip)) * Function::Silu.of(z));
        let gated = model.graph.precise(gated);

        let weight = self.norm_weight(model)?.into();
        let normed = model.graph.map(self.norm.with_weight(weight, gated.into(), inner / groups));
        model.project("ssm_out", normed, input.width)
    }

    /// It may be stored flat, or with a row for each group.
    fn norm_weight(&self, model: &mut Builder) -> Result<Vec<f32>> {
        const NAME: &str = "ssm_norm.weight";
        let is_flat = model.tensors.shape(&model.name(NAME)).is_some_and(|shape| shape.len() == 1);
        let rows = if is_flat { 1 } else { self.shape.key_heads };
        model.vector(NAME, &[rows, self.inner_width() / rows])
    }
}
