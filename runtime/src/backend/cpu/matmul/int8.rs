//! Quantised weights times int8 activations.
//!
//! Each unit of a column is quantised to integers `x` with a scale `s`. A group of weights is
//! `scale × (code − zero) − offset`, so its product with the column is
//!
//! ```text
//! scale × s × (Σ code × x − zero × Σ x)  −  offset × s × Σ x
//! ```
//!
//! Only `Σ code × x` depends on both sides, and that is the integer dot product. The terms with `Σ x` are a correction
//! that is computed once, when the column is prepared. No format has both a zero and an offset, so a group needs one.
//!
//! Integer sums are exact and each column scales its own, so a column's bits do not depend on the kernel.

use std::slice::ChunksExact;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::{
    codebook::UNITS_PER_BLOCK,
    decode::{MAX_GROUPS_PER_UNIT, QUADS_PER_UNIT, Sink, decode, magnitude, zero_code},
    kernels::{Kernels, Multiply, PerRow, Unpack, for_narrow_columns, for_wide_columns, layout_of, load_sums},
    paired, skewed,
    unpacked::{self, UnpackedUnit},
};
use crate::{
    backend::cpu::{
        math,
        simd::{Magnitude, QUAD, Quad, Simd},
    },
    weights::{Layout, TILE_ROWS, UNIT},
};

pub(super) fn kernels<S: Simd, const LAYOUT: usize, const UNPACKED: usize>() -> Kernels<S> {
    let narrow = if const { layout_of(LAYOUT).coding().is_some() } {
        for_narrow_columns!(by_blocks, LAYOUT, UNPACKED)
    } else {
        for_narrow_columns!(narrow, LAYOUT)
    };
    let (unpack, wide): (Unpack<S>, Multiply<S>) = if const { skewed::suits::<S>(layout_of(LAYOUT)) } {
        use skewed::wide;
        (skewed::unpack::<S, LAYOUT>, for_wide_columns!(wide, UNPACKED, S::WIDE_COLUMNS))
    } else if const { S::MULTIPLIES_MATRICES } {
        use paired::wide;
        (paired::unpack::<S, LAYOUT>, for_wide_columns!(wide, UNPACKED, S::WIDE_COLUMNS))
    } else {
        (unpacked::unpack::<S, LAYOUT>, for_wide_columns!(wide, UNPACKED, S::WIDE_COLUMNS))
    };
    Kernels {
        unit_words: size_of::<PreparedUnit<S::Quad>>() / size_of::<u32>(),
        prepare: prepare::<S, LAYOUT>,
        narrow,
        unpack: Some(unpack),
        unpacked_unit_bytes: size_of::<UnpackedUnit>(),
        wide_columns: S::WIDE_COLUMNS,
        wide,
        row: unpacked::row::<S, LAYOUT>,
    }
}

/// One unit of one column of activations.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct PreparedUnit<Q> {
    pub quads: [Q; QUADS_PER_UNIT],
    pub scale: f32,
    /// The correction of each group. If the weights have offsets, it is the f32 `−s × Σ x`. Otherwise it is the integer
    /// `−zero × Σ x`, at which the dot product starts, so that the weights' codes can stay unsigned. Signed codes have
    /// no zero, and theirs cancels what [`Simd::ADDS_NEGATIVES`] describes. With [`Simd::CENTERS_SUMS`], that of small
    /// codes is in two halves.
    corrections: [u32; MAX_GROUPS_PER_UNIT],
}

// SAFETY: the fields are plain data. Eight quads take a multiple of 4 bytes and none is aligned to more, so there is
// no padding.
unsafe impl<Q: Quad> Pod for PreparedUnit<Q> {}

fn prepare<S: Simd, const LAYOUT: usize>(
    simd: S,
    activations: &[f32],
    strip: &mut [u32],
    column: usize,
    columns: usize,
) {
    prepare_for(simd, const { layout_of(LAYOUT) }, activations, strip, column, columns);
}

