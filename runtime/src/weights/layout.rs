//! How kernels see weights.
//!
//! A matrix is a sequence of bands of 32 rows. A band holds four planes, one after another, each row by row:
//! the low bits of the codes, their high bits, the group scales, and the f16 block scales. A weight is
//!
//! ```text
//! scale × group scale × level(code) − offset × group offset
//! ```
//!
//! A plane of `b` bits gives each unit of 32 weights `b` words. Quad `q` (weights `4q..4q + 4`) is field `q / b`
//! of the four bytes of word `q % b`, so one shift and one mask yield four codes ready for an int8 dot product.

use serde::Serialize;

/// Weights in a row that kernels decode together. PartRows are padded to a whole number of units.
pub(crate) const UNIT: usize = 32;
/// Rows that are stored together, and to which every part of a merged matrix is padded.
pub(crate) const BAND: usize = 32;
/// Half a band. Gate and up rows alternate in tiles, so that a band holds both factors of its outputs.
pub(crate) const TILE_ROWS: usize = BAND / 2;

/// The levels of the IQ4 formats.
pub(crate) const LOOKUP: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum Float {
    F32,
    F16,
    Bf16,
}

impl Float {
    pub const fn bytes(self) -> usize {
        if matches!(self, Self::F32) { 4 } else { 2 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codes {
    Dense(Float),
    /// The level is `code − zero`.
    Integer {
        bits: usize,
        zero: i32,
    },
    /// A signed byte.
    Byte,
    /// Four bits that index [`LOOKUP`].
    Lookup,
    /// One bit: −1 or +1.
    Sign,
    /// PTQ1_0's bytes of five base-3 digits, unchanged: 16 in the low plane, 8 in the high one, 2 before the scale.
    Base3,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub codes: Codes,
    /// Weights that share an f16 scale.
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

    pub const fn to_array(self) -> [usize; 4] {
        [self.low, self.high, self.groups, self.scales]
    }
}

impl Layout {
    /// Bits of a weight in the low plane and in the high one. Base 3 does not divide so.
    pub const fn bits(self) -> (usize, usize) {
        match self.codes {
            Codes::Dense(float) => (8 * float.bytes(), 0),
            Codes::Integer { bits, .. } => (1 << bits.ilog2(), bits - (1 << bits.ilog2())),
            Codes::Byte => (8, 0),
            Codes::Lookup => (4, 0),
            Codes::Sign | Codes::Base3 => (1, 0),
        }
    }

    /// Weights that share their scale and offset at both levels, or a unit if more do.
    pub const fn group(self) -> usize {
        if matches!(self.groups, GroupScales::Signed16 | GroupScales::Nibbles16) { 16 } else { UNIT }
    }

    pub const fn block_planes(self) -> Planes {
        let (low, high) = self.bits();
        let groups = match self.groups {
            GroupScales::None => 0,
            GroupScales::Signed32 => self.block / 32,
            GroupScales::Signed16 | GroupScales::Nibbles16 | GroupScales::Pairs32 => self.block / 16,
        };
        let scales = match self.codes {
            Codes::Base3 => return Planes { low: 16, high: 8, groups, scales: 4 },
            Codes::Dense(_) => 0,
            _ => 2 + 2 * self.offset as usize,
        };
        Planes { low: self.block * low / 8, high: self.block * high / 8, groups, scales }
    }

    pub const fn row_planes(self, width: usize) -> Planes {
        let (Planes { low, high, groups, scales }, blocks) = (self.block_planes(), width.div_ceil(self.block));
        Planes { low: low * blocks, high: high * blocks, groups: groups * blocks, scales: scales * blocks }
    }

    pub const fn band_bytes(self, width: usize) -> usize {
        BAND * self.row_planes(width).total()
    }
}
