//! One sequence of tokens, and what the device has computed of it.

use super::{Odds, Steering, banks::Banks, drafts::Unseen};
use crate::{
    Error, Result,
    backend::{Column, NO_TOKEN, OutputColumn, Sampler, Step},
    engine::Engine,
    error::ensure,
};

pub(crate) struct Request {
    pub prompt: Vec<u32>,
    /// How much of the prompt the next one is likely to repeat.
    pub stable: usize,
    pub max_tokens: usize,
    pub sampler: Sampler,
    pub steering: Steering,
}

impl Request {
    pub fn greedy(prompt: Vec<u32>, max_tokens: usize) -> Self {
        Self { prompt, stable: 0, max_tokens, sampler: Sampler::GREEDY, steering: Steering::default() }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    /// Tokens of the prompt that were not computed again.
    pub reused: usize,
    pub drafted: usize,
    pub accepted: usize,
}

pub(crate) struct Sequence {
    slot: usize,
    banks: Banks,
    /// The prompt, and the tokens received since.
    tokens: Vec<u32>,
    /// Positions that have been submitted. With steps in flight it runs ahead of `tokens`.
    pub(super) computed: usize,
    pub(super) unseen: Unseen,
    /// The number of the last step that it was in.
    pub(super) served: u64,

    sampler: Sampler,
    pub(super) steering: Steering,
    stable: usize,
    /// The length at which generation ends.
    pub(super) limit: usize,
    /// For each generated token, if they were asked for.
    pub odds: Vec<Odds>,
    pub counts: Counts,
    /// What ended generation early.
    pub failure: Option<Error>,
}

/// A sequence's part of a step.
pub(super) struct Piece {
    pub slot: usize,
    /// The position of its first column.
    pub start: usize,
    pub columns: usize,
    pub outputs: usize,
    drafts: Vec<u32>,
    /// As they are after the step.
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
            unseen: Unseen::default(),
            served: 0,
            sampler: Sampler::GREEDY,
            steering: Steering::default(),
            stable: 0,
            limit: 0,
            odds: Vec::new(),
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

    pub(super) fn shared_with(&self, prompt: &[u32]) -> usize {
        self.tokens.iter().zip(prompt).take_while(|(ours, theirs)| ours == theirs).count()
    }

    pub(super) fn begin(&mut self, request: Request, context: usize) {
        let Request { prompt, stable, max_tokens, sampler, steering } = request;
        // The last token runs again, for its logits.
        self.rewind(self.shared_with(&prompt).min(prompt.len().saturating_sub(1)));
        if stable == self.computed {
            self.banks.pin(stable);
        }
        self.limit = prompt.len().saturating_add(max_tokens).min(context);
        (self.tokens, self.sampler, self.steering, self.stable) = (prompt, sampler, steering, stable);
        (self.odds, self.failure) = (Vec::new(), None);
        self.counts = Counts { reused: self.computed, ..Counts::default() };
    }

    /// Takes it out of later steps. Its cache stays.
    pub fn stop(&mut self) {
        (self.limit, self.steering) = (0, Steering::default());
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.stop();
        self.rewind(0);
        self.failure = Some(error);
    }

    /// Forgets what was computed past `tokens`.
    pub(super) fn rewind(&mut self, tokens: usize) {
        self.computed = self.banks.rewind(tokens.min(self.computed));
        self.unseen.truncate(self.computed);
    }

    /// Adds the positions up to `end` and then the drafts, of which the last `outputs` give logits.
    pub(super) async fn add_to(
        &self,
        step: &mut Step,
        engine: &Engine,
        end: usize,
        drafts: Vec<u32>,
        outputs: usize,
    ) -> Result<Piece> {
        let (slot, start, columns) = (self.slot, self.computed, end - self.computed + drafts.len());
        let tokens =
            (start..end).map(|position| self.tokens.get(position).copied()).chain(drafts.iter().copied().map(Some));
        let mut banks = self.banks.clone();
        let (load, on_device) = (banks.holding(start), |bank: usize| slot * self.banks.count() + bank);
        for (token, position) in tokens.zip(start..) {
            let (seen, is_stable) = (position + 1, position + 1 == self.stable);
            let save = if seen >= end || is_stable { banks.claim(seen, load, is_stable) } else { None };
            let column = Column::causal(token, slot, position);
            step.columns.push(Column { load: load.map(on_device), save: save.map(on_device), ..column });
        }
        let last = step.columns.len();
        step.outputs.extend((last - outputs..last).map(|column| OutputColumn { column, sampler: self.sampler }));
        for input in &engine.trunk.inputs {
            let Some(table) = &input.lookup else { continue };
            let tokens = [&self.tokens[..end], &drafts].concat();
            for position in start..start + columns {
                table.look_up(&tokens[..=position], step.inputs.floats_mut(input.name)).await?;
            }
        }
        Ok(Piece { slot, start, columns, outputs, drafts, banks })
    }

    /// Notes that step `number`, with `piece` in it, has been submitted.
    pub(super) fn submitted(&mut self, piece: &Piece, number: u64) {
        self.banks.clone_from(&piece.banks);
        (self.computed, self.served) = (piece.start + piece.columns, number);
    }

    /// Takes the tokens of a piece's rows. Each is what plain decoding would draw there, given that the drafts
    /// before it were right.
    pub(super) fn receive<'a>(&mut self, piece: &Piece, rows: impl Iterator<Item = Row<'a>>) -> Result<()> {
        for (index, row) in rows.enumerate() {
            let (token, odds) = match row {
                Row::Token(token) => (token, None),
                Row::Logits(logits) => self.steering.draw(logits, &self.sampler, &self.tokens)?,
            };
            ensure!(token != NO_TOKEN, Device, "{NOT_FINITE}");
            self.tokens.push(token);
            self.odds.extend(odds);
            if piece.drafts.get(index) != Some(&token) {
                break;
            }
            self.counts.accepted += 1;
        }
        if !piece.drafts.is_empty() {
            self.rewind(self.tokens.len() - 1);
            self.counts.drafted += piece.drafts.len();
        }
        Ok(())
    }
}

/// What a step gave for one output.
pub(super) enum Row<'a> {
    Token(u32),
    Logits(&'a [f32]),
}
