//! The table of kernels that each format has on each instruction set.

use super::{dense, int8, unpacked::UnpackedUnit};
use crate::{
    backend::cpu::simd::Simd,
    weights::{Format, Layout, TILE_ROWS, with_format},
};

/// The narrow kernels, which decode weights as they multiply, take from one column to this many.
pub(super) const MAX_NARROW_COLUMNS: usize = 4;

/// A number for each row of a tile.
pub(super) type PerRow = [f32; TILE_ROWS];

/// `multiply(simd, tile, strip, sums)` multiplies a tile by a prepared strip, and sets the sums of each column.
type Multiply<S> = fn(S, &[u8], &[u32], &mut [PerRow]);
/// `unpack(simd, tile, units)` decodes a tile.
type Unpack<S> = fn(S, &[u8], &mut [UnpackedUnit]);

/// The kernels of one format.
///
/// A prepared strip holds the first unit of each of its columns, then the second unit of each, and so on. So a kernel
/// reads it as one forward stream.
pub(super) struct Kernels<S> {
    /// The words that one unit of one column takes in a prepared strip.
    pub unit_words: usize,
    /// `prepare(simd, activations, strip, column, columns)` stores one column of a strip of `columns`.
    pub prepare: fn(S, &[f32], &mut [u32], usize, usize),
    /// The kernels for one column, two columns, and so on.
    pub narrow: [Multiply<S>; MAX_NARROW_COLUMNS],
    /// Decodes a tile for `wide`. Without it, `wide` takes the tile as it is stored.
    pub unpack: Option<Unpack<S>>,
    /// The kernel for [`Simd::WIDE_COLUMNS`] columns.
    pub wide: Multiply<S>,
    /// `row(simd, tile, row, weights)` decodes one row of a tile.
    pub row: fn(S, &[u8], usize, &mut [f32]),
}

impl<S: Simd> Kernels<S> {
    pub fn of(format: Format) -> Self {
        with_format!(format, FORMAT => Self::of_constant::<{ FORMAT as usize }>())
    }

    fn of_constant<const FORMAT: usize>() -> Self {
        if const { Format::ALL[FORMAT].is_float() } {
            dense::kernels::<S, FORMAT>()
        } else {
            int8::kernels::<S, FORMAT>()
        }
    }
}

/// The layout behind a kernel's `FORMAT` argument, which is an index into [`Format::ALL`].
pub(super) const fn layout_of(format: usize) -> Layout {
    Format::ALL[format].layout()
}

/// `$kernel` for `S::WIDE_COLUMNS` columns, which cannot be a const argument itself. Only the chosen one is compiled.
macro_rules! for_wide_columns {
    ($kernel:ident) => {
        if const { S::WIDE_COLUMNS == 12 } {
            $kernel::<S, FORMAT, 12>
        } else if const { S::WIDE_COLUMNS == 4 } {
            $kernel::<S, FORMAT, 4>
        } else {
            $kernel::<S, FORMAT, 2>
        }
    };
}

pub(super) use for_wide_columns;
