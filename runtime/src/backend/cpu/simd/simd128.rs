//! WebAssembly's simd128, with or without relaxed SIMD: a vector is four registers. Neither has f16.
//!
//! Plain simd128 has no FMA, and its only dot product is of pairs of 16-bit lanes. A 16-bit lane holds two codes, so a
//! quad takes two dot products: one for the lanes' low bytes and one for their high bytes.
//!
//! - Codes that are not negative are not separated. A lane is `low + 256 × high`, and is multiplied whole by the low
//!   byte's activation. The factor of `high` is reduced by 256 times that activation, which cancels the excess.
//! - Signed codes are each moved to the high byte of a lane, where they keep their signs. So their sums are 256 times
//!   too large until the group ends.
//!
//! Relaxed SIMD multiplies signed bytes by bytes from 0 to 127. With any others, the result depends on the processor.
//!
//! - Codes that are not negative are the second factor. On x86 without VNNI, the sum of four products takes three
//!   instructions. There small codes stay in 16 bits for a whole group, which takes two.
//! - Signed codes are the first, and the magnitudes of the activations are the second. The code of a negative activation
//!   is complemented, since −128 cannot be negated. The product is then `(−code − 1) × −x`, which is `code × x + x`.

use std::{arch::wasm32::*, hint::black_box};

use bytemuck::{Pod, Zeroable, cast};

use super::{FIRST_BYTE_OF_ONE, FIRST_BYTE_OF_TWO, Magnitude, QUAD, Quad, Simd, each, intrinsics};
use crate::weights::UNIT;

/// `RELAXED` says whether the engine has relaxed SIMD.
#[derive(Clone, Copy)]
pub(in crate::backend::cpu) struct Simd128<const RELAXED: bool> {
    /// Whether it multiplies small codes in the way that is slower here, so that one processor can test both.
    #[cfg(test)]
    takes_other_dot: bool,
}

impl<const RELAXED: bool> Simd128<RELAXED> {
    pub fn detect() -> Option<Self> {
        let simd = Self {
            #[cfg(test)]
            takes_other_dot: false,
        };
        (!RELAXED || is_relaxed() != 0).then_some(simd)
    }

    #[cfg(all(test, tokmill_both_simd))]
    pub fn with_other_dot(self) -> Self {
        Self { takes_other_dot: true }
    }
}

/// Whether the processor sums four products in one instruction, as with VNNI or on Arm. Without VNNI, x86 sums pairs of
/// products in 16 bits, which shows when they saturate. This only chooses between two ways to the same sums.
///
/// Each call of a kernel asks, since relaxed instructions may be only in code that the plain module drops.
#[inline(always)]
fn sums_quads_at_once() -> bool {
    let largest = black_box(i8x16_splat(i8::MAX));
    let out_of_range = u8x16_splat(u8::MAX);
    let sums = i32x4_relaxed_dot_i8x16_i7x16_add(largest, out_of_range, i32x4_splat(0));
    i32x4_extract_lane::<0>(sums) != 2 * i32::from(i16::MAX)
}

// An engine refuses a whole module for one instruction that it lacks. So the npm package's build has both sets, and
// makes a module of each by replacing this import with a constant.
#[cfg(tokmill_both_simd)]
#[link(wasm_import_module = "tokmill_simd")]
unsafe extern "C" {
    safe fn is_relaxed() -> u32;
}

#[cfg(not(tokmill_both_simd))]
fn is_relaxed() -> u32 {
    cfg!(target_feature = "relaxed-simd").into()
}

#[target_feature(enable = "relaxed-simd")]
fn with_relaxed<R>(work: impl FnOnce() -> R) -> R {
    work()
}

type Vector = [v128; 4];

/// Four activations as two words, which are each broadcast.
///
/// - Plain: the factors of the low bytes and then those of the high bytes, each a pair of 16-bit lanes.
/// - Relaxed: the bytes. For signed codes, their magnitudes and then a mask of the negative ones.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(in crate::backend::cpu) struct Factors<const RELAXED: bool>([u32; 2]);

