//! The table of kernels that each layout has on each instruction set.
//!
//! A layout cannot be a const argument. So a kernel's `LAYOUT` is the index in [`Format::ALL`] of the first format that
//! it does not tell from the wanted one, and all such formats share one copy of the kernel.

use super::{decode::magnitude_if, dense, int8, ternary::stored_format, unpacked::UnpackedUnit};
use crate::{
    backend::cpu::simd::Simd,
    weights::{Codes, Format, Layout, TILE_ROWS, with_format},
};

/// The narrow kernels, which decode weights as they multiply, take from one column to this many.
pub(super) const MAX_NARROW_COLUMNS: usize = 4;
/// The most that a wide kernel takes, on any instruction set.
pub(super) const MAX_STRIP_COLUMNS: usize = 12;

/// A number for each row of a tile.
pub(super) type PerRow = [f32; TILE_ROWS];

/// `multiply(simd, tile, strip, sums)` multiplies a tile by a prepared strip, and adds to the sums of each column. Both
/// may be a part of the width.
pub(super) type Multiply<S> = fn(S, &[u8], &[u32], &mut [PerRow]);
/// `unpack(simd, tile, units)` decodes a tile. For floats, the units are only aligned memory.
pub(super) type Unpack<S> = fn(S, &[u8], &mut [UnpackedUnit]);

/// The kernels of one layout.
///
/// A prepared strip holds the first unit of each of its columns, then the second unit of each, and so on. So a kernel
/// reads it as one forward stream.
pub(super) struct Kernels<S: Simd> {
    /// The words that one unit of one column takes in a prepared strip.
    pub unit_words: usize,
    /// `prepare(simd, activations, strip, column, columns)` stores one column of a strip of `columns`.
    pub prepare: fn(S, &[f32], &mut [u32], usize, usize),
    /// The kernels for one column, two columns, and so on, for every strip that is no wider than [`MAX_NARROW_COLUMNS`].
    pub narrow: &'static [Multiply<S>],
    /// Decodes a tile for `wide`. Without it, `wide` takes the tile as it is stored.
    pub unpack: Option<Unpack<S>>,
    /// The bytes that `unpack` makes of one unit of a tile.
    pub unpacked_unit_bytes: usize,
    pub wide_columns: usize,
    /// The kernel for so many columns.
    pub wide: Multiply<S>,
    /// `row(simd, tile, row, weights)` decodes one row of a tile.
    pub row: fn(S, &[u8], usize, &mut [f32]),
}

impl<S: Simd> Kernels<S> {
    pub fn of(format: Format) -> Self {
        with_format!(format, FORMAT => {
            const STORED: Layout = stored_format(FORMAT).layout();
            Self::of_layout::<{ first_stored_as(STORED) }, { first_unpacked_as(STORED) }>()
        })
    }

    /// `UNPACKED` stands for the layout in the kernels that take it unpacked.
    fn of_layout<const LAYOUT: usize, const UNPACKED: usize>() -> Self {
        if const { matches!(layout_of(LAYOUT).codes, Codes::Dense(_)) } {
            dense::kernels::<S, LAYOUT>()
        } else {
            int8::kernels::<S, LAYOUT, UNPACKED>()
        }
    }
}

/// The sums that a kernel adds to.
#[inline(always)]
pub(super) fn load_sums<S: Simd, const COLUMNS: usize>(simd: S, stored: &[PerRow]) -> [S::Floats; COLUMNS] {
    let mut sums = [simd.splat(0.0); COLUMNS];
    for column in 0..COLUMNS {
        sums[column] = simd.load(&stored[column]);
    }
    sums
}

pub(super) const fn layout_of(index: usize) -> Layout {
    Format::ALL[index].layout()
}

const fn first_stored_as(layout: Layout) -> usize {
    let mut index = 0;
    while !layout_of(index).equals(layout) {
        index += 1;
    }
    index
}

/// Once a tile is unpacked, its products depend only on the size of a group, on offsets, and on how large codes are.
const fn first_unpacked_as(layout: Layout) -> usize {
    let mut index = 0;
    loop {
        let other = layout_of(index);
        let has_same_groups = other.group() == layout.group() && other.offset == layout.offset;
        let has_same_magnitudes = magnitude_if(false, other) as u8 == magnitude_if(false, layout) as u8
            && magnitude_if(true, other) as u8 == magnitude_if(true, layout) as u8;
        if has_same_groups && has_same_magnitudes {
            return index;
        }
        index += 1;
    }
}

/// `$kernel` for `$columns`, which cannot be a const argument itself. Only the chosen one is compiled.
macro_rules! for_wide_columns {
    ($kernel:ident, $layout:ident, $columns:expr) => {
        if const { $columns == 12 } {
            $kernel::<S, $layout, 12>
        } else if const { $columns == 6 } {
            $kernel::<S, $layout, 6>
        } else if const { $columns == 4 } {
            $kernel::<S, $layout, 4>
        } else {
            $kernel::<S, $layout, 2>
        }
    };
}

/// `$kernel` for each count of columns that a narrow strip can have. No strip is wider than the wide kernel's.
macro_rules! for_narrow_columns {
    ($kernel:ident, $($layout:ident),+) => {
        if const { S::WIDE_COLUMNS == 2 } {
            &[$kernel::<S, $($layout),+, 1>, $kernel::<S, $($layout),+, 2>] as &[Multiply<S>]
        } else {
            &[
                $kernel::<S, $($layout),+, 1>,
                $kernel::<S, $($layout),+, 2>,
                $kernel::<S, $($layout),+, 3>,
                $kernel::<S, $($layout),+, 4>,
            ]
        }
    };
}

pub(super) use {for_narrow_columns, for_wide_columns};
