//! Converts rows of activations between f32 and the types that they are stored in. Call these inside
//! `Simd::vectorized`.
//!
//! A row of int8 has all its codes, then an f32 scale for each unit, then an i32 sum of each unit's codes. The codes
//! lie in chunks of 16. A block of 128 has eight chunks, and the row has the first chunk of every block, then the
//! second chunk of every block, and so on.

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;

use super::{
    math, pack,
    simd::{LANES, Simd},
};
use crate::{plan::Type, weights::UNIT};

/// The first power of two past the range of f16. Every conversion makes an infinity of it.
const PAST_F16: f32 = 65536.0;
const F16_VECTOR_BYTES: usize = LANES * size_of::<f16>();

const CHUNKS_PER_UNIT: usize = UNIT / LANES;
const CHUNKS_PER_BLOCK: usize = Type::Q8_BLOCK / LANES;
/// The bytes of an int8 row for each unit: its codes, its scale and its sum.
const Q8_UNIT_BYTES: usize = UNIT + size_of::<f32>() + size_of::<i32>();

#[inline(always)]
pub(super) fn load_f16<S: Simd>(simd: S, bytes: &[u8], values: &mut [f32]) {
    let (half_vectors, last_halves) = bytes.as_chunks::<F16_VECTOR_BYTES>();
    let (vectors, last_values) = values.as_chunks_mut::<LANES>();
    for (vector, halves) in vectors.iter_mut().zip(half_vectors) {
        *vector = simd.store(simd.load_f16(halves));
    }
    for (value, half) in last_values.iter_mut().zip(cast_slice::<_, f16>(last_halves)) {
        *value = half.to_f32();
    }
}

/// What is out of range becomes an infinity, and so ends as an error and never as a clipped value.
#[inline(always)]
pub(super) fn store_f16<S: Simd>(simd: S, values: &[f32], bytes: &mut [u8]) {
    let (vectors, last_values) = values.as_chunks::<LANES>();
    let (half_vectors, last_halves) = bytes.as_chunks_mut::<F16_VECTOR_BYTES>();
    for (vector, halves) in vectors.iter().zip(half_vectors) {
        let mut bounded = *vector;
        pack::update(&mut bounded, |value| value.clamp(-PAST_F16, PAST_F16));
        *halves = simd.store_f16(simd.load(&bounded));
    }
    for (value, half) in last_values.iter().zip(last_halves.as_chunks_mut().0) {
        *half = f16::from_f32(value.clamp(-PAST_F16, PAST_F16)).to_le_bytes();
    }
}

/// The indices of those f16 that are infinities or NaNs. There seldom are any, so one quick pass looks first.
#[inline(always)]
pub(super) fn escaped(bytes: &[u8]) -> impl Iterator<Item = usize> {
    // The quick pass takes four at a time.
    const SIGNS: u64 = 0x8000_8000_8000_8000;
    const EXPONENTS: u64 = 0x7c00_7c00_7c00_7c00;
    const EXPONENT_ONES: u64 = 0x0400_0400_0400_0400;
    let halves: &[f16] = cast_slice(bytes);
    let (words, rest) = bytes.as_chunks();
    // Only the largest exponent carries into the sign.
    let carries = words.iter().fold(0, |all, &word| all | ((u64::from_le_bytes(word) & EXPONENTS) + EXPONENT_ONES));
    let first = if carries & SIGNS == 0 { halves.len() - rest.len() / size_of::<f16>() } else { 0 };
    (first..halves.len()).filter(|&index| !halves[index].is_finite())
}

#[inline(always)]
pub(super) fn load_q8<S: Simd>(simd: S, row: &[u8], values: &mut [f32]) {
    let units = row.len() / Q8_UNIT_BYTES;
    let (codes, rest) = row.split_at(units * UNIT);
    let chunks = codes.as_chunks::<LANES>().0;
    let scales: &[f32] = cast_slice(rest);
    for (index, vector) in values.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
        let codes = simd.to_floats(simd.widen_i8(&chunks[chunk_position(index, chunks.len())]));
        *vector = simd.store(simd.mul(codes, simd.splat(scales[index / CHUNKS_PER_UNIT])));
    }
}

#[inline(always)]
pub(super) fn store_q8<S: Simd>(simd: S, values: &[f32], row: &mut [u8]) {
    let units = row.len() / Q8_UNIT_BYTES;
    let (codes, rest) = row.split_at_mut(units * UNIT);
    let (scales, sums) = rest.split_at_mut(units * size_of::<f32>());
    let chunks = codes.as_chunks_mut::<LANES>().0;
    for (index, unit) in values.as_chunks::<UNIT>().0.iter().enumerate() {
        let (codes, scale) = math::quantize(unit);
        for (half, chunk) in cast_slice(&codes).as_chunks().0.iter().enumerate() {
            chunks[chunk_position(CHUNKS_PER_UNIT * index + half, chunks.len())] = *chunk;
        }
        cast_slice_mut(scales)[index] = scale;
        cast_slice_mut(sums)[index] = simd.sum_bytes(&codes, i8::MAX);
    }
}

/// Where the `index`th chunk of codes lies among a row's `count`.
#[inline(always)]
fn chunk_position(index: usize, count: usize) -> usize {
    let blocks = count / CHUNKS_PER_BLOCK;
    index % CHUNKS_PER_BLOCK * blocks + index / CHUNKS_PER_BLOCK
}
