//! One sequence of tokens, and what the device has computed of it.

use super::{Logprobs, Steering, drafts::PendingHeadInputs};
use crate::{
    Error, Result,
    backend::{Column, NO_TOKEN, OutputColumn, Sampler, Step},
    error::ensure,
    plan::Graph,
    state::Banks,
};

pub(crate) struct Request {
    pub prompt: Vec<u32>,
    /// How much of the prompt any conversation with the same system messages and tools starts with.
    #[cfg_attr(not(test), allow(dead_code))]
    pub preamble: usize,
    /// How much of the prompt the next one is likely to repeat.
    pub stable: usize,
    pub max_tokens: usize,
    pub sampler: Sampler,
    pub steering: Steering,
}

impl Request {
    pub fn greedy(prompt: Vec<u32>, max_tokens: usize) -> Self {
        Self { prompt, preamble: 0, stable: 0, max_tokens, sampler: Sampler::GREEDY, steering: Steering::default() }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    /// The tokens of the prompt that were not computed again.
    pub reused: usize,
    pub drafted: usize,
    pub accepted: usize,
}

pub(crate) struct Sequence {
    slot: usize,
    banks: Banks,
    /// The prompt, and the tokens received since.
    tokens: Vec<u32>,
    /// The tokens that have been submitted. With steps in flight it runs ahead of `tokens`.
    pub(super) computed: usize,
    /// Whether the next prompt may build on what has been computed.
    pub(super) is_reusable: bool,
    pub(super) pending_head_inputs: PendingHeadInputs,
    /// The number of the last step that it was in.
    pub(super) last_step: u64,

    sampler: Sampler,
    pub(super) steering: Steering,
    stable: usize,
    /// The length at which generation ends.
    limit: usize,
    /// The log-probabilities of each generated token, if they were asked for.
    pub logprobs: Vec<Logprobs>,
    pub counts: Counts,
    /// What ended generation early.
    pub failure: Option<Error>,
}

/// A sequence's columns in one step.
pub(super) struct Run {
    pub slot: usize,
    /// The position of its first column.
    pub start: usize,
    pub columns: usize,
    /// How many of the last columns give logits.
    pub outputs: usize,
    drafts: Vec<u32>,
    /// The banks as they are after the step.
    banks: Banks,
}

pub(super) const NOT_FINITE: &str = "the model gave logits that are not finite; its weights may be damaged, \
    or an activation or a cached value has passed the range of f16";

impl Sequence {
    pub(super) fn new(slot: usize, banks: usize) -> Self {
        Self {
            slot,
            banks: Banks::new(banks),
            tokens: Vec::new(),
            computed: 0,
            is_reusable: true,
            pending_head_inputs: PendingHeadInputs::default(),
            last_step: 0,
            sampler: Sampler::GREEDY,
            steering: Steering::default(),
            stable: 0,
            limit: 0,
            logprobs: Vec::new(),
            counts: Counts::default(),
            failure: None,
        }
    }

    /// The prompt, and what has been generated after it.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Whether generation has reached its length, or has been stopped.
    pub fn is_over(&self) -> bool {
        self.tokens.len() >= self.limit
    }

    /// Whether more than the last token is still to be computed.
    pub(super) fn is_in_prompt(&self) -> bool {
        self.computed + 1 < self.tokens.len()
    }

    /// Whether another step could follow those in flight, from the token that the last of them draws.
    pub(super) fn can_continue_on_device(&self) -> bool {
        let is_past_known_tokens = self.computed >= self.tokens.len();
        let has_room = self.computed + 1 < self.limit;
        is_past_known_tokens && has_room && !self.steering.needs_logits()
    }

    /// A verify step gives one token more than it has drafts, and they must all fit.
    pub(super) fn room_for_drafts(&self) -> usize {
        self.limit - self.tokens.len() - 1
    }

    /// The tokens at its start that `prompt` starts with too.
    pub(super) fn shared_with(&self, prompt: &[u32]) -> usize {
        self.tokens.iter().zip(prompt).take_while(|(ours, theirs)| ours == theirs).count()
    }