/// The layout is a value here. With a constant size of group, the compiler unrolls its sums into scalar additions.
#[inline(never)]
fn prepare_for<S: Simd>(
    simd: S,
    layout: Layout,
    activations: &[f32],
    strip: &mut [u32],
    column: usize,
    columns: usize,
) {
    let magnitude = magnitude::<S>(layout);
    let adds_negatives = S::ADDS_NEGATIVES && magnitude == Magnitude::Byte;
    // A dot product is too large by this many times the sum of the activations, or of the negative ones.
    let excess = if adds_negatives { 1 } else { zero_code::<S>(layout) };
    let group_weights = layout.group();
    let starts_in_halves = S::CENTERS_SUMS && magnitude == Magnitude::Small;
    let corrected_groups = if layout.offset || excess != 0 { UNIT / group_weights } else { 0 };
    let strip = cast_slice_mut::<_, PreparedUnit<S::Quad>>(strip);
    simd.vectorized(
        #[inline(always)]
        move || {
            for (unit, into) in activations.as_chunks::<UNIT>().0.iter().zip(strip.chunks_exact_mut(columns)) {
                let (integers, scale) = math::quantize(unit);
                // Here, it is a constant for the instruction sets that sum every byte.
                let ceiling = if S::ADDS_NEGATIVES && adds_negatives { 0 } else { i8::MAX };
                let mut corrections = [0; MAX_GROUPS_PER_UNIT];
                for group in 0..corrected_groups {
                    let summed = &integers[group * group_weights..][..group_weights];
                    let minus_sum = -simd.sum_bytes(summed, ceiling);
                    corrections[group] = if layout.offset {
                        (scale * minus_sum as f32).to_bits()
                    } else if starts_in_halves {
                        start_in_halves(summed, excess, minus_sum)
                    } else {
                        (excess * minus_sum) as u32
                    };
                }
                into[column] = PreparedUnit { quads: Quad::of_unit(integers, magnitude), scale, corrections };
            }
        },
    );
}

/// The start that [`Simd::CENTERS_SUMS`] describes, for the activations `x` of a group. `minus_sum` is `−Σ x`.
#[inline(always)]
fn start_in_halves(x: &[i8], zero: i32, minus_sum: i32) -> u32 {
    let mut minus_low_sum = 0;
    for quad in x.as_chunks::<QUAD>().0 {
        minus_low_sum -= i32::from(quad[0]) + i32::from(quad[1]);
    }
    let low = (zero * minus_low_sum) as u16;
    let high = (zero * (minus_sum - minus_low_sum)) as u16;
    u32::from(low) | (u32::from(high) << u16::BITS)
}

/// Adds to `into` the products of a strip with the weights that `feed` hands to the sink.
#[inline(always)]
pub(super) fn multiply<S: Simd, const LAYOUT: usize, const COLUMNS: usize>(
    simd: S,
    strip: &[u32],
    into: &mut [PerRow],
    feed: impl Fn(&mut Products<S, LAYOUT, COLUMNS>),
) {
    simd.vectorized(
        #[inline(always)]
        || {
            let mut sums = load_sums(simd, into);
            // A group changes them only once, so in wasm they leave their registers to its dot products.
            let sums = if COLUMNS == 1 { simd.hidden(&mut sums) } else { &mut sums };
            // Each branch is a loop of its own, with a constant magnitude.
            if const { S::HAS_TWO_DOTS && matches!(magnitude::<S>(layout_of(LAYOUT)), Magnitude::Small) }
                && simd.prefers_positive()
            {
                let mut products = Products::new(simd, strip, sums, Magnitude::Positive);
                feed(&mut products);
                products.store(into);
            } else {
                let mut products = Products::new(simd, strip, sums, const { magnitude::<S>(layout_of(LAYOUT)) });
                feed(&mut products);
                products.store(into);
            }
        },
    );
}

/// Multiplies a tile as it decodes it.
fn narrow<S: Simd, const LAYOUT: usize, const COLUMNS: usize>(
    simd: S,
    tile: &[u8],
    strip: &[u32],
    into: &mut [PerRow],
) {
    multiply::<S, LAYOUT, COLUMNS>(
        simd,
        strip,
        into,
        #[inline(always)]
        |products| decode::<S, LAYOUT>(simd, tile, products),
    );
}

/// The narrow kernel of a layout with a codebook.
fn by_blocks<S: Simd, const LAYOUT: usize, const UNPACKED: usize, const COLUMNS: usize>(
    simd: S,
    tile: &[u8],
    strip: &[u32],
    into: &mut [PerRow],
) {
    let record_bytes = const { TILE_ROWS * layout_of(LAYOUT).block_planes().total() };
    unpack_and_multiply::<S, UNPACKED, COLUMNS>(
        simd,
        unpacked::unpack::<S, LAYOUT>,
        tile.chunks_exact(record_bytes),
        strip,
        into,
    );
}

/// Unpacks one record at a time, so that it stays in the L1 cache.
#[inline(never)]
fn unpack_and_multiply<S: Simd, const LAYOUT: usize, const COLUMNS: usize>(
    simd: S,
    unpack: Unpack<S>,
    records: ChunksExact<u8>,
    strip: &[u32],
    into: &mut [PerRow],
) {
    multiply::<S, LAYOUT, COLUMNS>(
        simd,
        strip,
        into,
        #[inline(always)]
        |products| {
            let mut units = [UnpackedUnit::zeroed(); UNITS_PER_BLOCK];
            for (block, record) in records.clone().enumerate() {
                unpack(simd, record, &mut units);
                products.add_unpacked(block * UNITS_PER_BLOCK, &units);
            }
        },
    );
}

