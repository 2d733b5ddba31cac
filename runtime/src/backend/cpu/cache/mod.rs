//! Keys and values as the CPU stores them, and the product of rows of f32 with them.
//!
//! A page has one head after another, and a head's entries are kept in tiles of 16. A tile is lines of 16 lanes, then their
//! scales if it is quantised. For keys, a line is one dimension of the tile's entries. For values, it is 16 dimensions
//! of one entry.

mod converted;
mod products;

use std::ops::Range;

use half::f16;

use super::{
    convert::store_f16,
    pieces::{PartMemory, Pieces},
    simd::{LANES, Simd, at},
};
use crate::{
    backend::{Piece, SlotState, step::PageTable},
    plan::{Cache, CacheId, Graph, KvCache, PAGE},
    weights::{Quantization, UNIT},
};

/// The entries that attention takes at a time.
pub(super) const SPAN: usize = PAGE;
pub(super) const SPAN_TILES: usize = SPAN / LANES;
const VECTORS_PER_UNIT: usize = UNIT / LANES;
const NIBBLE_MASK: u32 = 0xf;
/// The Q4_0 code that stands for zero.
const Q4_ZERO: f32 = 8.0;
const F16_BYTES: usize = 2;
/// The bytes in a line of f16.
const LINE_BYTES: usize = LANES * F16_BYTES;

#[derive(Clone, Copy)]
pub(super) struct CacheLayout {
    pub cache: Cache,
    /// A head's width, padded, which is also the lines in a tile.
    pub width: usize,
}

/// One head of one sequence's cache, to read while no op writes that cache.
#[derive(Clone, Copy)]
pub(super) struct CachedHead<'a> {
    pub layout: CacheLayout,
    memory: PartMemory<'a>,
    table: PageTable<'a>,
    head: usize,
}

/// The tiles that one product reads.
pub(super) struct Span<'a> {
    pub tiles: [&'a [u8]; SPAN_TILES],
    /// Those that are likely to be read next.
    pub next: [&'a [u8]; SPAN_TILES],
}

impl<'a> CachedHead<'a> {
    /// # Safety
    /// Nothing writes the cache while this lives.
    pub unsafe fn new(graph: &Graph, pieces: &'a Pieces, id: CacheId, state: &'a SlotState, head: usize) -> Self {
        let cache = graph.caches[id.0];
        Self { layout: CacheLayout::new(cache), memory: pieces.cache(id), table: state.table(Piece::of(&cache)), head }
    }

    /// A tile of the sequence's `nth` page, which the step attends to.
    pub fn tile(&self, nth: usize, tile: usize) -> &'a [u8] {
        let page = self.table.nth(nth).expect("a valid step has the pages that it reads");
        let bytes = self.layout.tile_bytes();
        let start = self.layout.head(self.head).start + tile * bytes;
        // SAFETY: the promise of whoever made this.
        unsafe { self.memory.read(page as usize, start..start + bytes) }
    }

    /// The page from token `first`, of a cache with an entry for each token. The step attends to none from `end` on.
    pub fn span(&self, first: usize, end: usize) -> Span<'a> {
        let tiles_at = |token: usize| std::array::from_fn(|tile| self.tile(token / PAGE, tile));
        Span { tiles: tiles_at(first), next: tiles_at((first + SPAN).min(end - 1)) }
    }
}

impl CacheLayout {
    pub fn new(cache: Cache) -> Self {
        Self { cache, width: cache.padded_width() }
    }

    /// Where a tile's lines end.
    #[inline(always)]
    fn scales_at(&self) -> usize {
        self.width * LANES * self.cache.bits() / 8
    }

    #[inline(always)]
    fn tile_bytes(&self) -> usize {
        let scales = if self.cache.kind == KvCache::F16 { 0 } else { self.width / UNIT * LANES };
        self.scales_at() + scales * F16_BYTES
    }

    /// The tiles that one head has in a page.
    pub fn tiles(&self) -> usize {
        self.cache.entries_per_page().div_ceil(LANES)
    }

    /// Where a head lies in a page.
    pub fn head(&self, head: usize) -> Range<usize> {
        let bytes = self.tiles() * self.tile_bytes();
        head * bytes..(head + 1) * bytes
    }

    pub fn page_bytes(&self) -> usize {
        self.cache.heads * self.head(0).len()
    }

    /// Rounds `values` to the cache's type, and makes them an entry of a head of a page.
    pub fn store<S: Simd>(&self, simd: S, head: &mut [u8], entry: usize, values: &[f32]) {
        match self.cache.kind {
            KvCache::F16 => simd.vectorized(
                #[inline(always)]
                || self.store_halves(simd, head, entry, values),
            ),
            KvCache::Q8_0 => self.write_row(head, entry, &Quantization::Q8_0.encode(values)),
            KvCache::Q4_0 => self.write_row(head, entry, &Quantization::Q4_0.encode(values)),
        }
    }

