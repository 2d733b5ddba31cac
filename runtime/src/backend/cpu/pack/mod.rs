//! The floats that one turn of a simple loop takes.
//!
//! Natively a [`Pack`] is one f32, and the compiler vectorises the loop. A wasm module is linked for size, which turns
//! that off, so there it is a register of four. Both round alike.

#[cfg(not(target_feature = "simd128"))]
mod scalar;
#[cfg(target_feature = "simd128")]
mod wasm;

use bytemuck::{cast_slice, cast_slice_mut};
#[cfg(not(target_feature = "simd128"))]
pub(super) use scalar::*;
#[cfg(target_feature = "simd128")]
pub(super) use wasm::*;

use super::simd::LANES;

/// At 1.5 × 2²³, an f32 has no bits of fraction. So adding this rounds a small value to an integer, which then sits in
/// the low bits of the sum.
pub(super) const ROUNDER: f32 = 12_582_912.0;

const WIDTH: usize = size_of::<Pack>() / size_of::<f32>();
pub(super) const PACKS_PER_VECTOR: usize = LANES / WIDTH;

/// The packs of [`LANES`] floats.
pub(super) type Vector = [Pack; PACKS_PER_VECTOR];

/// The whole vectors of `values`, and what is left over.
#[inline(always)]
pub(super) fn vectors(values: &[f32]) -> (&[Vector], &[f32]) {
    let (vectors, rest) = values.as_chunks::<LANES>();
    (cast_slice(vectors), rest)
}

/// The whole vectors of `values`.
#[inline(always)]
pub(super) fn vectors_mut(values: &mut [f32]) -> &mut [Vector] {
    cast_slice_mut(values.as_chunks_mut::<LANES>().0)
}

/// Replaces each of `values` by what `function` gives for it.
#[inline(always)]
pub(super) fn update(values: &mut [f32], function: impl Fn(Pack) -> Pack) {
    let (packs, rest) = values.as_chunks_mut::<WIDTH>();
    for pack in cast_slice_mut(packs) {
        *pack = function(*pack);
    }
    for value in rest {
        *value = first(function(splat(*value)));
    }
}

/// As [`update`], with a second argument from `others`. It stops at the end of the shorter.
#[inline(always)]
pub(super) fn update_with(values: &mut [f32], others: &[f32], function: impl Fn(Pack, Pack) -> Pack) {
    let count = values.len().min(others.len());
    let (packs, rest) = values[..count].as_chunks_mut::<WIDTH>();
    let (other_packs, other_rest) = others[..count].as_chunks::<WIDTH>();
    for (pack, &other) in cast_slice_mut(packs).iter_mut().zip(cast_slice(other_packs)) {
        *pack = function(*pack, other);
    }
    for (value, &other) in rest.iter_mut().zip(other_rest) {
        *value = first(function(splat(*value), splat(other)));
    }
}

/// Adds to each of `sums` the product of its two factors. All three have the same length.
#[inline(always)]
pub(super) fn add_products(sums: &mut [f32], left: &[f32], right: &[f32]) {
    let (sums, rest) = sums.as_chunks_mut::<WIDTH>();
    let (left, left_rest) = left.as_chunks::<WIDTH>();
    let (right, right_rest) = right.as_chunks::<WIDTH>();
    let factors = cast_slice::<_, Pack>(left).iter().zip(cast_slice::<_, Pack>(right));
    for (sum, (&left, &right)) in cast_slice_mut::<_, Pack>(sums).iter_mut().zip(factors) {
        *sum += left * right;
    }
    for (sum, (left, right)) in rest.iter_mut().zip(left_rest.iter().zip(right_rest)) {
        *sum += left * right;
    }
}
