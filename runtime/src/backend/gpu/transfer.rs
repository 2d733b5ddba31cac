//! What goes to a GPU before a step, and what comes back after it.

use std::{borrow::Cow, ops::Range};

use bytemuck::{Pod, Zeroable, bytes_of};

use crate::{
    backend::{Column, NamedRows, OutputColumn, Step, ValidStep},
    plan::{CROSSING, GraphOutput, MAX_COLUMNS, Plan, Segment, Type},
};

/// It stands for an absent token or bank.
const NONE: u32 = u32::MAX;

pub(in crate::backend) const STEP_BYTES: usize = size_of::<Header>() + MAX_COLUMNS * size_of::<Item>();

// These structs are those of `parts/kernel.wgsl` and `simt/values.h`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    columns: u32,
    outputs: u32,
    serial: u32,
    padding: u32,
}

/// The step's nth column, and its nth output if it has that many.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Item {
    column: DeviceColumn,
    output: DeviceOutput,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct DeviceColumn {
    token: u32,
    slot: u32,
    cache_index: u32,
    /// The columns before this one in its run.
    earlier: u32,
    load: u32,
    save: u32,
    visible_start: u32,
    visible_end: u32,
    rope_position: u32,
    long_rope: u32,
    rope_row: u32,
    rope_column: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct DeviceOutput {
    column: u32,
    temperature: f32,
    top_k: u32,
    top_p: f32,
    reach: f32,
    stream: u32,
    repetition_penalty: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    reply_start: u32,
    /// How many its slot has.
    biases: u32,
    repetition_start: u32,
}

impl DeviceColumn {
    fn new(column: &Column, earlier: usize) -> Self {
        let bank = |bank: Option<usize>| bank.map_or(NONE, |bank| bank as u32);
        Self {
            token: column.token.unwrap_or(NONE),
            slot: column.slot as u32,
            cache_index: column.cache_index as u32,
            earlier: earlier as u32,
            load: bank(column.load),
            save: bank(column.save),
            visible_start: column.visible.start as u32,
            visible_end: column.visible.end as u32,
            rope_position: column.rope_position.time as u32,
            long_rope: column.long_rope.into(),
            rope_row: column.rope_position.row as u32,
            rope_column: column.rope_position.column as u32,
        }
    }
}

impl DeviceOutput {
    fn new(&OutputColumn { column, sampler }: &OutputColumn, step: &Step) -> Self {
        Self {
            column: column as u32,
            temperature: sampler.temperature,
            top_k: sampler.top_k,
            top_p: sampler.top_p,
            reach: sampler.reach(),
            stream: sampler.stream(step.columns[column].cache_index),
            repetition_penalty: sampler.repetition_penalty,
            presence_penalty: sampler.presence_penalty,
            frequency_penalty: sampler.frequency_penalty,
            reply_start: sampler.reply_start as u32,
            biases: step.biases(column).len() as u32,
            repetition_start: sampler.repetition_start(step.columns[column].cache_index + 1) as u32,
        }
    }
}

/// The step as kernels read it, up to its last column.
/// `serial` lets the device show that it got this step and no earlier one.
pub(in crate::backend) fn encode(step: &Step, serial: u32) -> Vec<u8> {
    let header = Header { columns: step.columns.len() as u32, outputs: step.outputs.len() as u32, serial, padding: 0 };
    let mut bytes = bytes_of(&header).to_vec();
    for run in step.runs() {
        for (earlier, index) in run.enumerate() {
            let column = DeviceColumn::new(&step.columns[index], earlier);
            let output = step.outputs.get(index).map_or(Zeroable::zeroed(), |output| DeviceOutput::new(output, step));
            bytes.extend_from_slice(bytes_of(&Item { column, output }));
        }
    }
    bytes
}

/// One of a step's inputs, or a value from the other side of a split model, ready to be written into the arena.
pub(in crate::backend) struct InputWrite<'a> {
    pub arena_offset: usize,
    pub padded_rows: Cow<'a, [u8]>,
}

