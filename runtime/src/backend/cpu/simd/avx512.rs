//! AVX-512 with VNNI: a vector is one register, and a dot product of unsigned codes is one instruction.

use std::arch::{asm, x86_64::*};

use bytemuck::cast;

use super::{FIRST_BYTE_OF_ONE, FIRST_BYTE_OF_TWO, Magnitude, Simd, intrinsics};

#[derive(Clone, Copy)]
pub(in crate::backend::cpu) struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        present.then_some(Self(()))
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
fn with_features<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Hides where a value came from. LLVM would turn two additions of bytes into a multiplication, which takes four
/// instructions on the ports that the dot products need.
#[inline]
#[target_feature(enable = "avx512f")]
fn opaque(mut bytes: __m512i) -> __m512i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(zmm_reg) bytes, options(pure, nomem, nostack, preserves_flags)) };
    bytes
}

impl Simd for Avx512 {
    const NAME: &str = "AVX-512 VNNI";
    const ROOMY: bool = true;
    const UNSIGNED_BYTES: bool = true;

    type Floats = __m512;
    type Words = __m512i;
    type Quad = [i8; 4];

    #[inline(always)]
    fn vectorized<R>(self, work: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found these features.
        unsafe { with_features(work) }
    }

    intrinsics! {
        fn splat(self, value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load(self, values: &[f32; 16]) -> __m512 { _mm512_loadu_ps(values.as_ptr()) }
        fn store(self, floats: __m512) -> [f32; 16] { cast(floats) }
        fn load_f16(self, bytes: &[u8; 32]) -> __m512 { _mm512_cvtph_ps(_mm256_loadu_si256(bytes.as_ptr().cast())) }
        fn store_f16(self, floats: __m512) -> [u8; 32] { cast(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats)) }
        fn mul(self, a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn fma(self, a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn to_floats(self, words: __m512i) -> __m512 { _mm512_cvtepi32_ps(words) }
        fn as_floats(self, words: __m512i) -> __m512 { _mm512_castsi512_ps(words) }

        fn splat_word(self, word: u32) -> __m512i { _mm512_set1_epi32(word as i32) }
        fn load_words(self, bytes: &[u8; 64]) -> __m512i { _mm512_loadu_si512(bytes.as_ptr().cast()) }
        fn store_words(self, words: __m512i) -> [u8; 64] { cast(words) }
        fn widen_i8(self, bytes: &[u8; 16]) -> __m512i { _mm512_cvtepi8_epi32(_mm_loadu_si128(bytes.as_ptr().cast())) }
        fn widen_u16(self, bytes: &[u8; 32]) -> __m512i {
            _mm512_cvtepu16_epi32(_mm256_loadu_si256(bytes.as_ptr().cast()))
        }
        fn and(self, a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn xor(self, a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn shift_left(self, words: __m512i, bits: usize) -> __m512i {
            _mm512_sll_epi32(words, _mm_cvtsi32_si128(bits as i32))
        }
        fn shift_right(self, words: __m512i, bits: usize) -> __m512i {
            _mm512_srl_epi32(words, _mm_cvtsi32_si128(bits as i32))
        }

        fn add_bytes(self, a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi8(a, b) }
        fn look_up(self, table: [u8; 16], indices: __m512i) -> __m512i {
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(cast(table)), indices)
        }
        fn triple(self, bytes: __m512i, times: usize) -> __m512i {
            let mut bytes = bytes;
            for _ in 0..times {
                bytes = _mm512_add_epi8(opaque(_mm512_add_epi8(bytes, bytes)), bytes);
            }
            bytes
        }
        fn trits(self, bytes: __m512i, place: usize) -> __m512i {
            // This does not use `triple`, whose opaque chains would spill registers beside three or four columns.
            let mut bytes = bytes;
            for _ in 0..place {
                bytes = _mm512_add_epi8(_mm512_add_epi8(bytes, bytes), bytes);
            }
            let is_one_or_two = _mm512_cmpgt_epu8_mask(bytes, _mm512_set1_epi8((FIRST_BYTE_OF_ONE - 1) as i8));
            let zero_or_one = _mm512_maskz_mov_epi8(is_one_or_two, _mm512_set1_epi8(1));
            let is_two = _mm512_cmpgt_epu8_mask(bytes, _mm512_set1_epi8((FIRST_BYTE_OF_TWO - 1) as i8));
            _mm512_mask_mov_epi8(zero_or_one, is_two, _mm512_set1_epi8(2))
        }
        fn dot(self, sums: __m512i, codes: __m512i, x: &[i8; 4], _magnitude: Magnitude) -> __m512i {
            _mm512_dpbusd_epi32(sums, codes, _mm512_set1_epi32(cast(*x)))
        }
        fn prefetch(self, address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
