//! Builds and submits steps, and hands their outputs to the sequences.

use std::{ops::Range, time::Duration};

use super::{
    Scheduler, drafts,
    policy::Turn,
    run::{Run, StepOutput},
};
use crate::{
    Draft, Result,
    backend::{NamedRows, Step},
    plan::{LOGITS, TOKENS},
};

/// How long a round with nothing else to do waits for a span. Its caller can then cancel replies, or add some.
const IDLE_ROUND: Duration = Duration::from_millis(20);

impl Scheduler {
    /// Keeps one span being encoded while any is needed, and takes its rows when they come. If the encoding fails, so
    /// does that sequence alone.
    pub(super) async fn tend_spans(&mut self) {
        let mut encoder = self.sequences.iter().position(|sequence| sequence.spans.is_encoding());
        if encoder.is_none() {
            let lacks_rows =
                |&slot: &usize| self[slot].is_running() && self[slot].spans.lacks_rows(self[slot].computed);
            let waiting = (0..self.sequences.len()).filter(lacks_rows);
            encoder = waiting.min_by_key(|&slot| (self[slot].last_step, self[slot].arrival));
        }
        let Some(slot) = encoder else { return };
        let sequence = &mut self[slot];
        if !sequence.spans.is_encoding() {
            sequence.spans.start_encoding(sequence.computed).await;
        }
        let patience = if self.next_turns().is_empty() { IDLE_ROUND } else { Duration::ZERO };
        let sequence = &mut self.sequences[slot];
        if let Err(error) = sequence.spans.receive_rows(patience, &self.engine.trunk) {
            sequence.fail(error);
        }
    }

    /// The turns have their room in the pool.
    pub(super) async fn submit_step(&mut self, turns: &[Turn]) -> Result<()> {
        let mut step = Step { is_prompt: turns.iter().any(|turn| turn.is_prompt), ..Step::default() };
        if turns.iter().any(|turn| turn.scores) {
            step.planned_outputs = self.scored_per_step();
        }
        let mut runs = Vec::new();
        self.clock += 1;
        for turn in turns {
            let sequence = &mut self.sequences[turn.slot];
            let run = if turn.scores {
                sequence.next_scoring_run(turn.slot, turn.end)
            } else {
                sequence.next_run(turn.slot, turn.end)
            };
            sequence.add_to(&mut step, &self.engine.trunk, &run).await?;
            sequence.last_step = self.clock;
            runs.push(run);
        }
        let wanted = self.wanted_outputs(&runs);
        self.runner.submit(&step, &wanted).await?;
        self.in_flight.push_back(runs);
        Ok(())
    }

    /// Submits as many steps as may follow those in flight.
    pub(super) async fn run_ahead(&mut self) -> Result<()> {
        while let Some(turn) = self.turn_ahead() {
            let sequence = &mut self[turn.slot];
            sequence.release_before(sequence.confirmed);
            if self.reserve(&turn).await?.is_some() {
                break;
            }
            self.submit_step(&[turn]).await?;
        }
        Ok(())
    }

    fn wanted_outputs(&self, runs: &[Run]) -> Vec<&'static str> {
        // The device would leave its own draw in a steered sequence's history, so the host then draws for all.
        let needs_logits = |run: &Run| run.scores || (run.outputs > 0 && self[run.slot].steering.needs_logits());
        let mut wanted = vec![if runs.iter().any(needs_logits) { LOGITS } else { TOKENS }];
        if let Some(head) = &self.draft_head {
            wanted.extend(head.graph.inputs.iter().map(|input| input.name));
        }
        wanted
    }

    /// It does nothing if no step is in flight.
    pub(super) async fn receive_oldest_step(&mut self) -> Result<()> {
        let Some(runs) = self.in_flight.pop_front() else { return Ok(()) };
        let outputs = self.runner.receive().await?;
        let logits = outputs.floats(LOGITS);
        let rows: Vec<_> = if logits.is_empty() {
            outputs.words(TOKENS).iter().copied().map(StepOutput::Token).collect()
        } else {
            logits.chunks_exact(self.engine.vocabulary).map(StepOutput::Logits).collect()
        };
        let mut rows = rows.into_iter();

        let mut first_column = 0;
        for run in runs {
            match self[run.slot].receive(&run, rows.by_ref().take(run.outputs).collect()) {
                Ok(()) => {
                    let confirmed = first_column..first_column + self[run.slot].confirmed - run.start;
                    self[run.slot].drafts = self.draft(&run, &outputs, confirmed).await?;
                    self[run.slot].settle(run.start);
                }
                Err(error) => {
                    self[run.slot].fail(error);
                    self.in_flight.clear();
                }
            }
            first_column += run.columns;
        }
        Ok(())
    }

    /// The drafts for the step after `run`, of which these columns of `outputs` have been confirmed.
    ///
    /// A draft head runs even when none are wanted, since its cache must keep up with the pages that are shared.
    async fn draft(&mut self, run: &Run, outputs: &NamedRows, columns: Range<usize>) -> Result<Vec<u32>> {
        let sequence = &mut self.sequences[run.slot];
        let has_drawn = run.outputs > 0 && !run.scores;
        let count = if has_drawn { self.speculation.tokens.min(sequence.room_for_drafts()) } else { 0 };
        if let Some(head) = &mut self.draft_head {
            let inputs = drafts::inputs_from(&head.graph, outputs, columns);
            return drafts::from_head(head, sequence, run, inputs, count).await;
        }
        if self.speculation.source == Draft::Ngram && count > 0 {
            return Ok(sequence.ngrams.draft(&sequence.tokens, count));
        }
        // With no source, only a benchmark asks for drafts, and any tokens will do to time a verify step.
        Ok(vec![0; count])
    }
}
