//! The products of rows of f32 with a span of keys or values, whose lines are converted as they are read.
//!
//! A pass over the span serves as many rows as have registers for their sums. Each sum takes its terms in order, whichever
//! kernel has its row.

use std::ops::Range;

use super::{CacheLayout, SPAN, SPAN_TILES, Span, VECTORS_PER_UNIT, line_of_unit, unit_bytes, unit_scale};
use crate::{
    backend::cpu::simd::{LANES, Simd, at},
    plan::KvCache,
    weights::UNIT,
};

/// The rows of a pass, where there are that many.
const TALL_ROWS: usize = 6;

/// What a kernel multiplies: its rows of `x` by some `terms` of a span, until each has its `wanted_sums`.
struct Pass<'a> {
    layout: &'a CacheLayout,
    span: &'a Span<'a>,
    terms: Range<usize>,
    wanted_sums: usize,
    x: &'a [f32],
}

type Kernel<S> = fn(S, &Pass, &mut [f32]);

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
    let sums_width = if KEYS { SPAN } else { layout.width };
    let row_count = x.len() / x_width;
    // Tall passes share out the fetching of the next span. The others wait for memory, and fetch it as they go.
    let share_bytes = layout.tile_bytes().div_ceil((row_count / TALL_ROWS).max(1));
    let mut row = 0;
    while row < row_count {
        let left = row_count - row;
        let rows = if left >= TALL_ROWS { TALL_ROWS } else { 1 << left.min(if S::ROOMY { 4 } else { 2 }).ilog2() };
        if rows == TALL_ROWS {
            for tile in span.next {
                simd.prefetch_bytes(tile.as_ptr().wrapping_add(row / TALL_ROWS * share_bytes), share_bytes);
            }
        }
        let kernel = match layout.cache.kind {
            KvCache::F16 => kernel_for::<S, KEYS, 16>(rows, sums_width),
            KvCache::Q8_0 => kernel_for::<S, KEYS, 8>(rows, sums_width),
            KvCache::Q4_0 => kernel_for::<S, KEYS, 4>(rows, sums_width),
        };
        let pass = Pass { layout, span, terms: terms.clone(), wanted_sums, x: &x[row * x_width..] };
        kernel(simd, &pass, &mut sums[row * sums_width..]);
        row += rows;
    }
}

/// It takes as many vectors of each row's sums at a time as have registers, and as divide `sums_width`.
fn kernel_for<S: Simd, const KEYS: bool, const BITS: usize>(rows: usize, sums_width: usize) -> Kernel<S> {
    let has_fours = sums_width.is_multiple_of(4 * LANES);
    match rows {
        TALL_ROWS if const { !S::ROOMY } => product::<S, KEYS, BITS, TALL_ROWS, 1>,
        TALL_ROWS if const { S::ROOMY } && has_fours => product::<S, KEYS, BITS, TALL_ROWS, 4>,
        TALL_ROWS if const { S::ROOMY && !KEYS } => product::<S, KEYS, BITS, TALL_ROWS, 2>,
        4 if const { S::ROOMY } => product::<S, KEYS, BITS, 4, 2>,
        2 if const { S::ROOMY } && has_fours => product::<S, KEYS, BITS, 2, 4>,
        2 => product::<S, KEYS, BITS, 2, 2>,
        _ if has_fours => product::<S, KEYS, BITS, 1, 4>,
        _ => product::<S, KEYS, BITS, 1, 2>,
    }
}

fn product<S: Simd, const KEYS: bool, const BITS: usize, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    pass: &Pass,
    sums: &mut [f32],
) {
    let vectors_per_row = if KEYS { SPAN_TILES } else { pass.layout.width / LANES };
    let sums = sums.as_chunks_mut::<LANES>().0;
    simd.vectorized(
        #[inline(always)]
        move || {
            for group in 0..pass.wanted_sums.div_ceil(VECTORS * LANES) {
                let first_vector = group * VECTORS;
                let place_of = |row: usize| row * vectors_per_row + first_vector;
                let mut totals = [[simd.splat(0.0); VECTORS]; ROWS];
                if const { KEYS } {
                    add_keys::<S, BITS, ROWS, VECTORS>(simd, pass, first_vector, &mut totals);
                } else {
                    for row in 0..ROWS {
                        let stored: &[_; VECTORS] = at(sums, place_of(row));
                        for vector in 0..VECTORS {
                            totals[row][vector] = simd.load(&stored[vector]);
                        }
                    }
                    add_values::<S, BITS, ROWS, VECTORS>(simd, pass, first_vector, &mut totals);
                }
                for row in 0..ROWS {
                    let into = &mut sums[place_of(row)..][..VECTORS];
                    for vector in 0..VECTORS {
                        into[vector] = simd.store(totals[row][vector]);
                    }
                }
            }
        },
    );
}

