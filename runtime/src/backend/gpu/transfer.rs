//! What goes to a GPU before a step, and what comes back after it.

use std::ops::Range;

use crate::{
    backend::{NamedRows, Step},
    plan::{MAX_COLUMNS, Plan, Type},
};

const HEADER_WORDS: usize = 4;
/// A column and an output.
const ITEM_WORDS: usize = 16;
const NONE: u32 = u32::MAX;

pub(in crate::backend) const STEP_BYTES: usize = 4 * (HEADER_WORDS + MAX_COLUMNS * ITEM_WORDS);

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

/// One of a step's inputs, ready to be written into the arena.
pub(in crate::backend) struct InputWrite {
    pub arena_offset: usize,
    pub padded_rows: Vec<f32>,
}

pub(in crate::backend) fn inputs(plan: &Plan, step: &Step) -> Vec<InputWrite> {
    let mut writes = Vec::new();
    for input in &plan.graph.inputs {
        let value = input.value;
        let given = step.inputs.floats(input.name).chunks_exact(value.width);
        let mut padded_rows = vec![0.0; step.columns.len() * value.stride()];
        for (padded, row) in padded_rows.chunks_exact_mut(value.stride()).zip(given) {
            padded[..value.width].copy_from_slice(row);
        }
        writes.push(InputWrite { arena_offset: plan.place(value).offset, padded_rows });
    }
    writes
}

/// The most bytes that the inputs of a step take.
#[cfg(feature = "cuda")]
pub(in crate::backend) fn input_bytes(plan: &Plan) -> usize {
    plan.graph.input_values().map(|input| plan.place(input).bytes).sum()
}

/// The most bytes that the outputs of a step take.
pub(in crate::backend) fn output_bytes(plan: &Plan) -> usize {
    plan.graph.output_values().map(|output| plan.place(output).bytes).sum()
}

/// How many steps' outputs to make room for at once. Rows of floats are large, and whoever reads them waits for each step.
pub(in crate::backend) fn mailboxes(plan: &Plan) -> usize {
    let gives_only_integers = plan.graph.output_values().all(|output| plan.graph.type_of(output) == Type::U32);
    if gives_only_integers { super::STEPS_IN_FLIGHT } else { 1 }
}

/// One of a step's outputs, on its way from the arena to a mailbox that the host can read.
pub(in crate::backend) struct OutputCopy {
    pub arena_bytes: Range<usize>,
    pub mailbox_offset: usize,
}

/// A copy for each of the plan's outputs. They lie one after another in the mailbox.
pub(in crate::backend) fn outputs(plan: &Plan, step: &Step) -> Vec<OutputCopy> {
    let mut copies = Vec::new();
    let mut mailbox_offset = 0;
    for output in plan.graph.output_values() {
        let place = plan.place(output);
        let length = step.rows(output) * place.row_bytes();
        copies.push(OutputCopy { arena_bytes: place.offset..place.offset + length, mailbox_offset });
        mailbox_offset += length;
    }
    copies
}

/// Reads what `copies` have put in a mailbox.
pub(in crate::backend) fn decode(plan: &Plan, copies: &[OutputCopy], mailbox: &[u8]) -> NamedRows {
    let mut outputs = NamedRows::default();
    for (output, copy) in plan.graph.outputs.iter().zip(copies) {
        let padded_rows: &[f32] = bytemuck::cast_slice(&mailbox[copy.mailbox_offset..][..copy.arena_bytes.len()]);
        let rows = outputs.floats_mut(output.name);
        for padded in padded_rows.chunks_exact(output.value.stride()) {
            rows.extend_from_slice(&padded[..output.value.width]);
        }
    }
    outputs
}