/// Multiplies a tile that has been unpacked.
fn wide<S: Simd, const LAYOUT: usize, const COLUMNS: usize>(simd: S, tile: &[u8], strip: &[u32], into: &mut [PerRow]) {
    multiply::<S, LAYOUT, COLUMNS>(
        simd,
        strip,
        into,
        #[inline(always)]
        |products| products.add_unpacked(0, cast_slice(tile)),
    );
}

/// The sink that multiplies a tile by `COLUMNS` columns. Its arrays live in registers.
pub(super) struct Products<'a, S: Simd, const LAYOUT: usize, const COLUMNS: usize> {
    simd: S,
    magnitude: Magnitude,
    /// Each unit of each column.
    pub activations: &'a [[PreparedUnit<S::Quad>; COLUMNS]],
    /// The integer dot products of the current group.
    pub dots: [S::Words; COLUMNS],
    /// The scaled products of all the groups so far.
    sums: &'a mut [S::Floats; COLUMNS],
}

impl<'a, S: Simd, const LAYOUT: usize, const COLUMNS: usize> Products<'a, S, LAYOUT, COLUMNS> {
    const HAS_OFFSETS: bool = layout_of(LAYOUT).offset;

    #[inline(always)]
    fn new(simd: S, strip: &'a [u32], sums: &'a mut [S::Floats; COLUMNS], magnitude: Magnitude) -> Self {
        let activations = cast_slice(strip).as_chunks().0;
        Self { simd, magnitude, activations, dots: [simd.splat_word(0); COLUMNS], sums }
    }

    /// Adds the products of `units`, which follow one another from `first_unit` on.
    #[inline(always)]
    fn add_unpacked(&mut self, first_unit: usize, units: &[UnpackedUnit]) {
        let simd = self.simd;
        let quads_per_group = const { layout_of(LAYOUT).group() / QUAD };
        let quad_count = simd.loop_count(quads_per_group).min(quads_per_group);
        for (index, UnpackedUnit { quads, groups }) in units.iter().enumerate() {
            let unit = first_unit + index;
            for group in 0..QUADS_PER_UNIT / quads_per_group {
                self.begin_group(unit, group);
                let first_quad = group * quads_per_group;
                for quad in first_quad..first_quad + quad_count {
                    self.quad(unit, quad, simd.load_words(&quads[quad]));
                }
                self.end_group(unit, group, simd.load(&groups[group].scale), simd.load(&groups[group].offset));
            }
        }
    }

    /// The integer at which a group's dot product starts.
    #[inline(always)]
    fn dot_start(unit: &PreparedUnit<S::Quad>, group: usize) -> i32 {
        if Self::HAS_OFFSETS { 0 } else { unit.corrections[group] as i32 }
    }

    #[inline(always)]
    fn store(self, into: &mut [PerRow]) {
        for column in 0..COLUMNS {
            into[column] = self.simd.store(self.sums[column]);
        }
    }
}

impl<S: Simd, const LAYOUT: usize, const COLUMNS: usize> Sink<S> for Products<'_, S, LAYOUT, COLUMNS> {
    #[inline(always)]
    fn begin_group(&mut self, unit: usize, group: usize) {
        let activations = &self.activations[unit];
        for column in 0..COLUMNS {
            self.dots[column] = self.simd.begin_dot(Self::dot_start(&activations[column], group), self.magnitude);
        }
    }

    #[inline(always)]
    fn quad(&mut self, unit: usize, quad: usize, codes: S::Words) {
        let activations = &self.activations[unit];
        for column in 0..COLUMNS {
            let x = &activations[column].quads[quad];
            self.dots[column] = self.simd.dot(self.dots[column], codes, x, self.magnitude);
        }
    }

    #[inline(always)]
    fn end_group(&mut self, unit: usize, group: usize, scale: S::Floats, offset: S::Floats) {
        let simd = self.simd;
        let activations = &self.activations[unit];
        for column in 0..COLUMNS {
            let x = &activations[column];
            let integers = simd.end_dot(self.dots[column], Self::dot_start(x, group), self.magnitude);
            let both_scales = simd.mul(scale, simd.splat(x.scale));
            self.sums[column] = simd.fma(simd.to_floats(integers), both_scales, self.sums[column]);
            if Self::HAS_OFFSETS {
                let correction = simd.splat(f32::from_bits(x.corrections[group]));
                self.sums[column] = simd.fma(offset, correction, self.sums[column]);
            }
        }
    }
}
