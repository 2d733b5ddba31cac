//! Faster ways to the entries of a codebook that has no more than 512.
//!
//! The digits of an entry fill less than half of its word. So an entry also fits in 16 bits, and a whole book in the
//! registers of AVX-512. Elsewhere two entries share a word, which the low byte of an index finds by itself.

use std::sync::LazyLock;

use bytemuck::cast;

use super::{decode::unrolled, tiles::WORDS_BYTES};
use crate::{
    backend::cpu::simd::{LANES, QUAD, Simd},
    weights::codebook::Book,
};

const LOW_BYTES: usize = 256;
const HALF_BITS: usize = u16::BITS as usize;

#[repr(C, align(64))]
pub(super) struct SmallBook {
    /// Each entry, with the upper half of its word moved into the gaps of the lower.
    halves: [u16; 2 * LOW_BYTES],
    /// For each low byte, the entry without the high bit, and in its gaps the entry with it.
    pairs: [u32; LOW_BYTES],
}

pub(super) const fn is_small(book: Book) -> bool {
    book.high_bits() <= 1
}

/// How far a digit moves up to be in the gap after it.
const fn gap(book: Book) -> usize {
    if book.entry_weights() == QUAD { 4 } else { 2 }
}

/// The bits of an entry's word that are not gaps.
const fn digits_mask(book: Book) -> u32 {
    if book.entry_weights() == QUAD { 0x0f0f_0f0f } else { 0x3333_3333 }
}

impl SmallBook {
    #[inline(always)]
    pub fn of(book: Book) -> &'static Self {
        static BOOKS: LazyLock<Vec<SmallBook>> = LazyLock::new(|| Book::ALL.map(SmallBook::new).into());
        &BOOKS[book as usize]
    }

    fn new(book: Book) -> Self {
        let entries = book.entries();
        let merge = |first: u32, second: u32| first | (second << gap(book));
        Self {
            halves: std::array::from_fn(|index| merge(entries[index], entries[index] >> HALF_BITS) as u16),
            pairs: std::array::from_fn(|low| merge(entries[low], entries[LOW_BYTES + low])),
        }
    }

    /// Gives `visit` the place and the entry of each of a lane's four `low_bytes`. Their `high_bits` start at bit 0.
    #[inline(always)]
    pub fn for_each_entry<S: Simd>(
        &self,
        simd: S,
        book: Book,
        low_bytes: &[u8; WORDS_BYTES],
        high_bits: S::Words,
        mut visit: impl FnMut(usize, S::Words),
    ) {
        let digits = simd.splat_word(digits_mask(book));
        if const { S::PERMUTES } {
            unrolled!(first in [0, 1] {
                let both = self.permute(simd, book, low_bytes, high_bits, first);
                let halves = [simd.and(both, simd.splat_word(0xffff)), simd.shift_right(both, HALF_BITS)];
                unrolled!(half in [0, 1] {
                    let unfolded = simd.xor(halves[half], simd.shift_left(halves[half], HALF_BITS - gap(book)));
                    visit(first + 2 * half, simd.and(unfolded, digits));
                });
            });
        } else {
            unrolled!(place in [0, 1, 2, 3] {
                visit(place, simd.and(self.gather(simd, book, low_bytes, high_bits, place), digits));
            });
        }
    }

    /// The halves of the entries at the place `first`, and two places further on.
    #[inline(always)]
    fn permute<S: Simd>(
        &self,
        simd: S,
        book: Book,
        low_bytes: &[u8; WORDS_BYTES],
        high_bits: S::Words,
        first: usize,
    ) -> S::Words {
        let low = simd.and(simd.shift_right(simd.load_words(low_bytes), 8 * first), simd.splat_word(0x00ff_00ff));
        let first_high = simd.and(simd.shift_left(high_bits, 8 - first), simd.splat_word(1 << 8));
        let second_high = simd.and(simd.shift_left(high_bits, 24 - (first + 2)), simd.splat_word(1 << 24));
        let indices = simd.xor(low, simd.xor(first_high, second_high));
        simd.look_up_halves(&self.halves[..LOW_BYTES << book.high_bits()], indices)
    }

    /// The entries at one place, with anything in their gaps.
    #[inline(always)]
    fn gather<S: Simd>(
        &self,
        simd: S,
        book: Book,
        low_bytes: &[u8; WORDS_BYTES],
        high_bits: S::Words,
        place: usize,
    ) -> S::Words {
        let high_bits: [u32; LANES] = cast(simd.store_words(high_bits));
        let mut entries = [0; LANES];
        for lane in 0..LANES {
            let pair = self.pairs[usize::from(low_bytes[QUAD * lane + place])];
            entries[lane] = pair >> (((high_bits[lane] >> place) & 1) * gap(book) as u32);
        }
        simd.load_words(&cast(entries))
    }
}
