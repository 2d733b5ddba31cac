//! Arithmetic on slices, which is vectorised inside `Simd::vectorized`.
//!
//! In wasm the instruction set makes no difference to it, so there the long functions are not forced inline.

use bytemuck::cast;

use super::{
    pack::{self, PACKS_PER_VECTOR, Pack, ROUNDER, if_less, splat},
    simd::LANES,
};
use crate::{
    plan::{Function, Gate},
    weights::UNIT,
};

#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    pack::first(exp_of(splat(x)))
}

#[inline(always)]
pub(super) fn sigmoid(x: f32) -> f32 {
    pack::first(sigmoid_of(splat(x)))
}

/// `eˣ` to about two units in the last place. It is zero below −87 and saturates above 88.
///
/// With `x = n ln 2 + r`, it is `2ⁿ` times the Taylor series of `eʳ`.
#[inline(always)]
pub(super) fn exp_of(x: Pack) -> Pack {
    // Between these two, `2ⁿ` is a normal f32.
    const LOWEST: f32 = -87.0;
    const HIGHEST: f32 = 88.0;
    // `ln 2` in two parts. The first has so few bits that its product with `n` is exact.
    const LN2_HIGH: f32 = 355.0 / 512.0;
    const LN2_LOW: f32 = -2.121_944_4e-4;
    const EXPONENT_BIAS: u32 = 127;
    const FRACTION_BITS: u32 = 23;

    let bounded = x.clamp(LOWEST, HIGHEST);
    let rounded = bounded * std::f32::consts::LOG2_E + ROUNDER;
    let n = rounded - ROUNDER;
    let r = bounded - n * LN2_HIGH - n * LN2_LOW;
    let series =
        1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0))))));
    let power = pack::add_to_bits_and_shift(rounded, EXPONENT_BIAS, FRACTION_BITS);
    if_less(x, splat(LOWEST), splat(0.0), series * power)
}

#[inline(always)]
fn sigmoid_of(x: Pack) -> Pack {
    1.0 / (1.0 + exp_of(-x))
}

/// `x Φ(x)`, with `Φ` to within 1e-7, by formula 7.1.26 of Abramowitz and Stegun's handbook.
///
/// In one loop, the chain of dependent operations would be too long for a processor to overlap it with the next.
#[inline(always)]
fn exact_gelu(values: &mut [f32]) {
    const P: f32 = 0.327_591_1 * std::f32::consts::FRAC_1_SQRT_2;
    const A: [f32; 5] = [0.254_829_6, -0.284_496_72, 1.421_413_8, -1.453_152_1, 1.061_405_4];
    const CHUNK: usize = 6 * LANES;
    let mut bells = [0.0; CHUNK];
    for values in values.chunks_mut(CHUNK) {
        pack::update_with(
            &mut bells,
            values,
            #[inline(always)]
            |_, x| exp_of(-0.5 * x * x),
        );
        pack::update_with(
            values,
            &bells,
            #[inline(always)]
            |x, bell| {
                let t = 1.0 / (1.0 + P * x.abs());
                let tail = 0.5 * t * (A[0] + t * (A[1] + t * (A[2] + t * (A[3] + t * A[4])))) * bell;
                x * if_less(x, splat(0.0), tail, 1.0 - tail)
            },
        );
    }
}

/// GELU by its tanh approximation.
#[inline(always)]
fn gelu(x: Pack) -> Pack {
    /// `2√(2/π)`, since `(1 + tanh y) / 2` is the sigmoid of `2y`.
    const SCALE: f32 = 1.595_769_2;
    const CUBIC: f32 = 0.044_715;
    x * sigmoid_of(SCALE * (x + CUBIC * x * x * x))
}

#[inline(always)]
fn signed_root(x: f32) -> f32 {
    const SMALLEST_MAGNITUDE: f32 = 1e-6;
    if x == 0.0 { 0.0 } else { x.abs().max(SMALLEST_MAGNITUDE).sqrt().copysign(x) }
}

#[cfg_attr(not(target_family = "wasm"), inline(always))]
pub(super) fn apply(function: Function, values: &mut [f32]) {
    // Each function has a loop of its own, with no branch inside it.
    macro_rules! each {
        ($x:ident => $body:expr) => {
            pack::update(
                values,
                #[inline(always)]
                |$x| $body,
            )
        };
    }
    match function {
        Function::Silu => each!(x => x * sigmoid_of(x)),
        Function::GeluTanh => each!(x => gelu(x)),
        Function::GeluErf => exact_gelu(values),
        Function::Sigmoid => each!(x => sigmoid_of(x)),
        Function::Tanh => each!(x => 2.0 * sigmoid_of(2.0 * x) - 1.0),
        Function::SignedRoot => {
            for value in values {
                *value = signed_root(*value);
            }
        }
    }
}