pub(in crate::backend) fn inputs<'a>(plan: &Plan, step: ValidStep<'a>) -> Vec<InputWrite<'a>> {
    let mut writes = Vec::new();
    for input in plan.segment(step.segment).inputs {
        let place = plan.place(input.value);
        let given = step.input(input.name).chunks_exact(input.value.width).map(bytemuck::cast_slice);
        let mut padded_rows = vec![0; step.filled(place).len()];
        for (padded, row) in padded_rows.chunks_exact_mut(place.row_bytes()).zip(given) {
            padded[..row.len()].copy_from_slice(row);
        }
        writes.push(InputWrite { arena_offset: place.offset, padded_rows: padded_rows.into() });
    }
    for (arena_offset, bytes) in step.received(plan) {
        writes.push(InputWrite { arena_offset, padded_rows: bytes.into() });
    }
    writes
}

/// The most bytes that go to the device before a segment of a step.
#[cfg(feature = "cuda")]
pub(in crate::backend) fn input_bytes(plan: &Plan) -> usize {
    let bytes_of = |segment: Segment| {
        let values = segment.inputs.iter().map(|input| &input.value).chain(segment.received);
        values.map(|&value| plan.place(value).bytes).sum()
    };
    plan.segments().map(bytes_of).max().unwrap_or(0)
}

/// The most bytes that come back after a segment of a step.
pub(in crate::backend) fn output_bytes(plan: &Plan) -> usize {
    let bytes_of = |segment| leaving(&segment).map(|output| plan.place(output.value).bytes).sum();
    plan.segments().map(bytes_of).max().unwrap_or(0)
}

/// What the host reads after a segment.
fn leaving<'a>(segment: &Segment<'a>) -> impl Iterator<Item = GraphOutput> + use<'a> {
    let sent = segment.sent.iter().map(|&value| GraphOutput { name: CROSSING, value });
    segment.outputs.iter().copied().chain(sent)
}

/// How many steps' outputs to make room for at once. Rows of floats are large, and whoever reads them waits for each step.
pub(in crate::backend) fn mailboxes(plan: &Plan) -> usize {
    let mut outputs = plan.segments().flat_map(|segment| leaving(&segment));
    let gives_only_integers = outputs.all(|output| plan.graph.type_of(output.value) == Type::U32);
    if gives_only_integers { super::STEPS_IN_FLIGHT } else { 1 }
}

/// One of a step's outputs, on its way from the arena to a mailbox that the host can read.
pub(in crate::backend) struct OutputCopy {
    pub output: GraphOutput,
    pub arena_bytes: Range<usize>,
    pub mailbox_offset: usize,
}

/// A copy for each value that the host reads after the step's segment. They lie one after another in the mailbox.
pub(in crate::backend) fn outputs(plan: &Plan, step: ValidStep) -> Vec<OutputCopy> {
    let mut copies = Vec::new();
    let mut mailbox_offset = 0;
    for output in leaving(&plan.segment(step.segment)) {
        let arena_bytes = step.filled(plan.place(output.value));
        let length = arena_bytes.len();
        copies.push(OutputCopy { output, arena_bytes, mailbox_offset });
        mailbox_offset += length;
    }
    copies
}

/// Reads what `copies` have put in a mailbox.
pub(in crate::backend) fn decode(copies: &[OutputCopy], mailbox: &[u8]) -> NamedRows {
    let mut outputs = NamedRows::default();
    for OutputCopy { output, arena_bytes, mailbox_offset } in copies {
        let padded_rows: &[f32] = bytemuck::cast_slice(&mailbox[*mailbox_offset..][..arena_bytes.len()]);
        let rows = outputs.floats_mut(output.name);
        if output.name == CROSSING {
            rows.extend_from_slice(padded_rows);
            continue;
        }
        for padded in padded_rows.chunks_exact(output.value.stride()) {
            rows.extend_from_slice(&padded[..output.value.width]);
        }
    }
    outputs
}
