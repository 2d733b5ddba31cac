//! What an executor keeps on a GPU for each of its slots: a history of tokens, biases and page tables.

use std::sync::Arc;

use bytemuck::cast_slice;

use super::memory::Allocator;
use crate::{
    Result,
    backend::{Bias, ByPiece, MAX_BIASES, Piece, StateShape, ValidStep, step::PageTable},
    plan::PAGE,
};

/// No page has this number.
const UNKNOWN: u32 = u32::MAX;
/// The room for one slot's biases.
const BIAS_WORDS: usize = MAX_BIASES * size_of::<Bias>() / size_of::<u32>();

/// It has only the buffers that its graph needs.
pub(in crate::backend) struct SlotBuffers<B> {
    pub history: Option<B>,
    history_length: usize,
    pub biases: Option<B>,
    /// The list that each slot has on the device.
    uploaded_biases: Vec<Arc<[Bias]>>,
    /// For each slot, the page of each [`PAGE`] tokens of the context.
    pub tables: ByPiece<Option<B>>,
    table_length: usize,
    /// The host's copy of each slot's tables, as far as they have been used.
    uploaded: Vec<ByPiece<Vec<u32>>>,
}

/// Words that go to a buffer before a step.
pub(in crate::backend) struct SlotWrite<'a, B> {
    pub buffer: B,
    pub offset: usize,
    pub words: &'a [u32],
}

impl<B: Clone> SlotBuffers<B> {
    pub fn new(allocator: &impl Allocator<Buffer = B>, shape: &StateShape, slots: usize) -> Result<Self> {
        let history_bytes = shape.history_bytes(slots);
        let history = shape.has_history.then(|| allocator.storage("the history", history_bytes)).transpose()?;
        let bias_bytes = (BIAS_WORDS * size_of::<u32>()) as u64 * slots as u64;
        let biases = shape.has_history.then(|| allocator.storage("the biases", bias_bytes)).transpose()?;
        let uploaded_biases = vec![Arc::default(); slots];
        let table_length = shape.context.div_ceil(PAGE);
        let table_bytes = (table_length * size_of::<u32>()) as u64 * slots as u64;
        let mut tables = ByPiece::<Option<B>>::from_fn(|_| None);
        for piece in Piece::PAGES {
            tables[piece] = shape.has(piece).then(|| allocator.storage("a page table", table_bytes)).transpose()?;
        }
        let uploaded = vec![ByPiece::default(); slots];
        Ok(Self {
            history,
            history_length: shape.history_length(),
            biases,
            uploaded_biases,
            tables,
            table_length,
            uploaded,
        })
    }

    /// What the device lacks for a valid step. From now on it counts as uploaded.
    pub fn writes<'a>(&mut self, step: ValidStep<'a>) -> Vec<SlotWrite<'a, B>> {
        let mut writes = Vec::new();
        let Some(step) = step.if_starting() else { return writes };
        let mut add = |buffer: &B, first_word: usize, words: &'a [u32]| {
            if !words.is_empty() {
                writes.push(SlotWrite { buffer: buffer.clone(), offset: first_word * size_of::<u32>(), words });
            }
        };
        for (run, state) in step.runs_with_state() {
            let slot = run[0].slot;
            if let Some(history) = &self.history {
                add(history, slot * self.history_length, &state.history);
            }
            if let Some(biases) = &self.biases
                && !Arc::ptr_eq(&self.uploaded_biases[slot], &state.biases)
            {
                add(biases, slot * BIAS_WORDS, cast_slice(&state.biases));
                self.uploaded_biases[slot] = state.biases.clone();
            }
            let pages_in_use = (run[0].cache_index + run.len()).div_ceil(PAGE);
            for piece in Piece::PAGES {
                if let Some(buffer) = &self.tables[piece] {
                    let changed = update(&mut self.uploaded[slot][piece], state.table(piece), pages_in_use);
                    add(buffer, slot * self.table_length + changed.first, changed.pages);
                }
            }
        }
        writes
    }

    /// Makes the next steps upload their whole tables and their biases, after an upload that failed.
    #[cfg(feature = "cuda")]
    pub fn forget_uploads(&mut self) {
        self.uploaded.fill(ByPiece::default());
        self.uploaded_biases.fill(Arc::default());
    }
}

/// Makes `copy` agree with `table` up to `end`, and gives the stretch of `table` that has all the changes.
fn update<'a>(copy: &mut Vec<u32>, table: PageTable<'a>, end: usize) -> PageTable<'a> {
    copy.resize(copy.len().max(end), UNKNOWN);
    let copy = &mut copy[table.first..end];
    let differs = |index: &usize| copy[*index] != table.pages[*index];
    let start = (0..copy.len()).find(differs).unwrap_or(copy.len());
    let changed = start..(start..copy.len()).rfind(differs).map_or(start, |last| last + 1);
    let pages = &table.pages[changed.clone()];
    copy[changed].copy_from_slice(pages);
    PageTable { first: table.first + start, pages }
}

#[cfg(test)]
mod tests {
    use super::{PageTable, update};

    #[test]
    fn only_what_has_changed_of_a_table_is_uploaded() {
        let mut copy = Vec::new();
        let mut changes = |first: usize, pages: &[u32], end: usize| {
            let changed = update(&mut copy, PageTable { first, pages }, end);
            Vec::from_iter((changed.first..).zip(changed.pages.iter().copied()))
        };
        assert_eq!(changes(0, &[0, 5, 7], 2), [(0, 0), (1, 5)]);
        assert_eq!(changes(0, &[0, 5, 7], 2), []);
        assert_eq!(changes(1, &[5, 7], 3), [(2, 7)]);
        assert_eq!(changes(0, &[0, 9, 7], 3), [(1, 9)]);
    }
}
