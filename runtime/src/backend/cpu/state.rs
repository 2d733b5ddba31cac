//! Sequence state in the host's memory, and its translation to and from the neutral layout.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{
    Cpu, available::available_for_state, cache::CacheLayout, executor::CpuExecutor, pieces::Pieces, simd::Simd,
};
use crate::{
    Result,
    backend::{
        ByPiece, Executor, Piece, Room, Section, StateShape, StateStore,
        state::{BankOrder, entry_places},
    },
    plan::Graph,
    wait::BoxFuture,
};

/// A SIMD vector holds one key dimension of many values.
const BANK_ORDER: BankOrder = BankOrder { keys_together: 1 };

pub(super) struct CpuState<S> {
    pub device: Arc<Cpu<S>>,
    shape: StateShape,
    /// A step holds the lock while it runs.
    pieces: Mutex<Pieces>,
}

pub(super) fn room(graphs: &[&Graph]) -> Room {
    let sizes: Vec<_> = graphs.iter().map(|graph| Pieces::new(&StateShape::of(graph)).bytes).collect();
    let piece_bytes = ByPiece::from_fn(|piece| sizes.iter().map(|bytes| bytes[piece] as u64).sum::<u64>());
    let addressable = |piece| (usize::MAX as u64 / piece_bytes[piece].max(1)).min(u32::MAX.into()) as usize;
    let most_pieces = ByPiece::from_fn(addressable);
    Room { free_bytes: available_for_state(), is_system_memory: true, piece_bytes, most_pieces }
}

impl<S> CpuState<S> {
    pub fn new(device: Arc<Cpu<S>>, shape: StateShape) -> Self {
        Self { device, pieces: Pieces::new(&shape).into(), shape }
    }

    pub fn lock(&self) -> MutexGuard<'_, Pieces> {
        self.pieces.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read_now(&self, section: &Section) -> Result<Vec<u8>> {
        let pieces = self.lock();
        self.shape.check(section, pieces.counts(), None)?;
        match section {
            Section::Cache { id, tokens, pages } => {
                let cache = self.shape.caches[id.0];
                let layout = CacheLayout::new(cache);
                let mut neutral = vec![0; self.shape.bytes_of(section)?];
                for (place, entry) in entry_places(&cache, tokens).zip(neutral.chunks_exact_mut(cache.entry_bytes())) {
                    for (head, row) in entry.chunks_exact_mut(cache.head_bytes()).enumerate() {
                        // SAFETY: the lock keeps writers out.
                        let head = unsafe { pieces.cache(*id).read(pages[place.nth_page] as usize, layout.head(head)) };
                        layout.read_row(head, place.in_page, row);
                    }
                }
                Ok(neutral)
            }
            &Section::Bank { id, bank } => {
                let state = self.shape.recurrent[id.0];
                // SAFETY: as above.
                Ok(BANK_ORDER.to_neutral(state, unsafe { pieces.banks(id).read(bank, 0..state.padded_bytes()) }))
            }
        }
    }

    fn write_now(&self, section: &Section, neutral: &[u8]) -> Result<()> {
        let mut pieces = self.lock();
        self.shape.check(section, pieces.counts(), Some(neutral))?;
        match section {
            Section::Cache { id, tokens, pages } => {
                let cache = self.shape.caches[id.0];
                let layout = CacheLayout::new(cache);
                for (place, entry) in entry_places(&cache, tokens).zip(neutral.chunks_exact(cache.entry_bytes())) {
                    let page = pages[place.nth_page] as usize;
                    pieces.touch(Piece::of(&cache), page);
                    for (head, row) in entry.chunks_exact(cache.head_bytes()).enumerate() {
                        // SAFETY: the lock keeps all others out.
                        let head = unsafe { pieces.cache(*id).write(page, layout.head(head)) };
                        layout.write_row(head, place.in_page, row);
                    }
                }
            }
            &Section::Bank { id, bank } => {
                let stored = BANK_ORDER.to_stored(self.shape.recurrent[id.0], neutral);
                pieces.touch(Piece::Bank, bank);
                // SAFETY: as above.
                unsafe { pieces.banks(id).write(bank, 0..stored.len()) }.copy_from_slice(&stored);
            }
        }
        Ok(())
    }
}

impl<S: Simd> StateStore for CpuState<S> {
    fn shape(&self) -> &StateShape {
        &self.shape
    }

    fn counts(&self) -> ByPiece<usize> {
        self.lock().counts()
    }

    fn grow(&self, piece: Piece, count: usize) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move { self.lock().grow(piece, count) })
    }

    fn copy(&self, piece: Piece, from: u32, to: u32) -> Result<()> {
        let mut pieces = self.lock();
        if self.shape.check_copy(piece, from, to, pieces.counts())? {
            pieces.copy(piece, from as usize, to as usize);
        }
        Ok(())
    }

    fn read<'a>(&'a self, section: &'a Section) -> BoxFuture<'a, Result<Vec<u8>>> {
        Box::pin(async move { self.read_now(section) })
    }

    fn write<'a>(&'a self, section: &'a Section, bytes: &'a [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.write_now(section, bytes) })
    }

    fn executor(self: Arc<Self>, slots: usize) -> BoxFuture<'static, Result<Box<dyn Executor>>> {
        Box::pin(async move { Ok(Box::new(CpuExecutor::new(self, slots)?) as Box<dyn Executor>) })
    }
}
