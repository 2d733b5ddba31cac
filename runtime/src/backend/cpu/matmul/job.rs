//! One task of a matmul: it multiplies some bands by a panel of columns, and writes the outputs.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice};

use super::{
    band_bytes,
    kernels::{Kernels, MAX_NARROW_COLUMNS, MAX_STRIP_COLUMNS, Multiply, PerRow},
    schedule::{RoutedColumn, Strip},
    tiles::TILES_PER_BAND,
    unpacked::UnpackedUnit,
};
use crate::{
    backend::cpu::{
        frame::Frame,
        math,
        simd::{Simd, at},
    },
    plan::{Matmul, Place, Projection},
    weights::{BAND, Stack, TILE_ROWS, UNIT},
};

/// For each tile of a band, the sums of each column of a strip.
type StripSums = [[PerRow; MAX_STRIP_COLUMNS]; TILES_PER_BAND];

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
    residual: Option<Place>,
    /// The band's index in the stack.
    band: usize,
    /// The index of the band's first output in the part.
    first_output: usize,
}

impl<S: Simd> MatmulJob<'_, S> {
    /// Multiplies `bands` of the panel's expert by the panel's columns.
    pub fn run(&self, panel: &[Strip], bands: Range<usize>) {
        let band_bytes = band_bytes(self.stack);
        let tile_bytes = band_bytes / TILES_PER_BAND;
        let first_stored_band = panel[0].expert * self.stack.bands_per_expert();
        let weights = &self.weights[first_stored_band * band_bytes..];
        let columns = panel[panel.len() - 1].columns.end - panel[0].columns.start;

        // Unpacking a tile pays only if more columns use it than a narrow kernel can take. Wide strips come first.
        let is_wide = columns > MAX_NARROW_COLUMNS && panel[0].len() == self.kernels.wide_columns;
        let unpack = self.kernels.unpack.filter(|_| is_wide);
        let unpacked_bytes = self.op.input.stride() / UNIT * self.kernels.unpacked_unit_bytes;
        let units = if unpack.is_some() { unpacked_bytes.div_ceil(size_of::<UnpackedUnit>()) } else { 0 };
        let mut unpacked = vec![UnpackedUnit::zeroed(); TILES_PER_BAND * units];
        let mut sums: StripSums = [[PerRow::default(); MAX_STRIP_COLUMNS]; TILES_PER_BAND];

        let simd = self.frame.simd;
        let residual = self.op.residual.map(|residual| self.frame.plan.place(residual));
        let mut part_start = 0;
        for part in &self.op.parts {
            let place = self.frame.plan.place(part.output);
            let part_end = part_start + part.rows.bands();
            for band in bands.start.max(part_start)..bands.end.min(part_end) {
                let tiles = weights[band * band_bytes..][..band_bytes].split_at(tile_bytes).into();
                let mut wide_tiles: [&[u8]; TILES_PER_BAND] = tiles;
                if let Some(unpack) = unpack {
                    for (tile, into) in wide_tiles.iter_mut().zip(unpacked.chunks_exact_mut(units)) {
                        unpack(simd, tile, into);
                        *tile = cast_slice(into);
                    }
                }
                let first_output = (band - part_start) * part.rows.outputs_per_band();
                // The last band of a part can end in padding.
                let count = part.rows.outputs_per_band().min(part.output.width - first_output);
                let destination = Destination { part, place, residual, band: first_stored_band + band, first_output };
                // A strip's outputs are far apart. Their stores drain while the next strip is multiplied.
                for strip in panel {
                    if is_wide && strip.len() == self.kernels.wide_columns {
                        self.multiply(self.kernels.wide, wide_tiles, strip, &mut sums);
                    } else {
                        self.multiply(self.kernels.narrow[strip.len() - 1], tiles, strip, &mut sums);
                    }
                    simd.vectorized(
                        #[inline(always)]
                        || match count {
                            // With a constant count, each load and store is a few instructions.
                            BAND if cfg!(not(target_family = "wasm")) => {
                                self.finish(&destination, BAND, strip, &mut sums)
                            }
                            _ => self.finish(&destination, count, strip, &mut sums),
                        },
                    );
                }
            }
            part_start = part_end;
        }
    }

    fn multiply(&self, kernel: Multiply<S>, tiles: [&[u8]; TILES_PER_BAND], strip: &Strip, sums: &mut StripSums) {
        let Range { start, end } = strip.columns;
        let prepared = &self.prepared[start * self.column_words..end * self.column_words];
        for (tile, sums) in tiles.into_iter().zip(sums) {
            kernel(self.frame.simd, tile, prepared, sums);
        }
    }

    /// The epilogue of one band and one strip. It applies the scale, the bias, and the gate or the activation, adds the
    /// residual, and stores the first `count` results of each column.
    #[inline(always)]
    fn finish(&self, destination: &Destination, count: usize, strip: &Strip, sums: &mut StripSums) {
        let &Destination { part, place, residual, band, first_output } = destination;
        let simd = self.frame.simd;
        for (tile, sums) in sums.iter_mut().enumerate() {
            let sums = &mut sums[..strip.len()];
            if let Some(affine) = &self.op.affine {
                let scales_at = 2 * band * BAND + tile * TILE_ROWS;
                let scales = simd.load(at(affine, scales_at));
                let biases = simd.load(at(affine, scales_at + BAND));
                for sum in &mut *sums {
                    *sum = simd.store(simd.add(simd.mul(simd.load(sum), scales), biases));
                }
            }
            if cfg!(feature = "encoders")
                && let Some(function) = part.activation
            {
                math::apply(function, sums.as_flattened_mut());
            }
        }
        if let Some(kind) = part.gate {
            // The products replace the gates, and `count` leaves the second tile out.
            let [gates, ups] = sums;
            math::apply_gate(kind, gates[..strip.len()].as_flattened_mut(), ups[..strip.len()].as_flattened_mut());
        }
        for (index, column) in self.columns[strip.columns.clone()].iter().enumerate() {
            let mut tiles = [sums[0][index], sums[1][index]];
            if let Some(residual) = residual {
                let mut stream = [PerRow::default(); TILES_PER_BAND];
                self.frame.load(residual, column.output_row, first_output, &mut stream.as_flattened_mut()[..count]);
                for (tile, stream) in tiles.iter_mut().zip(&stream) {
                    *tile = simd.store(simd.add(simd.load(tile), simd.load(stream)));
                }
            }
            // SAFETY: one task has each band of each column.
            unsafe { self.frame.store(place, column.output_row, first_output, &tiles.as_flattened()[..count]) };
        }
    }
}
