//! One task of a matmul: it multiplies some bands by a panel of columns, and writes the outputs.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice};

use super::{
    kernels::{Kernels, MAX_NARROW_COLUMNS, PerRow},
    schedule::{RoutedColumn, Strip},
    tiles::TILES_PER_BAND,
    unpacked::UnpackedUnit,
};
use crate::{
    backend::cpu::{frame::Frame, math, simd::Simd},
    plan::{Matmul, Place, Projection},
    weights::{BAND, Stack, TILE_ROWS, UNIT},
};

/// What all the tasks of a matmul share.
pub(super) struct MatmulJob<'a, S: Simd> {
    pub frame: Frame<'a, S>,
    pub op: &'a Matmul,
    pub stack: &'a Stack,
    pub weights: &'a [u8],
    pub kernels: Kernels<S>,
    pub columns: &'a [RoutedColumn],
    /// The prepared strips, in the order of `columns`.
    pub prepared: &'a [u32],
    /// The words of `prepared` that each column takes.
    pub column_words: usize,
}

/// Where the sums of one band go.
struct Destination<'a> {
    part: &'a Projection,
    place: Place,
    /// The band's index in the stack.
    band: usize,
    /// The index of the band's first output in the part.
    first_output: usize,
}

impl<S: Simd> MatmulJob<'_, S> {
    /// Multiplies `bands` of the panel's expert by the panel's columns.
    pub fn run(&self, panel: &[Strip], bands: Range<usize>) {
        let band_bytes = self.stack.band_bytes();
        let tile_bytes = band_bytes / TILES_PER_BAND;
        let first_stored_band = panel[0].expert * self.stack.bands_per_expert();
        let weights = &self.weights[first_stored_band * band_bytes..];
        let columns = &self.columns[panel[0].columns.start..panel[panel.len() - 1].columns.end];

        // Unpacking a tile pays only if more columns use it than a narrow kernel can take. Wide strips come first.
        let is_wide = columns.len() > MAX_NARROW_COLUMNS && panel[0].len() == S::WIDE_COLUMNS;
        let mut unpacked = Vec::new();
        if is_wide && self.kernels.unpack.is_some() {
            unpacked = vec![UnpackedUnit::zeroed(); self.op.input.stride() / UNIT];
        }
        // The sums of the first tile for every column, and then those of the second.
        let mut sums = vec![[0.0; TILE_ROWS]; TILES_PER_BAND * columns.len()];

        let mut part_start = 0;
        for part in &self.op.parts {
            let place = self.frame.plan.place(part.output);
            let part_end = part_start + part.rows.bands();
            for band in bands.start.max(part_start)..bands.end.min(part_end) {
                let tiles = weights[band * band_bytes..][..band_bytes].chunks_exact(tile_bytes);
                for (tile, sums) in tiles.zip(sums.chunks_exact_mut(columns.len())) {
                    self.multiply_tile(tile, panel, is_wide, &mut unpacked, sums);
                }
                let first_output = (band - part_start) * part.rows.outputs_per_band();
                let band = first_stored_band + band;
                self.frame.simd.vectorized(
                    #[inline(always)]
                    || self.write_outputs(Destination { part, place, band, first_output }, columns, &sums),
                );
            }
            part_start = part_end;
        }
    }

    /// Sets the sums of each column of the panel. If `is_wide`, its wide strips take the wide kernel.
    #[inline(always)]
    fn multiply_tile(
        &self,
        tile: &[u8],
        panel: &[Strip],
        is_wide: bool,
        unpacked: &mut [UnpackedUnit],
        sums: &mut [PerRow],
    ) {
        let simd = self.frame.simd;
        let mut wide_tile = tile;
        if is_wide && let Some(unpack) = self.kernels.unpack {
            unpack(simd, tile, unpacked);
            wide_tile = cast_slice(unpacked);
        }
        let first_column = panel[0].columns.start;
        for strip in panel {
            let Range { start, end } = strip.columns;
            let prepared = &self.prepared[start * self.column_words..end * self.column_words];
            let sums = &mut sums[start - first_column..];
            if is_wide && strip.len() == S::WIDE_COLUMNS {
                (self.kernels.wide)(simd, wide_tile, prepared, sums);
            } else {
                self.kernels.narrow[strip.len() - 1](simd, tile, prepared, sums);
            }
        }
    }

    /// The epilogue of one band: it applies the scale, the bias and the gate, adds the residual, and stores the result.
    #[inline(always)]
    fn write_outputs(&self, destination: Destination, columns: &[RoutedColumn], sums: &[PerRow]) {
        let Destination { part, place, band, first_output } = destination;
        // The last band of a part can end in padding.
        let count = part.rows.outputs_per_band().min(part.output.width - first_output);
        for (index, column) in columns.iter().enumerate() {
            let mut tiles = [sums[index], sums[columns.len() + index]];
            if let Some(affine) = &self.op.affine {
                let (scales, biases) = affine[2 * band * BAND..][..2 * BAND].split_at(BAND);
                for ((sum, scale), bias) in tiles.as_flattened_mut().iter_mut().zip(scales).zip(biases) {
                    *sum = *sum * scale + bias;
                }
            }
            if let Some(kind) = part.gate {
                // The products replace the gate, and `count` leaves the second tile out.
                let [gate, up] = &mut tiles;
                math::apply_gate(kind, gate, up);
            }
            if let Some(residual) = self.op.residual {
                let mut stream = [0.0; BAND];
                self.frame.read(residual, column.output_row, first_output, &mut stream[..count]);
                add(tiles.as_flattened_mut(), &stream);
            }
            // SAFETY: one task has each band of each column.
            unsafe { self.frame.write(place, column.output_row, first_output, &tiles.as_flattened()[..count]) };
        }
    }
}

#[inline(always)]
fn add(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}
