//! The types in which files store weights.

use Format::*;
use half::{bf16, f16};

use super::{
    Codes, Float, GroupScales, Layout, Levels, UNIT, base3,
    block::{self, Block},
    codebook::{self, Book, Coding, Signs},
};

/// A row of the table of formats.
struct Definition {
    gguf_id: u32,
    block_weights: usize,
    block_bytes: usize,
    layout: Layout,
}

/// Defines [`Format`] and `with_format!` from the table below. `$d` is a dollar sign, for the inner macro's variables.
macro_rules! formats {
    ($d:tt $($name:ident: $gguf_id:literal, $block_weights:literal, $block_bytes:literal, $layout:expr;)+) => {
        /// A type of tensor, by its name in GGUF.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "these are the names that users know")]
        pub(crate) enum Format {
            $($name),+
        }

        const COUNT: usize = [$($name),+].len();

        impl Format {
            /// Every format, in the order of declaration, so that `ALL[format as usize] == format`.
            pub const ALL: [Self; COUNT] = [$($name),+];
        }

        static DEFINITIONS: [Definition; COUNT] = [$(
            Definition { gguf_id: $gguf_id, block_weights: $block_weights, block_bytes: $block_bytes, layout: $layout }
        ),+];

        /// Evaluates `body` with `constant` as the format, so that const arguments can be computed from it.
        macro_rules! with_format {
            ($d format:expr, $d constant:ident => $d body:expr) => {
                match $d format {
                    $($crate::weights::Format::$name => {
                        const $d constant: $crate::weights::Format = $crate::weights::Format::$name;
                        $d body
                    })+
                }
            };
        }

        pub(crate) use with_format;
    };
}

formats! { $
    // Its id in GGUF, the weights and the bytes of a stored block, and how a device stores it.
    F32:       0,   1,   4, dense(Float::F32);
    F16:       1,   1,   2, dense(Float::F16);
    BF16:     30,   1,   2, dense(Float::Bf16);
    Q8_0:      8,  32,  34, Layout::new(Codes::Byte, 32);
    Q4_0:      2,  32,  18, integers(4, 8, 32);
    Q4_1:      3,  32,  20, integers(4, 0, 32).with_offset();
    Q5_0:      6,  32,  22, integers(5, 16, 32);
    Q5_1:      7,  32,  24, integers(5, 0, 32).with_offset();
    Q2_K:     10, 256,  84, integers(2, 0, 256).with_groups(GroupScales::Nibbles16).with_offset();
    Q3_K:     11, 256, 110, integers(3, 4, 256).with_groups(GroupScales::Signed16);
    Q4_K:     12, 256, 144, integers(4, 0, 256).with_groups(GroupScales::Pairs32).with_offset();
    Q5_K:     13, 256, 176, integers(5, 0, 256).with_groups(GroupScales::Pairs32).with_offset();
    Q6_K:     14, 256, 210, integers(6, 32, 256).with_groups(GroupScales::Signed16);
    IQ4_NL:   20,  32,  18, lookup(Levels::Iq4, 32);
    IQ4_XS:   23, 256, 136, lookup(Levels::Iq4, 256).with_groups(GroupScales::Signed32);
    MXFP4:    39,  32,  17, lookup(Levels::Fp4, 32).with_groups(GroupScales::Power32);
    NVFP4:    40,  64,  36, lookup(Levels::Fp4, 64).with_groups(GroupScales::Minifloat16);
    IQ1_S:    19, 256,  50, indices(Book::Iq1, Signs::Unit, 32);
    IQ1_M:    29, 256,  56, indices(Book::Iq1, Signs::Octet, 16);
    IQ2_XXS:  16, 256,  66, indices(Book::Iq2Xxs, Signs::Even, 32);
    IQ2_XS:   17, 256,  74, indices(Book::Iq2Xs, Signs::Even, 16);
    IQ2_S:    22, 256,  82, indices(Book::Iq2S, Signs::Each, 16);
    IQ3_XXS:  18, 256,  98, indices(Book::Iq3Xxs, Signs::Even, 32);
    IQ3_S:    21, 256, 110, indices(Book::Iq3S, Signs::Each, 32);
    Q1_0:     41, 128,  18, Layout::new(Codes::Sign, 128);
    Q2_0:     42,  64,  18, integers(2, 1, 64);
    PQ2_0:   142, 128,  34, integers(2, 1, 128);
    TQ2_0:    35, 256,  66, integers(2, 1, 256);
    PTQ1_0:  143, 128,  28, Layout::new(Codes::Base3, base3::BLOCK_WEIGHTS);
    TQ1_0:    34, 256,  54, Layout::new(Codes::Base3, base3::BLOCK_WEIGHTS);
}

const fn dense(float: Float) -> Layout {
    Layout::new(Codes::Dense(float), UNIT)
}

const fn integers(bits: usize, zero: i32, block: usize) -> Layout {
    Layout::new(Codes::Integer { bits, zero }, block)
}

const fn lookup(levels: Levels, block: usize) -> Layout {
    Layout::new(Codes::Lookup(levels), block)
}

const fn indices(book: Book, signs: Signs, group: usize) -> Layout {
    Layout::new(Codes::Codebook(Coding { book, signs, group }), codebook::BLOCK_WEIGHTS).with_groups(GroupScales::Odd)
}

impl Format {
    const fn definition(self) -> &'static Definition {
        &DEFINITIONS[self as usize]
    }

    pub fn from_gguf(id: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|format| format.definition().gguf_id == id)
    }

    pub const fn block_weights(self) -> usize {
        self.definition().block_weights
    }

    pub const fn block_bytes(self) -> usize {
        self.definition().block_bytes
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
        self.definition().layout
    }

    /// The values of whole stored blocks.
    pub fn decode(self, bytes: &[u8]) -> Vec<f32> {
        if self.is_float() { self.widen(bytes) } else { self.dequantize(bytes) }
    }

    #[inline(never)] // Keeps it fast in the npm package: see the profile `web`.
    fn widen(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            F16 => bytes.as_chunks().0.iter().map(|&half| f16::from_le_bytes(half).to_f32()).collect(),
            BF16 => bytes.as_chunks().0.iter().map(|&half| bf16::from_le_bytes(half).to_f32()).collect(),
            _ => bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect(),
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
