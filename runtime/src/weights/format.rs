//! The types in which files store weights.

use half::{bf16, f16};

use super::{
    Codes, Float, GroupScales, Layout, UNIT, base3,
    block::{self, Block},
};

/// A type of tensor, by its name in GGUF.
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

/// How a file stores a format.
struct Storage {
    gguf_id: u32,
    block_weights: usize,
    block_bytes: usize,
}

impl Format {
    /// Every format, in the order of declaration, so that `ALL[format as usize] == format`.
    pub const ALL: [Self; 21] = [
        F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, Q1_0, Q2_0, PQ2_0,
        TQ2_0, PTQ1_0, TQ1_0,
    ];

    const fn storage(self) -> Storage {
        match self {
            F32 => Storage { gguf_id: 0, block_weights: 1, block_bytes: 4 },
            F16 => Storage { gguf_id: 1, block_weights: 1, block_bytes: 2 },
            BF16 => Storage { gguf_id: 30, block_weights: 1, block_bytes: 2 },
            Q8_0 => Storage { gguf_id: 8, block_weights: 32, block_bytes: 34 },
            Q4_0 => Storage { gguf_id: 2, block_weights: 32, block_bytes: 18 },
            Q4_1 => Storage { gguf_id: 3, block_weights: 32, block_bytes: 20 },
            Q5_0 => Storage { gguf_id: 6, block_weights: 32, block_bytes: 22 },
            Q5_1 => Storage { gguf_id: 7, block_weights: 32, block_bytes: 24 },
            Q2_K => Storage { gguf_id: 10, block_weights: 256, block_bytes: 84 },
            Q3_K => Storage { gguf_id: 11, block_weights: 256, block_bytes: 110 },
            Q4_K => Storage { gguf_id: 12, block_weights: 256, block_bytes: 144 },
            Q5_K => Storage { gguf_id: 13, block_weights: 256, block_bytes: 176 },
            Q6_K => Storage { gguf_id: 14, block_weights: 256, block_bytes: 210 },
            IQ4_NL => Storage { gguf_id: 20, block_weights: 32, block_bytes: 18 },
            IQ4_XS => Storage { gguf_id: 23, block_weights: 256, block_bytes: 136 },
            Q1_0 => Storage { gguf_id: 41, block_weights: 128, block_bytes: 18 },
            Q2_0 => Storage { gguf_id: 42, block_weights: 64, block_bytes: 18 },
            PQ2_0 => Storage { gguf_id: 142, block_weights: 128, block_bytes: 34 },
            TQ2_0 => Storage { gguf_id: 35, block_weights: 256, block_bytes: 66 },
            PTQ1_0 => Storage { gguf_id: 143, block_weights: 128, block_bytes: 28 },
            TQ1_0 => Storage { gguf_id: 34, block_weights: 256, block_bytes: 54 },
        }
    }

    pub fn from_gguf(id: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|format| format.storage().gguf_id == id)
    }

    pub const fn block_weights(self) -> usize {
        self.storage().block_weights
    }

    pub const fn block_bytes(self) -> usize {
        self.storage().block_bytes
    }

    pub const fn is_float(self) -> bool {
        self.block_weights() == 1
    }

    /// The stored size of a whole number of blocks.
    pub const fn bytes(self, weights: usize) -> usize {
        weights / self.block_weights() * self.block_bytes()
    }

    /// How a device stores it.
    pub const fn layout(self) -> Layout {
        const fn integer(bits: usize, zero: i32) -> Codes {
            Codes::Integer { bits, zero }
        }
        let block = self.block_weights();
        match self {
            F32 => Layout::new(Codes::Dense(Float::F32), UNIT),
            F16 => Layout::new(Codes::Dense(Float::F16), UNIT),
            BF16 => Layout::new(Codes::Dense(Float::Bf16), UNIT),
            Q8_0 => Layout::new(Codes::Byte, block),
            Q4_0 => Layout::new(integer(4, 8), block),
            Q4_1 => Layout::new(integer(4, 0), block).with_offset(),
            Q5_0 => Layout::new(integer(5, 16), block),
            Q5_1 => Layout::new(integer(5, 0), block).with_offset(),
            Q2_K => Layout::new(integer(2, 0), block).with_groups(GroupScales::Nibbles16).with_offset(),
            Q3_K => Layout::new(integer(3, 4), block).with_groups(GroupScales::Signed16),
            Q4_K => Layout::new(integer(4, 0), block).with_groups(GroupScales::Pairs32).with_offset(),
            Q5_K => Layout::new(integer(5, 0), block).with_groups(GroupScales::Pairs32).with_offset(),
            Q6_K => Layout::new(integer(6, 32), block).with_groups(GroupScales::Signed16),
            IQ4_NL => Layout::new(Codes::Lookup, block),
            IQ4_XS => Layout::new(Codes::Lookup, block).with_groups(GroupScales::Signed32),
            Q1_0 => Layout::new(Codes::Sign, block),
            Q2_0 | PQ2_0 | TQ2_0 => Layout::new(integer(2, 1), block),
            PTQ1_0 | TQ1_0 => Layout::new(Codes::Base3, base3::BLOCK_WEIGHTS),
        }
    }

    /// The values of whole stored blocks.
    pub fn decode(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            F32 => bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect(),
            F16 => bytes.as_chunks().0.iter().map(|&half| f16::from_le_bytes(half).to_f32()).collect(),
            BF16 => bytes.as_chunks().0.iter().map(|&half| bf16::from_le_bytes(half).to_f32()).collect(),
            _ => self.dequantize(bytes),
        }
    }

    fn dequantize(self, bytes: &[u8]) -> Vec<f32> {
        let layout = self.layout();
        let mut values = Vec::new();
        let mut block = Block::default();
        for stored in bytes.chunks_exact(self.block_bytes()) {
            block::unpack(self, stored, &mut block);
            values.extend((0..self.block_weights()).map(|index| block.weight(layout, index)));
        }
        values
    }

    /// The bit that stands for it in a [`FormatSet`].
    fn bit(self) -> u64 {
        1 << self as u32
    }
}

/// A set of formats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FormatSet(u64);

impl FormatSet {
    /// The formats for which `is_member` holds.
    pub fn of(is_member: impl Fn(Format) -> bool) -> Self {
        let members = Format::ALL.into_iter().filter(|&format| is_member(format));
        Self(members.map(Format::bit).sum())
    }

    pub fn contains(self, format: Format) -> bool {
        self.0 & format.bit() != 0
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
