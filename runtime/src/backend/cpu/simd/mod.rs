//! Vectors of 16 lanes, on whatever registers the processor has. In a matmul, a lane is a row of weights.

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

/// What needs no detecting.
#[cfg(not(target_feature = "simd128"))]
pub(super) const BASELINE: Portable = Portable;
#[cfg(target_feature = "simd128")]
pub(super) const BASELINE: Simd128 = Simd128;

pub(super) const LANES: usize = 16;

/// How large the codes of a dot product can be. AVX2 has a cheaper way for each smaller kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Magnitude {
    /// A whole group's sums of pairs fit in 16 bits.
    Small,
    /// From 0 to 127.
    Positive,
    /// Any byte: unsigned if [`Simd::UNSIGNED_BYTES`], else signed.
    Byte,
}

/// Four activations from −127 to 127, in the form that [`Simd::dot`] takes fastest.
pub(super) trait Quad: bytemuck::Pod {
    fn new(x: [i8; 4], magnitude: Magnitude) -> Self;
}

impl Quad for [i8; 4] {
    #[inline(always)]
    fn new(x: [i8; 4], _: Magnitude) -> Self {
        x
    }
}

/// An instruction set. A value of the type proves that the processor has it, so the methods are safe.
///
/// They compile to single instructions only inside [`Simd::vectorized`], and only if every function and closure
/// between the two is `#[inline(always)]`.
pub(super) trait Simd: Copy + Send + Sync + 'static {
    const NAME: &str;
    /// Whether there are registers for about 32 vectors, not 8.
    const ROOMY: bool = false;
    /// As many columns of a matmul as have registers for their sums.
    const WIDE_COLUMNS: usize = if Self::ROOMY { 12 } else { 4 };
    const UNSIGNED_BYTES: bool = false;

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
    fn store_f16(self, floats: Self::Floats) -> [u8; 32];
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a × b + c`
    fn fma(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// Converts signed integers.
    fn to_floats(self, words: Self::Words) -> Self::Floats;
    /// Reinterprets the bits.
    fn as_floats(self, words: Self::Words) -> Self::Floats;

    fn splat_word(self, word: u32) -> Self::Words;
    fn load_words(self, bytes: &[u8; 64]) -> Self::Words;
    fn store_words(self, words: Self::Words) -> [u8; 64];
    fn widen_i8(self, bytes: &[u8; 16]) -> Self::Words;
    fn widen_u16(self, bytes: &[u8; 32]) -> Self::Words;
    fn and(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn shift_left(self, words: Self::Words, bits: usize) -> Self::Words;
    fn shift_right(self, words: Self::Words, bits: usize) -> Self::Words;

    /// Adds byte to byte, wrapping.
    fn add_bytes(self, a: Self::Words, b: Self::Words) -> Self::Words;
    /// Replaces each byte, which is under 16, by its entry.
    fn look_up(self, table: [u8; 16], indices: Self::Words) -> Self::Words;
    /// The digit at `place`, from 0 to 4, of each byte as a base-3 fraction. The first is 0 below 86, 1 below 171,
    /// else 2. Calls for the places of one vector share their work, once they are inlined.
    fn trits(self, bytes: Self::Words, place: usize) -> Self::Words;
    /// Each time drops a byte's leading digit, and brings up the next.
    #[inline(always)]
    fn triple(self, mut bytes: Self::Words, times: usize) -> Self::Words {
        for _ in 0..times {
            bytes = self.add_bytes(self.add_bytes(bytes, bytes), bytes);
        }
        bytes
    }

    /// Starts dot products. `start` goes to [`Self::end_dot`] too, and one of them adds it.
    #[inline(always)]
    fn begin_dot(self, start: i32, _: Magnitude) -> Self::Words {
        self.splat_word(start as u32)
    }
    /// Adds to each lane the dot product of its four `codes` with `x`.
    fn dot(self, sums: Self::Words, codes: Self::Words, x: &Self::Quad, magnitude: Magnitude) -> Self::Words;
    #[inline(always)]
    fn end_dot(self, sums: Self::Words, _start: i32, _: Magnitude) -> Self::Words {
        sums
    }

    /// `count`, as the bound of a loop of dot products. An instruction set hides it to keep the loop from unrolling.
    #[inline(always)]
    fn trips(self, count: usize) -> usize {
        count
    }

    /// Hints that `address`, which need not be valid, is read soon.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}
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
#[allow(unused_macros, reason = "only some targets split vectors")]
macro_rules! each {
    (2, $index:ident => $body:expr) => {
        [
            {
                let $index = 0;
                $body
            },
            {
                let $index = 1;
                $body
            },
        ]
    };
    (4, $index:ident => $body:expr) => {
        [
            {
                let $index = 0;
                $body
            },
            {
                let $index = 1;
                $body
            },
            {
                let $index = 2;
                $body
            },
            {
                let $index = 3;
                $body
            },
        ]
    };
}

#[allow(unused_imports, reason = "only some targets have intrinsics")]
use {each, intrinsics};

/// `N` bytes from `offset`. The bounds check folds away where the length is known.
#[inline(always)]
pub(super) fn at<const N: usize, T>(items: &[T], offset: usize) -> &[T; N] {
    &items[offset..offset + N].as_chunks().0[0]
}
