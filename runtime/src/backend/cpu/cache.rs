//! Keys and values as the CPU stores them, and the product of rows of f32 with them.
//!
//! A head's entries are kept in pages of 16. A page is lines of 16 lanes, then their scales if it is quantised.
//! For keys, a line is one dimension of the page's entries. For values, it is 16 dimensions of one entry.

use std::ops::Range;

use half::f16;

use super::{
    convert::store_f16,
    simd::{LANES, Simd, at},
};
use crate::{
    plan::{Cache, KvCache},
    weights::{Quantization, UNIT},
};

/// The entries that attention takes at a time.
pub(super) const SPAN: usize = 64;
const NIBBLE_MASK: u32 = 0xf;
/// The Q4_0 code that stands for zero.
const Q4_ZERO: f32 = 8.0;
const F16_BYTES: usize = 2;
/// The bytes in a line of f16.
const LINE_BYTES: usize = LANES * F16_BYTES;
/// The most rows that one pass over the pages serves, with many registers and with few.
const MAX_ROWS_IF_ROOMY: usize = 8;
const MAX_ROWS: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Pages {
    pub cache: Cache,
    /// A head's width, padded, which is also the lines in a page.
    pub width: usize,
    /// The pages of one head in one slot.
    count: usize,
}

impl Pages {
    pub fn new(cache: Cache, context: usize) -> Self {
        // Attention reads whole spans, up to the one that has the unfinished entry.
        let entries = (cache.entries(context) + 1).next_multiple_of(SPAN);
        Self { cache, width: cache.padded_width(), count: entries / LANES }
    }

    /// Where a page's lines end.
    #[inline(always)]
    fn scales_at(&self) -> usize {
        self.width * LANES * self.cache.bits() / 8
    }

    #[inline(always)]
    fn page_bytes(&self) -> usize {
        let scales = if self.cache.kind == KvCache::F16 { 0 } else { self.width / UNIT * LANES };
        self.scales_at() + scales * F16_BYTES
    }

    /// The bytes of one head in one slot. Where 32 bits cannot count them, the cache is then refused.
    pub fn head_bytes(&self) -> usize {
        self.count.saturating_mul(self.page_bytes())
    }

    /// Where one head of one slot lies in the cache's memory.
    pub fn head_range(&self, slot: usize, head: usize) -> Range<usize> {
        let start = (slot * self.cache.heads + head) * self.head_bytes();
        start..start + self.head_bytes()
    }

    pub fn head<'a>(&self, memory: &'a [u8], slot: usize, head: usize) -> &'a [u8] {
        &memory[self.head_range(slot, head)]
    }

    /// Rounds `values` to the cache's type, and makes them an entry of the head.
    pub fn store<S: Simd>(&self, simd: S, head: &mut [u8], entry: usize, values: &[f32]) {
        match self.cache.kind {
            KvCache::F16 => {
                let halves = &mut [0; F16_BYTES * Cache::MAX_HEAD_WIDTH][..F16_BYTES * values.len()];
                simd.vectorized(
                    #[inline(always)]
                    || store_f16(simd, values, halves),
                );
                self.write_row(head, entry, halves);
            }
            KvCache::Q8_0 => self.write_row(head, entry, &Quantization::Q8_0.encode(values)),
            KvCache::Q4_0 => self.write_row(head, entry, &Quantization::Q4_0.encode(values)),
        }
    }

    /// `row` is a GGUF row of the cache's format.
    pub fn write_row(&self, head: &mut [u8], entry: usize, row: &[u8]) {
        self.for_each_field(
            entry,
            #[inline(always)]
            |in_row, in_head, bytes| head[in_head..][..bytes].copy_from_slice(&row[in_row..][..bytes]),
        );
    }

    pub fn read_row(&self, head: &[u8], entry: usize, row: &mut [u8]) {
        self.for_each_field(entry, |in_row, in_head, bytes| {
            row[in_row..][..bytes].copy_from_slice(&head[in_head..][..bytes]);
        });
    }

    /// For each f16 and each byte of codes of an entry, gives its offset in a GGUF row, its offset in the head's pages,
    /// and its size. So, as in a Q4_0 block, a byte of that type holds dimensions that are 16 apart.
    #[inline(always)]
    fn for_each_field(&self, entry: usize, mut visit: impl FnMut(usize, usize, usize)) {
        let page = entry / LANES * self.page_bytes();
        let lane = entry % LANES;
        // Where a page has field `index`, of the `count` of that kind that each entry has.
        let place =
            |index: usize, count: usize| if self.cache.is_keys { index * LANES + lane } else { lane * count + index };
        if self.cache.kind == KvCache::F16 {
            for index in 0..self.width {
                visit(index * F16_BYTES, page + place(index, self.width) * F16_BYTES, F16_BYTES);
            }
            return;
        }
        let units = self.width / UNIT;
        let code_bytes = UNIT * self.cache.bits() / 8;
        for unit in 0..units {
            let block = unit * (F16_BYTES + code_bytes);
            visit(block, page + self.scales_at() + place(unit, units) * F16_BYTES, F16_BYTES);
            for byte in 0..code_bytes {
                visit(block + F16_BYTES + byte, page + place(unit * code_bytes + byte, units * code_bytes), 1);
            }
        }
    }

    /// Sets `scores[row][e]` to the product of `queries[row]` with the key of entry `first + e`.
    pub fn scores<S: Simd>(&self, simd: S, head: &[u8], first: usize, queries: &[f32], scores: &mut [f32]) {
        scores.fill(0.0);
        self.multiply::<S, true>(simd, &head[first / LANES * self.page_bytes()..], self.width, queries, scores);
    }

    /// Adds to `sums[row]` the values of `count` entries from `first`, times `weights[row]`.
    pub fn mix<S: Simd>(&self, simd: S, head: &[u8], first: usize, count: usize, weights: &[f32], sums: &mut [f32]) {
        self.multiply::<S, false>(simd, &head[first / LANES * self.page_bytes()..], count, weights, sums);
    }

    fn multiply<S: Simd, const KEYS: bool>(
        &self,
        simd: S,
        pages: &[u8],
        depth: usize,
        mut x: &[f32],
        mut sums: &mut [f32],
    ) {
        let x_width = if KEYS { self.width } else { SPAN };
        let sums_width = if KEYS { SPAN } else { self.width };
        let most_rows = if S::ROOMY { MAX_ROWS_IF_ROOMY } else { MAX_ROWS };
        while !x.is_empty() {
            // There is a kernel for each power of two.
            let rows = 1 << (x.len() / x_width).min(most_rows).ilog2();
            macro_rules! of_kind {
                ($rows:literal) => {
                    match self.cache.kind {
                        KvCache::F16 => product::<S, KEYS, 16, $rows>,
                        KvCache::Q8_0 => product::<S, KEYS, 8, $rows>,
                        KvCache::Q4_0 => product::<S, KEYS, 4, $rows>,
                    }
                };
            }
            let kernel = match rows {
                8 if const { S::ROOMY } => of_kind!(8),
                4 if const { S::ROOMY } => of_kind!(4),
                2 => of_kind!(2),
                _ => of_kind!(1),
            };
            kernel(simd, self, pages, depth, x, sums);
            x = &x[rows * x_width..];
            sums = &mut sums[rows * sums_width..];
        }
    }
}

