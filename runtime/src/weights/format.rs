//! The types in which files store weights.

use half::{bf16, f16};

use super::{
    Codes, Float, GroupScales, Layout, UNIT,
    block::{self, Block},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "these are the names that users know")]
pub(crate) enum Format {
    F32,
    F16,
    BF16,
    Q8_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q2_K,
    Q3_K,
    Q4_K,
    Q5_K,
    Q6_K,
    IQ4_NL,
    IQ4_XS,
    Q1_0,
    Q2_0,
    PQ2_0,
    TQ2_0,
    PTQ1_0,
    TQ1_0,
}

use Format::*;

impl Format {
    /// In the order of declaration, so `ALL[format as usize] == format`.
    pub const ALL: [Self; 21] = [
        F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, Q1_0, Q2_0, PQ2_0,
        TQ2_0, PTQ1_0, TQ1_0,
    ];

    /// The GGUF type id, the weights in a stored block, and its bytes.
    const fn facts(self) -> (u32, usize, usize) {
        match self {
            F32 => (0, 1, 4),
            F16 => (1, 1, 2),
            BF16 => (30, 1, 2),
            Q8_0 => (8, 32, 34),
            Q4_0 => (2, 32, 18),
            Q4_1 => (3, 32, 20),
            Q5_0 => (6, 32, 22),
            Q5_1 => (7, 32, 24),
            Q2_K => (10, 256, 84),
            Q3_K => (11, 256, 110),
            Q4_K => (12, 256, 144),
            Q5_K => (13, 256, 176),
            Q6_K => (14, 256, 210),
            IQ4_NL => (20, 32, 18),
            IQ4_XS => (23, 256, 136),
            Q1_0 => (41, 128, 18),
            Q2_0 => (42, 64, 18),
            PQ2_0 => (142, 128, 34),
            TQ2_0 => (35, 256, 66),
            PTQ1_0 => (143, 128, 28),
            TQ1_0 => (34, 256, 54),
        }
    }

    pub fn from_gguf(id: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|format| format.facts().0 == id)
    }

    pub const fn block_weights(self) -> usize {
        self.facts().1
    }

    pub const fn block_bytes(self) -> usize {
        self.facts().2
    }

    pub const fn is_float(self) -> bool {
        self.block_weights() == 1
    }

    /// The stored size of a whole number of blocks.
    pub const fn bytes(self, weights: usize) -> usize {
        weights / self.block_weights() * self.block_bytes()
    }

    pub const fn layout(self) -> Layout {
        const fn integer(bits: usize, zero: i32) -> Codes {
            Codes::Integer { bits, zero }
        }
        let (codes, groups, offset) = match self {
            F32 => (Codes::Dense(Float::F32), GroupScales::None, false),
            F16 => (Codes::Dense(Float::F16), GroupScales::None, false),
            BF16 => (Codes::Dense(Float::Bf16), GroupScales::None, false),
            Q8_0 => (Codes::Byte, GroupScales::None, false),
            Q4_0 => (integer(4, 8), GroupScales::None, false),
            Q4_1 => (integer(4, 0), GroupScales::None, true),
            Q5_0 => (integer(5, 16), GroupScales::None, false),
            Q5_1 => (integer(5, 0), GroupScales::None, true),
            Q2_K => (integer(2, 0), GroupScales::Nibbles16, true),
            Q3_K => (integer(3, 4), GroupScales::Signed16, false),
            Q4_K => (integer(4, 0), GroupScales::Pairs32, true),
            Q5_K => (integer(5, 0), GroupScales::Pairs32, true),
            Q6_K => (integer(6, 32), GroupScales::Signed16, false),
            IQ4_NL => (Codes::Lookup, GroupScales::None, false),
            IQ4_XS => (Codes::Lookup, GroupScales::Signed32, false),
            Q1_0 => (Codes::Sign, GroupScales::None, false),
            Q2_0 | PQ2_0 | TQ2_0 => (integer(2, 1), GroupScales::None, false),
            PTQ1_0 | TQ1_0 => (Codes::Base3, GroupScales::None, false),
        };
        let block = match codes {
            Codes::Dense(_) => UNIT,
            Codes::Base3 => 128,
            _ => self.block_weights(),
        };
        Layout { codes, block, groups, offset }
    }

    /// The values of whole stored blocks.
    pub fn decode(self, bytes: &[u8]) -> Vec<f32> {
        let halves = bytes.as_chunks::<2>().0.iter();
        match self {
            F32 => bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect(),
            F16 => halves.map(|&half| f16::from_le_bytes(half).to_f32()).collect(),
            BF16 => halves.map(|&half| bf16::from_le_bytes(half).to_f32()).collect(),
            _ => {
                let (mut values, mut block) = (Vec::new(), Block::default());
                for stored in bytes.chunks_exact(self.block_bytes()) {
                    block::unpack(self, stored, &mut block);
                    values.extend((0..self.block_weights()).map(|index| block.weight(self.layout(), index)));
                }
                values
            }
        }
    }
}

/// A set of formats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FormatSet(u64);

impl FormatSet {
    /// The formats for which `is_member` holds.
    pub fn of(is_member: impl Fn(Format) -> bool) -> Self {
        Self(Format::ALL.into_iter().filter(|&format| is_member(format)).map(|format| 1 << format as u32).sum())
    }

    pub fn contains(self, format: Format) -> bool {
        self.0 >> format as u32 & 1 == 1
    }
}

/// Evaluates `$body` with `$constant` as the index of `$format` in [`Format::ALL`], for use as a const generic.
macro_rules! with_format {
    ($format:expr, $constant:ident => $body:expr) => {
        with_format!($format, $constant => $body; F32 F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K
            IQ4_NL IQ4_XS Q1_0 Q2_0 PQ2_0 TQ2_0 PTQ1_0 TQ1_0)
    };
    ($format:expr, $constant:ident => $body:expr; $($name:ident)+) => {
        match $format {
            $($crate::weights::Format::$name => {
                const $constant: usize = $crate::weights::Format::$name as usize;
                $body
            })+
        }
    };
}

pub(crate) use with_format;
