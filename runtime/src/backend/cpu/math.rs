//! Arithmetic on slices, written so that the compiler vectorises it inside `Simd::vectorized`.

use super::simd::LANES;
use crate::{plan::Function, weights::UNIT};

/// Adding this rounds to an integer, which then sits in the low bits.
const ROUNDER: f32 = 12_582_912.0;

/// `eˣ` to about two units in the last place. It is zero below −87 and saturates above 88.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    const LN2_HIGH: f32 = 355.0 / 512.0;
    const LN2_LOW: f32 = -2.121_944_4e-4;
    let bounded = x.clamp(-87.0, 88.0);
    let shifted = bounded * std::f32::consts::LOG2_E + ROUNDER;
    let whole = shifted - ROUNDER;
    let r = bounded - whole * LN2_HIGH - whole * LN2_LOW;
    let series =
        1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0))))));
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < -87.0 { 0.0 } else { series * power }
}

#[inline(always)]
pub(super) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// `Φ(x)` to within 1e-7, by formula 7.1.26 of Abramowitz and Stegun's handbook.
#[inline(always)]
fn normal_distribution(x: f32) -> f32 {
    const P: f32 = 0.327_591_1 * std::f32::consts::FRAC_1_SQRT_2;
    const A: [f32; 5] = [0.254_829_6, -0.284_496_72, 1.421_413_8, -1.453_152_1, 1.061_405_4];
    let t = 1.0 / (1.0 + P * x.abs());
    let tail = 0.5 * t * (A[0] + t * (A[1] + t * (A[2] + t * (A[3] + t * A[4])))) * exp(-0.5 * x * x);
    if x < 0.0 { tail } else { 1.0 - tail }
}

#[inline(always)]
pub(super) fn apply(function: Function, values: &mut [f32]) {
    /// `2√(2/π)`, since `(1 + tanh y) / 2` is the sigmoid of `2y`.
    const GELU: f32 = 1.595_769_2;
    macro_rules! each {
        ($x:ident => $body:expr) => {
            for value in values {
                let $x = *value;
                *value = $body;
            }
        };
    }
    match function {
        Function::Silu => each!(x => x * sigmoid(x)),
        Function::Gelu => each!(x => x * sigmoid(GELU * (x + 0.044_715 * x * x * x))),
        Function::GeluErf => each!(x => x * normal_distribution(x)),
        Function::Sigmoid => each!(x => sigmoid(x)),
        Function::Tanh => each!(x => 2.0 * sigmoid(2.0 * x) - 1.0),
        Function::SignedRoot => each!(x => if x == 0.0 { 0.0 } else { x.abs().max(1e-6).sqrt().copysign(x) }),
    }
}

/// Combines the lanes pairwise.
#[inline(always)]
fn reduce(mut lanes: [f32; LANES], combine: impl Fn(f32, f32) -> f32) -> f32 {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

#[inline(always)]
pub(super) fn dot(left: &[f32], right: &[f32]) -> f32 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..LANES {
            sums[lane] += left[lane] * right[lane];
        }
    }
    reduce(sums, |a, b| a + b) + left_rest.iter().zip(right_rest).map(|(a, b)| a * b).sum::<f32>()
}

/// Folds a whole number of vectors.
#[inline(always)]
fn fold(values: &[f32], start: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [start; LANES];
    for values in values.as_chunks::<LANES>().0 {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], values[lane]);
        }
    }
    reduce(lanes, combine)
}

#[inline(always)]
pub(super) fn sum(vectors: &[f32]) -> f32 {
    fold(vectors, 0.0, |a, b| a + b)
}

#[inline(always)]
pub(super) fn max(vectors: &[f32]) -> f32 {
    fold(vectors, f32::NEG_INFINITY, |a, b| if a > b { a } else { b })
}

/// Subtracts from each `group` values their mean.
#[inline(always)]
pub(super) fn center(values: &mut [f32], group: usize) {
    for values in values.chunks_exact_mut(group) {
        let rest = values.as_chunks::<LANES>().1;
        let mean = (sum(values) + rest.iter().sum::<f32>()) / group as f32;
        for value in values {
            *value -= mean;
        }
    }
}

/// The RMS norm of each `group` values. The weights repeat if they are fewer.
#[inline(always)]
pub(super) fn normalize(values: &mut [f32], weight: &[f32], group: usize, epsilon: f32) {
    for (values, weight) in values.chunks_exact_mut(group).zip(weight.chunks_exact(group).cycle()) {
        let scale = (dot(values, values) / group as f32 + epsilon).sqrt().recip();
        for (value, weight) in values.iter_mut().zip(weight) {
            *value *= scale * weight;
        }
    }
}

/// A unit as int8, and its scale. A NaN or an infinity shows in the scale.
#[inline(always)]
pub(super) fn quantize(unit: &[f32; UNIT]) -> ([i8; UNIT], f32) {
    let mut largest = 0;
    for value in unit {
        largest = largest.max(value.abs().to_bits());
    }
    let largest = f32::from_bits(largest);
    let inverse = if largest > 1e-30 { 127.0 / largest } else { 0.0 };
    let mut codes = [0; UNIT];
    for index in 0..UNIT {
        codes[index] = (unit[index] * inverse + ROUNDER).to_bits() as i8;
    }
    (codes, largest / 127.0)
}

#[inline(always)]
pub(super) fn sum_codes(codes: &[i8]) -> i32 {
    let mut sum = 0;
    for &code in codes {
        sum += i32::from(code);
    }
    sum
}
