//! How a codebook reaches the kernels that decode weights.

use std::sync::{Arc, LazyLock};

use serde::Serialize;

use super::{Memory, parameters::Literal};
use crate::weights::{
    Planes,
    codebook::{Book, Coding, Signs},
};

/// A kernel makes the code of an IQ1 weight from its digit and its sign. It is this much above the level.
pub(super) const TERNARY_ZERO: i32 = 9;
const QUAD: usize = 4;

/// A [`Coding`], and what follows from it.
#[derive(Clone, Copy, Serialize)]
pub(super) struct CodingParameters {
    entries: usize,
    pub unit: Planes,
    pub high_bits: usize,
    pub scale_bits: usize,
    pub scales_at: usize,
    pub signs_at: usize,
    pub signs: Signs,
    pub quads_per_sign: usize,
    pub step: Literal,
}

impl CodingParameters {
    pub fn of(coding: Coding) -> Self {
        Self {
            entries: coding.book.entry_count(),
            unit: coding.unit_planes(),
            high_bits: coding.book.high_bits(),
            scale_bits: coding.book.scale_bits(),
            scales_at: coding.scales_at(),
            signs_at: coding.signs_at(),
            signs: coding.signs,
            quads_per_sign: coding.signs.span().div_ceil(QUAD),
            step: Literal(coding.book.step()),
        }
    }
}

/// What a kernel binds as its codebook. It is the same memory each time, so an executor uploads it once.
pub(super) fn memory(book: Book) -> Memory {
    static TABLES: LazyLock<[Arc<[u32]>; Book::ALL.len()]> = LazyLock::new(|| Book::ALL.map(table));
    Memory::Words(TABLES[book as usize].clone())
}

/// A byte for the magnitude of each weight. IQ1 keeps its digits, whose levels are quick to compute, at half the size.
fn table(book: Book) -> Arc<[u32]> {
    let entries = &book.entries()[..book.entry_count()];
    if book == Book::Iq1 {
        return entries.into();
    }
    let levels = book.levels();
    let mut words = Vec::new();
    for entry in entries {
        for quad in 0..book.entry_weights() / QUAD {
            let digits = ((entry >> (4 * quad)) & 0x0f0f_0f0f).to_le_bytes();
            words.push(u32::from_le_bytes(digits.map(|digit| levels[usize::from(digit)] as u8)));
        }
    }
    words.into()
}