/// A vector of sums is a tile, from `first_tile` on, and the terms are all the dimensions.
#[inline(always)]
fn add_keys<S: Simd, const BITS: usize, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    Pass { layout, span, terms, x, .. }: &Pass,
    first_tile: usize,
    totals: &mut [[S::Floats; VECTORS]; ROWS],
) {
    let unit_bytes = unit_bytes::<true, BITS>();
    let tiles: &[_; VECTORS] = at(&span.tiles, first_tile);
    let next: &[_; VECTORS] = at(&span.next, first_tile);
    for unit in 0..terms.end.div_ceil(UNIT) {
        let mut factors = [at::<UNIT, _>(x, 0); ROWS];
        for row in 0..ROWS {
            factors[row] = at(x, row * layout.width + unit * UNIT);
        }
        let mut codes = [&tiles[0][..unit_bytes]; VECTORS];
        let mut scales = [simd.splat(0.0); VECTORS];
        for vector in 0..VECTORS {
            codes[vector] = &tiles[vector][unit * unit_bytes..][..unit_bytes];
            scales[vector] = unit_scale::<S, true, BITS>(simd, tiles[vector], layout.scales_at(), unit);
        }
        for index in 0..UNIT.min(terms.end - unit * UNIT) {
            let mut lines = scales;
            for vector in 0..VECTORS {
                if ROWS < TALL_ROWS {
                    simd.prefetch(next[vector].as_ptr().wrapping_add((unit * UNIT + index) * (unit_bytes / UNIT)));
                }
                lines[vector] = line_of_unit::<S, BITS>(simd, codes[vector], scales[vector], index);
            }
            for row in 0..ROWS {
                add_scaled(simd, &lines, factors[row][index], &mut totals[row]);
            }
        }
    }
}

/// A vector of sums is 16 dimensions, from `first_vector` on, and the terms are entries.
#[inline(always)]
fn add_values<S: Simd, const BITS: usize, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    Pass { layout, span, terms, x, .. }: &Pass,
    first_vector: usize,
    totals: &mut [[S::Floats; VECTORS]; ROWS],
) {
    let unit_bytes = unit_bytes::<false, BITS>();
    let units_per_entry = layout.width / UNIT;
    let units_read = VECTORS.div_ceil(VECTORS_PER_UNIT);
    let factors: &[[f32; SPAN]; ROWS] = at(x.as_chunks().0, 0);
    for index in terms.start / LANES..terms.end.div_ceil(LANES).min(SPAN_TILES) {
        let tile = span.tiles[index];
        let first_entry = index * LANES;
        for lane in terms.start.saturating_sub(first_entry)..LANES.min(terms.end - first_entry) {
            let first_unit = lane * units_per_entry + first_vector / VECTORS_PER_UNIT;
            let start = first_unit * unit_bytes;
            let units = &tile[start..start + units_read * unit_bytes];
            if ROWS < TALL_ROWS {
                simd.prefetch_bytes(span.next[index].as_ptr().wrapping_add(start), units.len());
            }
            let mut lines = [simd.splat(0.0); VECTORS];
            for vector in 0..VECTORS {
                let unit = vector / VECTORS_PER_UNIT;
                let scale = unit_scale::<S, false, BITS>(simd, tile, layout.scales_at(), first_unit + unit);
                let codes = &units[unit * unit_bytes..][..unit_bytes];
                lines[vector] = line_of_unit::<S, BITS>(simd, codes, scale, (first_vector + vector) % VECTORS_PER_UNIT);
            }
            for row in 0..ROWS {
                add_scaled(simd, &lines, factors[row][first_entry + lane], &mut totals[row]);
            }
        }
    }
}

#[inline(always)]
fn add_scaled<S: Simd, const VECTORS: usize>(
    simd: S,
    lines: &[S::Floats; VECTORS],
    factor: f32,
    totals: &mut [S::Floats; VECTORS],
) {
    let factor = simd.splat(factor);
    for vector in 0..VECTORS {
        totals[vector] = simd.fma(lines[vector], factor, totals[vector]);
    }
}
