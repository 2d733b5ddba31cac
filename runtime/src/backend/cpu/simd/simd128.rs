//! WebAssembly's simd128: a vector is four registers.
//!
//! It has no FMA and no f16, and its only dot product is of pairs of 16-bit lanes.

use std::arch::wasm32::*;

use bytemuck::{Pod, Zeroable, cast};

use super::{Magnitude, Quad, Simd, each, intrinsics};

#[derive(Clone, Copy)]
pub(in crate::backend::cpu) struct Simd128;

type Vector = [v128; 4];

/// What the codes are multiplied by, as pairs of 16-bit lanes: once as they are, and once shifted by a byte.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(in crate::backend::cpu) struct Factors([u32; 2]);

impl Quad for Factors {
    #[inline(always)]
    fn new(x: [i8; 4], magnitude: Magnitude) -> Self {
        let [a, b, c, d] = x.map(i16::from);
        // A lane of positive codes is `low + 256 × high`. It is multiplied whole, and `high` then takes back its share.
        Self(cast(if magnitude == Magnitude::Byte { [a, c, b, d] } else { [a, c, b - 256 * a, d - 256 * c] }))
    }
}

/// 2 to the power of `exponent`.
#[inline(always)]
fn power(exponent: i32) -> v128 {
    i32x4_splat((127 + exponent) << 23)
}

/// Four f16, each extended by its sign. NaN becomes infinity.
#[inline(always)]
fn from_halves(halves: v128) -> v128 {
    // In place, the bits are the value over 2¹¹². The detour up and back makes the largest exponent overflow.
    let tiny = v128_and(i32x4_shl(halves, 13), u32x4_splat(0x8fff_e000));
    f32x4_mul(f32x4_mul(f32x4_mul(tiny, power(112)), power(112)), power(-112))
}

/// Rounds to the nearest f16, of which the lanes' low halves hold the bits. Finite values must be in range.
#[inline(always)]
fn to_halves(floats: v128) -> v128 {
    // Adding 2¹³ times a value's power of two leaves it 10 bits of fraction, which the sum then ends with.
    let binade = f32x4_pmax(v128_and(floats, u32x4_splat(0x7f80_0000)), power(-14));
    let rounder = i32x4_add(binade, i32x4_splat(13 << 23));
    let fraction = i32x4_sub(f32x4_add(f32x4_abs(floats), rounder), rounder);
    let bits = i32x4_add(fraction, u32x4_shr(i32x4_sub(binade, power(-14)), 13));
    let bits = v128_bitselect(i32x4_splat(0x7e00), bits, f32x4_ne(floats, floats));
    v128_or(bits, v128_and(u32x4_shr(floats, 16), i32x4_splat(0x8000)))
}

impl Simd for Simd128 {
    const NAME: &str = "simd128";
    const WIDE_COLUMNS: usize = 2;

    type Floats = Vector;
    type Words = Vector;
    type Quad = Factors;

    #[inline(always)]
    fn vectorized<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    /// Unrolled code is sorted into one expression for each sum, with every operand live throughout, and spills.
    #[inline(always)]
    fn trips(self, count: usize) -> usize {
        std::hint::black_box(count).min(count)
    }

    intrinsics! {
        fn splat(self, value: f32) -> Vector { [f32x4_splat(value); 4] }
        fn load(self, values: &[f32; 16]) -> Vector { each!(4, i => v128_load(values[4 * i..].as_ptr().cast())) }
        fn store(self, floats: Vector) -> [f32; 16] { cast(floats) }
        fn load_f16(self, bytes: &[u8; 32]) -> Vector {
            each!(4, i => from_halves(i32x4_load_extend_i16x4(bytes[8 * i..].as_ptr().cast())))
        }
        fn store_f16(self, floats: Vector) -> [u8; 32] {
            cast(each!(2, i => u16x8_narrow_i32x4(to_halves(floats[2 * i]), to_halves(floats[2 * i + 1]))))
        }
        fn mul(self, a: Vector, b: Vector) -> Vector { each!(4, i => f32x4_mul(a[i], b[i])) }
        fn fma(self, a: Vector, b: Vector, c: Vector) -> Vector { each!(4, i => f32x4_add(f32x4_mul(a[i], b[i]), c[i])) }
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
        fn shift_left(self, words: Vector, bits: usize) -> Vector { each!(4, i => u32x4_shl(words[i], bits as u32)) }
        fn shift_right(self, words: Vector, bits: usize) -> Vector { each!(4, i => u32x4_shr(words[i], bits as u32)) }

        fn add_bytes(self, a: Vector, b: Vector) -> Vector { each!(4, i => u8x16_add(a[i], b[i])) }
        fn look_up(self, table: [u8; 16], indices: Vector) -> Vector { each!(4, i => u8x16_swizzle(cast(table), indices[i])) }
        fn trits(self, bytes: Vector, place: usize) -> Vector {
            let bytes = self.triple(bytes, place);
            each!(4, i => {
                // x86 compares only signed bytes. Comparisons give −1.
                let centred = v128_xor(bytes[i], u8x16_splat(128));
                let below = u8x16_add(i8x16_lt(centred, i8x16_splat(-42)), i8x16_lt(centred, i8x16_splat(43)));
                u8x16_add(below, u8x16_splat(2))
            })
        }

        fn begin_dot(self, start: i32, magnitude: Magnitude) -> Vector {
            [i32x4_splat(if magnitude == Magnitude::Byte { start << 8 } else { start }); 4]
        }
        fn dot(self, sums: Vector, codes: Vector, x: &Factors, magnitude: Magnitude) -> Vector {
            let [even, odd] = each!(2, i => v128_load32_splat(&x.0[i]));
            each!(4, i => {
                // Signed codes keep their signs in the high bytes of the lanes, so their sums are 256 times too large.
                let (first, second) = match magnitude {
                    Magnitude::Byte => (i16x8_shl(codes[i], 8), v128_and(codes[i], u16x8_splat(0xff00))),
                    _ => (codes[i], u16x8_shr(codes[i], 8)),
                };
                i32x4_add(i32x4_add(sums[i], i32x4_dot_i16x8(first, even)), i32x4_dot_i16x8(second, odd))
            })
        }
        fn end_dot(self, sums: Vector, _start: i32, magnitude: Magnitude) -> Vector {
            if magnitude == Magnitude::Byte { each!(4, i => i32x4_shr(sums[i], 8)) } else { sums }
        }
    }
}
