//! The products of a span on an instruction set that is slow to convert its lines to f32.
//!
//! One vector of sums is made at a time. The first row converts the lines that it needs and leaves them in a buffer, from
//! which the other rows take them. Each sum takes its terms in order, whichever kernel has its row.

use std::ops::Range;

use super::{CacheLayout, SPAN, Span, VECTORS_PER_UNIT, line};
use crate::{
    backend::cpu::simd::{LANES, Simd},
    plan::KvCache,
    weights::UNIT,
};

type Line = [f32; LANES];

/// The rows that one pass over the buffer serves.
const MAX_ROWS: usize = 2;
/// The lines that the buffer holds, which are all those of a span's values.
const BUFFER_LINES: usize = SPAN;

/// Multiplies each row of `x` by some `terms` of a span, until the row has its `wanted_sums`.
pub(super) fn multiply<S: Simd, const KEYS: bool>(
    simd: S,
    layout: &CacheLayout,
    span: &Span,
    terms: Range<usize>,
    wanted_sums: usize,
    x: &[f32],
    sums: &mut [f32],
) {
    let x_width = if KEYS { layout.width } else { SPAN };
    let vectors_per_row = if KEYS { SPAN / LANES } else { layout.width / LANES };
    let rows = x.len() / x_width;
    let convert = match layout.cache.kind {
        KvCache::F16 => convert_and_add::<S, KEYS, 16>,
        KvCache::Q8_0 => convert_and_add::<S, KEYS, 8>,
        KvCache::Q4_0 => convert_and_add::<S, KEYS, 4>,
    };
    if KEYS {
        sums.fill(0.0);
    }
    let sums = sums.as_chunks_mut::<LANES>().0;
    let mut buffer = [Line::default(); BUFFER_LINES];
    for vector in 0..wanted_sums.div_ceil(LANES) {
        for first in terms.clone().step_by(BUFFER_LINES) {
            let lines = &mut buffer[..BUFFER_LINES.min(terms.end - first)];
            convert(simd, layout, span, vector, first, &x[first..], lines, &mut sums[vector]);
            simd.vectorized(
                #[inline(always)]
                || {
                    for row in (1..rows).step_by(MAX_ROWS) {
                        let x = &x[row * x_width + first..];
                        let sums = &mut sums[row * vectors_per_row + vector..];
                        if row + MAX_ROWS <= rows {
                            add::<S, MAX_ROWS>(simd, lines, x, x_width, sums, vectors_per_row);
                        } else {
                            add::<S, 1>(simd, lines, x, x_width, sums, vectors_per_row);
                        }
                    }
                },
            );
        }
    }
}

/// Fills `lines` with those of one vector of sums, from the term `first` on, and adds to `sum` their products with `x`.
#[allow(clippy::too_many_arguments, reason = "a kernel's operands")]
fn convert_and_add<S: Simd, const KEYS: bool, const BITS: usize>(
    simd: S,
    layout: &CacheLayout,
    span: &Span,
    vector: usize,
    first: usize,
    x: &[f32],
    lines: &mut [Line],
    sum: &mut Line,
) {
    let scales_at = layout.scales_at();
    let units = layout.width / UNIT;
    simd.vectorized(
        #[inline(always)]
        move || {
            let tiles = span.tiles;
            let mut total = simd.load(sum);
            for ((into, &factor), term) in lines.iter_mut().zip(x).zip(first..) {
                let converted = if KEYS {
                    line::<S, KEYS, BITS>(simd, tiles[vector], scales_at, term / UNIT, term % UNIT)
                } else {
                    let unit = term % LANES * units + vector / VECTORS_PER_UNIT;
                    line::<S, KEYS, BITS>(simd, tiles[term / LANES], scales_at, unit, vector % VECTORS_PER_UNIT)
                };
                *into = simd.store(converted);
                total = simd.fma(converted, simd.splat(factor), total);
            }
            *sum = simd.store(total);
        },
    );
}

/// Adds the products of `lines` with `ROWS` rows of `x` to the first vector of as many rows of `sums`.
#[inline(always)]
fn add<S: Simd, const ROWS: usize>(
    simd: S,
    lines: &[Line],
    x: &[f32],
    x_stride: usize,
    sums: &mut [Line],
    sums_stride: usize,
) {
    let mut x_rows = [x; ROWS];
    let mut totals = [simd.splat(0.0); ROWS];
    for row in 0..ROWS {
        x_rows[row] = &x[row * x_stride..][..lines.len()];
        totals[row] = simd.load(&sums[row * sums_stride]);
    }
    for term in 0..lines.len() {
        let line = simd.load(&lines[term]);
        for row in 0..ROWS {
            totals[row] = simd.fma(line, simd.splat(x_rows[row][term]), totals[row]);
        }
    }
    for row in 0..ROWS {
        sums[row * sums_stride] = simd.store(totals[row]);
    }
}
