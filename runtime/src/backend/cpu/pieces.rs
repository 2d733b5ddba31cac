//! The pages and banks of a store, in the host's memory.
//!
//! A piece has the parts of all its caches or recurrent states, one after another. Growth adds pieces, and moves none.

use std::ops::Range;

use super::{
    available::available_for_state,
    cache::CacheLayout,
    memory::{Backing, Region, Shared, allocate_regions},
    simd::CACHE_LINE_BYTES,
};
use crate::{
    Result,
    backend::{ByPiece, Piece, StateShape, Step},
    error::ensure,
    plan::{CacheId, StateId},
};

pub(super) struct Pieces {
    /// Where each cache lies in a piece, and then each recurrent state.
    parts: Vec<PlacedPart>,
    caches: usize,
    pub bytes: ByPiece<usize>,
    regions: ByPiece<Vec<Region>>,
    /// Whether each has been written. The system counts the others as available.
    is_touched: ByPiece<Vec<bool>>,
}

struct PlacedPart {
    piece: Piece,
    bytes: Range<usize>,
}

/// What one cache or recurrent state has of every piece.
#[derive(Clone, Copy)]
pub(super) struct PartMemory<'a> {
    regions: &'a [Region],
    bytes: &'a Range<usize>,
}

impl Pieces {
    pub fn new(shape: &StateShape) -> Self {
        let mut bytes = ByPiece::<usize>::default();
        let mut parts = Vec::new();
        for part in shape.parts(|cache| CacheLayout::new(*cache).page_bytes()) {
            let start = bytes[part.piece];
            parts.push(PlacedPart { piece: part.piece, bytes: start..start + part.bytes });
            bytes[part.piece] += part.bytes.next_multiple_of(CACHE_LINE_BYTES);
        }
        Self { parts, caches: shape.caches.len(), bytes, regions: ByPiece::default(), is_touched: ByPiece::default() }
    }

    pub fn counts(&self) -> ByPiece<usize> {
        ByPiece::from_fn(|piece| self.regions[piece].len())
    }

    pub fn grow(&mut self, piece: Piece, count: usize) -> Result<()> {
        let added = count.saturating_sub(self.regions[piece].len());
        let bytes = self.bytes[piece] as u64;
        if added == 0 || bytes == 0 {
            return Ok(());
        }
        let purpose = piece.purpose();
        ensure!(u32::try_from(count).is_ok(), OutOfMemory, "{purpose} cannot have {count} pieces");
        let needed = bytes.saturating_mul(added as u64);
        let available = available_for_state().unwrap_or(u64::MAX).saturating_sub(self.untouched_bytes());
        ensure!(needed <= available, OutOfMemory, "{purpose} needs {needed} more bytes, and {available} are available");
        self.regions[piece].extend(allocate_regions(&vec![bytes; added], Backing::Small, purpose)?);
        self.is_touched[piece].resize(count, false);
        Ok(())
    }

    /// The memory that has been promised to pieces, and that the system will have to find when they are first written.
    fn untouched_bytes(&self) -> u64 {
        let count = |piece: Piece| self.is_touched[piece].iter().filter(|&&is_touched| !is_touched).count();
        let bytes = Piece::ALL.map(|piece| count(piece) as u64 * self.bytes[piece] as u64);
        // What wasm counts is its address space, which an allocation takes at once.
        if cfg!(target_family = "wasm") { 0 } else { bytes.iter().sum() }
    }

    pub fn touch(&mut self, piece: Piece, number: usize) {
        if let Some(is_touched) = self.is_touched[piece].get_mut(number) {
            *is_touched = true;
        }
    }

    /// Notes the pieces that a step writes.
    pub fn touch_written(&mut self, step: &Step) {
        for (run, state) in step.runs_with_state() {
            let tokens = run[0].cache_index..run[0].cache_index + run.len();
            for piece in Piece::PAGES {
                for &page in state.table(piece).of(tokens.clone()).unwrap_or_default() {
                    self.touch(piece, page as usize);
                }
            }
            for bank in run.iter().filter_map(|column| column.save) {
                self.touch(Piece::Bank, bank);
            }
        }
    }

    /// The two pieces exist, and differ.
    pub fn copy(&mut self, piece: Piece, from: usize, to: usize) {
        if let Ok([from, to]) = self.regions[piece].get_disjoint_mut([from, to]) {
            to.copy_from_slice(from);
        }
        self.touch(piece, to);
    }

    pub fn cache(&self, id: CacheId) -> PartMemory<'_> {
        self.part(id.0)
    }

    pub fn banks(&self, id: StateId) -> PartMemory<'_> {
        self.part(self.caches + id.0)
    }

    fn part(&self, index: usize) -> PartMemory<'_> {
        let PlacedPart { piece, bytes } = &self.parts[index];
        PartMemory { regions: &self.regions[*piece], bytes }
    }
}

impl<'a> PartMemory<'a> {
    /// The memory of a piece, and where a range of the part starts in it.
    #[inline(always)]
    fn locate(self, number: usize, range: &Range<usize>) -> (Shared<'a>, usize) {
        assert!(range.end <= self.bytes.len());
        (self.regions[number].shared(), self.bytes.start + range.start)
    }

    /// Some bytes of its part of a piece.
    ///
    /// # Safety
    /// Nothing writes them while the slice lives.
    #[inline(always)]
    pub unsafe fn read(self, number: usize, range: Range<usize>) -> &'a [u8] {
        let (memory, offset) = self.locate(number, &range);
        // SAFETY: the caller's promise.
        unsafe { memory.read(offset, range.len()) }
    }

    /// # Safety
    /// Nothing else reads or writes these bytes while the slice lives.
    #[inline(always)]
    pub unsafe fn write(self, number: usize, range: Range<usize>) -> &'a mut [u8] {
        let (memory, offset) = self.locate(number, &range);
        // SAFETY: the caller's promise.
        unsafe { memory.write(offset, range.len()) }
    }
}
