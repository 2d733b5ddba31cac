//! The launches whose state lives in banks.

use serde::Serialize;

use super::{Launch, Lowering, Memory, parameters::ValueLayout};
use crate::{
    backend::Step,
    plan::{Conv, Delta, DeltaOffsets, Function, KeySharing},
    weights::UNIT,
};

/// The channels of a workgroup.
const CONV_SPAN: usize = 128;

#[derive(Serialize)]
struct ConvParameters {
    input: ValueLayout,
    output: ValueLayout,
    taps: usize,
    has_bias: bool,
    dilation: usize,
    activation: Option<Function>,
    /// The floats in a bank.
    bank: usize,
}

#[derive(Serialize)]
struct DeltaParameters {
    input: ValueLayout,
    output: ValueLayout,
    /// The stride of alpha and of beta.
    scalar_stride: usize,
    key_heads: usize,
    value_heads: usize,
    key_width: usize,
    value_width: usize,
    tiled: bool,
    is_corrective: bool,
    offsets: DeltaOffsets,
    bank: usize,
}

impl Lowering<'_> {
    pub(super) fn conv(&self, op: &Conv) -> Launch {
        let parameters = ConvParameters {
            input: self.layout(op.input),
            output: self.layout(op.output),
            taps: op.taps(),
            has_bias: op.bias.is_some(),
            dilation: op.dilation,
            activation: op.activation,
            bank: self.plan.graph.recurrent[op.history.0].padded_elements(),
        };
        let parts = op.input.width.div_ceil(CONV_SPAN);
        Launch::new(self.wgsl("conv", &parameters), move |step| step.columns.len() * parts)
            .bind("input", self.memory(op.input))
            .bind("output", self.memory(op.output))
            .bind("weights", Memory::Floats(op.weights.clone()))
            .bind("bias", op.bias.clone().map(Memory::Floats))
            .bind("state", Memory::State(op.history))
    }

    pub(super) fn delta(&self, op: &Delta) -> Launch {
        let shape = op.shape;
        let parameters = DeltaParameters {
            input: self.layout(op.input),
            output: self.layout(op.output),
            scalar_stride: op.alpha.stride(),
            key_heads: shape.key_heads,
            value_heads: shape.value_heads,
            key_width: shape.key_width,
            value_width: shape.value_width,
            tiled: shape.sharing == KeySharing::Tiled,
            is_corrective: op.beta().is_some(),
            offsets: op.offsets(),
            bank: self.plan.graph.recurrent[op.state.0].padded_elements(),
        };
        // Only the groups of a run's first column do anything.
        let per_column = shape.value_heads * shape.value_width.div_ceil(UNIT);
        let groups = move |step: &Step| per_column * step.runs().last().map_or(0, |run| run.start + 1);
        Launch::new(self.wgsl("delta", &parameters), groups)
            .bind("input", self.memory(op.input))
            .bind("alpha", self.memory(op.alpha))
            .bind("beta", op.beta().map(|beta| self.memory(beta)))
            .bind("output", self.memory(op.output))
            .bind("constants", Memory::Floats(op.constants.clone()))
            .bind("state", Memory::State(op.state))
    }
}
