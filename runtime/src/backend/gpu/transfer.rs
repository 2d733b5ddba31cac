//! What goes to a GPU before a step, and what comes back after it.

use std::ops::Range;

use crate::{
    backend::{Step, StepResult},
    plan::{MAX_COLUMNS, Plan, Value},
};

const HEADER_WORDS: usize = 4;
/// A column and an output.
const ITEM_WORDS: usize = 16;
const NONE: u32 = u32::MAX;

pub(in crate::backend) const STEP_BYTES: usize = 4 * (HEADER_WORDS + MAX_COLUMNS * ITEM_WORDS);

/// The rows of tokens, logits and hidden states that a step gives.
pub(in crate::backend) type Rows = [usize; 3];

/// The step as `parts/kernel.wgsl` reads it, up to its last column.
/// `serial` lets the device show that it got this step and no earlier one.
pub(in crate::backend) fn encode(step: &Step, serial: u32) -> Vec<u32> {
    let mut words = vec![0; HEADER_WORDS + step.columns.len() * ITEM_WORDS];
    words[..3].copy_from_slice(&[step.columns.len() as u32, step.outputs.len() as u32, serial]);
    let items = words[HEADER_WORDS..].as_chunks_mut::<ITEM_WORDS>().0;
    let bank = |bank: Option<usize>| bank.map_or(NONE, |bank| bank as u32);
    for (earlier, index) in step.runs().into_iter().flat_map(Iterator::enumerate) {
        let column = step.columns[index];
        let (token, slot, position) = (column.token.unwrap_or(NONE), column.slot as u32, column.position as u32);
        items[index][..8].copy_from_slice(&[
            token,
            slot,
            position,
            earlier as u32,
            bank(column.load),
            bank(column.save),
            column.visible.start as u32,
            column.visible.end as u32,
        ]);
    }
    for (output, item) in step.outputs.iter().zip(items) {
        let sampler = output.sampler;
        item[8..15].copy_from_slice(&[
            output.column as u32,
            sampler.temperature.to_bits(),
            sampler.top_k,
            sampler.top_p.to_bits(),
            sampler.reach().to_bits(),
            sampler.repetition_penalty.to_bits(),
            sampler.stream(step.columns[output.column].position),
        ]);
    }
    words
}

/// Where the host's input goes in the arena, and its padded rows.
pub(in crate::backend) fn input(plan: &Plan, step: &Step) -> Option<(usize, Vec<f32>)> {
    let input = plan.graph.input?;
    let mut rows = vec![0.0; step.columns.len() * input.stride()];
    for (row, values) in rows.chunks_exact_mut(input.stride()).zip(step.input.chunks_exact(input.width)) {
        row[..input.width].copy_from_slice(values);
    }
    Some((plan.place(input).offset, rows))
}

/// How many steps' results to make room for at once. Logits are large, and whoever reads them waits for each step.
pub(in crate::backend) fn mailboxes(plan: &Plan) -> usize {
    if plan.graph.results.logits.is_some() { 1 } else { super::DEPTH }
}

pub(in crate::backend) fn result_bytes(plan: &Plan) -> usize {
    plan.graph.results.values().map(|result| plan.place(result).bytes).sum()
}

/// The bytes of the arena to copy, and where each range goes: one after another.
pub(in crate::backend) fn results<'a>(
    plan: &'a Plan,
    step: &'a Step,
) -> impl Iterator<Item = (Range<usize>, usize)> + 'a {
    plan.graph.results.values().scan(0, |end, result| {
        let (place, start) = (plan.place(result), *end);
        *end += step.rows(result) * place.row_bytes();
        Some((place.offset..place.offset + *end - start, start))
    })
}

fn wanted(plan: &Plan) -> [Option<Value>; 3] {
    let results = plan.graph.results;
    [results.tokens, results.logits, results.hidden]
}

pub(in crate::backend) fn rows(plan: &Plan, step: &Step) -> Rows {
    wanted(plan).map(|result| result.map_or(0, |result| step.rows(result)))
}

/// Reads what [`results`] copied.
pub(in crate::backend) fn decode(plan: &Plan, rows: Rows, bytes: &[u8]) -> StepResult {
    let (mut words, mut read) = (bytemuck::cast_slice::<_, f32>(bytes), [Vec::new(), Vec::new(), Vec::new()]);
    for ((result, rows), into) in wanted(plan).into_iter().zip(rows).zip(&mut read) {
        let Some(result) = result else { continue };
        let padded = words.split_off(..rows * result.stride()).unwrap_or_default();
        padded.chunks_exact(result.stride()).for_each(|row| into.extend_from_slice(&row[..result.width]));
    }
    let [tokens, logits, hidden] = read;
    StepResult { tokens: bytemuck::cast_vec(tokens), logits, hidden }
}
