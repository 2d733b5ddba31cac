//! The wide kernel on an instruction set that multiplies two rows by two columns at once, eight weights deep.
//!
//! Such an instruction needs two quads of a row side by side. They are interleaved once, as the tile is unpacked. The
//! integer sums are those of the other kernels.

use bytemuck::cast_slice;

use super::{
    decode::{QUADS_PER_UNIT, Sink},
    int8::{Products, multiply},
    kernels::{PerRow, layout_of},
    unpacked::{self, UnpackedUnit},
};
use crate::backend::cpu::simd::{QUAD, Simd, at};

pub(super) fn unpack<S: Simd, const LAYOUT: usize>(simd: S, tile: &[u8], units: &mut [UnpackedUnit]) {
    unpacked::unpack::<S, LAYOUT>(simd, tile, units);
    interleave(simd, units);
}

#[inline(never)]
fn interleave<S: Simd>(simd: S, units: &mut [UnpackedUnit]) {
    simd.vectorized(
        #[inline(always)]
        || {
            for unit in units {
                for [first, second] in unit.quads.as_chunks_mut().0 {
                    let octets = simd.interleave_quads([simd.load_words(first), simd.load_words(second)]);
                    *first = simd.store_words(octets[0]);
                    *second = simd.store_words(octets[1]);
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
    multiply::<S, LAYOUT, COLUMNS>(
        simd,
        strip,
        into,
        #[inline(always)]
        |products| {
            for (index, unit) in cast_slice(tile).iter().enumerate() {
                add_unit(simd, products, index, unit);
            }
        },
    );
}

#[inline(always)]
fn add_unit<S: Simd, const LAYOUT: usize, const COLUMNS: usize>(
    simd: S,
    products: &mut Products<S, LAYOUT, COLUMNS>,
    index: usize,
    UnpackedUnit { quads, groups }: &UnpackedUnit,
) {
    let quads_per_group = const { layout_of(LAYOUT).group() / QUAD };
    let columns = products.activations[index].as_chunks::<2>().0;
    for group in 0..QUADS_PER_UNIT / quads_per_group {
        products.begin_group(index, group);
        let pairs = products.dots.as_chunks_mut::<2>().0;
        for dots in pairs.iter_mut() {
            *dots = simd.transpose_sums(*dots);
        }
        for octet in 0..quads_per_group / 2 {
            let quad = group * quads_per_group + 2 * octet;
            let codes = [simd.load_words(&quads[quad]), simd.load_words(&quads[quad + 1])];
            for (dots, [left, right]) in pairs.iter_mut().zip(columns) {
                *dots = simd.matrix_dot(*dots, codes, [at(&left.quads, quad), at(&right.quads, quad)]);
            }
        }
        for dots in pairs {
            *dots = simd.transpose_sums(*dots);
        }
        products.end_group(index, group, simd.load(&groups[group].scale), simd.load(&groups[group].offset));
    }
}
