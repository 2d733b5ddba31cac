//! The layouts of IQ1, IQ2 and IQ3, in which an index into a codebook gives the digits of four or eight weights.
//!
//! A digit and a sign make a code of four bits, which chooses a level. A group's scale is `2 × n + 1` times the book's
//! step, for a number `n` of three or four bits. A unit has these parts in the planes of its band:
//!
//! ```text
//! low      the low byte of each index
//! high     a word of signs, in the order of any plane of one bit. IQ1_S has nothing here, and IQ1_M a byte of extras
//! groups   up to two bytes of extras
//! ```
//!
//! The extras are one string of bits: first the high bits of each index, then the number of each group, and in IQ1 the
//! signs. They start in the plane of groups, and go on in the high plane.
//!
//! Where the signs of every octet have even parity, its eighth sign says nothing new. It is then flipped to carry a bit
//! of the extras, which a kernel finds as the parity of the octet. So no format grows by more than a 27th.

mod book;
pub(super) mod stored;

pub(crate) use book::{Book, MAX_ENTRIES, SIGN_IN_CODE};
use serde::Serialize;

use super::{UNIT, layout::Planes};

/// The weights that share an f16 scale.
pub(crate) const BLOCK_WEIGHTS: usize = 256;
const OCTET: usize = 8;
const OCTETS_PER_UNIT: usize = UNIT / OCTET;

/// Which weights have a sign of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum Signs {
    Each,
    /// Each has one, and an even number of those of an octet are set.
    Even,
    Octet,
    Unit,
}

/// The settings of a layout with a codebook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Coding {
    pub book: Book,
    pub signs: Signs,
    /// The weights in a group.
    pub group: usize,
}

impl Signs {
    /// The weights that share a sign.
    pub const fn span(self) -> usize {
        match self {
            Self::Each | Self::Even => 1,
            Self::Octet => OCTET,
            Self::Unit => UNIT,
        }
    }
}

impl Coding {
    pub const fn entries_per_unit(self) -> usize {
        UNIT / self.book.entry_weights()
    }

    /// The bit of the extras at which the groups' numbers start.
    pub const fn scales_at(self) -> usize {
        self.entries_per_unit() * self.book.high_bits()
    }

    /// The bit of the extras at which signs start, if weights share them.
    #[inline]
    pub const fn signs_at(self) -> usize {
        self.scales_at() + UNIT / self.group * self.book.scale_bits()
    }

    /// The bytes of one unit.
    #[inline(always)]
    pub const fn unit_planes(self) -> Planes {
        let (high, bits_in_groups) = match self.signs {
            Signs::Each => (size_of::<u32>(), self.signs_at()),
            Signs::Even => (size_of::<u32>(), self.signs_at() - OCTETS_PER_UNIT),
            Signs::Octet => (1, self.signs_at() + OCTETS_PER_UNIT - 8),
            Signs::Unit => (0, self.signs_at() + 1),
        };
        Planes { low: self.entries_per_unit(), high, groups: bits_in_groups.div_ceil(8), scales: 0 }
    }

    /// The bytes of one block.
    #[inline(always)]
    pub const fn block_planes(self) -> Planes {
        Planes { scales: size_of::<half::f16>(), ..self.unit_planes().times(BLOCK_WEIGHTS / UNIT) }
    }
}

/// One unit, in no format's order. Each word is a list of fields that starts at its lowest bit.
pub(super) struct Unit {
    /// The low byte of each index.
    low: u64,
    /// The high bits of each index.
    high: u32,
    /// A bit for each weight, or for each span of those that share one.
    signs: u32,
    /// The number of each group.
    scales: u32,
}

/// What a unit has in each plane, as numbers whose low bytes are stored.
pub(super) struct PackedUnit {
    pub low: u64,
    pub high: u32,
    pub groups: u32,
}

impl Unit {
    /// The code of one of its weights.
    pub fn code(&self, coding: Coding, weight: usize) -> u8 {
        let book = coding.book;
        let entry = weight / book.entry_weights();
        let index =
            usize::from(self.low.to_le_bytes()[entry]) + 256 * field(self.high, book.high_bits(), entry) as usize;
        let digit = (book.entries()[index] >> book::digit_position(weight % book.entry_weights())) as u8 & 0x0f;
        digit + SIGN_IN_CODE * field(self.signs, 1, weight / coding.signs.span()) as u8
    }

    /// The number of one of its groups.
    pub fn scale(&self, coding: Coding, group: usize) -> u8 {
        field(self.scales, coding.book.scale_bits(), group) as u8
    }

    #[inline(always)]
    pub fn pack(&self, coding: Coding) -> PackedUnit {
        let shared_signs = if coding.signs.span() > 1 { self.signs << coding.signs_at() } else { 0 };
        let extras = self.high | (self.scales << coding.scales_at()) | shared_signs;
        let carried = extras >> (8 * coding.unit_planes().groups);
        let high = match coding.signs {
            Signs::Each => in_plane_order(self.signs),
            Signs::Even => in_plane_order(self.signs ^ (bits_to_bytes(carried) << (OCTET - 1))),
            Signs::Octet | Signs::Unit => carried,
        };
        PackedUnit { low: self.low, high, groups: extras }
    }
}

/// The `index`th field of `bits` bits.
#[inline(always)]
fn field(word: u32, bits: usize, index: usize) -> u32 {
    (word >> (bits * index)) & ((1 << bits) - 1)
}

/// Moves each bit of a nibble to the bottom of a byte.
#[inline(always)]
fn bits_to_bytes(nibble: u32) -> u32 {
    (nibble * 0x0020_4081) & 0x0101_0101
}

/// Gives each quad of signs one bit of every byte.
#[inline(always)]
fn in_plane_order(signs: u32) -> u32 {
    (0..UNIT / 4).fold(0, |plane, quad| plane | (bits_to_bytes(field(signs, 4, quad)) << quad))
}
