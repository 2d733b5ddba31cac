//! Guesses at the next few tokens, which one step then verifies.

use super::Runner;
use crate::{
    Result,
    backend::{Column, NO_TOKEN, Output, Sampler, Step},
    plan::Wanted,
};

/// Where speculative decoding gets its drafts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Draft {
    /// No speculation.
    #[default]
    None,
    /// The model's multi-token prediction head, in the Qwen3.5 family.
    Mtp,
    /// What followed the latest tokens the last time that they occurred. It works with any model.
    Ngram,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Speculation {
    pub source: Draft,
    /// Drafts in a step. With [`Draft::None`] they are arbitrary, which serves to time such a step.
    pub tokens: usize,
}

impl Speculation {
    pub fn new(source: Draft, tokens: usize) -> Self {
        Self { source, tokens: if source == Draft::None { 0 } else { tokens } }
    }
}

/// One matching token predicts too little to pay for a wider step.
const NGRAM_LENGTHS: [usize; 3] = [4, 3, 2];

/// Up to `count` tokens that followed the latest earlier occurrence of the longest n-gram that ends `tokens`.
pub(super) fn look_up(tokens: &[u32], count: usize) -> Vec<u32> {
    let earlier = &tokens[..tokens.len().saturating_sub(1)];
    let after_match = |length: usize| {
        let ngram = &tokens[tokens.len().checked_sub(length)?..];
        Some(earlier.windows(length).rposition(|window| window == ngram)? + length)
    };
    let start = NGRAM_LENGTHS.into_iter().find_map(after_match).unwrap_or(tokens.len());
    // A match close to the end is a loop, which the drafts continue.
    tokens[start..].iter().copied().cycle().take(count).collect()
}

/// The MTP head, whose position `i` takes the trunk's hidden state at `i` and the token at `i + 1`.
pub(super) struct MtpHead {
    runner: Runner,
    width: usize,
    /// The trunk's hidden states that the head has not taken yet, and the position of the first.
    hidden: Vec<f32>,
    start: usize,
}

impl MtpHead {
    pub fn new(runner: Runner, width: usize) -> Self {
        Self { runner, width, hidden: Vec::new(), start: 0 }
    }

    /// Notes the trunk's hidden states for the `count` positions from `start`.
    pub fn observe(&mut self, start: usize, count: usize, mut hidden: Vec<f32>) {
        hidden.truncate(count * self.width);
        (self.start, self.hidden) = (start, hidden);
    }

    /// Catches up with the trunk, which overwrites the cache entries of earlier drafts, and drafts `count` tokens.
    pub async fn draft(&mut self, tokens: &[u32], count: usize) -> Result<Vec<u32>> {
        let (mut input, mut start, mut drafts) = (std::mem::take(&mut self.hidden), self.start, Vec::new());
        let mut next: Vec<_> = tokens.iter().copied().skip(start + 1).take(input.len() / self.width).collect();
        while !next.is_empty() {
            let column = |(&token, position)| Column { token: Some(token), slot: 0, position, load: None, save: None };
            let output = (count > 0).then_some(Output { column: next.len() - 1, sampler: Sampler::GREEDY });
            let step = Step {
                columns: next.iter().zip(start..).map(column).collect(),
                outputs: Vec::from_iter(output),
                input,
            };
            let mut result = self.runner.run(&step, Wanted { tokens: true, logits: false, hidden: count > 1 }).await?;
            result.tokens.retain(|&token| token != NO_TOKEN);
            drafts.extend(&result.tokens);
            if drafts.len() == count {
                break;
            }
            input = result.hidden.split_off(result.hidden.len().saturating_sub(self.width));
            (start, next) = (start + next.len(), result.tokens);
        }
        Ok(drafts)
    }
}
