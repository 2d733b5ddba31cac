//! AVX-512 with VNNI: a vector is one register, and a dot product of unsigned codes is one instruction.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Magnitude, Simd, each, intrinsics};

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

/// The entries of 16 bits in two registers, among which one instruction chooses.
const PERMUTED_ENTRIES: usize = 64;

/// Takes each 16 bits from `if_set` if their index has that `bit`.
#[inline]
#[target_feature(enable = "avx512bw")]
fn choose(bit: u32, indices: __m512i, if_clear: __m512i, if_set: __m512i) -> __m512i {
    _mm512_mask_blend_epi16(_mm512_test_epi16_mask(indices, _mm512_set1_epi16(1 << bit)), if_clear, if_set)
}

/// Looks up the low byte of each index.
#[inline]
#[target_feature(enable = "avx512bw")]
fn look_up_among_four(tables: &[[u16; PERMUTED_ENTRIES]], indices: __m512i) -> __m512i {
    let found = each!(4, i => {
        let [low, high]: [__m512i; 2] = cast(tables[i]);
        _mm512_permutex2var_epi16(low, indices, high)
    });
    choose(7, indices, choose(6, indices, found[0], found[1]), choose(6, indices, found[2], found[3]))
}

impl Simd for Avx512 {
    const NAME: &str = "AVX-512 VNNI";
    const ROOMY: bool = true;
    const UNSIGNED_BYTES: bool = true;
    const PERMUTES: bool = true;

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
        fn look_up_halves(self, table: &[u16], indices: __m512i) -> __m512i {
            let (first, second) = table.as_chunks::<PERMUTED_ENTRIES>().0.split_at(4);
            let among_first = look_up_among_four(first, indices);
            if second.is_empty() { among_first } else { choose(8, indices, among_first, look_up_among_four(second, indices)) }
        }
        fn dot(self, sums: __m512i, codes: __m512i, x: &[i8; 4], _magnitude: Magnitude) -> __m512i {
            _mm512_dpbusd_epi32(sums, codes, _mm512_set1_epi32(cast(*x)))
        }
        fn prefetch(self, address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
