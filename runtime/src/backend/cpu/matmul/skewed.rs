//! The wide kernel for signed bytes, on an instruction set whose [`Simd::skewed_dot`] is the faster one.
//!
//! A group's skew is the same for every column, so it is measured once, as the tile is unpacked. The dot products then start
//! from its opposite, and end at the same integers as those of the other kernels.

use bytemuck::{Zeroable, cast, cast_ref, cast_slice};

use super::{
    decode::{QUADS_PER_UNIT, magnitude, zero_code},
    int8::PreparedUnit,
    kernels::{PerRow, layout_of},
    unpacked::{self, UnpackedUnit},
};
use crate::{
    backend::cpu::simd::{LANES, Magnitude, QUAD, Simd},
    weights::Layout,
};

/// The layout must need no other correction. Each group's offset then has room for the start of its dot products.
pub(super) const fn suits<S: Simd>(layout: Layout) -> bool {
    S::SKEWS_DOTS && matches!(magnitude::<S>(layout), Magnitude::Byte) && zero_code::<S>(layout) == 0 && !layout.offset
}

pub(super) fn unpack<S: Simd, const LAYOUT: usize>(simd: S, tile: &[u8], units: &mut [UnpackedUnit]) {
    unpacked::unpack::<S, LAYOUT>(simd, tile, units);
    measure_skews(simd, const { layout_of(LAYOUT).group() / QUAD }, units);
}

#[inline(never)]
fn measure_skews<S: Simd>(simd: S, quads_per_group: usize, units: &mut [UnpackedUnit]) {
    simd.vectorized(
        #[inline(always)]
        || {
            for UnpackedUnit { quads, groups } in units {
                for (quads, group) in quads.chunks(quads_per_group).zip(groups) {
                    let mut skews = simd.splat_word(0);
                    for codes in quads {
                        skews = simd.skewed_dot(skews, simd.load_words(codes), &Zeroable::zeroed());
                    }
                    let mut starts: [i32; LANES] = cast(simd.store_words(skews));
                    for start in &mut starts {
                        *start = -*start;
                    }
                    group.offset = cast(starts);
                }
            }
        },
    );
}

pub(super) fn wide<S: Simd, const LAYOUT: usize, const COLUMNS: usize>(
    simd: S,
    tile: &[u8],
    strip: &[u32],
    into: &mut [PerRow],
) {
    let units: &[UnpackedUnit] = cast_slice(tile);
    let activations = cast_slice::<_, PreparedUnit<S::Quad>>(strip).as_chunks::<COLUMNS>().0;
    let into = &mut into[..COLUMNS];
    simd.vectorized(
        #[inline(always)]
        || {
            let quads_per_group = const { layout_of(LAYOUT).group() / QUAD };
            // The registers go to the integers, so the float sums stay in memory.
            for (unit, activations) in units.iter().zip(activations) {
                for group in 0..QUADS_PER_UNIT / quads_per_group {
                    let mut dots = [simd.load_words(cast_ref(&unit.groups[group].offset)); COLUMNS];
                    for quad in group * quads_per_group..(group + 1) * quads_per_group {
                        let codes = simd.load_words(&unit.quads[quad]);
                        for column in 0..COLUMNS {
                            dots[column] = simd.skewed_dot(dots[column], codes, &activations[column].quads[quad]);
                        }
                    }
                    let scale = simd.load(&unit.groups[group].scale);
                    for column in 0..COLUMNS {
                        let both_scales = simd.mul(scale, simd.splat(activations[column].scale));
                        let sum = simd.fma(simd.to_floats(dots[column]), both_scales, simd.load(&into[column]));
                        into[column] = simd.store(sum);
                    }
                }
            }
        },
    );
}
