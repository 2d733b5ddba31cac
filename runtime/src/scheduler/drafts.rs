//! Guesses at the next few tokens, which one step then verifies.

use std::ops::Range;

use crate::{
    Result,
    backend::{Column, NO_TOKEN, NamedRows, OutputColumn, Runner, Sampler, Step},
    plan::{Graph, TOKENS},
};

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

/// The trunk's outputs that the draft head has not taken yet. The head's column `i` takes the trunk's row `i` and the
/// token at `i + 1`.
#[derive(Clone, Default)]
pub(super) struct PendingHeadInputs {
    /// The positions that the rows are of.
    positions: Range<usize>,
    rows: NamedRows,
}

impl PendingHeadInputs {
    /// Takes what `head` needs from some columns of a step's outputs. The first of them was at position `start`.
    pub fn new(head: &Graph, outputs: &NamedRows, columns: Range<usize>, start: usize) -> Self {
        Self { positions: start..start + columns.len(), rows: inputs_from(head, outputs, columns) }
    }

    /// Keeps the rows before `position`.
    pub fn truncate(&mut self, position: usize) {
        self.positions.end = self.positions.end.min(position);
    }

    /// Catches up with the trunk, which overwrites the cache entries of earlier drafts, and drafts `count` tokens.
    pub async fn draft(self, head: &mut Runner, slot: usize, tokens: &[u32], count: usize) -> Result<Vec<u32>> {
        let mut start = self.positions.start;
        let mut next_tokens: Vec<_> = tokens.iter().copied().skip(start + 1).take(self.positions.len()).collect();
        let mut inputs = inputs_from(&head.graph, &self.rows, 0..next_tokens.len());
        let mut wanted = vec![TOKENS];
        if count > 1 {
            wanted.extend(head.graph.inputs.iter().map(|input| input.name));
        }

        let mut drafts = Vec::new();
        while let Some(last) = next_tokens.len().checked_sub(1) {
            let mut step = Step { inputs, ..Step::default() };
            for (&token, position) in next_tokens.iter().zip(start..) {
                step.columns.push(Column::causal(Some(token), slot, position));
            }
            if count > 0 {
                step.outputs.push(OutputColumn { column: last, sampler: Sampler::GREEDY });
            }
            let outputs = head.run(&step, &wanted).await?;
            next_tokens = outputs.words(TOKENS).iter().copied().filter(|&token| token != NO_TOKEN).collect();
            drafts.extend(&next_tokens);
            if next_tokens.is_empty() || drafts.len() == count {
                break;
            }
            inputs = inputs_from(&head.graph, &outputs, last..last + 1);
            start += step.columns.len();
        }
        Ok(drafts)
    }
}

/// For each of the inputs of `head`, some columns of the rows that have its name.
fn inputs_from(head: &Graph, rows: &NamedRows, columns: Range<usize>) -> NamedRows {
    let mut inputs = NamedRows::default();
    for input in &head.inputs {
        let width = input.value.width;
        let own = &rows.floats(input.name)[columns.start * width..columns.end * width];
        inputs.floats_mut(input.name).extend_from_slice(own);
    }
    inputs
}