    pub(super) fn begin(&mut self, request: Request, context: usize) {
        let Request { prompt, stable, max_tokens, sampler, steering, .. } = request;
        let shared = if self.is_reusable { self.shared_with(&prompt) } else { 0 };
        // The last token runs again, for its logits.
        self.rewind(shared.min(prompt.len().saturating_sub(1)));
        self.is_reusable = true;
        if stable == self.computed {
            self.banks.pin(stable);
        }
        self.limit = prompt.len().saturating_add(max_tokens).min(context);
        self.tokens = prompt;
        self.sampler = sampler;
        self.steering = steering;
        self.stable = stable;
        self.logprobs = Vec::new();
        self.failure = None;
        self.counts = Counts { reused: self.computed, ..Counts::default() };
    }

    /// Takes it out of later steps. Its cache stays.
    pub fn stop(&mut self) {
        self.limit = 0;
        self.steering = Steering::default();
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.stop();
        self.rewind(0);
        self.failure = Some(error);
    }

    /// Forgets what was computed past `tokens`.
    pub(super) fn rewind(&mut self, tokens: usize) {
        self.computed = self.banks.rewind(tokens.min(self.computed));
        self.pending_head_inputs.truncate(self.computed);
    }

    /// Adds to `step` the tokens up to `end` and then the drafts. The last `outputs` of those give logits.
    pub(super) async fn add_to(
        &self,
        step: &mut Step,
        graph: &Graph,
        end: usize,
        drafts: Vec<u32>,
        outputs: usize,
    ) -> Result<Run> {
        let first_column = step.columns.len();
        let banks = self.add_columns(step, end, &drafts);
        let end_column = step.columns.len();
        let sampled = end_column - outputs..end_column;
        step.outputs.extend(sampled.map(|column| OutputColumn { column, sampler: self.sampler }));
        if graph.looks_up_tokens() {
            self.add_looked_up_rows(step, graph, &[&self.tokens[..end], &drafts].concat()).await?;
        }
        Ok(Run { slot: self.slot, start: self.computed, columns: end_column - first_column, outputs, drafts, banks })
    }

    /// Gives the banks as they will be after the step.
    fn add_columns(&self, step: &mut Step, end: usize, drafts: &[u32]) -> Banks {
        // A token that the host does not know yet is on the device.
        let own_tokens = (self.computed..end).map(|position| self.tokens.get(position).copied());
        let tokens = own_tokens.chain(drafts.iter().copied().map(Some));
        let in_store = |bank: usize| self.slot * self.banks.count() + bank;

        let mut banks = self.banks.clone();
        let load = banks.holding(self.computed);
        for (token, position) in tokens.zip(self.computed..) {
            // The sequence may have to go on from its last sure token, from any draft, or from its stable prefix.
            let seen = position + 1;
            let is_stable = seen == self.stable;
            let save = if seen >= end || is_stable { banks.claim(seen, load, is_stable) } else { None };
            let column = Column::causal(token, self.slot, position);
            step.columns.push(Column { load: load.map(in_store), save: save.map(in_store), ..column });
        }
        banks
    }

    /// `tokens` is the whole sequence, up to the end of its run.
    async fn add_looked_up_rows(&self, step: &mut Step, graph: &Graph, tokens: &[u32]) -> Result<()> {
        for input in &graph.inputs {
            let Some(table) = &input.lookup else { continue };
            for position in self.computed..tokens.len() {
                table.look_up(&tokens[..=position], step.inputs.floats_mut(input.name)).await?;
            }
        }
        Ok(())
    }

    /// Notes that step `number`, with `run` in it, has been submitted.
    pub(super) fn submitted(&mut self, run: &Run, number: u64) {
        self.banks.clone_from(&run.banks);
        self.computed = run.start + run.columns;
        self.last_step = number;
    }

    /// Takes the tokens of a run's outputs, up to the first that differs from its draft. Each is what plain decoding
    /// would draw there, given that the drafts before it were right.
    pub(super) fn receive(&mut self, run: &Run, outputs: Vec<StepOutput>) -> Result<()> {
        for (index, output) in outputs.into_iter().enumerate() {
            let (token, logprobs) = match output {
                StepOutput::Token(token) => (token, None),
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
        if !run.drafts.is_empty() {
            self.rewind(self.tokens.len() - 1);
            self.counts.drafted += run.drafts.len();
        }
        Ok(())
    }
}

/// What a step gave for one output column.
pub(super) enum StepOutput<'a> {
    /// The device has drawn this token.
    Token(u32),
    /// The host draws from these logits.
    Logits(&'a [f32]),
}