/// Multiplies `ROWS` rows of `x` by the pages, two vectors of sums at a time. Each sum takes its terms in order, whatever `ROWS` is.
fn product<S: Simd, const KEYS: bool, const BITS: usize, const ROWS: usize>(
    simd: S,
    layout: &Pages,
    pages: &[u8],
    depth: usize,
    x: &[f32],
    sums: &mut [f32],
) {
    let x_width = if KEYS { layout.width } else { SPAN };
    let sums_width = if KEYS { SPAN } else { layout.width };
    let page_bytes = layout.page_bytes();
    let scales_at = layout.scales_at();
    let units = layout.width / UNIT;
    let x: [&[f32]; ROWS] = std::array::from_fn(|row| &x[row * x_width..][..depth]);
    simd.vectorized(
        #[inline(always)]
        || {
            for pair in 0..sums_width / UNIT {
                let mut totals = [[simd.splat(0.0); 2]; ROWS];
                for row in 0..ROWS {
                    for half in 0..2 {
                        totals[row][half] = simd.load(at(sums, row * sums_width + pair * UNIT + half * LANES));
                    }
                }
                for term in 0..depth {
                    let mut lines = [simd.splat(0.0); 2];
                    for half in 0..2 {
                        // A term is a dimension of the keys, or an entry of the values.
                        let page = if KEYS { 2 * pair + half } else { term / LANES };
                        let unit = if KEYS { term / UNIT } else { term % LANES * units + pair };
                        let index = if KEYS { term % UNIT } else { half };
                        // Attention with few rows waits for memory, so it asks for the same line of the next span.
                        if ROWS < MAX_ROWS_IF_ROOMY && (KEYS || half == 0) {
                            let lines_per_unit = if KEYS { UNIT } else { UNIT / LANES };
                            let line = (unit * lines_per_unit + index) * (LANES * BITS / 8);
                            simd.prefetch(pages.as_ptr().wrapping_add((page + SPAN / LANES) * page_bytes + line));
                        }
                        lines[half] = line::<S, KEYS, BITS>(simd, pages, page * page_bytes, scales_at, unit, index);
                    }
                    for row in 0..ROWS {
                        for half in 0..2 {
                            totals[row][half] = simd.fma(lines[half], simd.splat(x[row][term]), totals[row][half]);
                        }
                    }
                }
                for row in 0..ROWS {
                    for half in 0..2 {
                        let into = &mut sums[row * sums_width + pair * UNIT + half * LANES..][..LANES];
                        into.copy_from_slice(&simd.store(totals[row][half]));
                    }
                }
            }
        },
    );
}

/// Line `index` of a unit of a page. A unit has 32 lines of keys, or 2 of values.
#[inline(always)]
fn line<S: Simd, const KEYS: bool, const BITS: usize>(
    simd: S,
    pages: &[u8],
    page: usize,
    scales_at: usize,
    unit: usize,
    index: usize,
) -> S::Floats {
    let lines = if KEYS { UNIT } else { 2 };
    if BITS == 16 {
        return simd.load_f16(at(pages, page + LINE_BYTES * (unit * lines + index)));
    }
    let scale = if KEYS {
        simd.load_f16(at(pages, page + scales_at + LINE_BYTES * unit))
    } else {
        simd.splat(f16::from_le_bytes(*at(pages, page + scales_at + F16_BYTES * unit)).to_f32_const())
    };
    if BITS == 8 {
        return simd.mul(scale, simd.to_floats(simd.widen_i8(at(pages, page + LANES * (unit * lines + index)))));
    }
    let bytes = simd.widen_i8(at(pages, page + LANES * (unit * lines / 2 + index % (lines / 2))));
    let codes = simd.and(simd.shift_right(bytes, 4 * (index / (lines / 2))), simd.splat_word(NIBBLE_MASK));
    simd.fma(scale, simd.to_floats(codes), simd.mul(scale, simd.splat(-Q4_ZERO)))
}
