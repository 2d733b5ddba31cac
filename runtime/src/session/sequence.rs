//! One sequence of tokens, and what the device has computed of it.
//!
//! Its state is consistent at every `await`, so dropping a future cancels it and loses nothing.

use std::{collections::VecDeque, sync::Arc};

use super::{
    Draft, Runner, Speculation,
    banks::Banks,
    drafts::{self, MtpHead},
};
use crate::{
    Result,
    backend::{Column, NO_TOKEN, Output, Sampler, Step},
    engine::Engine,
    error::{bail, ensure},
    plan::{MAX_COLUMNS, NARROW, Wanted},
};

pub(crate) struct Request {
    pub prompt: Vec<u32>,
    /// How much of the prompt the next one is likely to repeat.
    pub stable: usize,
    pub max_tokens: usize,
    pub sampler: Sampler,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    /// Tokens of the prompt that were not computed again.
    pub reused: usize,
    pub drafted: usize,
    pub accepted: usize,
}

pub(crate) struct Sequence {
    engine: Arc<Engine>,
    pub runner: Runner,
    speculation: Speculation,
    mtp: Option<MtpHead>,
    banks: Banks,
    /// Steps that may be in flight.
    depth: usize,

    /// The prompt, and the tokens received since.
    tokens: Vec<u32>,
    /// Positions that have been submitted. With steps in flight it runs ahead of `tokens`.
    computed: usize,
    /// The first position and the drafts of each step in flight.
    pending: VecDeque<(usize, Vec<u32>)>,

    sampler: Sampler,
    stable: usize,
    /// The length at which generation ends.
    limit: usize,
    pub counts: Counts,
}

/// The most copies of recurrent state that a sequence keeps.
pub(crate) const MOST_BANKS: usize = 2 + NARROW;
/// Columns times positions in a step. Deep in a context the steps narrow, so that each stays short.
const MAX_ATTENDED: usize = 1 << 23;
const NOT_FINITE: &str = "the model gave logits that are not finite; its weights may be damaged";

impl Sequence {
    pub async fn new(engine: Arc<Engine>, speculation: Speculation) -> Result<Self> {
        // Drafts and the n-gram table both need each token on the host before the next step.
        let depth =
            if speculation.tokens > 0 || engine.ngrams.is_some() { 1 } else { engine.device.capabilities().depth };
        // One that a step loads, one that is pinned, and those that may yet be given up.
        let banks = if engine.trunk.states.is_empty() { 0 } else { 2 + depth.max(speculation.tokens + 1) };
        let runner = Runner::new(&engine.device, &engine.trunk, 1, banks).await?;
        let mut mtp = None;
        if let (Some(graph), Some(hidden), Draft::Mtp) = (&engine.mtp, engine.trunk.results.hidden, speculation.source)
        {
            mtp = Some(MtpHead::new(Runner::new(&engine.device, graph, 1, 0).await?, hidden.width));
        }
        Ok(Self {
            engine,
            runner,
            speculation,
            mtp,
            banks: Banks::new(banks),
            depth,
            tokens: Vec::new(),
            computed: 0,
            pending: VecDeque::new(),
            sampler: Sampler::GREEDY,
            stable: 0,
            limit: 0,
            counts: Counts::default(),
        })
    }

    /// The prompt, and what has been generated after it.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Whether generation has reached its length.
    pub fn is_full(&self) -> bool {
        self.tokens.len() >= self.limit
    }

    pub fn check(&self, prompt: &[u32]) -> Result<()> {
        let (length, context, vocabulary) = (prompt.len(), self.engine.trunk.context, self.engine.vocabulary);
        ensure!(length > 0, InvalidInput, "the prompt is empty");
        ensure!(length <= context, InvalidInput, "the prompt has {length} tokens, but the context holds {context}");
        match prompt.iter().find(|&&token| token as usize >= vocabulary) {
            Some(token) => bail!(InvalidInput, "token {token} is outside the vocabulary of {vocabulary}"),
            None => Ok(()),
        }
    }

    /// Turns to a new prompt, keeping as much as it shares with the sequence so far.
    pub async fn begin(&mut self, request: &Request) -> Result<()> {
        let Request { ref prompt, stable, max_tokens, sampler } = *request;
        self.check(prompt)?;
        self.runner.drain().await.inspect_err(|_| self.rewind(0))?;
        if let Some(mtp) = &mut self.mtp {
            mtp.draft(&self.tokens, 0).await?;
        }
        let shared = self.tokens.iter().zip(prompt).take_while(|(ours, theirs)| ours == theirs).count();
        // The last token runs again, for its logits.
        self.rewind(shared.min(prompt.len() - 1));
        if stable == self.computed {
            self.banks.pin(stable);
        }
        self.tokens.clone_from(prompt);
        (self.sampler, self.stable) = (sampler, stable);
        self.limit = prompt.len().saturating_add(max_tokens).min(self.engine.trunk.context);
        self.counts = Counts { reused: self.computed, ..Counts::default() };
        Ok(())
    }

