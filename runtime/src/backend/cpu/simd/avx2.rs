//! AVX2 with FMA and F16C: a vector is two registers.
//!
//! It has no dot product of bytes. `maddubs` multiplies unsigned bytes by signed ones and adds the products in pairs,
//! to 16 bits, and `madd` by ones adds those in pairs, to 32. Small codes stay in 16 bits for a whole group, which
//! saves the second instruction.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Magnitude, Simd, each, intrinsics};

#[derive(Clone, Copy)]
pub(in crate::backend::cpu) struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
fn with_features<R>(work: impl FnOnce() -> R) -> R {
    work()
}

type Floats = [__m256; 2];
type Words = [__m256i; 2];

/// The first and the second base-3 digit of each number under 9.
const DIGITS_OF_PAIR: [[u8; 16]; 2] =
    [[0, 0, 0, 1, 1, 1, 2, 2, 2, 0, 0, 0, 0, 0, 0, 0], [0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0]];

/// The shuffle that makes each of eight 16-bit elements the upper half of a word. An index of 0x80 gives a zero.
const TO_UPPER_HALVES: [u32; 8] =
    [0x0100_8080, 0x0302_8080, 0x0504_8080, 0x0706_8080, 0x0908_8080, 0x0b0a_8080, 0x0d0c_8080, 0x0f0e_8080];

impl Simd for Avx2 {
    const NAME: &str = "AVX2";
    /// Twelve registers of sums keep both multipliers busy, and leave four for the factors.
    const FLOAT_COLUMNS: usize = 6;
    const SKEWS_DOTS: bool = true;

    type Floats = Floats;
    type Words = Words;
    type Quad = [i8; 4];

    #[inline(always)]
    fn vectorized<R>(self, work: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found these features.
        unsafe { with_features(work) }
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
        fn trits(self, bytes: Words, place: usize) -> Words {
            // A byte becomes the top of a 16-bit fraction. One multiplication drops the pairs of digits before `place`,
            // a second carries out the next pair, and a table separates its two digits. The fifth digit has no partner.
            let is_fifth = place == 4;
            let zero = _mm256_setzero_si256();
            let drop_earlier = _mm256_set1_epi16([1, 9, 81][place / 2]);
            let carry_out = _mm256_set1_epi16(if is_fifth { 3 } else { 9 });
            let carried = each!(2, i => {
                let low = _mm256_mullo_epi16(_mm256_unpacklo_epi8(zero, bytes[i]), drop_earlier);
                let high = _mm256_mullo_epi16(_mm256_unpackhi_epi8(zero, bytes[i]), drop_earlier);
                _mm256_packus_epi16(_mm256_mulhi_epu16(low, carry_out), _mm256_mulhi_epu16(high, carry_out))
            });
            if is_fifth { carried } else { self.look_up(DIGITS_OF_PAIR[place % 2], carried) }
        }

        fn begin_dot(self, start: i32, magnitude: Magnitude) -> Words {
            // The start of small codes may not fit their 16-bit sums, so `end_dot` adds it.
            self.splat_word(if magnitude == Magnitude::Small { 0 } else { start as u32 })
        }
        fn dot(self, sums: Words, codes: Words, x: &[i8; 4], magnitude: Magnitude) -> Words {
            let x = _mm256_set1_epi32(cast(*x));
            each!(2, i => {
                // The first factor is unsigned, so a signed code hands its sign to the second.
                let pairs = match magnitude {
                    Magnitude::Byte => _mm256_maddubs_epi16(_mm256_abs_epi8(codes[i]), _mm256_sign_epi8(x, codes[i])),
                    _ => _mm256_maddubs_epi16(codes[i], x),
                };
                match magnitude {
                    Magnitude::Small => _mm256_add_epi16(sums[i], pairs),
                    _ => _mm256_add_epi32(sums[i], _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))),
                }
            })
        }
        fn skewed_dot(self, sums: Words, codes: Words, x: &[i8; 4]) -> Words {
            let x = _mm256_set1_epi32(cast(*x));
            each!(2, i => {
                // A negative code meets `−x − 1`. Unlike a negation, a complement takes no turn from the multipliers.
                let flipped = _mm256_xor_si256(x, _mm256_cmpgt_epi8(_mm256_setzero_si256(), codes[i]));
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(codes[i]), flipped);
                _mm256_add_epi32(sums[i], _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
            })
        }
        fn end_dot(self, sums: Words, start: i32, magnitude: Magnitude) -> Words {
            if magnitude != Magnitude::Small {
                return sums;
            }
            each!(2, i => {
                let widened = _mm256_madd_epi16(sums[i], _mm256_set1_epi16(1));
                _mm256_add_epi32(widened, _mm256_set1_epi32(start))
            })
        }
        fn prefetch(self, address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
