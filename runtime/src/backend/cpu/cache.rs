//! Keys and values as the CPU stores them, and the product of rows of f32 with them.
//!
//! A head's entries are kept in pages of 16. A page is lines of 16 lanes, then their scales if it is quantised.
//! For keys, a line is one dimension of the page's entries. For values, it is 16 dimensions of one entry.

use half::f16;

use super::{
    frame::store_f16,
    simd::{LANES, Simd, at},
};
use crate::{
    plan::{Cache, KvCache},
    weights::{Quantization, UNIT},
};

/// Entries that attention takes at a time.
pub(super) const SPAN: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Pages {
    pub cache: Cache,
    /// A head's width, padded, which is also the lines in a page.
    pub width: usize,
    /// Pages of one head in one slot.
    count: usize,
}

impl Pages {
    pub fn new(cache: Cache, context: usize) -> Self {
        Self { cache, width: cache.padded_width(), count: (context / cache.block + 1).next_multiple_of(SPAN) / LANES }
    }

    #[inline(always)]
    fn scales_at(&self) -> usize {
        self.width
            * match self.cache.kind {
                KvCache::F16 => 32,
                KvCache::Q8_0 => 16,
                KvCache::Q4_0 => 8,
            }
    }

    #[inline(always)]
    fn page_bytes(&self) -> usize {
        self.scales_at() + if self.cache.kind == KvCache::F16 { 0 } else { self.width / UNIT * 2 * LANES }
    }

    /// The bytes of one head in one slot. Where 32 bits cannot count them, the cache is then refused.
    pub fn head_bytes(&self) -> usize {
        self.count.saturating_mul(self.page_bytes())
    }

    pub fn head<'a>(&self, memory: &'a [u8], slot: usize, head: usize) -> &'a [u8] {
        &memory[(slot * self.cache.heads + head) * self.head_bytes()..][..self.head_bytes()]
    }

    pub fn store<S: Simd>(&self, simd: S, head: &mut [u8], entry: usize, values: &[f32]) {
        let (page, entry) = (&mut head[entry / LANES * self.page_bytes()..], entry % LANES);
        let (is_keys, units) = (self.cache.is_keys, self.width / UNIT);
        let locate = |index: usize| if is_keys { index * LANES + entry } else { entry * self.width + index };
        let quantization = match self.cache.kind {
            KvCache::F16 => {
                let halves = &mut [0; 2 * Cache::MAX_HEAD_WIDTH][..2 * values.len()];
                simd.vectorized(
                    #[inline(always)]
                    || store_f16(simd, values, halves),
                );
                let (page, halves) = (page.as_chunks_mut::<2>().0, halves.as_chunks().0);
                return halves.iter().enumerate().for_each(|(index, half)| page[locate(index)] = *half);
            }
            KvCache::Q8_0 => Quantization::Q8_0,
            KvCache::Q4_0 => Quantization::Q4_0,
        };
        for (unit, block) in quantization.encode(values).chunks_exact(quantization.format().block_bytes()).enumerate() {
            let scale = if is_keys { unit * LANES + entry } else { entry * units + unit };
            page[self.scales_at() + 2 * scale..][..2].copy_from_slice(&block[..2]);
            // As in a Q4_0 block, a byte holds dimensions 16 apart.
            for (index, &byte) in block[2..].iter().enumerate() {
                let index = unit * (block.len() - 2) + index;
                page[if is_keys { locate(index) } else { entry * units * (block.len() - 2) + index }] = byte;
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
        let (x_width, sums_width) = if KEYS { (self.width, SPAN) } else { (SPAN, self.width) };
        while !x.is_empty() {
            let rows = 1 << (x.len() / x_width).min(if S::ROOMY { 8 } else { 2 }).ilog2();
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
            (x, sums) = (&x[rows * x_width..], &mut sums[rows * sums_width..]);
        }
    }
}

/// Two vectors of sums for each of `ROWS` rows. Each sum takes its terms in order, whatever `ROWS` is.
fn product<S: Simd, const KEYS: bool, const BITS: usize, const ROWS: usize>(
    simd: S,
    layout: &Pages,
    pages: &[u8],
    depth: usize,
    x: &[f32],
    sums: &mut [f32],
) {
    let (x_width, sums_width) = if KEYS { (layout.width, SPAN) } else { (SPAN, layout.width) };
    let (page_bytes, scales_at, units) = (layout.page_bytes(), layout.scales_at(), layout.width / UNIT);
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
                        let (page, unit, index) = match KEYS {
                            true => (2 * pair + half, term / UNIT, term % UNIT),
                            false => (term / LANES, term % LANES * units + pair, half),
                        };
                        // Attention with few rows waits for memory, so it asks for the same line of the next span.
                        if ROWS < 8 && (KEYS || half == 0) {
                            let line = BITS * 2 * (unit * if KEYS { UNIT } else { 2 } + index);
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
        return simd.load_f16(at(pages, page + 32 * (unit * lines + index)));
    }
    let scale = match KEYS {
        true => simd.load_f16(at(pages, page + scales_at + 32 * unit)),
        false => simd.splat(f16::from_le_bytes(*at(pages, page + scales_at + 2 * unit)).to_f32_const()),
    };
    if BITS == 8 {
        return simd.mul(scale, simd.to_floats(simd.widen_i8(at(pages, page + LANES * (unit * lines + index)))));
    }
    let bytes = simd.widen_i8(at(pages, page + LANES * (unit * lines / 2 + index % (lines / 2))));
    let codes = simd.and(simd.shift_right(bytes, 4 * (index / (lines / 2))), simd.splat_word(15));
    simd.fma(scale, simd.to_floats(codes), simd.mul(scale, simd.splat(-8.0)))
}
