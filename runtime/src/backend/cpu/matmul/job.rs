//! One task of a matmul: it multiplies some bands by a panel of columns, and writes the outputs.

use std::ops::Range;

use super::{
    kernels::PerRow,
    panel::{Operands, PanelProduct, StripSums},
    schedule::{RoutedColumn, Strip},
    tiles::TILES_PER_BAND,
};
use crate::{
    backend::cpu::{
        frame::Frame,
        math,
        simd::{Simd, at},
    },
    plan::{Matmul, Place, Projection},
    weights::{BAND, Stack, TILE_ROWS},
};

/// What all the tasks of a matmul share.
pub(super) struct MatmulJob<'a, S: Simd> {
    pub frame: Frame<'a, S>,
    pub op: &'a Matmul,
    pub stack: &'a Stack,
    pub columns: &'a [RoutedColumn],
    pub operands: Operands<'a, S>,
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
        let first_stored_band = panel[0].expert * self.stack.bands_per_expert();
        let mut product = PanelProduct::new(self.frame.simd, &self.operands, panel);

        let residual = self.op.residual.map(|residual| self.frame.plan.place(residual));
        let mut part_start = 0;
        for part in &self.op.parts {
            let place = self.frame.plan.place(part.output);
            let part_end = part_start + part.rows.bands();
            for band in bands.start.max(part_start)..bands.end.min(part_end) {
                let first_output = (band - part_start) * part.rows.outputs_per_band();
                // The last band of a part can end in padding.
                let count = part.rows.outputs_per_band().min(part.output.width - first_output);
                let destination = Destination { part, place, residual, band: first_stored_band + band, first_output };
                product.multiply(destination.band, &|strip, sums| self.finish_any(&destination, count, strip, sums));
            }
            part_start = part_end;
        }
    }

    fn finish_any(&self, destination: &Destination, count: usize, strip: &Strip, sums: &mut StripSums) {
        self.frame.simd.vectorized(
            #[inline(always)]
            || match count {
                // With a constant count, each load and store is a few instructions.
                BAND if cfg!(not(target_family = "wasm")) => self.finish(destination, BAND, strip, sums),
                TILE_ROWS if cfg!(not(target_family = "wasm")) => self.finish(destination, TILE_ROWS, strip, sums),
                _ => self.finish(destination, count, strip, sums),
            },
        );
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
        for (index, column) in self.columns[strip.columns.clone()].iter().enumerate() {
            let mut tiles = [sums[0][index], sums[1][index]];
            if let Some(kind) = part.gate {
                // The products replace the gates, and `count` leaves the second tile out.
                let [gates, ups] = &mut tiles;
                math::apply_gate(kind, gates, ups);
            }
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
