//! Plain arrays, for any processor. The long methods stay out of line, or the kernels would be huge.

use std::array::from_fn;

use bytemuck::cast;
use half::f16;

use super::{Magnitude, Simd};

#[derive(Clone, Copy)]
pub(in crate::backend::cpu) struct Portable;

type Floats = [f32; 16];
type Words = [u32; 16];

impl Simd for Portable {
    const NAME: &str = "portable";

    type Floats = Floats;
    type Words = Words;
    type Quad = [i8; 4];

    #[inline(never)]
    fn vectorized<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    fn splat(self, value: f32) -> Floats {
        [value; 16]
    }

    fn load(self, values: &Floats) -> Floats {
        *values
    }

    fn store(self, floats: Floats) -> Floats {
        floats
    }

    #[inline(never)]
    fn load_f16(self, bytes: &[u8; 32]) -> Floats {
        cast::<_, [f16; 16]>(*bytes).map(f16::to_f32)
    }

    #[inline(never)]
    fn store_f16(self, floats: Floats) -> [u8; 32] {
        cast(floats.map(f16::from_f32))
    }

    fn mul(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] * b[i])
    }

    fn fma(self, a: Floats, b: Floats, c: Floats) -> Floats {
        from_fn(|i| a[i] * b[i] + c[i])
    }

    fn to_floats(self, words: Words) -> Floats {
        words.map(|word| word as i32 as f32)
    }

    fn as_floats(self, words: Words) -> Floats {
        cast(words)
    }

    fn splat_word(self, word: u32) -> Words {
        [word; 16]
    }

    fn load_words(self, bytes: &[u8; 64]) -> Words {
        cast(*bytes)
    }

    fn store_words(self, words: Words) -> [u8; 64] {
        cast(words)
    }

    fn widen_i8(self, bytes: &[u8; 16]) -> Words {
        bytes.map(|byte| byte as i8 as u32)
    }

    fn widen_u16(self, bytes: &[u8; 32]) -> Words {
        cast::<_, [u16; 16]>(*bytes).map(u32::from)
    }

    #[inline(never)]
    fn and(self, a: Words, b: Words) -> Words {
        from_fn(|i| a[i] & b[i])
    }

    #[inline(never)]
    fn xor(self, a: Words, b: Words) -> Words {
        from_fn(|i| a[i] ^ b[i])
    }

    #[inline(never)]
    fn shift_left(self, words: Words, bits: usize) -> Words {
        words.map(|word| word << bits)
    }

    #[inline(never)]
    fn shift_right(self, words: Words, bits: usize) -> Words {
        words.map(|word| word >> bits)
    }

    #[inline(never)]
    fn add_bytes(self, a: Words, b: Words) -> Words {
        let a: [u8; 64] = cast(a);
        let b: [u8; 64] = cast(b);
        cast::<[u8; 64], _>(from_fn(|i| a[i].wrapping_add(b[i])))
    }

    #[inline(never)]
    fn look_up(self, table: [u8; 16], indices: Words) -> Words {
        let indices: [u8; 64] = cast(indices);
        cast(indices.map(|index| table[usize::from(index) % table.len()]))
    }

    #[inline(never)]
    fn dot(self, sums: Words, codes: Words, x: &[i8; 4], _: Magnitude) -> Words {
        // The work is done in 16-bit lanes, which every vector unit can multiply. Each holds two codes.
        let codes: [i16; 32] = cast(codes);
        let x = x.map(i16::from);
        let pair_sums: [i16; 32] = from_fn(|i| {
            let low_code = (codes[i] << 8) >> 8;
            let high_code = codes[i] >> 8;
            let first = i % 2 * 2;
            low_code * x[first] + high_code * x[first + 1]
        });
        let pair_sums: Words = cast(pair_sums);
        from_fn(|i| {
            let low_pair = i32::from(pair_sums[i] as i16);
            let high_pair = pair_sums[i] as i32 >> 16;
            sums[i].wrapping_add_signed(low_pair + high_pair)
        })
    }
}