/// Replaces each of `gates` with what it gives together with its one of `ups`.
#[inline(always)]
pub(super) fn apply_gate(kind: Gate, gates: &mut [f32], ups: &mut [f32]) {
    match kind {
        Gate::Bilinear => {}
        Gate::Activated(function) => apply(function, gates),
        Gate::Clamped { slope, limit } => {
            pack::update(
                gates,
                #[inline(always)]
                |gate| {
                    // Unlike `min`, `clamp` keeps a NaN.
                    let bounded = gate.clamp(f32::NEG_INFINITY, limit);
                    bounded * sigmoid_of(slope * bounded)
                },
            );
            pack::update(ups, |up| up.clamp(-limit, limit) + 1.0);
        }
    }
    pack::update_with(gates, ups, |gate, up| gate * up);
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

#[cfg_attr(not(target_family = "wasm"), inline(always))]
pub(super) fn dot(left: &[f32], right: &[f32]) -> f32 {
    let (left, left_rest) = pack::vectors(left);
    let (right, right_rest) = pack::vectors(right);
    let mut sums = [splat(0.0); PACKS_PER_VECTOR];
    for (left, right) in left.iter().zip(right) {
        for index in 0..PACKS_PER_VECTOR {
            sums[index] += left[index] * right[index];
        }
    }
    reduce(cast(sums), |a, b| a + b) + left_rest.iter().zip(right_rest).map(|(a, b)| a * b).sum::<f32>()
}

/// Folds the whole vectors of `values`, lane by lane. It ignores what is left over.
#[inline(always)]
fn fold(values: &[f32], start: f32, combine: impl Fn(Pack, Pack) -> Pack) -> [f32; LANES] {
    let mut packs = [splat(start); PACKS_PER_VECTOR];
    for vector in pack::vectors(values).0 {
        for index in 0..PACKS_PER_VECTOR {
            packs[index] = combine(packs[index], vector[index]);
        }
    }
    cast(packs)
}

/// The sum of a whole number of vectors.
#[inline(always)]
pub(super) fn sum(vectors: &[f32]) -> f32 {
    reduce(fold(vectors, 0.0, |a, b| a + b), |a, b| a + b)
}

/// The largest value in a whole number of vectors.
#[inline(always)]
pub(super) fn max(vectors: &[f32]) -> f32 {
    let lanes = fold(vectors, f32::NEG_INFINITY, |a, b| if_less(b, a, a, b));
    reduce(lanes, |a, b| if a > b { a } else { b })
}

/// Subtracts from each `group` values their mean.
#[inline(always)]
pub(super) fn center(values: &mut [f32], group: usize) {
    for values in values.chunks_exact_mut(group) {
        let (_, rest) = values.as_chunks::<LANES>();
        let mean = (sum(values) + rest.iter().sum::<f32>()) / group as f32;
        pack::update(values, |value| value - mean);
    }
}

/// Applies the RMS norm to each `group` values. The weights repeat if there are fewer of them than values.
#[cfg_attr(not(target_family = "wasm"), inline(always))]
pub(super) fn normalize(values: &mut [f32], weight: &[f32], group: usize, epsilon: f32) {
    for (values, weight) in values.chunks_exact_mut(group).zip(weight.chunks_exact(group).cycle()) {
        let scale = (dot(values, values) / group as f32 + epsilon).sqrt().recip();
        pack::update_with(values, weight, |value, weight| value * (scale * weight));
    }
}

/// A unit as int8, and its scale. A NaN or an infinity shows in the scale.
#[inline(always)]
pub(super) fn quantize(unit: &[f32; UNIT]) -> ([i8; UNIT], f32) {
    const LARGEST_CODE: f32 = 127.0;
    /// A smaller unit becomes zeros, so that the inverse of its scale cannot overflow.
    const SMALLEST_MAGNITUDE: f32 = 1e-30;
    let largest = pack::largest_magnitude(unit);
    let inverse = if largest > SMALLEST_MAGNITUDE { LARGEST_CODE / largest } else { 0.0 };
    (pack::scale_to_bytes(unit, inverse), largest / LARGEST_CODE)
}
