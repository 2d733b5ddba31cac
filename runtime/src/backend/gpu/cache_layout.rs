//! How a GPU stores keys and values, as `parts/cache.wgsl` and `simt/attention.h` read them.
//!
//! A page has the entries of 64 tokens for each head. One head of one entry is a list of cells. For f16, a cell is eight
//! dimensions. For a quantised cache it is a word: the codes come first, in order and unsigned, and then the f16 scales.

use std::ops::Range;

use serde::Serialize;

use crate::{
    plan::{Cache, EntryPlace},
    weights::UNIT,
};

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
    /// The entries in a page.
    entries: usize,
    cells: usize,
    is_keys: bool,
}

impl CacheLayout {
    pub fn of(cache: &Cache) -> Self {
        let width = cache.padded_width();
        let bits = cache.bits();
        let &Cache { heads, block, is_keys, .. } = cache;
        let mut layout = Self { bits, heads, width, block, entries: cache.entries_per_page(), cells: 0, is_keys };
        layout.cells = cache.head_bytes().div_ceil(layout.cell_bytes());
        layout
    }

    fn cell_bytes(self) -> usize {
        if self.bits == F16_BITS { F16_CELL_BYTES } else { WORD_BYTES }
    }

    pub fn page_bytes(self) -> usize {
        self.heads * self.entries * self.cells * self.cell_bytes()
    }

    /// Where each cell of one head of one entry lies, in pages that have been put one after another.
    fn locate(self, head: usize, entry: EntryPlace) -> impl Iterator<Item = Range<usize>> {
        let first_cell = (entry.nth_page * self.heads + head) * self.entries * self.cells;
        (0..self.cells).map(move |cell| {
            let in_page =
                if self.is_keys { cell * self.entries + entry.in_page } else { entry.in_page * self.cells + cell };
            let start = (first_cell + in_page) * self.cell_bytes();
            start..start + self.cell_bytes()
        })
    }

    /// Reads one head of one entry as a GGUF row.
    pub fn read_row(self, pages: &[u8], head: usize, entry: EntryPlace, row: &mut [u8]) {
        let mut cells = Vec::with_capacity(self.cells * self.cell_bytes());
        for cell in self.locate(head, entry) {
            cells.extend_from_slice(&pages[cell]);
        }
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
    pub fn write_row(self, pages: &mut [u8], head: usize, entry: EntryPlace, row: &[u8]) {
        let cells = if self.bits == F16_BITS { row.to_vec() } else { self.quantized_cells(row) };
        // An odd count of scales leaves the last cell half full.
        for (place, cell) in self.locate(head, entry).zip(cells.chunks(self.cell_bytes())) {
            pages[place][..cell.len()].copy_from_slice(cell);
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