impl<const RELAXED: bool> Quad for Factors<RELAXED> {
    #[inline(always)]
    fn of_unit(x: [i8; UNIT], magnitude: Magnitude) -> [Self; UNIT / QUAD] {
        let halves: [v128; 2] = cast(x);
        cast(each!(2, i => {
            let [first, second] = factors::<RELAXED>(halves[i], magnitude);
            [i32x4_shuffle::<0, 4, 1, 5>(first, second), i32x4_shuffle::<2, 6, 3, 7>(first, second)]
        }))
    }
}

/// The first and the second word of the [`Factors`] of four quads.
#[inline(always)]
fn factors<const RELAXED: bool>(x: v128, magnitude: Magnitude) -> [v128; 2] {
    let is_signed = magnitude == Magnitude::Byte;
    if RELAXED {
        return [if is_signed { i8x16_abs(x) } else { x }, i8x16_lt(x, i8x16_splat(0))];
    }
    let low_moved_up = i16x8_shl(x, 8);
    let high = i16x8_shr(x, 8);
    [i16x8_shr(low_moved_up, 8), if is_signed { high } else { i16x8_sub(high, low_moved_up) }]
}

const F32_FRACTION_BITS: i32 = 23;
const F32_BIAS: i32 = 127;
const F32_EXPONENT_MASK: u32 = 0x7f80_0000;
const F16_BIAS: i32 = 15;
const F16_SIGN_MASK: i32 = 0x8000;
const F16_NAN: i32 = 0x7e00;
/// The bits of fraction that an f32 has beyond an f16's.
const EXTRA_FRACTION_BITS: u32 = 13;

/// 2 to the power of `exponent`.
#[inline(always)]
fn power(exponent: i32) -> v128 {
    i32x4_splat((F32_BIAS + exponent) << F32_FRACTION_BITS)
}

/// Converts four f16, each extended by its sign to 32 bits. NaN becomes infinity.
#[inline(always)]
fn from_halves(halves: v128) -> v128 {
    const SIGN_AND_F16_BITS: u32 = 0x8fff_e000;
    const BIAS_GAP: i32 = F32_BIAS - F16_BIAS;
    // With the fractions aligned, the bits are an f32 that is too small by the gap between the two biases.
    let too_small = v128_and(i32x4_shl(halves, EXTRA_FRACTION_BITS), u32x4_splat(SIGN_AND_F16_BITS));
    let finite = f32x4_mul(too_small, power(BIAS_GAP));
    // Going up and back leaves every value as it is, except that f16's largest exponent overflows to infinity.
    f32x4_mul(f32x4_mul(finite, power(BIAS_GAP)), power(-BIAS_GAP))
}

/// Rounds to the nearest f16, whose bits go to the low half of each lane. Finite values must be in range.
#[inline(always)]
fn to_halves(floats: v128) -> v128 {
    let smallest_normal = power(1 - F16_BIAS);
    // The power of two at or below each value. Subnormals are spaced as the smallest normal numbers are.
    let binade = f32x4_pmax(v128_and(floats, u32x4_splat(F32_EXPONENT_MASK)), smallest_normal);
    // Adding 2¹³ times the binade rounds a value to 10 bits of fraction, which are then the last bits of the sum.
    let rounder = i32x4_add(binade, i32x4_splat((EXTRA_FRACTION_BITS as i32) << F32_FRACTION_BITS));
    let significand = i32x4_sub(f32x4_add(f32x4_abs(floats), rounder), rounder);
    // The exponent is one too small, and the leading 1 of a normal significand carries into it.
    let exponent = u32x4_shr(i32x4_sub(binade, smallest_normal), EXTRA_FRACTION_BITS);
    let is_nan = f32x4_ne(floats, floats);
    let magnitude = v128_bitselect(i32x4_splat(F16_NAN), i32x4_add(significand, exponent), is_nan);
    let sign = v128_and(u32x4_shr(floats, 16), i32x4_splat(F16_SIGN_MASK));
    v128_or(magnitude, sign)
}

/// Maps unsigned bytes to signed ones in the same order.
const fn centered(byte: u8) -> i8 {
    (byte ^ 0x80) as i8
}

