//! Sampling, in the four launches that `parts/sampling.wgsl` describes.

use serde::Serialize;

use super::{
    Launch, Lowering, Memory,
    parameters::{Literal, ValueLayout},
};
use crate::{
    backend::{MAX_BIASES, Sampler, Step},
    plan::Sample,
};

/// The logits of a workgroup.
const LOGITS_PER_GROUP: usize = 1024;
/// The sizes of the kernels' `Page` and `Tally`.
const SUMMARY_BYTES: usize = 24;
const TALLY_BYTES: usize = size_of::<u32>() * (HISTOGRAM_BINS + 2);
const HISTOGRAM_BINS: usize = 256;
/// A token and its score.
const CANDIDATE_BYTES: usize = 8;

#[derive(Serialize)]
struct SampleParameters {
    logits: ValueLayout,
    context: usize,
    horizon: Literal,
    max_biases: usize,
}

fn draws(sampler: &Sampler) -> bool {
    sampler.temperature > 0.0
}

fn filters(sampler: &Sampler) -> bool {
    draws(sampler) && (sampler.top_k > 0 || sampler.top_p < 1.0)
}

impl Lowering<'_> {
    pub(super) fn sample(&self, op: &Sample) -> Vec<Launch> {
        let pages = op.logits.width.div_ceil(LOGITS_PER_GROUP);
        let rows = self.plan.rows(op.logits);
        let parameters = SampleParameters {
            logits: self.layout(op.logits),
            context: self.plan.graph.context,
            horizon: Literal(Sampler::HORIZON),
            max_biases: MAX_BIASES,
        };
        // A step in which no sampler needs a kernel leaves it out.
        let over_pages = |name, is_needed: fn(&Sampler) -> bool| {
            let groups = move |step: &Step| {
                let has_work = step.outputs.iter().any(|output| is_needed(&output.sampler));
                if has_work { step.outputs.len() * pages } else { 0 }
            };
            Launch::new(self.wgsl(name, &parameters), groups).labelled(name).preparatory()
        };
        let launches = [
            over_pages("penalize", |_| true).bind("logits", self.memory(op.logits)).bind("biases", Memory::Biases),
            over_pages("sample_histogram", filters),
            over_pages("sample_collect", draws),
            Launch::new(self.wgsl("sample", &parameters), |step| step.outputs.len())
                .bind("output", self.memory(op.output)),
        ];
        let logits = rows * pages * LOGITS_PER_GROUP;
        let with_scratch = |launch: Launch| {
            launch
                .bind("history", Memory::History)
                .bind("scores", Memory::Scratch { name: "scores", bytes: size_of::<f32>() * logits })
                .bind("summaries", Memory::Scratch { name: "summaries", bytes: SUMMARY_BYTES * rows * pages })
                .bind("tallies", Memory::Scratch { name: "tallies", bytes: TALLY_BYTES * rows })
                .bind("doubtful", Memory::Scratch { name: "doubtful tokens", bytes: CANDIDATE_BYTES * logits })
        };
        launches.map(with_scratch).into()
    }
}
