//! Vectors of 16 lanes, on whatever registers the processor has. In a matmul, a lane is a row of weights.
//!
//! Kernels are written once, against the [`Simd`] trait, and compiled for each instruction set that implements it.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(not(target_feature = "simd128"))]
mod portable;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
mod simd128;

#[cfg(target_arch = "aarch64")]
pub(super) use neon::Neon;
#[cfg(not(target_feature = "simd128"))]
pub(super) use portable::Portable;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub(super) use simd128::Simd128;
#[cfg(target_arch = "x86_64")]
pub(super) use {avx2::Avx2, avx512::Avx512};

use crate::weights::UNIT;

pub(super) const CACHE_LINE_BYTES: usize = 64;
pub(super) const LANES: usize = 16;
/// The bytes in a lane, which a dot product multiplies by as many activations.
pub(super) const QUAD: usize = 4;

/// The smallest byte whose leading digit is 1, when it is read as a base-3 fraction of 256.
const FIRST_BYTE_OF_ONE: u8 = 86;
/// The smallest byte whose leading digit is 2.
const FIRST_BYTE_OF_TWO: u8 = 171;

/// How large the codes of a dot product can be. AVX2 and relaxed SIMD have a cheaper way for each smaller kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Magnitude {
    /// They are not negative, and so small that half of a group's products can be summed in 16 bits.
    Small,
    /// They are from 0 to 127.
    Positive,
    /// They are any bytes: unsigned if [`Simd::UNSIGNED_BYTES`], and otherwise signed.
    Byte,
}

/// Four activations from −127 to 127, in the form that [`Simd::dot`] takes fastest.
pub(super) trait Quad: bytemuck::Pod {
    fn of_unit(x: [i8; UNIT], magnitude: Magnitude) -> [Self; UNIT / QUAD];
}

impl Quad for [i8; QUAD] {
    #[inline(always)]
    fn of_unit(x: [i8; UNIT], _: Magnitude) -> [Self; UNIT / QUAD] {
        bytemuck::cast(x)
    }
}

