//! NEON, with or without the dot-product extension: a vector is four registers.

use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

use bytemuck::cast;

use super::{FIRST_BYTE_OF_ONE, FIRST_BYTE_OF_TWO, Magnitude, Simd, each, intrinsics};

/// `DOT` says whether the processor has the dot-product extension.
#[derive(Clone, Copy)]
pub(in crate::backend::cpu) struct Neon<const DOT: bool>(());

impl<const DOT: bool> Neon<DOT> {
    pub fn detect() -> Option<Self> {
        let present = is_aarch64_feature_detected!("neon") && (!DOT || is_aarch64_feature_detected!("dotprod"));
        present.then_some(Self(()))
    }
}

#[target_feature(enable = "dotprod")]
fn with_dot_product<R>(work: impl FnOnce() -> R) -> R {
    work()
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

impl<const DOT: bool> Simd for Neon<DOT> {
    const NAME: &str = if DOT { "NEON with dot product" } else { "NEON" };

    type Floats = Floats;
    type Words = Words;
    type Quad = [i8; 4];

    #[inline(always)]
    fn vectorized<R>(self, work: impl FnOnce() -> R) -> R {
        // SAFETY: with `DOT`, `detect` found the feature.
        if DOT { unsafe { with_dot_product(work) } } else { work() }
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
        fn trits(self, bytes: Words, place: usize) -> Words {
            let bytes = self.triple(bytes, place);
            // A comparison that holds gives −1, so each one takes 1 away from 2.
            each!(4, i => {
                let below_one = vcltq_u8(bytes[i], vdupq_n_u8(FIRST_BYTE_OF_ONE));
                let below_two = vcltq_u8(bytes[i], vdupq_n_u8(FIRST_BYTE_OF_TWO));
                vaddq_u8(vaddq_u8(below_one, below_two), vdupq_n_u8(2))
            })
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
