//! Sequence state in a GPU's buffers, and its translation to and from the neutral layout.

use std::ops::Range;

use bytemuck::cast_slice;

use super::{
    cache_layout::{CacheLayout, PAGE, cache_bytes, page_number, page_table},
    memory::Allocator,
};
use crate::{
    Error, Result,
    backend::{Section, StateShape, state::BankOrder},
};

/// `delta.wgsl` loads four key dimensions at a time.
const BANK_ORDER: BankOrder = BankOrder { keys_together: 4 };

pub(in crate::backend) struct StateBuffers<B> {
    pub shape: StateShape,
    pub history: B,
    pub page_table: B,
    pub caches: Vec<B>,
    /// All the banks of each recurrent state.
    pub banks: Vec<B>,
}

/// Where a section lies: in some ranges of one buffer.
pub(in crate::backend) struct Ranges<'a, B> {
    pub buffer: &'a B,
    pub ranges: Vec<Range<usize>>,
}

impl<B> Ranges<'_, B> {
    /// Cuts `stored` into what goes to each range, and gives that with the range's start.
    pub fn writes<'a>(&'a self, mut stored: &'a [u8]) -> impl Iterator<Item = (usize, &'a [u8])> {
        self.ranges.iter().filter_map(move |range| Some((range.start, stored.split_off(..range.len())?)))
    }
}

impl<B> StateBuffers<B> {
    pub fn new(allocator: &impl Allocator<Buffer = B>, shape: StateShape) -> Result<Self> {
        let of_cache = |cache| cache_bytes(cache, shape.context) * shape.slots as u64;
        let cache_sizes: Vec<_> = shape.caches.iter().map(of_cache).collect();
        let bank_sizes: Vec<_> = shape.recurrent.iter().map(|&state| shape.banks_bytes(state)).collect();
        allocator.afford(cache_sizes.iter().chain(&bank_sizes).sum())?;

        let allocate = |purpose, sizes: &[u64]| -> Result<Vec<B>> {
            sizes.iter().map(|&bytes| allocator.storage(purpose, bytes)).collect()
        };
        Ok(Self {
            caches: allocate("the KV cache", &cache_sizes)?,
            history: allocator.storage("the history", shape.history_bytes())?,
            page_table: allocator.constant(cast_slice(&page_table(shape.context, shape.slots)))?,
            banks: allocate("recurrent state", &bank_sizes)?,
            shape,
        })
    }

    pub fn locate(&self, section: Section) -> Ranges<'_, B> {
        let shape = &self.shape;
        match section {
            Section::History { slot, tokens } => {
                Ranges { buffer: &self.history, ranges: vec![shape.history_range(slot, tokens)] }
            }
            Section::Cache { id, slot, entries } => {
                let page_bytes = CacheLayout::of(&shape.caches[id.0]).page_bytes();
                let pages = (0..entries.div_ceil(PAGE)).map(|nth| page_number(slot, nth, shape.slots));
                let ranges = pages.map(|page| page * page_bytes..(page + 1) * page_bytes).collect();
                Ranges { buffer: &self.caches[id.0], ranges }
            }
            Section::Bank { id, bank } => {
                Ranges { buffer: &self.banks[id.0], ranges: vec![shape.bank_range(id, bank)] }
            }
        }
    }

    /// `stored` has the bytes of the section's ranges, one after another.
    pub fn to_neutral(&self, section: Section, stored: Vec<u8>) -> Vec<u8> {
        match section {
            Section::History { .. } => stored,
            Section::Cache { id, entries, .. } => {
                let cache = &self.shape.caches[id.0];
                let layout = CacheLayout::of(cache);
                let mut neutral = vec![0; entries * cache.entry_bytes()];
                for (index, row) in neutral.chunks_exact_mut(cache.head_bytes()).enumerate() {
                    layout.read_row(&stored, index % cache.heads, index / cache.heads, row);
                }
                neutral
            }
            Section::Bank { id, .. } => BANK_ORDER.to_neutral(self.shape.recurrent[id.0], &stored),
        }
    }

    /// The inverse of [`Self::to_neutral`]. The rest of a cache's last page becomes zeros.
    pub fn to_stored(&self, section: Section, neutral: &[u8]) -> Vec<u8> {
        match section {
            Section::History { .. } => neutral.to_vec(),
            Section::Cache { id, entries, .. } => {
                let cache = &self.shape.caches[id.0];
                let layout = CacheLayout::of(cache);
                let mut stored = vec![0; entries.div_ceil(PAGE) * layout.page_bytes()];
                for (index, row) in neutral.chunks_exact(cache.head_bytes()).enumerate() {
                    layout.write_row(&mut stored, index % cache.heads, index / cache.heads, row);
                }
                stored
            }
            Section::Bank { id, .. } => BANK_ORDER.to_stored(self.shape.recurrent[id.0], neutral),
        }
    }
}

pub(in crate::backend) fn no_room_for_context(error: Error, context: usize) -> Error {
    error.within(format_args!("cannot hold a context of {context} tokens"))
}
