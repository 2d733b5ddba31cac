//! One sequence of tokens, and what the device has computed of it.

use std::sync::Arc;

use super::{
    Logprobs, Span, Steering,
    admission::{Leader, WORTHWHILE_TOKENS, lack_of_room},
    ngrams::NgramDrafter,
    scoring::Scoring,
    spans::Spans,
};
use crate::{
    Error, Result,
    backend::Sampler,
    engine::Engine,
    error::error,
    plan::PAGE,
    state::{Lease, Mark, MarkKind, Outline, Path, StatePool},
};

pub(crate) struct Request {
    pub prompt: Vec<u32>,
    /// They lie within the prompt, in order.
    pub spans: Vec<Span>,
    /// How much of the prompt other conversations are likely to start with: its system messages and tools.
    pub preamble: usize,
    /// How much of the prompt the next one is likely to repeat.
    pub stable: usize,
    /// Whether the prompt ends in a tool's result. The next question may then rewrite all since the last one.
    pub is_within_turn: bool,
    /// The most tokens of the prompt that may come from the pool.
    pub most_reused: usize,
    pub max_tokens: usize,
    pub sampler: Sampler,
    pub steering: Steering,
    /// If the prompt's own log-probabilities are wanted, how many alternatives each lists.
    pub prompt_alternatives: Option<usize>,
}

impl Request {
    pub fn greedy(prompt: Vec<u32>, max_tokens: usize) -> Self {
        Self {
            prompt,
            spans: Vec::new(),
            preamble: 0,
            stable: 0,
            is_within_turn: false,
            most_reused: usize::MAX,
            max_tokens,
            sampler: Sampler::GREEDY,
            steering: Steering::default(),
            prompt_alternatives: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    /// The tokens of the prompt that were not computed again.
    pub reused: usize,
    pub drafted: usize,
    pub accepted: usize,
}

/// It waits until it has a lease, runs while it has one, and is over when it reaches its limit or is stopped.
#[derive(Default)]
pub(crate) struct Sequence {
    /// The prompt, and the tokens received since.
    pub(super) tokens: Vec<u32>,
    pub(super) spans: Spans,
    /// The tokens that take the kernels for prompts.
    pub(super) prompt_length: usize,
    /// The length at which generation ends.
    limit: usize,
    /// A sequence of more tokens than this is rotated as a long one.
    long_rope_after: Option<usize>,
    pub(super) long_rope: bool,

    pub(super) lease: Option<Lease>,
    /// The tokens that have been submitted. With steps in flight it runs ahead of `tokens`.
    pub(super) computed: usize,
    /// Those of them whose steps have been received.
    pub(super) confirmed: usize,
    /// The device's history of the slot lacks the tokens that came from the pool.
    pub(super) lacks_history: bool,
    /// Guesses at the tokens after the last, for the next step to verify.
    pub(super) drafts: Vec<u32>,
    pub(super) ngrams: NgramDrafter,
    pub(super) marks: Vec<Mark>,
    most_reused: usize,
    pub(super) leader: Option<Leader>,
    /// The scheduler's clock when it began, and at its last step.
    pub(super) arrival: u64,
    pub(super) last_step: u64,

    pub(super) sampler: Sampler,
    pub(super) steering: Steering,
    /// The log-probabilities of each generated token, if they were asked for.
    pub logprobs: Vec<Logprobs>,
    pub(super) scoring: Scoring,
    pub counts: Counts,
    /// What ended generation early.
    pub failure: Option<Error>,
}

impl Sequence {
    pub(super) fn new(request: Request, engine: &Engine, arrival: u64) -> Self {
        let Request { prompt, preamble, stable, is_within_turn, most_reused, max_tokens, sampler, steering, .. } =
            request;
        let spans = Spans::new(request.spans, &engine.trunk);
        // Another question about the same images parts from this prompt soon after them.
        let after_spans = spans.end().map(|tokens| Mark { tokens, kind: MarkKind::Fork });
        let fork = (preamble >= WORTHWHILE_TOKENS).then_some(Mark { tokens: preamble, kind: MarkKind::Fork });
        let kind = if is_within_turn { MarkKind::Pause } else { MarkKind::Turn };
        let turn = (stable > 0).then_some(Mark { tokens: stable, kind });
        let long_rope_after = engine.trunk.long_rope_after;
        Self {
            prompt_length: prompt.len(),
            limit: prompt.len().saturating_add(max_tokens).min(engine.context()),
            long_rope_after,
            long_rope: long_rope_after.is_some_and(|short| prompt.len() > short),
            sampler: Sampler { reply_start: prompt.len(), ..sampler },
            scoring: Scoring::new(prompt.len(), request.prompt_alternatives),
            tokens: prompt,
            spans,
            marks: fork.into_iter().chain(after_spans).chain(turn).collect(),
            most_reused,
            arrival,
            steering,
            ..Self::default()
        }
    }

    /// One that is over, and that an export finds again with all its checkpoints.
    pub(super) fn restored(outline: Outline) -> Self {
        let ends = outline.windows.iter().map(|window| window.end).chain(outline.banks);
        let marks = ends.map(|tokens| Mark { tokens, kind: MarkKind::Fork }).collect();
        let spans = Spans::only_keys(outline.spans);
        Self { tokens: outline.tokens, spans, long_rope: outline.long_rope, marks, ..Self::default() }
    }

    /// The prompt, and what has been generated after it.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Whether generation has reached its length with nothing left to score, or has been stopped.
    pub fn is_over(&self) -> bool {
        self.tokens.len() >= self.limit && self.scoring.left.is_empty()
    }

    /// The tokens that came from the pool, or whose steps have been received.
    pub fn confirmed(&self) -> usize {
        self.confirmed
    }

    pub fn is_running(&self) -> bool {
        self.lease.is_some()
    }

    #[cfg(test)]
    pub fn computed(&self) -> usize {
        self.computed
    }

    pub(super) fn is_in_prompt(&self) -> bool {
        self.computed < self.prompt_length
    }

    /// Whether another step could follow those in flight, from the token that the last of them draws.
    pub(super) fn can_continue_on_device(&self) -> bool {
        let is_past_known_tokens = self.computed >= self.tokens.len();
        is_past_known_tokens && self.computed + 1 < self.horizon() && !self.steering.needs_logits()
    }

    /// A verify step gives one token more than it has drafts, and they must all fit.
    pub(super) fn room_for_drafts(&self) -> usize {
        self.horizon().saturating_sub(self.tokens.len() + 1)
    }

    /// The length past which no token is drawn from the state that it has.
    fn horizon(&self) -> usize {
        self.limit.min(self.length_for_long_rope())
    }

    /// The length at which a short sequence becomes a long one.
    fn length_for_long_rope(&self) -> usize {
        self.long_rope_after.filter(|_| !self.long_rope).map_or(usize::MAX, |short| short + 1)
    }

    pub(super) fn path(&self, tokens: usize) -> Path<'_> {
        Path { tokens: &self.tokens[..tokens], spans: &self.spans.keys, long_rope: self.long_rope }
    }

    /// The last token runs in any case, for its logits, and so does each whose logits have yet to score the next.
    pub(super) fn reusable_path(&self) -> Path<'_> {
        let first_needed = self.scoring.left.clone().next().unwrap_or(self.tokens.len() - 1);
        self.path(self.most_reused.min(first_needed))
    }

