//! The codebooks, which are constants of their formats.
//!
//! An entry is four or eight digits, one for each weight. Read as numbers whose first digit is the lowest, the entries
//! of a book ascend. So its file has just a bit for each number, which says whether that is an entry.
//! `scripts/fixtures/codebooks.py` writes the files.

use std::sync::LazyLock;

/// The entries of the largest book.
pub(crate) const MAX_ENTRIES: usize = 2048;
/// A code is a digit, plus this if its sign is set.
pub(crate) const SIGN_IN_CODE: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Book {
    Iq1,
    Iq2Xxs,
    Iq2Xs,
    Iq2S,
    Iq3Xxs,
    Iq3S,
}

impl Book {
    /// Every book, in the order of declaration.
    pub const ALL: [Self; 6] = [Self::Iq1, Self::Iq2Xxs, Self::Iq2Xs, Self::Iq2S, Self::Iq3Xxs, Self::Iq3S];

    pub const fn entry_weights(self) -> usize {
        if matches!(self, Self::Iq3Xxs | Self::Iq3S) { 4 } else { 8 }
    }

    /// The bits that an index has above its low byte.
    pub const fn high_bits(self) -> usize {
        match self {
            Self::Iq2Xxs | Self::Iq3Xxs => 0,
            Self::Iq2Xs | Self::Iq3S => 1,
            Self::Iq2S => 2,
            Self::Iq1 => 3,
        }
    }

    #[cfg(any(test, feature = "cuda", feature = "wgpu"))]
    pub const fn entry_count(self) -> usize {
        256 << self.high_bits()
    }

    /// The bits of a group's scale.
    pub const fn scale_bits(self) -> usize {
        if matches!(self, Self::Iq1) { 3 } else { 4 }
    }

    /// The constant factor of every scale, which lets the levels be integers.
    pub const fn step(self) -> f32 {
        match self {
            Self::Iq3S => 1.0,
            Self::Iq3Xxs => 0.25,
            _ => 0.125,
        }
    }

    /// The level of each digit, if its sign is not set.
    const fn digit_levels(self) -> &'static [i8] {
        match self {
            Self::Iq1 => &[-7, 1, 9],
            Self::Iq2Xxs | Self::Iq2Xs | Self::Iq2S => &[8, 25, 43],
            Self::Iq3Xxs => &[4, 12, 20, 28, 36, 44, 52, 62],
            Self::Iq3S => &[1, 3, 5, 7, 9, 11, 13, 15],
        }
    }

    /// No level is further from zero.
    pub const fn largest_level(self) -> i32 {
        let levels = self.digit_levels();
        levels[levels.len() - 1] as i32
    }

    /// The level of each code. A sign negates a level, except in IQ1. Its levels are −8, 0 or 8 with a shift of 1, and
    /// the sign is that of the shift.
    #[inline(always)]
    pub fn levels(self) -> [i8; 16] {
        let mut levels = [0; 16];
        for (digit, &level) in self.digit_levels().iter().enumerate() {
            levels[digit] = level;
            levels[digit + usize::from(SIGN_IN_CODE)] = if self == Self::Iq1 { level - 2 } else { -level };
        }
        levels
    }

    /// A word for each entry, and then zeros. The first quad of digits is the low nibbles, and the second the high ones.
    pub fn entries(self) -> &'static [u32; MAX_ENTRIES] {
        static ENTRIES: LazyLock<Vec<[u32; MAX_ENTRIES]>> = LazyLock::new(|| Book::ALL.map(Book::expand).into());
        &ENTRIES[self as usize]
    }

    fn expand(self) -> [u32; MAX_ENTRIES] {
        let bits: &[u8] = match self {
            Self::Iq1 => include_bytes!("iq1_s.bin"),
            Self::Iq2Xxs => include_bytes!("iq2_xxs.bin"),
            Self::Iq2Xs => include_bytes!("iq2_xs.bin"),
            Self::Iq2S => include_bytes!("iq2_s.bin"),
            Self::Iq3Xxs => include_bytes!("iq3_xxs.bin"),
            Self::Iq3S => include_bytes!("iq3_s.bin"),
        };
        let base = self.digit_levels().len();
        let numbers = (0..8 * bits.len()).filter(|number| (bits[number / 8] >> (number % 8)) & 1 == 1);
        let mut entries = [0; MAX_ENTRIES];
        for (entry, mut number) in entries.iter_mut().zip(numbers) {
            for weight in 0..self.entry_weights() {
                *entry |= ((number % base) as u32) << digit_position(weight);
                number /= base;
            }
        }
        entries
    }
}

/// The bit of an entry's word at which the digit of a weight starts.
pub(super) const fn digit_position(weight: usize) -> usize {
    8 * (weight % 4) + 4 * (weight / 4)
}
