//! How kernels see weights.
//!
//! A matrix is a sequence of bands of 32 rows. A band is four planes, and a plane holds its 32 rows one after another.
//! A format has only the planes that it needs: Q4_0 has the first and the last, and float weights only the first.
//!
//! ```text
//! | low bits of the codes | their high bits | group scales    | f16 block scales |
//! | row 0 … row 31        | row 0 … row 31  | row 0 … row 31  | row 0 … row 31   |
//! ```
//!
//! A row is divided into blocks, which have a scale and perhaps an offset. Some formats divide a block into groups,
//! which have small integer scales and offsets of their own. A code stands for an integer, its level, and a weight is
//!
//! ```text
//! scale × group scale × level(code) − offset × group offset
//! ```
//!
//! Kernels decode a unit of 32 weights at a time, as eight quads of four. A plane with `b` bits a weight gives a unit
//! `b` words of 32 bits, whose bytes are divided into fields of `b` bits. Quad `q` is field `q / b` of the four bytes
//! of word `q % b`, so one shift and one mask yield four codes that are ready for an int8 dot product. For four bits:
//!
//! ```text
//!                  word 0     word 1     word 2     word 3
//! low nibbles    | 0..4     | 4..8     | 8..12    | 12..16   |
//! high nibbles   | 16..20   | 20..24   | 24..28   | 28..32   |
//! ```

use half::f16;
use serde::Serialize;

use super::{base3, codebook::Coding};

/// The weights of a row that kernels decode together. Rows are padded to a whole number of units.
pub(crate) const UNIT: usize = 32;
/// The rows that are stored together. Every part of a merged matrix is padded to a whole number of bands.
pub(crate) const BAND: usize = 32;
/// A tile is half a band. Gate and up rows alternate in tiles, so that a band holds both factors of its outputs.
pub(crate) const TILE_ROWS: usize = BAND / 2;

/// The sixteen levels among which a code of four bits chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Levels {
    Iq4,
    /// Twice the values of a float with a sign, two bits of exponent and one of fraction (E2M1).
    Fp4,
}

impl Levels {
    pub const fn table(self) -> [i8; 16] {
        match self {
            Self::Iq4 => [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113],
            Self::Fp4 => [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12],
        }
    }
}

/// A type of weights that are not quantised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum Float {
    F32,
    F16,
    Bf16,
}

impl Float {
    pub const fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

/// What is stored for each weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codes {
    /// The weight itself, with no scale.
    Dense(Float),
    /// An unsigned integer, whose level is `code − zero`.
    Integer { bits: usize, zero: i32 },
    /// A signed byte.
    Byte,
    /// Four bits that choose a level.
    Lookup(Levels),
    /// One bit: −1 or +1.
    Sign,
    /// A base-3 digit: −1, 0 or +1. A block keeps the bytes of PTQ1_0, spread over the planes as [`base3`] describes.
    Base3,
    /// A share of an index into a codebook, and a sign, as [`super::codebook`] describes.
    Codebook(Coding),
}

impl Codes {
    const fn equals(self, other: Self) -> bool {
        match (self, other) {
            (Self::Dense(own), Self::Dense(other)) => own as u8 == other as u8,
            (Self::Integer { bits, zero }, Self::Integer { bits: other_bits, zero: other_zero }) => {
                bits == other_bits && zero == other_zero
            }
            (Self::Lookup(own), Self::Lookup(other)) => own as u8 == other as u8,
            (Self::Codebook(own), Self::Codebook(other)) => {
                own.book as u8 == other.book as u8 && own.signs as u8 == other.signs as u8 && own.group == other.group
            }
            (Self::Byte, Self::Byte) | (Self::Sign, Self::Sign) | (Self::Base3, Self::Base3) => true,
            _ => false,
        }
    }
}

/// The second level of scales, inside a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum GroupScales {
    None,
    /// A signed byte for every 16 weights.
    Signed16,
    /// A signed byte for every 32 weights.
    Signed32,
    /// A scale in the low nibble and an offset in the high one, for every 16 weights.
    Nibbles16,
    /// A scale byte and an offset byte for every 32 weights.
    Pairs32,
    /// A power of two for every 32 weights, whose exponent is a signed byte. The block has no scale.
    Power32,
    /// A byte for every 16 weights, which is the exponent and the first three bits of fraction of a positive f16. It is
    /// never subnormal. The block has no scale.
    Minifloat16,
    /// An odd multiple of a codebook's step, for each group of the size that its [`Coding`] gives.
    Odd,
}