    /// It does a line at a time what [`Self::write_row`] does a field at a time.
    #[inline(always)]
    fn store_halves<S: Simd>(&self, simd: S, head: &mut [u8], entry: usize, values: &[f32]) {
        let tile = &mut head[entry / LANES * self.tile_bytes()..][..self.tile_bytes()];
        let lane = entry % LANES;
        if !self.cache.is_keys {
            return store_f16(simd, values, &mut tile[lane * self.width * F16_BYTES..][..self.width * F16_BYTES]);
        }
        let lines = tile.as_chunks_mut::<F16_BYTES>().0.as_chunks_mut::<LANES>().0;
        for (vector, lines) in values.as_chunks::<LANES>().0.iter().zip(lines.as_chunks_mut::<LANES>().0) {
            let mut halves = [[0; F16_BYTES]; LANES];
            store_f16(simd, vector, halves.as_flattened_mut());
            for (line, half) in lines.iter_mut().zip(halves) {
                line[lane] = half;
            }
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

    /// For each f16 and each byte of codes of an entry, gives its offset in a GGUF row, its offset in the head's tiles,
    /// and its size. So, as in a Q4_0 block, a byte of that type holds dimensions that are 16 apart.
    #[inline(always)]
    fn for_each_field(&self, entry: usize, mut visit: impl FnMut(usize, usize, usize)) {
        let tile = entry / LANES * self.tile_bytes();
        let lane = entry % LANES;
        // Where a tile has field `index`, of the `count` of that kind that each entry has.
        let place =
            |index: usize, count: usize| if self.cache.is_keys { index * LANES + lane } else { lane * count + index };
        if self.cache.kind == KvCache::F16 {
            for index in 0..self.width {
                visit(index * F16_BYTES, tile + place(index, self.width) * F16_BYTES, F16_BYTES);
            }
            return;
        }
        let units = self.width / UNIT;
        let code_bytes = UNIT * self.cache.bits() / 8;
        for unit in 0..units {
            let block = unit * (F16_BYTES + code_bytes);
            visit(block, tile + self.scales_at() + place(unit, units) * F16_BYTES, F16_BYTES);
            for byte in 0..code_bytes {
                visit(block + F16_BYTES + byte, tile + place(unit * code_bytes + byte, units * code_bytes), 1);
            }
        }
    }

    /// Sets `scores[row][e]` to the product of `queries[row]` with the key of the span's entry `e`, for at least the first
    /// so many `entries`.
    pub fn scores<S: Simd>(&self, simd: S, span: &Span, entries: usize, queries: &[f32], scores: &mut [f32]) {
        self.multiply::<S, true>(simd, span, 0..self.cache.head_width, entries, queries, scores);
    }

    /// Adds to `sums[row]` the values of some of the span's entries, times `weights[row]`.
    pub fn mix<S: Simd>(&self, simd: S, span: &Span, entries: Range<usize>, weights: &[f32], sums: &mut [f32]) {
        self.multiply::<S, false>(simd, span, entries, self.cache.head_width, weights, sums);
    }

    /// A term is a dimension of the keys, or an entry of the values.
    fn multiply<S: Simd, const KEYS: bool>(
        &self,
        simd: S,
        span: &Span,
        terms: Range<usize>,
        wanted_sums: usize,
        x: &[f32],
        sums: &mut [f32],
    ) {
        if const { S::EMULATES_F16 } {
            converted::multiply::<S, KEYS>(simd, self, span, terms, wanted_sums, x, sums);
        } else {
            products::multiply::<S, KEYS>(simd, self, span, terms, wanted_sums, x, sums);
        }
    }
}

/// Line `index` of a unit of a tile. A unit has 32 lines of keys, or 2 of values.
#[inline(always)]
fn line<S: Simd, const KEYS: bool, const BITS: usize>(
    simd: S,
    tile: &[u8],
    scales_at: usize,
    unit: usize,
    index: usize,
) -> S::Floats {
    let codes = &tile[unit * unit_bytes::<KEYS, BITS>()..][..unit_bytes::<KEYS, BITS>()];
    line_of_unit::<S, BITS>(simd, codes, unit_scale::<S, KEYS, BITS>(simd, tile, scales_at, unit), index)
}

/// The bytes of a unit's lines.
const fn unit_bytes<const KEYS: bool, const BITS: usize>() -> usize {
    let lines = if KEYS { UNIT } else { VECTORS_PER_UNIT };
    lines * LANES * BITS / 8
}

/// The scale of each lane in a unit's lines.
#[inline(always)]
fn unit_scale<S: Simd, const KEYS: bool, const BITS: usize>(
    simd: S,
    tile: &[u8],
    scales_at: usize,
    unit: usize,
) -> S::Floats {
    if BITS == 16 {
        simd.splat(1.0)
    } else if KEYS {
        simd.load_f16(at(tile, scales_at + LINE_BYTES * unit))
    } else {
        simd.splat(f16::from_le_bytes(*at(tile, scales_at + F16_BYTES * unit)).to_f32_const())
    }
}

/// `codes` are all the lines of the unit.
#[inline(always)]
fn line_of_unit<S: Simd, const BITS: usize>(simd: S, codes: &[u8], scale: S::Floats, index: usize) -> S::Floats {
    if BITS == 16 {
        return simd.load_f16(at(codes, LINE_BYTES * index));
    }
    if BITS == 8 {
        return simd.mul(scale, simd.to_floats(simd.widen_i8(at(codes, LANES * index))));
    }
    // The first half of the lines are the low nibbles.
    let half = codes.len() / LANES;
    let bytes = simd.widen_i8(at(codes, LANES * (index % half)));
    let codes = simd.and(simd.shift_right(bytes, 4 * (index / half)), simd.splat_word(NIBBLE_MASK));
    simd.fma(scale, simd.to_floats(codes), simd.mul(scale, simd.splat(-Q4_ZERO)))
}
