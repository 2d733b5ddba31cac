//! Sampling: many workgroups scan the logits, then one draws the token.

use serde_json::json;

use super::{Launch, Lowering, Memory, float};
use crate::{backend::Sampler, plan::Sample};

const PAGE: usize = 1024;

impl Lowering<'_> {
    pub(super) fn sample(&self, op: &Sample) -> Vec<Launch> {
        let (pages, rows) = (op.logits.width.div_ceil(PAGE), self.plan.rows(op.logits));
        let parameters = json!({
            "logits": self.describe(op.logits), "pages": pages, "context": self.plan.graph.context,
            "horizon": float(Sampler::HORIZON),
        });
        let with_scratch = |launch: Launch| {
            launch
                .bind("history", Memory::History)
                .bind("scores", Memory::Scratch { name: "scores", bytes: 4 * rows * pages * PAGE })
                .bind("peaks", Memory::Scratch { name: "peaks", bytes: 8 * rows * pages })
        };
        let penalize = Launch::new("penalize", parameters.clone(), move |step| step.outputs.len() * pages);
        let sample = Launch::new("sample", parameters, |step| step.outputs.len());
        vec![
            with_scratch(penalize).bind("logits", self.memory(op.logits)).preparatory(),
            with_scratch(sample).bind("output", self.memory(op.output)),
        ]
    }
}
