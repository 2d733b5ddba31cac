//! The logits of every token of a given text, through the same steps as generation.
//!
//! A reply's prompt is scored in the scheduler's rounds, and only log-probabilities are kept. A caller that wants whole
//! rows of logits asks for each step itself.

use std::{mem, ops::Range};

use super::{Logprobs, Request, Scheduler, Sequence, run::NOT_FINITE, steering::logprobs};
use crate::{
    Result,
    backend::Step,
    error::ensure,
    plan::{LOGITS, MAX_COLUMNS, Type},
};

const SLOT: usize = 0;
/// The most bytes of logits in a step that scores prompts. The device keeps room for them from then on.
const MAX_SCORED_BYTES: u64 = 64 << 20;

/// How far a prompt has been scored.
#[derive(Default)]
pub(super) struct Scoring {
    /// The tokens whose logits have yet to score the next one.
    pub left: Range<usize>,
    alternatives: usize,
    unread: Vec<Logprobs>,
}

impl Scoring {
    /// Without `alternatives` there is nothing to score.
    pub fn new(prompt_length: usize, alternatives: Option<usize>) -> Self {
        let Some(alternatives) = alternatives else { return Self::default() };
        Self { left: 0..prompt_length.saturating_sub(1), alternatives, unread: Vec::new() }
    }

    /// How far a run from `start` can go, since either all its columns score or none does.
    ///
    /// So the prompt's last token has a run of its own, and the reply is drawn by the same kernels as without scoring.
    pub fn reach(&self, start: usize) -> usize {
        [self.left.start, self.left.end].into_iter().find(|&edge| edge > start).unwrap_or(usize::MAX)
    }
}

impl Sequence {
    /// The log-probabilities of the prompt's tokens that have been scored since the last call.
    pub fn take_scores(&mut self) -> Vec<Logprobs> {
        mem::take(&mut self.scoring.unread)
    }

    /// Scores the prompt's next token by the logits of the one before it.
    pub(super) fn score(&mut self, logits: &[f32]) -> Result<()> {
        check_finite(logits)?;
        if let Some(before) = self.scoring.left.next() {
            self.scoring.unread.push(logprobs(logits, self.tokens[before + 1], self.scoring.alternatives));
        }
        Ok(())
    }
}

fn check_finite(logits: &[f32]) -> Result<()> {
    ensure!(logits.iter().all(|logit| logit.is_finite()), Device, "{NOT_FINITE}");
    Ok(())
}

impl Scheduler {
    /// The most columns in a step that scores prompts.
    pub(super) fn scored_per_step(&self) -> usize {
        self.rows_of_logits_in(MAX_SCORED_BYTES).min(self.engine.device.capabilities().prefill_columns)
    }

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
        let count = left.min(chunk).min(self.prompt_chunk_at(start)).min(self.rows_of_logits_in(u64::MAX));
        let sequence = &mut self.sequences[SLOT];
        if start == 0 {
            sequence.start(&self.engine.state).await?;
        }
        // No token is ever confirmed, so none is published.
        sequence.release_before(start);
        sequence.reserve(start + count, 0).await?;

        let run = sequence.next_scoring_run(SLOT, start + count);
        let mut step = Step::default();
        sequence.add_to(&mut step, &self.engine.trunk, &run).await?;
        let logits = mem::take(self.runner.run(&step, &[LOGITS]).await?.floats_mut(LOGITS));
        check_finite(&logits)?;
        Ok(logits)
    }

    /// The most rows that fit in `bytes`, and in one value. It is a power of two, since a plan rounds its outputs up to one.
    fn rows_of_logits_in(&self, bytes: u64) -> usize {
        let row_bytes = Type::F32.row_bytes(self.engine.vocabulary) as u64;
        let rows = self.engine.device.capabilities().max_value_bytes.min(bytes) / row_bytes;
        1 << rows.clamp(1, MAX_COLUMNS as u64).ilog2()
    }
}
