//! The logits of every token of a given text, through the same steps as generation.

use super::{Request, Scheduler, sequence::NOT_FINITE};
use crate::{
    Result,
    backend::Step,
    error::ensure,
    plan::{LOGITS, MAX_COLUMNS, Type},
};

const SLOT: usize = 0;

impl Scheduler {
    /// Empties the first slot, and gives it `tokens` for [`Self::next_logits`]. They have passed the engine's check.
    pub fn begin_logits(&mut self, tokens: Vec<u32>) {
        self.rewind(SLOT, 0);
        self.begin(SLOT, Request::greedy(tokens, 0));
        // A draft head does not run in these steps, so its cache falls behind.
        self[SLOT].is_reusable = self.draft_head.is_none();
    }

    /// Runs a step of at most `chunk` of those tokens, and gives a row of logits for each. At least one must be left.
    pub async fn next_logits(&mut self, chunk: usize) -> Result<Vec<f32>> {
        self.runner.drain().await?;
        let sequence = &self[SLOT];
        let left = sequence.tokens().len() - sequence.computed;
        let count = left.min(chunk).min(self.prompt_chunk_at(sequence.computed)).min(self.most_rows_of_logits());
        let mut step = Step::default();
        let run = sequence.add_to(&mut step, &self.engine.trunk, sequence.computed + count, Vec::new(), count).await?;
        self.submit(&step, &[run], &[LOGITS]).await?;
        let logits = std::mem::take(self.runner.receive().await?.floats_mut(LOGITS));
        ensure!(logits.iter().all(|logit| logit.is_finite()), Device, "{NOT_FINITE}");
        Ok(logits)
    }

    /// The most rows that fit in one value. It is a power of two, since a plan rounds its outputs up to one.
    fn most_rows_of_logits(&self) -> usize {
        let row_bytes = Type::F32.row_bytes(self.engine.vocabulary) as u64;
        let rows = self.engine.device.capabilities().max_value_bytes / row_bytes;
        1 << rows.clamp(1, MAX_COLUMNS as u64).ilog2()
    }
}
