//! Float weights times f32 activations. A vector holds one weight of each row, and meets one activation of each column.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{
    kernels::{Kernels, Multiply, PerRow, Unpack, for_narrow_columns, for_wide_columns, layout_of, load_sums},
    tiles::{HALVES_BYTES, PREFETCH_BYTES, WORDS_BYTES},
    unpacked::UnpackedUnit,
};
use crate::{
    backend::cpu::{
        convert::load_f16,
        simd::{Simd, at},
    },
    weights::{Codes, Float, Format, TILE_ROWS, UNIT},
};

const F32_LAYOUT: usize = Format::F32 as usize;

pub(super) fn kernels<S: Simd, const LAYOUT: usize>() -> Kernels<S> {
    // For the many columns of a prompt, a slow conversion is done once.
    let (unpack, wide): (Option<Unpack<S>>, Multiply<S>) =
        if const { S::EMULATES_F16 && matches!(layout_of(LAYOUT).codes, Codes::Dense(Float::F16)) } {
            (Some(unpack_f16), for_wide_columns!(multiply, F32_LAYOUT, S::FLOAT_COLUMNS))
        } else {
            (None, for_wide_columns!(multiply, LAYOUT, S::FLOAT_COLUMNS))
        };
    Kernels {
        unit_words: UNIT,
        prepare,
        narrow: for_narrow_columns!(multiply, LAYOUT),
        unpack,
        unpacked_unit_bytes: UNIT * WORDS_BYTES,
        wide_columns: S::FLOAT_COLUMNS,
        wide,
        row: row::<S, LAYOUT>,
    }
}

fn prepare<S: Simd>(simd: S, activations: &[f32], strip: &mut [u32], column: usize, columns: usize) {
    let units_by_column = cast_slice_mut::<_, [f32; UNIT]>(strip).chunks_exact_mut(columns);
    simd.vectorized(
        #[inline(always)]
        || {
            for (unit, into) in activations.as_chunks().0.iter().zip(units_by_column) {
                into[column] = *unit;
            }
        },
    );
}

/// Makes a tile of f16 into one of f32.
fn unpack_f16<S: Simd>(simd: S, tile: &[u8], into: &mut [UnpackedUnit]) {
    let floats = &mut cast_slice_mut(into)[..tile.len() / HALVES_BYTES * TILE_ROWS];
    simd.vectorized(
        #[inline(always)]
        || load_f16(simd, tile, floats),
    );
}

/// Weight `index` of each row, as f32.
#[inline(always)]
fn load_weights<S: Simd, const LAYOUT: usize>(simd: S, tile: &[u8], index: usize) -> S::Floats {
    match const { layout_of(LAYOUT).codes } {
        Codes::Dense(Float::F32) => simd.as_floats(simd.load_words(at(tile, WORDS_BYTES * index))),
        Codes::Dense(Float::F16) => simd.load_f16(at(tile, HALVES_BYTES * index)),
        _ => simd.load_bf16(at(tile, HALVES_BYTES * index)),
    }
}

fn multiply<S: Simd, const LAYOUT: usize, const COLUMNS: usize>(
    simd: S,
    tile: &[u8],
    strip: &[u32],
    into: &mut [PerRow],
) {
    let units = cast_slice::<_, [f32; UNIT]>(strip).as_chunks::<COLUMNS>().0;
    simd.vectorized(
        #[inline(always)]
        || {
            let record_bytes = const { TILE_ROWS * layout_of(LAYOUT).block_planes().total() };
            let mut sums = load_sums::<S, COLUMNS>(simd, into);
            // Two vectors of 16-bit weights fill a cache line, so each pair of weights has one prefetch.
            let weights_per_step = if S::ROLLS_LOOPS { 1 } else { 2 };
            let steps = UNIT / weights_per_step;
            let step_count = simd.loop_count(steps).min(steps);
            for (record, activations) in tile.chunks_exact(record_bytes).zip(units) {
                for step in 0..step_count {
                    simd.prefetch(record.as_ptr().wrapping_add(PREFETCH_BYTES + step * record_bytes / steps));
                    for in_step in 0..weights_per_step {
                        let index = step * weights_per_step + in_step;
                        let weights = load_weights::<S, LAYOUT>(simd, record, index);
                        for column in 0..COLUMNS {
                            sums[column] = simd.fma(weights, simd.splat(activations[column][index]), sums[column]);
                        }
                    }
                }
            }
            for column in 0..COLUMNS {
                into[column] = simd.store(sums[column]);
            }
        },
    );
}

fn row<S: Simd, const LAYOUT: usize>(simd: S, tile: &[u8], row: usize, into: &mut [f32]) {
    simd.vectorized(
        #[inline(always)]
        || {
            for (index, weight) in into.iter_mut().enumerate() {
                *weight = simd.store(load_weights::<S, LAYOUT>(simd, tile, index))[row];
            }
        },
    );
}
