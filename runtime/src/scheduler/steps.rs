//! Builds and submits steps, and hands their outputs to the sequences.

use super::{
    Scheduler,
    drafts::{self, PendingHeadInputs},
    sequence::{Run, StepOutput},
};
use crate::{
    Draft, Result,
    backend::Step,
    error::ensure,
    plan::{LOGITS, TOKENS},
};

impl Scheduler {
    pub(super) async fn submit_next_step(&mut self) -> Result<()> {
        let turn = self.next_turn();
        ensure!(!turn.slots.is_empty(), InvalidInput, "there is nothing to generate");
        let mut step = Step::default();
        let mut runs = Vec::new();
        for slot in turn.slots {
            runs.push(self.add_run(&mut step, slot, turn.prompt_budget).await?);
        }
        let wanted = self.wanted_outputs(&runs);
        self.submit(&step, &runs, &wanted).await?;
        self.in_flight.push_back(runs);
        Ok(())
    }

    /// Adds to `step` the next chunk of a slot's prompt, or else its next token with any drafts.
    async fn add_run(&mut self, step: &mut Step, slot: usize, prompt_budget: usize) -> Result<Run> {
        let start = self[slot].computed;
        let known = self[slot].tokens().len();
        let end = if self[slot].is_in_prompt() {
            known.min(start + self.prompt_chunk_at(start).min(prompt_budget))
        } else {
            start + 1
        };
        let is_last_known_token = known == start + 1;
        let draft_count =
            if is_last_known_token { self.speculation.tokens.min(self[slot].room_for_drafts()) } else { 0 };
        let drafts = self.draft(slot, draft_count).await?;
        let outputs = if end >= known { 1 + drafts.len() } else { 0 };
        self.sequences[slot].add_to(step, &self.engine.trunk, end, drafts, outputs).await
    }

    /// A draft head runs even when `count` is zero, since its cache must keep up with the trunk's.
    async fn draft(&mut self, slot: usize, count: usize) -> Result<Vec<u32>> {
        let sequence = &mut self.sequences[slot];
        if let Some(head) = &mut self.draft_head {
            let pending = std::mem::take(&mut sequence.pending_head_inputs);
            return pending.draft(head, slot, sequence.tokens(), count).await;
        }
        if self.speculation.source == Draft::Ngram && count > 0 {
            return Ok(drafts::look_up(sequence.tokens(), count));
        }
        // With no source, only a benchmark asks for drafts, and any tokens will do to time a verify step.
        Ok(vec![0; count])
    }

    fn wanted_outputs(&self, runs: &[Run]) -> Vec<&'static str> {
        // The device would leave its own draw in a steered sequence's history, so the host then draws for all.
        let host_draws = runs.iter().any(|run| run.outputs > 0 && self[run.slot].steering.needs_logits());
        let mut wanted = vec![if host_draws { LOGITS } else { TOKENS }];
        if let Some(head) = &self.draft_head {
            wanted.extend(head.graph.inputs.iter().map(|input| input.name));
        }
        wanted
    }

    pub(super) async fn submit(&mut self, step: &Step, runs: &[Run], wanted: &[&str]) -> Result<()> {
        self.runner.submit(step, wanted).await?;
        self.steps_submitted += 1;
        for run in runs {
            self.sequences[run.slot].submitted(run, self.steps_submitted);
        }
        Ok(())
    }

    pub(super) async fn receive_oldest_step(&mut self) -> Result<()> {
        let outputs = self.runner.receive().await?;
        let logits = outputs.floats(LOGITS);
        let rows: Vec<_> = if logits.is_empty() {
            outputs.words(TOKENS).iter().copied().map(StepOutput::Token).collect()
        } else {
            logits.chunks_exact(self.engine.vocabulary).map(StepOutput::Logits).collect()
        };
        let mut rows = rows.into_iter();

        let mut first_column = 0;
        for run in self.in_flight.pop_front().unwrap_or_default() {
            let sequence = &mut self.sequences[run.slot];
            let columns = first_column..first_column + run.columns;
            first_column = columns.end;
            if let Some(head) = &self.draft_head {
                sequence.pending_head_inputs = PendingHeadInputs::new(&head.graph, &outputs, columns, run.start);
            }
            let own_rows = rows.by_ref().take(run.outputs).collect();
            if let Err(error) = sequence.receive(&run, own_rows) {
                sequence.fail(error);
                self.in_flight.clear();
            }
        }
        Ok(())
    }
}