impl<const RELAXED: bool> Simd for Simd128<RELAXED> {
    const NAME: &str = if RELAXED { "relaxed SIMD" } else { "simd128" };
    const WIDE_COLUMNS: usize = 2;
    const ADDS_NEGATIVES: bool = RELAXED;
    const HAS_TWO_DOTS: bool = RELAXED;
    const EMULATES_F16: bool = true;
    /// The compiler sorts an unrolled loop into one expression for each sum. Every operand is then live throughout, and
    /// the registers spill.
    const ROLLS_LOOPS: bool = true;

    type Floats = Vector;
    type Words = Vector;
    type Quad = Factors<RELAXED>;

    #[inline(always)]
    fn vectorized<R>(self, work: impl FnOnce() -> R) -> R {
        if RELAXED { with_relaxed(work) } else { work() }
    }

    #[inline(always)]
    fn hidden<T>(self, value: T) -> T {
        if RELAXED { black_box(value) } else { value }
    }

    #[inline(always)]
    fn prefers_positive(self) -> bool {
        #[cfg(test)]
        if self.takes_other_dot {
            return !sums_quads_at_once();
        }
        sums_quads_at_once()
    }

    intrinsics! {
        fn splat(self, value: f32) -> Vector { [f32x4_splat(value); 4] }
        fn load(self, values: &[f32; 16]) -> Vector { each!(4, i => v128_load(values[4 * i..].as_ptr().cast())) }
        fn store(self, floats: Vector) -> [f32; 16] { cast(floats) }
        fn load_f16(self, bytes: &[u8; 32]) -> Vector {
            each!(4, i => from_halves(i32x4_load_extend_i16x4(bytes[8 * i..].as_ptr().cast())))
        }
        fn load_bf16(self, bytes: &[u8; 32]) -> Vector {
            // One shuffle both widens and shifts.
            let zero = i16x8_splat(0);
            cast(each!(2, i => {
                let halves = v128_load(bytes[16 * i..].as_ptr().cast());
                [
                    i16x8_shuffle::<0, 8, 1, 9, 2, 10, 3, 11>(zero, halves),
                    i16x8_shuffle::<4, 12, 5, 13, 6, 14, 7, 15>(zero, halves),
                ]
            }))
        }
        fn store_f16(self, floats: Vector) -> [u8; 32] {
            cast(each!(2, i => u16x8_narrow_i32x4(to_halves(floats[2 * i]), to_halves(floats[2 * i + 1]))))
        }
        fn mul(self, a: Vector, b: Vector) -> Vector { each!(4, i => f32x4_mul(a[i], b[i])) }
        fn fma(self, a: Vector, b: Vector, c: Vector) -> Vector {
            each!(4, i => {
                if RELAXED { f32x4_relaxed_madd(a[i], b[i], c[i]) } else { f32x4_add(f32x4_mul(a[i], b[i]), c[i]) }
            })
        }
        fn to_floats(self, words: Vector) -> Vector { each!(4, i => f32x4_convert_i32x4(words[i])) }
        fn as_floats(self, words: Vector) -> Vector { words }

        fn splat_word(self, word: u32) -> Vector { [u32x4_splat(word); 4] }
        fn load_words(self, bytes: &[u8; 64]) -> Vector { each!(4, i => v128_load(bytes[16 * i..].as_ptr().cast())) }
        fn store_words(self, words: Vector) -> [u8; 64] { cast(words) }
        fn widen_i8(self, bytes: &[u8; 16]) -> Vector {
            let halves = each!(2, i => i16x8_load_extend_i8x8(bytes[8 * i..].as_ptr().cast()));
            cast(each!(2, i => [i32x4_extend_low_i16x8(halves[i]), i32x4_extend_high_i16x8(halves[i])]))
        }
        fn widen_u16(self, bytes: &[u8; 32]) -> Vector {
            each!(4, i => u32x4_load_extend_u16x4(bytes[8 * i..].as_ptr().cast()))
        }
        fn and(self, a: Vector, b: Vector) -> Vector { each!(4, i => v128_and(a[i], b[i])) }
        fn xor(self, a: Vector, b: Vector) -> Vector { each!(4, i => v128_xor(a[i], b[i])) }
        fn shift_left(self, words: Vector, bits: usize) -> Vector { each!(4, i => u32x4_shl(words[i], bits as u32)) }
        fn shift_right(self, words: Vector, bits: usize) -> Vector { each!(4, i => u32x4_shr(words[i], bits as u32)) }

        fn add_bytes(self, a: Vector, b: Vector) -> Vector { each!(4, i => u8x16_add(a[i], b[i])) }
        fn look_up(self, table: [u8; 16], indices: Vector) -> Vector {
            let table = cast(table);
            each!(4, i => if RELAXED { u8x16_relaxed_swizzle(table, indices[i]) } else { u8x16_swizzle(table, indices[i]) })
        }
        fn leading_digits(self, bytes: Vector) -> Vector {
            each!(4, i => {
                // The comparisons are signed, since x86 has no others for bytes.
                let signed = v128_xor(bytes[i], u8x16_splat(0x80));
                let below_one = i8x16_lt(signed, i8x16_splat(centered(FIRST_BYTE_OF_ONE)));
                let below_two = i8x16_lt(signed, i8x16_splat(centered(FIRST_BYTE_OF_TWO)));
                // A comparison that holds gives −1, so each one takes 1 away from 2.
                u8x16_add(u8x16_add(below_one, below_two), u8x16_splat(2))
            })
        }

        fn sum_bytes(self, bytes: &[i8], ceiling: i8) -> i32 {
            let mut pairs = i16x8_splat(0);
            for vector in bytes.as_chunks::<16>().0 {
                let bounded = i8x16_min(cast(*vector), i8x16_splat(ceiling));
                pairs = i16x8_add(pairs, i16x8_extadd_pairwise_i8x16(bounded));
            }
            let sums: [i32; 4] = cast(i32x4_extadd_pairwise_i16x8(pairs));
            sums.iter().sum()
        }

        fn begin_dot(self, start: i32, magnitude: Magnitude) -> Vector {
            self.splat_word(match magnitude {
                // The start may not fit the 16-bit sums, so `end_dot` adds it.
                Magnitude::Small if RELAXED => 0,
                Magnitude::Byte if !RELAXED => (start << 8) as u32,
                _ => start as u32,
            })
        }
        fn dot(self, sums: Vector, codes: Vector, x: &Self::Quad, magnitude: Magnitude) -> Vector {
            if RELAXED {
                let factors = v128_load32_splat(&x.0[0]);
                let negatives = v128_load32_splat(&x.0[1]);
                return each!(4, i => match magnitude {
                    Magnitude::Small => i16x8_add(sums[i], i16x8_relaxed_dot_i8x16_i7x16(factors, codes[i])),
                    Magnitude::Positive => i32x4_relaxed_dot_i8x16_i7x16_add(factors, codes[i], sums[i]),
                    Magnitude::Byte => {
                        i32x4_relaxed_dot_i8x16_i7x16_add(v128_xor(codes[i], negatives), factors, sums[i])
                    }
                });
            }
            let low_factors = v128_load32_splat(&x.0[0]);
            let high_factors = v128_load32_splat(&x.0[1]);
            each!(4, i => {
                let is_signed = magnitude == Magnitude::Byte;
                let low = if is_signed { i16x8_shl(codes[i], 8) } else { codes[i] };
                let high = if is_signed { v128_and(codes[i], u16x8_splat(0xff00)) } else { u16x8_shr(codes[i], 8) };
                let with_low = i32x4_add(sums[i], i32x4_dot_i16x8(low, low_factors));
                i32x4_add(with_low, i32x4_dot_i16x8(high, high_factors))
            })
        }
        fn end_dot(self, sums: Vector, start: i32, magnitude: Magnitude) -> Vector {
            each!(4, i => match magnitude {
                Magnitude::Small if RELAXED => i32x4_add(i32x4_extadd_pairwise_i16x8(sums[i]), i32x4_splat(start)),
                Magnitude::Byte if !RELAXED => i32x4_shr(sums[i], 8),
                _ => sums[i],
            })
        }
    }
}
