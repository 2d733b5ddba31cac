//! A sequence's part in one step: its columns, and what it makes of their outputs.

use super::sequence::{Sequence, not_running};
use crate::{
    Result,
    backend::{Column, NO_TOKEN, OutputColumn, Step},
    error::ensure,
    plan::Graph,
};

pub(super) const NOT_FINITE: &str = "the model gave logits that are not finite; its weights may be damaged, \
    or an activation or a cached value has passed the range of f16";

pub(super) struct Run {
    pub slot: usize,
    /// The cache index of its first column.
    pub start: usize,
    pub columns: usize,
    /// How many of the last columns give logits.
    pub outputs: usize,
    /// Whether they all do, to score the tokens that follow them. Nothing is then drawn.
    pub scores: bool,
    drafts: Vec<u32>,
}

/// What a step gave for one output column.
pub(super) enum StepOutput<'a> {
    /// The device has drawn this token.
    Token(u32),
    /// The host draws from these logits, or scores a token by them.
    Logits(&'a [f32]),
}

impl Sequence {
    /// The run of its tokens up to `end`, and then of its drafts.
    pub(super) fn next_run(&mut self, slot: usize, end: usize) -> Run {
        let drafts = std::mem::take(&mut self.drafts);
        let outputs = if end >= self.tokens.len() { 1 + drafts.len() } else { 0 };
        Run { slot, start: self.computed, columns: end - self.computed + drafts.len(), outputs, scores: false, drafts }
    }

    /// The run of its tokens up to `end`, with the logits of each.
    pub(super) fn next_scoring_run(&self, slot: usize, end: usize) -> Run {
        let columns = end - self.computed;
        Run { slot, start: self.computed, columns, outputs: columns, scores: true, drafts: Vec::new() }
    }

    /// Its column at this cache index, with no recurrent state.
    pub(super) fn column(&self, token: Option<u32>, slot: usize, index: usize) -> Column {
        Column { rope_position: self.spans.position(index), ..Column::causal(token, slot, index) }
    }

    /// What the run needs of the pool has been reserved.
    pub(super) async fn add_to(&mut self, step: &mut Step, graph: &Graph, run: &Run) -> Result<()> {
        let lease = self.lease.as_ref().ok_or_else(not_running)?;
        let own_end = run.start + run.columns - run.drafts.len();
        // A token that the host does not know yet is on the device.
        let own_tokens = (run.start..own_end).map(|position| self.tokens.get(position).copied());
        let tokens = own_tokens.chain(run.drafts.iter().copied().map(Some));
        let load = lease.bank(run.start);
        let first_column = step.columns.len();
        for (token, index) in tokens.zip(run.start..) {
            let column = self.column(token, run.slot, index);
            step.columns.push(Column { load, save: lease.bank(index + 1), long_rope: self.long_rope, ..column });
        }
        self.spans.add_to(step, graph, run.start..own_end, first_column)?;
        let sampled = step.columns.len() - run.outputs..step.columns.len();
        step.outputs.extend(sampled.map(|column| OutputColumn { column, sampler: self.sampler }));

        let mut tables = lease.tables();
        if std::mem::take(&mut self.lacks_history) {
            tables.history = self.tokens[..run.start].to_vec();
        }
        if !self.steering.needs_logits() {
            tables.biases = self.steering.biases.clone();
        }
        step.slots.push(tables);
        if graph.looks_up_tokens() {
            add_looked_up_rows(step, graph, &[&self.tokens[..own_end], &run.drafts].concat(), run.start).await?;
        }
        self.computed = run.start + run.columns;
        Ok(())
    }

    /// Takes the tokens of a run's outputs, up to the first that differs from its draft. Each is what plain decoding
    /// would draw there, given that the drafts before it were right. A run that scores takes log-probabilities instead.
    pub(super) fn receive(&mut self, run: &Run, outputs: Vec<StepOutput>) -> Result<()> {
        for (index, output) in outputs.into_iter().enumerate() {
            let (token, logprobs) = match output {
                StepOutput::Token(token) => (token, None),
                StepOutput::Logits(logits) if run.scores => {
                    self.score(logits)?;
                    continue;
                }
                StepOutput::Logits(logits) => self.steering.draw(logits, &self.sampler, &self.tokens)?,
            };
            ensure!(token != NO_TOKEN, Device, "{NOT_FINITE}");
            self.tokens.push(token);
            self.logprobs.extend(logprobs);
            if run.drafts.get(index) != Some(&token) {
                break;
            }
            self.counts.accepted += 1;
        }
        self.confirmed = (run.start + run.columns).min(self.tokens.len() - 1);
        if !run.drafts.is_empty() {
            self.computed = self.confirmed;
            self.counts.drafted += run.drafts.len();
            self.lease.as_mut().ok_or_else(not_running)?.release_after(self.confirmed);
        }
        Ok(())
    }
}

/// `tokens` is the whole sequence, up to the end of its run from `start`.
async fn add_looked_up_rows(step: &mut Step, graph: &Graph, tokens: &[u32], start: usize) -> Result<()> {
    for input in &graph.inputs {
        let Some(table) = &input.lookup else { continue };
        for position in start..tokens.len() {
            table.look_up(&tokens[..=position], step.inputs.floats_mut(input.name)).await?;
        }
    }
    Ok(())
}
