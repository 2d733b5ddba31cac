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
    /// Feeds `tokens` to the first slot from the start, `chunk` at a time, and gives `each` the logits of every one.
    pub async fn logits(&mut self, tokens: &[u32], chunk: usize, mut each: impl FnMut(&[f32])) -> Result<()> {
        ensure!(chunk > 0, InvalidInput, "a chunk must have at least one token");
        self.engine.check(tokens)?;
        self.rewind(SLOT, 0);
        self.runner.drain().await?;
        self.begin(SLOT, Request::greedy(tokens.to_vec(), 0));
        for chunk in tokens.chunks(chunk.min(self.most_rows_of_logits())) {
            let mut step = Step::default();
            let end = self[SLOT].computed + chunk.len();
            let run = self[SLOT].add_to(&mut step, &self.engine.trunk, end, Vec::new(), chunk.len()).await?;
            self.submit(&step, &[run], &[LOGITS]).await?;
            let outputs = self.runner.receive().await?;
            let logits = outputs.floats(LOGITS);
            ensure!(logits.iter().all(|logit| logit.is_finite()), Device, "{NOT_FINITE}");
            logits.chunks_exact(self.engine.vocabulary).for_each(&mut each);
        }
        Ok(())
    }

    /// The most rows that fit in one value. It is a power of two, since a plan rounds its outputs up to one.
    fn most_rows_of_logits(&self) -> usize {
        let row_bytes = Type::F32.row_bytes(self.engine.vocabulary) as u64;
        let rows = self.engine.device.capabilities().max_value_bytes / row_bytes;
        1 << rows.clamp(1, MAX_COLUMNS as u64).ilog2()
    }
}
