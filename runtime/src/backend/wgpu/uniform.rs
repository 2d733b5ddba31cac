//! A step as `parts/kernel.wgsl` reads it.

use crate::{backend::Step, plan::MAX_COLUMNS};

const HEADER_WORDS: usize = 4;
/// A column and an output.
const ITEM_WORDS: usize = 16;
const NONE: u32 = u32::MAX;

pub(super) const BYTES: u64 = 4 * (HEADER_WORDS + MAX_COLUMNS * ITEM_WORDS) as u64;

/// The part of the uniform that the step uses.
pub(super) fn encode(step: &Step) -> Vec<u32> {
    let mut words = vec![0; HEADER_WORDS + step.columns.len() * ITEM_WORDS];
    (words[0], words[1]) = (step.columns.len() as u32, step.outputs.len() as u32);
    let items = words[HEADER_WORDS..].as_chunks_mut::<ITEM_WORDS>().0;
    let bank = |bank: Option<usize>| bank.map_or(NONE, |bank| bank as u32);
    for (earlier, index) in step.runs().into_iter().flat_map(Iterator::enumerate) {
        let column = step.columns[index];
        let (token, slot, position) = (column.token.unwrap_or(NONE), column.slot as u32, column.position as u32);
        items[index][..6].copy_from_slice(&[
            token,
            slot,
            position,
            earlier as u32,
            bank(column.load),
            bank(column.save),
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