    /// Takes the longest prefix that the pool has, and pages for the rest of its tokens.
    pub(super) async fn start(&mut self, pool: &Arc<StatePool>) -> Result<()> {
        let (lease, reused) = pool.lease(self.reusable_path(), self.tokens.len()).await?;
        self.lease = Some(lease);
        self.computed = reused;
        self.confirmed = reused;
        self.lacks_history = reused > 0;
        if self.last_step == 0 {
            self.counts.reused = reused;
        }
        Ok(())
    }

    /// Gives back what it needs only to go back to fewer tokens.
    pub(super) fn release_before(&mut self, tokens: usize) {
        if let Some(lease) = &mut self.lease {
            lease.release_before(tokens);
        }
    }

    /// Takes what a run up to `end` needs, with its drafts, and with room in the caches for `spare` more tokens.
    pub(super) async fn reserve(&mut self, end: usize, spare: usize) -> Result<()> {
        let lease = self.lease.as_mut().ok_or_else(not_running)?;
        let last = end + self.drafts.len();
        lease.extend_to((last + spare).min(self.limit).max(last)).await?;
        // It may have to go on from its last sure token, or from any draft.
        for tokens in end..=last {
            lease.add_bank(tokens).await?;
        }
        for mark in self.marks.iter().filter(|mark| (self.computed + 1..end).contains(&mark.tokens)) {
            // Without room for a checkpoint, the next prompt merely computes more.
            lack_of_room(lease.add_bank(mark.tokens).await)?;
        }
        Ok(())
    }

    /// Offers to other sequences what has been confirmed since there were `before` tokens, if that is worth the walk
    /// through the tree, and then settles what comes next.
    pub(super) fn settle(&mut self, before: usize) {
        let is_new = |mark: &Mark| (before + 1..=self.confirmed).contains(&mark.tokens);
        let marks: Vec<_> = self.marks.iter().copied().filter(is_new).collect();
        let is_worthwhile = before < self.prompt_length || before / PAGE < self.confirmed / PAGE || !marks.is_empty();
        if let Some(lease) = self.lease.as_ref().filter(|_| is_worthwhile) {
            lease.publish(self.path(self.confirmed), &marks);
        }
        if self.is_over() {
            self.stop();
        } else if self.tokens.len() >= self.length_for_long_rope() {
            // Its keys are rotated for a short sequence, so all of it becomes the prompt of a long one.
            self.set_back();
            self.long_rope = true;
            self.prompt_length = self.tokens.len();
        }
    }

    /// Takes it out of later steps. What it has computed stays in the pool, until another needs the room.
    pub fn stop(&mut self) {
        self.stop_after(self.tokens.len());
    }

    /// As [`Self::stop`], if the reply ends after so many tokens. Accepted drafts may have gone past them.
    pub fn stop_after(&mut self, tokens: usize) {
        self.confirmed = self.confirmed.min(tokens.saturating_sub(1));
        self.set_back();
        self.limit = 0;
        self.scoring.left = 0..0;
        self.spans.release();
        self.steering = Steering::default();
    }

    /// Gives its pages back. When it starts again, it computes what the pool has lost of them.
    pub(super) fn set_back(&mut self) {
        if let Some(lease) = self.lease.take().filter(|_| self.confirmed > 0) {
            lease.publish(self.path(self.confirmed), &[Mark { tokens: self.confirmed, kind: MarkKind::Pause }]);
        }
        self.drafts.clear();
    }

    /// Stops it, and offers no more of its state to others.
    pub(super) fn discard(&mut self) {
        self.lease = None;
        self.stop();
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.failure = Some(error);
        self.discard();
    }
}

pub(super) fn not_running() -> Error {
    error!(Device, "a sequence that waits was given a turn; this is a bug in tokmill")
}
