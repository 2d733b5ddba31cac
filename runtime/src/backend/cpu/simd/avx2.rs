//! AVX2 with FMA and F16C, with or without AVX-VNNI: a vector is two registers.
//!
//! Only AVX-VNNI has a dot product of bytes. Without it, `maddubs` multiplies unsigned bytes by signed ones and adds the
//! products in pairs, to 16 bits, and `madd` by ones adds those in pairs, to 32. Small codes stay in 16 bits for a whole
//! group, which saves the second instruction.

use std::arch::{asm, x86_64::*};

use bytemuck::cast;

use super::{Magnitude, Simd, each, intrinsics};

/// `VNNI` says whether the processor has AVX-VNNI.
#[derive(Clone, Copy)]
pub(in crate::backend::cpu) struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let present =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        (present && (!VNNI || is_x86_feature_detected!("avxvnni"))).then_some(Self(()))
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
fn with_features<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[target_feature(enable = "avx2,fma,f16c,avxvnni")]
fn with_vnni<R>(work: impl FnOnce() -> R) -> R {
    work()
}

type Floats = [__m256; 2];
type Words = [__m256i; 2];

/// Adds to each of `sums` the four products of its unsigned bytes with its signed ones.
#[inline]
#[target_feature(enable = "avx2")]
fn add_products(sums: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
    _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(unsigned, signed), _mm256_set1_epi16(1)))
}

/// Hides where a sum came from. LLVM would regroup the additions, keep every product until the last, and run out of
/// registers.
#[inline]
#[target_feature(enable = "avx2")]
fn in_order(mut sums: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags)) };
    sums
}

/// The shuffle that makes each of eight 16-bit elements the upper half of a word. An index of 0x80 gives a zero.
const TO_UPPER_HALVES: [u32; 8] =
    [0x0100_8080, 0x0302_8080, 0x0504_8080, 0x0706_8080, 0x0908_8080, 0x0b0a_8080, 0x0d0c_8080, 0x0f0e_8080];

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    const NAME: &str = if VNNI { "AVX-VNNI" } else { "AVX2" };
    /// Twelve registers of sums keep both multipliers busy, and leave four for the factors.
    const FLOAT_COLUMNS: usize = 6;
    const UNSIGNED_BYTES: bool = VNNI;
    const CENTERS_SUMS: bool = !VNNI;
    const SKEWS_DOTS: bool = !VNNI;

    type Floats = Floats;
    type Words = Words;
    type Quad = [i8; 4];

    #[inline(always)]
    fn vectorized<R>(self, work: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found these features.
        unsafe { if const { VNNI } { with_vnni(work) } else { with_features(work) } }
    }

    intrinsics! {
        fn splat(self, value: f32) -> Floats { [_mm256_set1_ps(value); 2] }
        fn load(self, values: &[f32; 16]) -> Floats { each!(2, i => _mm256_loadu_ps(values[8 * i..].as_ptr())) }
        fn store(self, floats: Floats) -> [f32; 16] { cast(floats) }
        fn load_f16(self, bytes: &[u8; 32]) -> Floats {
            each!(2, i => _mm256_cvtph_ps(_mm_loadu_si128(bytes[16 * i..].as_ptr().cast())))
        }
        fn load_bf16(self, bytes: &[u8; 32]) -> Floats {
            // One shuffle both widens and shifts, which leaves more turns to the multipliers.
            each!(2, i => {
                let twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(bytes[16 * i..].as_ptr().cast()));
                _mm256_castsi256_ps(_mm256_shuffle_epi8(twice, cast(TO_UPPER_HALVES)))
            })
        }
        fn store_f16(self, floats: Floats) -> [u8; 32] {
            cast(each!(2, i => _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats[i])))
        }
        fn mul(self, a: Floats, b: Floats) -> Floats { each!(2, i => _mm256_mul_ps(a[i], b[i])) }
        fn fma(self, a: Floats, b: Floats, c: Floats) -> Floats { each!(2, i => _mm256_fmadd_ps(a[i], b[i], c[i])) }
        fn to_floats(self, words: Words) -> Floats { each!(2, i => _mm256_cvtepi32_ps(words[i])) }
        fn as_floats(self, words: Words) -> Floats { each!(2, i => _mm256_castsi256_ps(words[i])) }

        fn splat_word(self, word: u32) -> Words { [_mm256_set1_epi32(word as i32); 2] }
        fn load_words(self, bytes: &[u8; 64]) -> Words {
            each!(2, i => _mm256_loadu_si256(bytes[32 * i..].as_ptr().cast()))
        }
        fn store_words(self, words: Words) -> [u8; 64] { cast(words) }
        fn widen_i8(self, bytes: &[u8; 16]) -> Words {
            each!(2, i => _mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes[8 * i..].as_ptr().cast())))
        }
        fn widen_u16(self, bytes: &[u8; 32]) -> Words {
            each!(2, i => _mm256_cvtepu16_epi32(_mm_loadu_si128(bytes[16 * i..].as_ptr().cast())))
        }
        fn and(self, a: Words, b: Words) -> Words { each!(2, i => _mm256_and_si256(a[i], b[i])) }
        fn xor(self, a: Words, b: Words) -> Words { each!(2, i => _mm256_xor_si256(a[i], b[i])) }
        fn shift_left(self, words: Words, bits: usize) -> Words {
            each!(2, i => _mm256_sll_epi32(words[i], _mm_cvtsi32_si128(bits as i32)))
        }
        fn shift_right(self, words: Words, bits: usize) -> Words {
            each!(2, i => _mm256_srl_epi32(words[i], _mm_cvtsi32_si128(bits as i32)))
        }

        fn add_bytes(self, a: Words, b: Words) -> Words { each!(2, i => _mm256_add_epi8(a[i], b[i])) }
        fn look_up(self, table: [u8; 16], indices: Words) -> Words {
            each!(2, i => _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(cast(table)), indices[i]))
        }

        fn dot(self, sums: Words, codes: Words, x: &[i8; 4], magnitude: Magnitude) -> Words {
            let x = _mm256_set1_epi32(cast(*x));
            each!(2, i => in_order(match magnitude {
                _ if VNNI => _mm256_dpbusd_avx_epi32(sums[i], codes[i], x),
                Magnitude::Small => _mm256_add_epi16(sums[i], _mm256_maddubs_epi16(codes[i], x)),
                Magnitude::Positive => add_products(sums[i], codes[i], x),
                // The first factor is unsigned, so a signed code hands its sign to the second.
                Magnitude::Byte => add_products(sums[i], _mm256_abs_epi8(codes[i]), _mm256_sign_epi8(x, codes[i])),
            }))
        }
        fn skewed_dot(self, sums: Words, codes: Words, x: &[i8; 4]) -> Words {
            let x = _mm256_set1_epi32(cast(*x));
            each!(2, i => {
                // A negative code meets `−x − 1`. Unlike a negation, a complement takes no turn from the multipliers.
                let flipped = _mm256_xor_si256(x, _mm256_cmpgt_epi8(_mm256_setzero_si256(), codes[i]));
                in_order(add_products(sums[i], _mm256_abs_epi8(codes[i]), flipped))
            })
        }
        fn end_dot(self, sums: Words, _start: i32, magnitude: Magnitude) -> Words {
            if VNNI || magnitude != Magnitude::Small {
                return sums;
            }
            each!(2, i => _mm256_madd_epi16(sums[i], _mm256_set1_epi16(1)))
        }
        fn prefetch(self, address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
