//! The logits of every token of a given text, through the same steps as generation.

use super::{Request, Scheduler, run::NOT_FINITE};
use crate::{
    Result,
    backend::Step,
    error::ensure,
    plan::{LOGITS, MAX_COLUMNS, Type},
};

const SLOT: usize = 0;

impl Scheduler {
    /// Gives the first slot `tokens` for [`Self::next_logits`]. They have passed the engine's check.
    ///
    /// They are computed anew and then forgotten, since a GPU rounds them by the width of the caller's steps.
    pub fn begin_logits(&mut self, tokens: Vec<u32>) {
        self.begin(SLOT, Request { most_reused: 0, ..Request::greedy(tokens, 0) });
    }

    /// Runs a step of at most `chunk` of those tokens, and gives a row of logits for each. At least one must be left.
    pub async fn next_logits(&mut self, chunk: usize) -> Result<Vec<f32>> {
        let logits = self.run_for_logits(chunk).await;
        if logits.is_err() || self[SLOT].computed == self[SLOT].tokens().len() {
            self[SLOT].discard();
        }
        logits
    }

    async fn run_for_logits(&mut self, chunk: usize) -> Result<Vec<f32>> {
        let start = self[SLOT].computed;
        let left = self[SLOT].tokens().len() - start;
        let count = left.min(chunk).min(self.prompt_chunk_at(start)).min(self.most_rows_of_logits());
        let sequence = &mut self.sequences[SLOT];
        if start == 0 {
            sequence.start(&self.engine.state).await?;
        }
        // No token is ever confirmed, so none is published.
        sequence.release_before(start);
        sequence.reserve(start + count, 0).await?;

        let mut run = sequence.next_run(SLOT, start + count);
        run.outputs = count;
        let mut step = Step::default();
        sequence.add_to(&mut step, &self.engine.trunk, &run).await?;
        let logits = std::mem::take(self.runner.run(&step, &[LOGITS]).await?.floats_mut(LOGITS));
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
