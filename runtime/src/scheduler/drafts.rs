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

/// The trunk's hidden states that the MTP head has not taken yet. The head's position `i` takes the state at `i` and
/// the token at `i + 1`.
#[derive(Default)]
pub(super) struct Unseen {
    /// The position of the first.
    pub start: usize,
    pub width: usize,
    pub states: Vec<f32>,
}

impl Unseen {
    /// Keeps those before `position`.
    pub fn truncate(&mut self, position: usize) {
        self.states.truncate(position.saturating_sub(self.start) * self.width);
    }

    /// Catches up with the trunk, which overwrites the cache entries of earlier drafts, and drafts `count` tokens.
    pub async fn draft(self, head: &mut Runner, slot: usize, tokens: &[u32], count: usize) -> Result<Vec<u32>> {
        let (Self { mut start, width, states: mut input }, mut drafts) = (self, Vec::new());
        let mut next: Vec<_> = tokens.iter().copied().skip(start + 1).take(input.len() / width.max(1)).collect();
        while !next.is_empty() {
            let column = |(&token, position)| Column::causal(Some(token), slot, position);
            let output = (count > 0).then_some(Output { column: next.len() - 1, sampler: Sampler::GREEDY });
            let step = Step {
                columns: next.iter().zip(start..).map(column).collect(),
                outputs: Vec::from_iter(output),
                input,
            };
            let mut result = head.run(&step, Wanted { tokens: true, logits: false, hidden: count > 1 }).await?;
            result.tokens.retain(|&token| token != NO_TOKEN);
            drafts.extend(&result.tokens);
            if drafts.len() == count {
                break;
            }
            input = result.hidden.split_off(result.hidden.len().saturating_sub(width));
            (start, next) = (start + next.len(), result.tokens);
        }
        Ok(drafts)
    }
}
