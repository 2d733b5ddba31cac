//! Multiplies one band after another by a panel of strips.
//!
//! Several strips go through a band a chunk of its width at a time. A chunk is unpacked once and stays in the nearest
//! caches while every strip meets it, and meanwhile the next chunk comes from memory.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice};

use super::{
    kernels::{Kernels, MAX_NARROW_COLUMNS, MAX_STRIP_COLUMNS, PerRow, Unpack},
    schedule::Strip,
    tiles::TILES_PER_BAND,
    unpacked::UnpackedUnit,
};
use crate::{
    backend::cpu::simd::{CACHE_LINE_BYTES, Simd},
    weights::{Layout, TILE_ROWS, UNIT},
};

/// The units in a chunk, which are whole blocks of every layout.
const CHUNK_UNITS: usize = 32;
/// The most that is requested between two calls of a kernel. More would wait for one another.
const MAX_PREFETCH_BYTES: usize = 64 * CACHE_LINE_BYTES;

/// For each tile of a band, the sums of each column of a strip.
pub(super) type StripSums = [[PerRow; MAX_STRIP_COLUMNS]; TILES_PER_BAND];

/// The two sides of a matmul, and the kernels for them.
pub(super) struct Operands<'a, S: Simd> {
    kernels: Kernels<S>,
    weights: &'a [u8],
    tile_bytes: usize,
    /// The bytes of a tile that a chunk has.
    chunk_bytes: usize,
    /// The units of a row of weights, and of a column.
    units: usize,
    /// The prepared strips, in the order of their columns.
    prepared: &'a [u32],
}

impl<'a, S: Simd> Operands<'a, S> {
    /// The rows of `weights` are `width` wide, and stored in `layout`.
    pub fn new(kernels: Kernels<S>, layout: Layout, width: usize, weights: &'a [u8], prepared: &'a [u32]) -> Self {
        let bytes_of = |width: usize| TILE_ROWS * layout.row_planes(width).total();
        let chunk_bytes = bytes_of(CHUNK_UNITS * UNIT);
        Self { kernels, weights, tile_bytes: bytes_of(width), chunk_bytes, units: width.div_ceil(UNIT), prepared }
    }

    /// Some units of each column of a strip.
    fn activations(&self, strip: &Strip, units: &Range<usize>) -> &'a [u32] {
        let unit_words = strip.len() * self.kernels.unit_words;
        let whole = &self.prepared[strip.columns.start * self.units * self.kernels.unit_words..];
        &whole[units.start * unit_words..units.end * unit_words]
    }
}

/// A task's panel, and the memory in which it is multiplied.
pub(super) struct PanelProduct<'a, S: Simd> {
    simd: S,
    operands: &'a Operands<'a, S>,
    panel: &'a [Strip],
    /// Whether full strips take the wide kernel.
    is_wide: bool,
    unpack: Option<Unpack<S>>,
    /// A chunk of each tile, if there is `unpack`.
    unpacked: Vec<UnpackedUnit>,
    /// One for each strip.
    sums: Vec<StripSums>,
}

impl<'a, S: Simd> PanelProduct<'a, S> {
    pub fn new(simd: S, operands: &'a Operands<'a, S>, panel: &'a [Strip]) -> Self {
        let kernels = &operands.kernels;
        let columns = panel[panel.len() - 1].columns.end - panel[0].columns.start;
        // Unpacking a tile pays only if more columns use it than a narrow kernel can take. Wide strips come first.
        let is_wide = columns > MAX_NARROW_COLUMNS && panel[0].len() == kernels.wide_columns;
        let unpack = kernels.unpack.filter(|_| is_wide);
        let unpacked_bytes =
            if unpack.is_some() { CHUNK_UNITS.min(operands.units) * kernels.unpacked_unit_bytes } else { 0 };
        let unpacked =
            vec![UnpackedUnit::zeroed(); TILES_PER_BAND * unpacked_bytes.div_ceil(size_of::<UnpackedUnit>())];
        Self { simd, operands, panel, is_wide, unpack, unpacked, sums: vec![StripSums::zeroed(); panel.len()] }
    }

    /// Multiplies a band of the stack, and hands the sums of each strip to `finish`.
    pub fn multiply(&mut self, band: usize, finish: &dyn Fn(&Strip, &mut StripSums)) {
        let &Operands { weights, tile_bytes, chunk_bytes, units, .. } = self.operands;
        let band_bytes = TILES_PER_BAND * tile_bytes;
        let (first_tile, second_tile) = weights[band * band_bytes..][..band_bytes].split_at(tile_bytes);
        if self.panel.len() == 1 && self.unpack.is_none() {
            // Each weight is read once, so the band is best read as one stream.
            return self.multiply_chunk([first_tile, second_tile], 0..units, finish);
        }
        for (index, chunks) in first_tile.chunks(chunk_bytes).zip(second_tile.chunks(chunk_bytes)).enumerate() {
            let first_unit = index * CHUNK_UNITS;
            self.multiply_chunk(chunks.into(), first_unit..units.min(first_unit + CHUNK_UNITS), finish);
        }
    }

    /// `stored` has these `units` of each tile.
    fn multiply_chunk(
        &mut self,
        stored: [&[u8]; TILES_PER_BAND],
        units: Range<usize>,
        finish: &dyn Fn(&Strip, &mut StripSums),
    ) {
        let Self { simd, operands, panel, .. } = *self;
        let kernels = &operands.kernels;
        let mut wide_tiles = stored;
        if let Some(unpack) = self.unpack {
            let room = self.unpacked.len() / TILES_PER_BAND;
            for (tile, into) in wide_tiles.iter_mut().zip(self.unpacked.chunks_exact_mut(room)) {
                unpack(simd, tile, into);
                *tile = &cast_slice(into)[..units.len() * kernels.unpacked_unit_bytes];
            }
        }
        let is_last = units.end == operands.units;
        // After a tile's last chunk comes the first of its place in the next band.
        let gap_to_next = if is_last { (TILES_PER_BAND - 1) * operands.tile_bytes } else { 0 };
        let next_bytes = if panel.len() > 1 { operands.chunk_bytes.min(operands.tile_bytes) } else { 0 };
        let share_bytes = next_bytes.div_ceil(panel.len()).min(MAX_PREFETCH_BYTES);

        for (index, (strip, sums)) in panel.iter().zip(&mut self.sums).enumerate() {
            let is_wide = self.is_wide && strip.len() == kernels.wide_columns;
            let kernel = if is_wide { kernels.wide } else { kernels.narrow[strip.len() - 1] };
            let tiles = if is_wide { wide_tiles } else { stored };
            let activations = operands.activations(strip, &units);
            for tile in 0..TILES_PER_BAND {
                let sums = &mut sums[tile][..strip.len()];
                if units.start == 0 {
                    sums.fill(PerRow::default());
                }
                let next = stored[tile].as_ptr_range().end.wrapping_add(gap_to_next);
                simd.prefetch_bytes(next.wrapping_add(index * share_bytes), share_bytes);
                kernel(simd, tiles[tile], activations, sums);
            }
            if is_last {
                // A strip's outputs are far apart. Their stores drain while the next strip is multiplied.
                finish(strip, sums);
            }
        }
    }
}