    /// Forgets the steps in flight, and what was computed past `tokens`.
    pub fn rewind(&mut self, tokens: usize) {
        self.pending.clear();
        self.computed = self.banks.rewind(tokens.min(self.computed));
    }

    /// Completes one step: a piece of the prompt, or one or more new tokens. The sequence must not be full.
    pub async fn advance(&mut self) -> Result<()> {
        let advanced = async {
            let runs_ahead =
                |own: &Self| own.pending.len() < own.depth && (own.tokens.len()..own.limit - 1).contains(&own.computed);
            while self.pending.is_empty() || runs_ahead(self) {
                self.submit().await?;
            }
            self.receive().await
        };
        advanced.await.inspect_err(|_| self.rewind(0))
    }

    async fn submit(&mut self) -> Result<()> {
        let (start, known) = (self.computed, self.tokens.len());
        let most = self.engine.device.capabilities().prefill_columns;
        let end = known.clamp(start + 1, start + (MAX_ATTENDED / start.max(1)).max(16).min(most));
        let count =
            if end == known && end == start + 1 { self.speculation.tokens.min(self.limit - known - 1) } else { 0 };
        let drafts = match (&mut self.mtp, self.speculation.source) {
            (Some(mtp), _) => mtp.draft(&self.tokens, count).await?,
            (None, Draft::Ngram) if count > 0 => drafts::look_up(&self.tokens, count),
            _ => vec![0; count],
        };
        let outputs = if end >= known { 1 + drafts.len() } else { 0 };
        let wanted = Wanted { tokens: true, logits: false, hidden: self.mtp.is_some() };
        self.submit_columns(end, &drafts, outputs, wanted).await?;
        self.pending.push_back((start, drafts));
        Ok(())
    }

    /// Submits the positions up to `end` and then the drafts, of which the last `outputs` give logits.
    async fn submit_columns(&mut self, end: usize, drafts: &[u32], outputs: usize, wanted: Wanted) -> Result<()> {
        let (start, count) = (self.computed, end - self.computed + drafts.len());
        let tokens =
            (start..end).map(|position| self.tokens.get(position).copied()).chain(drafts.iter().copied().map(Some));
        let (mut banks, mut step) = (self.banks.clone(), Step::default());
        let load = banks.holding(start);
        for (token, position) in tokens.zip(start..) {
            let (seen, is_stable) = (position + 1, position + 1 == self.stable);
            let save = if seen >= end || is_stable { banks.claim(seen, load, is_stable) } else { None };
            step.columns.push(Column { token, slot: 0, position, load, save });
        }
        step.outputs = (count - outputs..count).map(|column| Output { column, sampler: self.sampler }).collect();
        if let Some(table) = &self.engine.ngrams {
            let tokens = [&self.tokens[..end], drafts].concat();
            for position in start..start + count {
                table.look_up(&tokens[..=position], &mut step.input).await?;
            }
        }
        self.runner.submit(&step, wanted).await?;
        (self.banks, self.computed) = (banks, start + count);
        Ok(())
    }

    async fn receive(&mut self) -> Result<()> {
        let result = self.runner.receive().await?;
        let (start, drafts) = self.pending.pop_front().unwrap_or_default();
        // Each row's token is what plain decoding would draw there, given that the drafts before it were right.
        let accepted = drafts.iter().zip(&result.tokens).take_while(|(draft, token)| draft == token).count();
        let new = &result.tokens[..result.tokens.len().min(accepted + 1)];
        ensure!(!new.contains(&NO_TOKEN), Device, "{NOT_FINITE}");
        self.tokens.extend(new);
        if !drafts.is_empty() {
            self.rewind(self.tokens.len() - 1);
            self.counts.drafted += drafts.len();
            self.counts.accepted += accepted;
        }
        if let Some(mtp) = &mut self.mtp {
            mtp.observe(start, self.computed - start, result.hidden);
        }
        Ok(())
    }

    /// Feeds `tokens` from the start, `chunk` at a time, and gives `each` the logits of every one in turn.
    pub async fn logits(&mut self, tokens: &[u32], chunk: usize, mut each: impl FnMut(&[f32])) -> Result<()> {
        ensure!(chunk > 0, InvalidInput, "a chunk must have at least one token");
        self.rewind(0);
        self.begin(&Request { prompt: tokens.to_vec(), stable: 0, max_tokens: 0, sampler: Sampler::GREEDY }).await?;
        let row_bytes = 4 * self.engine.vocabulary.next_multiple_of(32) as u64;
        let fitting =
            1 << (self.engine.device.capabilities().max_value_bytes / row_bytes).clamp(1, MAX_COLUMNS as u64).ilog2();
        for chunk in tokens.chunks(chunk.min(fitting)) {
            let wanted = Wanted { logits: true, ..Wanted::default() };
            self.submit_columns(self.computed + chunk.len(), &[], chunk.len(), wanted).await?;
            let logits = self.runner.receive().await?.logits;
            ensure!(logits.iter().all(|logit| logit.is_finite()), Device, "{NOT_FINITE}");
            logits.chunks_exact(self.engine.vocabulary).for_each(&mut each);
        }
        Ok(())
    }
}