/// An instruction set. A value of the type proves that the processor has it, so the methods are safe.
///
/// They compile to single instructions only inside [`Simd::vectorized`], and only if every function and closure
/// between the two is `#[inline(always)]`.
pub(super) trait Simd: Copy + Send + Sync + 'static {
    /// The name that a device's description shows.
    const NAME: &str;
    /// Whether the registers hold about 32 vectors. Otherwise they hold about 8.
    const ROOMY: bool = false;
    /// The columns of a matmul's wide kernel, which are as many as have registers for their sums.
    const WIDE_COLUMNS: usize = if Self::ROOMY { 12 } else { 4 };
    /// The same for products of floats, which need no registers for integer sums.
    const FLOAT_COLUMNS: usize = Self::WIDE_COLUMNS;
    /// Whether [`Self::dot`] takes codes as unsigned bytes. Otherwise they are signed.
    const UNSIGNED_BYTES: bool = false;
    /// Whether a dot product of small codes starts in two halves of 16 bits: the low one for the first two products of
    /// each quad, and the high one for the others. Those sums may wrap on the way, so only the levels need be small.
    const CENTERS_SUMS: bool = false;
    /// Whether [`Self::matrix_dot`] is faster than four calls of [`Self::dot`].
    const MULTIPLIES_MATRICES: bool = false;
    /// Whether [`Self::look_up_halves`] reads its table from registers.
    const PERMUTES: bool = false;
    /// Whether [`Self::skewed_dot`] is faster than [`Self::dot`].
    const SKEWS_DOTS: bool = false;
    /// Whether [`Self::dot`] of signed bytes also adds each negative activation, which its caller must make up for.
    const ADDS_NEGATIVES: bool = false;
    /// Whether it depends on the processor how small codes are multiplied fastest, which [`Self::prefers_positive`] tells.
    const HAS_TWO_DOTS: bool = false;
    /// Whether [`Self::load_f16`] takes several instructions a register, so that what is read often is converted first.
    const EMULATES_F16: bool = false;
    /// Whether long unrolled loops are slower than rolled ones, as [`Self::loop_count`] keeps them.
    const ROLLS_LOOPS: bool = false;

    /// Sixteen f32.
    type Floats: Copy;
    /// Sixteen 32-bit integers, or their 64 bytes.
    type Words: Copy;
    type Quad: Quad;

    /// Runs `work` compiled for this instruction set. Plain loops in it are vectorised with it too.
    fn vectorized<R>(self, work: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, values: &[f32; LANES]) -> Self::Floats;
    fn store(self, floats: Self::Floats) -> [f32; LANES];
    fn load_f16(self, bytes: &[u8; 32]) -> Self::Floats;
    #[inline(always)]
    fn load_bf16(self, bytes: &[u8; 32]) -> Self::Floats {
        // A bf16 is the upper half of an f32.
        self.as_floats(self.shift_left(self.widen_u16(bytes), 16))
    }
    fn store_f16(self, floats: Self::Floats) -> [u8; 32];
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// Computes `a × b + c`, with one rounding where the instruction set can.
    fn fma(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    #[inline(always)]
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        self.fma(a, self.splat(1.0), b)
    }
    /// Converts signed integers.
    fn to_floats(self, words: Self::Words) -> Self::Floats;
    /// Reinterprets the bits.
    fn as_floats(self, words: Self::Words) -> Self::Floats;

    fn splat_word(self, word: u32) -> Self::Words;
    fn load_words(self, bytes: &[u8; 64]) -> Self::Words;
    fn store_words(self, words: Self::Words) -> [u8; 64];
    /// Extends each byte to a word, with its sign.
    fn widen_i8(self, bytes: &[u8; 16]) -> Self::Words;
    /// Extends each pair of bytes to a word, with zeros.
    fn widen_u16(self, bytes: &[u8; 32]) -> Self::Words;
    fn and(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn xor(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn shift_left(self, words: Self::Words, bits: usize) -> Self::Words;
    /// Shifts each word, and fills with zeros.
    fn shift_right(self, words: Self::Words, bits: usize) -> Self::Words;

    /// Adds byte to byte, wrapping.
    fn add_bytes(self, a: Self::Words, b: Self::Words) -> Self::Words;
    /// Replaces each byte, which is under 16, by its entry.
    fn look_up(self, table: [u8; 16], indices: Self::Words) -> Self::Words;
    /// Reads each byte as a base-3 fraction, and gives its first digit.
    #[inline(always)]
    fn leading_digits(self, bytes: Self::Words) -> Self::Words {
        let mut bytes = self.store_words(bytes);
        for byte in &mut bytes {
            *byte = u8::from(*byte >= FIRST_BYTE_OF_ONE) + u8::from(*byte >= FIRST_BYTE_OF_TWO);
        }
        self.load_words(&bytes)
    }
    /// Replaces each 16 bits by their entry. `table` has 256 or 512 entries. It is fast only with [`Self::PERMUTES`].
    #[inline(always)]
    fn look_up_halves(self, table: &[u16], indices: Self::Words) -> Self::Words {
        let indices: [u16; 2 * LANES] = bytemuck::cast(self.store_words(indices));
        self.load_words(&bytemuck::cast(indices.map(|index| table[usize::from(index)])))
    }

    /// Starts the dot products of a group at `start`. The sums are in a form of the instruction set's own until
    /// [`Self::end_dot`], which is given `start` too. Exactly one of the two adds it.
    #[inline(always)]
    fn begin_dot(self, start: i32, _: Magnitude) -> Self::Words {
        self.splat_word(start as u32)
    }
    /// Adds to each lane the dot product of its four `codes` with `x`.
    fn dot(self, sums: Self::Words, codes: Self::Words, x: &Self::Quad, magnitude: Magnitude) -> Self::Words;
    /// As [`Self::dot`] of signed bytes, but off by an amount that depends on the codes alone: what it adds if `x` is zeros.
    #[inline(always)]
    fn skewed_dot(self, sums: Self::Words, codes: Self::Words, x: &Self::Quad) -> Self::Words {
        self.dot(sums, codes, x, Magnitude::Byte)
    }
    /// Rearranges two consecutive quads of codes for [`Self::matrix_dot`].
    #[inline(always)]
    fn interleave_quads(self, quads: [Self::Words; 2]) -> [Self::Words; 2] {
        quads
    }
    /// Rearranges the sums of two columns for [`Self::matrix_dot`], or back.
    #[inline(always)]
    fn transpose_sums(self, sums: [Self::Words; 2]) -> [Self::Words; 2] {
        sums
    }
    /// Adds to the sums of two columns the dot products of two quads of signed `codes` with each column's `x`.
    #[inline(always)]
    fn matrix_dot(self, sums: [Self::Words; 2], codes: [Self::Words; 2], x: [&[Self::Quad; 2]; 2]) -> [Self::Words; 2] {
        each!(2, column => {
            let with_first = self.dot(sums[column], codes[0], &x[column][0], Magnitude::Byte);
            self.dot(with_first, codes[1], &x[column][1], Magnitude::Byte)
        })
    }
    /// Gives the finished dot products as 32-bit integers.
    #[inline(always)]
    fn end_dot(self, sums: Self::Words, _start: i32, _: Magnitude) -> Self::Words {
        sums
    }

    /// Whether small codes are multiplied faster as [`Magnitude::Positive`]. The sums are the same either way.
    #[inline(always)]
    fn prefers_positive(self) -> bool {
        false
    }

    /// The sum of a multiple of 16 bytes, which are at most a unit. A byte that is above `ceiling` counts as that.
    #[inline(always)]
    fn sum_bytes(self, bytes: &[i8], ceiling: i8) -> i32 {
        let mut sum = 0;
        for &byte in bytes {
            sum += i32::from(byte.min(ceiling));
        }
        sum
    }

    /// Gives `count` back, as the bound of a loop. With [`Self::ROLLS_LOOPS`], the compiler does not know its value.
    #[inline(always)]
    fn loop_count(self, count: usize) -> usize {
        if Self::ROLLS_LOOPS { std::hint::black_box(count) } else { count }
    }

    /// Gives `value` back. An instruction set can hide it from the compiler. A constant then stays in a register, where
    /// V8 would build it again in each round of a loop, and the target of a reference stays in memory.
    #[inline(always)]
    fn hidden<T>(self, value: T) -> T {
        value
    }

    /// Hints that `address`, which need not be valid, is read soon.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}
    /// The same for so many `bytes`.
    #[inline(always)]
    fn prefetch_bytes(self, start: *const u8, bytes: usize) {
        for line in 0..bytes.div_ceil(CACHE_LINE_BYTES) {
            self.prefetch(start.wrapping_add(CACHE_LINE_BYTES * line));
        }
    }
}

/// Defines trait methods whose bodies call the instruction set's intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident($this:ident $(, $argument:ident: $type:ty)*) -> $output:ty $body:block)+) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "whether an intrinsic is safe depends on the target's baseline")]
        fn $name($this $(, $argument: $type)*) -> $output {
            // SAFETY: `self` proves that the processor has the instructions. Loads take their pointers from
            // arrays of the size that they read, and need no alignment.
            unsafe { $body }
        }
    )+};
}

/// Evaluates an expression for each register of a vector that takes several.
macro_rules! each {
    (2, $index:ident => $body:expr) => {
        each!([0, 1], $index => $body)
    };
    (4, $index:ident => $body:expr) => {
        each!([0, 1, 2, 3], $index => $body)
    };
    ([$($register:literal),+], $index:ident => $body:expr) => {
        [$({ let $index = $register; $body }),+]
    };
}

#[allow(unused_imports, reason = "only some targets have intrinsics")]
use {each, intrinsics};

/// The `N` items from `offset`, as an array. The bounds check folds away where the length is known.
#[inline(always)]
pub(super) fn at<const N: usize, T>(items: &[T], offset: usize) -> &[T; N] {
    &items[offset..offset + N].as_chunks().0[0]
}