/// How the bands of one format are to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub codes: Codes,
    /// The weights that share an f16 scale, if there is one.
    pub block: usize,
    pub groups: GroupScales,
    /// Whether an f16 offset follows each scale.
    pub offset: bool,
}

/// A number of bytes for each plane.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Planes {
    pub low: usize,
    pub high: usize,
    pub groups: usize,
    pub scales: usize,
}

impl Planes {
    pub const fn total(self) -> usize {
        self.low + self.high + self.groups + self.scales
    }

    pub const fn times(self, count: usize) -> Self {
        let Self { low, high, groups, scales } = self;
        Self { low: low * count, high: high * count, groups: groups * count, scales: scales * count }
    }

    pub const fn to_array(self) -> [usize; 4] {
        [self.low, self.high, self.groups, self.scales]
    }
}

impl Layout {
    /// A layout with one scale for every `block` weights, and no offset.
    pub(super) const fn new(codes: Codes, block: usize) -> Self {
        Self { codes, block, groups: GroupScales::None, offset: false }
    }

    pub(super) const fn with_groups(self, groups: GroupScales) -> Self {
        Self { groups, ..self }
    }

    pub(super) const fn with_offset(self) -> Self {
        Self { offset: true, ..self }
    }

    /// The same as `==`, which cannot be used in a constant.
    pub const fn equals(self, other: Self) -> bool {
        let Self { codes, block, groups, offset } = other;
        self.codes.equals(codes) && self.block == block && self.groups as u8 == groups as u8 && self.offset == offset
    }

    /// The bits of a weight in the low plane, which are a power of two. The number means nothing for base 3.
    #[inline]
    pub const fn low_bits(self) -> usize {
        match self.codes {
            Codes::Dense(float) => 8 * float.bytes(),
            Codes::Integer { bits, .. } => 1 << bits.ilog2(),
            Codes::Byte => 8,
            Codes::Lookup(_) => 4,
            Codes::Sign | Codes::Base3 => 1,
            Codes::Codebook(coding) => 8 / coding.book.entry_weights(),
        }
    }

    /// The bits of a weight in the high plane, which only codes of 3, 5 or 6 bits need.
    #[inline]
    pub const fn high_bits(self) -> usize {
        match self.codes {
            Codes::Integer { bits, .. } => bits - self.low_bits(),
            _ => 0,
        }
    }

    /// The weights that share their scale and offset at both levels, or a unit if more do.
    pub const fn group(self) -> usize {
        match (self.codes, self.groups) {
            (Codes::Codebook(coding), _) => coding.group,
            (_, GroupScales::Signed16 | GroupScales::Nibbles16 | GroupScales::Minifloat16) => 16,
            _ => UNIT,
        }
    }

    /// Its settings, if it has a codebook.
    pub const fn coding(self) -> Option<Coding> {
        if let Codes::Codebook(coding) = self.codes { Some(coding) } else { None }
    }

    /// Whether a block has an f16 scale.
    pub const fn has_block_scale(self) -> bool {
        !matches!(self.codes, Codes::Dense(_))
            && !matches!(self.groups, GroupScales::Power32 | GroupScales::Minifloat16)
    }

    /// The bytes of one block of one row.
    #[inline]
    pub const fn block_planes(self) -> Planes {
        match self.codes {
            Codes::Base3 => return base3::BLOCK_PLANES,
            Codes::Codebook(coding) => return coding.block_planes(),
            _ => {}
        }
        let bytes_per_group = match self.groups {
            GroupScales::None => 0,
            GroupScales::Pairs32 => 2,
            _ => 1,
        };
        let halves = self.has_block_scale() as usize + self.offset as usize;
        Planes {
            low: self.block * self.low_bits() / 8,
            high: self.block * self.high_bits() / 8,
            groups: self.block / self.group() * bytes_per_group,
            scales: halves * size_of::<f16>(),
        }
    }

    /// The bytes of one row of `width` weights.
    pub const fn row_planes(self, width: usize) -> Planes {
        self.block_planes().times(width.div_ceil(self.block))
    }

    pub const fn band_bytes(self, width: usize) -> usize {
        BAND * self.row_planes(width).total()
    }
}
