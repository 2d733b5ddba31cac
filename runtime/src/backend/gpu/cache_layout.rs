//! How a GPU stores keys and values, as `parts/cache.wgsl` and `simt/attention.h` read them.
//!
//! A page has [`PAGE`] entries of each head. One head of one entry is a list of cells. For f16, a cell is eight
//! dimensions. For a quantised cache it is a word: the codes come first, in order and unsigned, and then the f16 scales.

use serde::Serialize;

use crate::{plan::Cache, weights::UNIT};

/// The entries in a page of a cache.
pub(super) const PAGE: usize = 64;
const F16_BITS: usize = 16;
const F16_CELL_BYTES: usize = 16;
const WORD_BYTES: usize = 4;
const SCALE_BYTES: usize = 2;
/// GGUF's Q8_0 codes are signed, and ours have this added.
const Q8_ZERO: u8 = 128;

#[derive(Clone, Copy, Serialize)]
pub(super) struct CacheLayout {
    pub bits: usize,
    pub heads: usize,
    pub width: usize,
    pub block: usize,
    cells: usize,
    is_keys: bool,
}

impl CacheLayout {
    pub fn of(cache: &Cache) -> Self {
        let width = cache.padded_width();
        let bits = cache.bits();
        let mut layout = Self { bits, heads: cache.heads, width, block: cache.block, cells: 0, is_keys: cache.is_keys };
        layout.cells = cache.head_bytes().div_ceil(layout.cell_bytes());
        layout
    }

    fn cell_bytes(self) -> usize {
        if self.bits == F16_BITS { F16_CELL_BYTES } else { WORD_BYTES }
    }

    pub fn page_bytes(self) -> usize {
        self.heads * PAGE * self.cells * self.cell_bytes()
    }

    /// Where a byte of a head's cells lies, in a slot's pages that have been put one after another.
    fn locate(self, head: usize, entry: usize, byte: usize) -> usize {
        let cell = byte / self.cell_bytes();
        let in_page = if self.is_keys { cell * PAGE + entry % PAGE } else { entry % PAGE * self.cells + cell };
        let first_cell = (entry / PAGE * self.heads + head) * PAGE * self.cells;
        (first_cell + in_page) * self.cell_bytes() + byte % self.cell_bytes()
    }

    /// Reads one head of one entry as a GGUF row.
    pub fn read_row(self, pages: &[u8], head: usize, entry: usize, row: &mut [u8]) {
        let cells: Vec<u8> = (0..row.len()).map(|byte| pages[self.locate(head, entry, byte)]).collect();
        if self.bits == F16_BITS {
            return row.copy_from_slice(&cells);
        }
        let code_bytes = UNIT * self.bits / 8;
        let (codes, scales) = cells.split_at(self.width * self.bits / 8);
        let units = scales.chunks_exact(SCALE_BYTES).zip(codes.chunks_exact(code_bytes));
        for (block, (scale, codes)) in row.chunks_exact_mut(SCALE_BYTES + code_bytes).zip(units) {
            block[..SCALE_BYTES].copy_from_slice(scale);
            for (index, byte) in block[SCALE_BYTES..].iter_mut().enumerate() {
                let nibble_of = |dimension: usize| nibble(codes[dimension / 2], dimension % 2);
                // A byte of Q4_0 holds two dimensions that are half a unit apart.
                *byte = if self.bits == 8 {
                    codes[index] ^ Q8_ZERO
                } else {
                    nibble_of(index) | nibble_of(index + UNIT / 2) << 4
                };
            }
        }
    }

    /// The inverse of [`Self::read_row`].
    pub fn write_row(self, pages: &mut [u8], head: usize, entry: usize, row: &[u8]) {
        let cells = if self.bits == F16_BITS { row.to_vec() } else { self.quantized_cells(row) };
        for (index, byte) in cells.into_iter().enumerate() {
            pages[self.locate(head, entry, index)] = byte;
        }
    }

    fn quantized_cells(self, row: &[u8]) -> Vec<u8> {
        let mut cells = Vec::with_capacity(row.len());
        let mut scales = Vec::new();
        for block in row.chunks_exact(SCALE_BYTES + UNIT * self.bits / 8) {
            let (scale, codes) = block.split_at(SCALE_BYTES);
            scales.extend_from_slice(scale);
            if self.bits == 8 {
                cells.extend(codes.iter().map(|code| code ^ Q8_ZERO));
            } else {
                let nibble_of = |dimension: usize| nibble(codes[dimension % (UNIT / 2)], dimension / (UNIT / 2));
                cells.extend((0..UNIT).step_by(2).map(|even| nibble_of(even) | nibble_of(even + 1) << 4));
            }
        }
        cells.extend(scales);
        cells
    }
}

/// The low half of a byte, or for `half` 1 the high one.
fn nibble(byte: u8, half: usize) -> u8 {
    (byte >> (4 * half)) & 0xf
}

/// The pages that a slot has of a cache.
pub(super) fn pages_of(cache: &Cache, context: usize) -> usize {
    context.div_ceil(cache.block).div_ceil(PAGE)
}

/// The bytes that a slot has of a cache.
pub(super) fn cache_bytes(cache: &Cache, context: usize) -> u64 {
    CacheLayout::of(cache).page_bytes() as u64 * pages_of(cache, context) as u64
}

/// Which page is a slot's `nth`. Slots take turns, so that one table also serves the caches that have an entry only for
/// each block of tokens.
pub(super) fn page_number(slot: usize, nth: usize, slots: usize) -> usize {
    nth * slots + slot
}

/// For each slot, the page that holds each [`PAGE`] of its entries.
pub(super) fn page_table(context: usize, slots: usize) -> Vec<u32> {
    let of_slot = |slot| (0..context.div_ceil(PAGE)).map(move |nth| page_number(slot, nth, slots) as u32);
    (0..slots).flat_map(of_slot).collect()
}
