//! A draft head's guesses at the next few tokens, which one step then verifies.

use std::ops::Range;

use super::{
    Run,
    sequence::{Sequence, not_running},
};
use crate::{
    Result,
    backend::{NO_TOKEN, NamedRows, OutputColumn, Runner, Sampler, Step},
    plan::{Graph, TOKENS},
};

/// Takes the head through the confirmed columns of `run`, which overwrites the cache entries of earlier drafts, and drafts
/// `count` tokens. The head's column `i` takes the trunk's row `i`, from `inputs`, and the token at `i + 1`.
/// In a span that token is the placeholder, so the head knows an image only from the trunk's rows.
pub(super) async fn from_head(
    head: &mut Runner,
    sequence: &Sequence,
    run: &Run,
    mut inputs: NamedRows,
    count: usize,
) -> Result<Vec<u32>> {
    let tables = sequence.lease.as_ref().ok_or_else(not_running)?.tables();
    let mut start = run.start;
    let mut next_tokens = sequence.tokens()[start + 1..=sequence.confirmed].to_vec();
    let mut wanted = vec![TOKENS];
    if count > 1 {
        wanted.extend(head.graph.inputs.iter().map(|input| input.name));
    }

    let mut drafts = Vec::new();
    while let Some(last) = next_tokens.len().checked_sub(1) {
        let mut step = Step { inputs, slots: vec![tables.clone()], ..Step::default() };
        for (&token, index) in next_tokens.iter().zip(start..) {
            step.columns.push(sequence.column(Some(token), run.slot, index));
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

/// For each of the inputs of `head`, some columns of the rows that have its name.
pub(super) fn inputs_from(head: &Graph, rows: &NamedRows, columns: Range<usize>) -> NamedRows {
    let mut inputs = NamedRows::default();
    for input in &head.inputs {
        let width = input.value.width;
        let own = &rows.floats(input.name)[columns.start * width..columns.end * width];
        inputs.floats_mut(input.name).extend_from_slice(own);
    }
    inputs
}
