//! Float weights times f32 activations.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{
    super::simd::{Simd, at},
    Kernels, Sums,
    decode::PREFETCH_BYTES,
    of_wide_columns,
};
use crate::weights::{Format, TILE_ROWS, UNIT};

pub(super) fn kernels<S: Simd, const FORMAT: usize>() -> Kernels<S> {
    Kernels {
        unit_words: UNIT,
        prepare,
        narrow: [
            multiply::<S, FORMAT, 1>,
            multiply::<S, FORMAT, 2>,
            multiply::<S, FORMAT, 3>,
            multiply::<S, FORMAT, 4>,
        ],
        unpack: None,
        wide: of_wide_columns!(multiply),
        row: row::<S, FORMAT>,
    }
}

fn prepare<S>(_: S, values: &[f32], into: &mut [u32], column: usize, columns: usize) {
    let into = cast_slice_mut::<_, [f32; UNIT]>(into).chunks_exact_mut(columns);
    values.as_chunks().0.iter().zip(into).for_each(|(unit, into)| into[column] = *unit);
}

/// Weight `index` of each row.
#[inline(always)]
fn weights<S: Simd, const FORMAT: usize>(simd: S, tile: &[u8], index: usize) -> S::Floats {
    match Format::ALL[FORMAT] {
        Format::F32 => simd.as_floats(simd.load_words(at(tile, 64 * index))),
        Format::F16 => simd.load_f16(at(tile, 32 * index)),
        _ => simd.as_floats(simd.shift_left(simd.widen_u16(at(tile, 32 * index)), 16)),
    }
}

fn multiply<S: Simd, const FORMAT: usize, const C: usize>(simd: S, tile: &[u8], x: &[u32], into: &mut [Sums]) {
    let (x, record_bytes) =
        (cast_slice::<_, [f32; UNIT]>(x).as_chunks::<C>().0, const { Format::ALL[FORMAT].bytes(TILE_ROWS * UNIT) });
    simd.vectorized(
        #[inline(always)]
        || {
            let mut sums = [simd.splat(0.0); C];
            for (record, x) in tile.chunks_exact(record_bytes).zip(x) {
                for pair in 0..UNIT / 2 {
                    simd.prefetch(record.as_ptr().wrapping_add(PREFETCH_BYTES + pair * record_bytes / (UNIT / 2)));
                    for index in [2 * pair, 2 * pair + 1] {
                        let weights = weights::<S, FORMAT>(simd, record, index);
                        for column in 0..C {
                            sums[column] = simd.fma(weights, simd.splat(x[column][index]), sums[column]);
                        }
                    }
                }
            }
            for column in 0..C {
                into[column] = simd.store(sums[column]);
            }
        },
    );
}

fn row<S: Simd, const FORMAT: usize>(simd: S, tile: &[u8], lane: usize, into: &mut [f32]) {
    simd.vectorized(
        #[inline(always)]
        || {
            for (index, weight) in into.iter_mut().enumerate() {
                *weight = simd.store(weights::<S, FORMAT>(simd, tile, index))[lane];
            }
        },
    );
}
