//! The launches whose state lives in banks.

use serde_json::json;

use super::{Launch, Lowering, Memory};
use crate::{
    plan::{Conv, Delta},
    weights::UNIT,
};

impl Lowering<'_> {
    pub(super) fn conv(&self, op: &Conv) -> Launch {
        let parameters = json!({
            "input": self.describe(op.input), "output": self.describe(op.output), "taps": op.taps(), "reach": op.reach(),
            "dilation": op.dilation, "activation": op.activation, "bank": self.plan.graph.states[op.history.0],
        });
        let parts = op.input.width.div_ceil(128);
        Launch::new("conv", parameters, move |step| step.columns.len() * parts)
            .bind("input", self.memory(op.input))
            .bind("output", self.memory(op.output))
            .bind("weights", Memory::Floats(op.weights.clone()))
            .bind("state", Memory::State(op.history))
    }

    pub(super) fn delta(&self, op: &Delta) -> Launch {
        let shape = op.shape;
        let parameters = json!({
            "input": self.describe(op.input), "output": self.describe(op.output), "scalar_stride": op.alpha.stride(),
            "key_heads": shape.key_heads, "value_heads": shape.value_heads, "key_width": shape.key_width,
            "value_width": shape.value_width, "tiled": shape.tiled, "bank": self.plan.graph.states[op.state.0],
        });
        // Only the groups of a run's first column do anything.
        let per_column = shape.value_heads * shape.value_width.div_ceil(UNIT);
        Launch::new("delta", parameters, move |step| per_column * step.runs().last().map_or(0, |run| run.start + 1))
            .bind("input", self.memory(op.input))
            .bind("alpha", self.memory(op.alpha))
            .bind("beta", self.memory(op.beta))
            .bind("output", self.memory(op.output))
            .bind("constants", Memory::Floats(op.constants.clone()))
            .bind("state", Memory::State(op.state))
    }
}
