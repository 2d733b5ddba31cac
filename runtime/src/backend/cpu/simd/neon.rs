//! NEON, with or without the extensions for dot products and for int8 matrices: a vector is four registers.

use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

use bytemuck::cast;

use super::{Magnitude, Simd, each, intrinsics};

/// `DOT` and `I8MM` say which extensions the processor has. None has the second without the first.
#[derive(Clone, Copy)]
pub(in crate::backend::cpu) struct Neon<const DOT: bool, const I8MM: bool>(());

impl<const DOT: bool, const I8MM: bool> Neon<DOT, I8MM> {
    pub fn detect() -> Option<Self> {
        let present = is_aarch64_feature_detected!("neon")
            && (!DOT || is_aarch64_feature_detected!("dotprod"))
            && (!I8MM || is_aarch64_feature_detected!("i8mm"));
        present.then_some(Self(()))
    }
}

#[target_feature(enable = "dotprod")]
fn with_dot_product<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[target_feature(enable = "dotprod,i8mm")]
fn with_matrices<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Stands in for `vmmlaq_s32`, which is not stable yet. Each factor is two rows of eight bytes. The sums are the products
/// of the first row of `a` with both rows of `b`, and then those of its second.
#[inline]
#[target_feature(enable = "i8mm")]
fn signed_matrix_dot(mut sums: uint8x16_t, a: int8x16_t, b: uint8x16_t) -> uint8x16_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!("smmla {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b, options(pure, nomem, nostack));
    }
    sums
}

/// Stands in for `vdotq_s32`, which is not stable yet.
#[inline]
#[target_feature(enable = "dotprod")]
fn signed_dot(mut sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b, options(pure, nomem, nostack));
    }
    sums
}

type Floats = [float32x4_t; 4];
type Words = [uint8x16_t; 4];

impl<const DOT: bool, const I8MM: bool> Simd for Neon<DOT, I8MM> {
    const NAME: &str = match (DOT, I8MM) {
        (_, true) => "NEON with i8mm",
        (true, false) => "NEON with dot product",
        (false, false) => "NEON",
    };
    const MULTIPLIES_MATRICES: bool = I8MM;

    type Floats = Floats;
    type Words = Words;
    type Quad = [i8; 4];

    #[inline(always)]
    fn vectorized<R>(self, work: impl FnOnce() -> R) -> R {
        if const { I8MM } {
            // SAFETY: `detect` found both extensions.
            unsafe { with_matrices(work) }
        } else if const { DOT } {
            // SAFETY: `detect` found this one.
            unsafe { with_dot_product(work) }
        } else {
            work()
        }
    }

    intrinsics! {
        fn splat(self, value: f32) -> Floats { [vdupq_n_f32(value); 4] }
        fn load(self, values: &[f32; 16]) -> Floats { each!(4, i => vld1q_f32(values[4 * i..].as_ptr())) }
        fn store(self, floats: Floats) -> [f32; 16] { cast(floats) }
        fn load_f16(self, bytes: &[u8; 32]) -> Floats {
            each!(4, i => {
                let floats;
                let halves = vld1_u8(bytes[8 * i..].as_ptr());
                asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack));
                floats
            })
        }
        fn store_f16(self, floats: Floats) -> [u8; 32] {
            cast(each!(4, i => {
                let halves: uint8x8_t;
                asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) halves, in(vreg) floats[i], options(pure, nomem, nostack));
                halves
            }))
        }
        fn mul(self, a: Floats, b: Floats) -> Floats { each!(4, i => vmulq_f32(a[i], b[i])) }
        fn fma(self, a: Floats, b: Floats, c: Floats) -> Floats { each!(4, i => vfmaq_f32(c[i], a[i], b[i])) }
        fn to_floats(self, words: Words) -> Floats { each!(4, i => vcvtq_f32_s32(cast(words[i]))) }
        fn as_floats(self, words: Words) -> Floats { cast(words) }

        fn splat_word(self, word: u32) -> Words { cast([vdupq_n_u32(word); 4]) }
        fn load_words(self, bytes: &[u8; 64]) -> Words { each!(4, i => vld1q_u8(bytes[16 * i..].as_ptr())) }
        fn store_words(self, words: Words) -> [u8; 64] { cast(words) }
        fn widen_i8(self, bytes: &[u8; 16]) -> Words {
            let halves = each!(2, i => vmovl_s8(vld1_s8(bytes[8 * i..].as_ptr().cast())));
            cast(each!(2, i => [vmovl_s16(vget_low_s16(halves[i])), vmovl_high_s16(halves[i])]))
        }
        fn widen_u16(self, bytes: &[u8; 32]) -> Words {
            cast(each!(4, i => vmovl_u16(cast(vld1_u8(bytes[8 * i..].as_ptr())))))
        }
        fn and(self, a: Words, b: Words) -> Words { each!(4, i => vandq_u8(a[i], b[i])) }
        fn xor(self, a: Words, b: Words) -> Words { each!(4, i => veorq_u8(a[i], b[i])) }
        fn shift_left(self, words: Words, bits: usize) -> Words {
            cast(each!(4, i => vshlq_u32(cast(words[i]), vdupq_n_s32(bits as i32))))
        }
        fn shift_right(self, words: Words, bits: usize) -> Words {
            cast(each!(4, i => vshlq_u32(cast(words[i]), vdupq_n_s32(-(bits as i32)))))
        }

        fn add_bytes(self, a: Words, b: Words) -> Words { each!(4, i => vaddq_u8(a[i], b[i])) }
        fn look_up(self, table: [u8; 16], indices: Words) -> Words {
            each!(4, i => vqtbl1q_u8(cast(table), indices[i]))
        }
        fn interleave_quads(self, quads: [Words; 2]) -> [Words; 2] {
            // A register had a quad of four rows. It gets both quads of the first two, or of the last two.
            let [first, second]: [[uint32x4_t; 4]; 2] = cast(quads);
            cast([each!(4, i => vzip1q_u32(first[i], second[i])), each!(4, i => vzip2q_u32(first[i], second[i]))])
        }
        fn transpose_sums(self, sums: [Words; 2]) -> [Words; 2] {
            // A register had four rows of a column. It gets two rows of both columns.
            let [left, right]: [[uint64x2_t; 4]; 2] = cast(sums);
            cast([each!(4, i => vzip1q_u64(left[i], right[i])), each!(4, i => vzip2q_u64(left[i], right[i]))])
        }
        fn matrix_dot(self, sums: [Words; 2], codes: [Words; 2], x: [&[[i8; 4]; 2]; 2]) -> [Words; 2] {
            assert!(I8MM, "the processor has no instruction for matrices");
            let columns: int8x16_t = cast([*x[0], *x[1]]);
            each!(2, half => each!(4, i => signed_matrix_dot(sums[half][i], columns, codes[half][i])))
        }
        fn dot(self, sums: Words, codes: Words, x: &[i8; 4], _magnitude: Magnitude) -> Words {
            let x: int8x16_t = cast(vdupq_n_s32(cast(*x)));
            cast(each!(4, i => {
                let sums: int32x4_t = cast(sums[i]);
                let codes: int8x16_t = cast(codes[i]);
                if DOT {
                    signed_dot(sums, codes, x)
                } else {
                    // The 16-bit products are added in pairs, and those in pairs again as they join the sums.
                    let low = vmull_s8(vget_low_s8(codes), vget_low_s8(x));
                    let high = vmull_high_s8(codes, x);
                    vpadalq_s16(sums, vpaddq_s16(low, high))
                }
            }))
        }
    }
}
