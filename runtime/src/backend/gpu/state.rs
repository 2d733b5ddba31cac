//! Sequence state in a GPU's buffers: how they grow, and their translation to and from the neutral layout.
//!
//! Each cache and each recurrent state has one buffer, with its part of every piece. Growth replaces that with a larger one.

use std::{
    ops::Range,
    sync::{Mutex, MutexGuard, PoisonError},
};

use super::{
    cache_layout::CacheLayout,
    memory::Allocator,
    profile::{Class, Profile},
};
use crate::{
    Result,
    backend::{
        ByPiece, Piece, Room, Section, StateShape,
        cpu::available::available_for_state,
        state::{BankOrder, Part, entry_places},
    },
    error::ensure,
    plan::{CacheId, Graph, PAGE, StateId},
};

/// `delta.wgsl` loads four key dimensions at a time.
const BANK_ORDER: BankOrder = BankOrder { keys_together: 4 };
/// Growth frees old buffers before it goes on, whenever they have this many bytes. Each time it waits for the device.
const MAX_BYTES_KEPT_TWICE: u64 = 32 << 20;

pub(in crate::backend) struct GpuState<B> {
    pub shape: StateShape,
    /// Whoever gives the device work on a buffer holds the lock until that is submitted. So growth copies all that came
    /// before it, and nothing that comes after it uses an old buffer.
    buffers: Mutex<StateBuffers<B>>,
}

pub(in crate::backend) struct StateBuffers<B> {
    /// Those of the caches, and then those of the recurrent states.
    parts: Vec<PartBuffer<B>>,
    caches: usize,
    /// It changes whenever a buffer is replaced. What was bound before must then be bound again.
    pub generation: u64,
}

struct PartBuffer<B> {
    part: Part,
    buffer: B,
    /// The pieces that it has room for. After a growth that failed, some buffers have more than others.
    count: usize,
}

pub(in crate::backend) struct Growth {
    pub rounds: Vec<GrowthRound>,
    /// The most memory that it has at any time, beyond what the store has now.
    pub peak_bytes: u64,
}

/// Buffers that growth replaces together.
pub(in crate::backend) struct GrowthRound {
    piece: Piece,
    count: usize,
    /// The index of each part, with the bytes of its new buffer.
    sizes: Vec<(usize, u64)>,
}

/// Where a section lies: in some ranges of one buffer.
pub(in crate::backend) struct Ranges<'a, B> {
    pub buffer: &'a B,
    pub ranges: Vec<Range<usize>>,
}

fn parts_of(shape: &StateShape) -> Vec<Part> {
    shape.parts(|cache| CacheLayout::of(cache).page_bytes())
}

fn is_system_memory(profile: &Profile) -> bool {
    matches!(profile.class, Class::Integrated | Class::Software)
}

/// A driver that shares the system's memory knows nothing of this process's control groups.
fn free_bytes(allocator: &impl Allocator, profile: &Profile) -> Option<u64> {
    let is_limited_by_system = is_system_memory(profile) && !cfg!(target_family = "wasm");
    let of_system = is_limited_by_system.then(available_for_state).flatten();
    allocator.free_bytes().into_iter().chain(of_system).min()
}

pub(in crate::backend) fn room(allocator: &impl Allocator, profile: &Profile, graphs: &[&Graph]) -> Room {
    let mut piece_bytes = ByPiece::<u64>::default();
    let mut most_pieces = ByPiece::from_fn(|_| u32::MAX as usize);
    for Part { piece, bytes } in graphs.iter().flat_map(|graph| parts_of(&StateShape::of(graph))) {
        piece_bytes[piece] += bytes as u64;
        most_pieces[piece] = most_pieces[piece].min((allocator.max_binding() / bytes as u64) as usize);
    }
    let free_bytes = free_bytes(allocator, profile);
    Room { free_bytes, is_system_memory: is_system_memory(profile), piece_bytes, most_pieces }
}

impl<B> GpuState<B> {
    /// Each part has a buffer from the start, so that programs can bind it.
    pub fn new(allocator: &impl Allocator<Buffer = B>, shape: StateShape) -> Result<Self> {
        let empty = |part: Part| Ok(PartBuffer { part, buffer: allocator.zeros(part.piece.purpose(), 0)?, count: 0 });
        let parts = parts_of(&shape).into_iter().map(empty).collect::<Result<_>>()?;
        Ok(Self { buffers: StateBuffers { parts, caches: shape.caches.len(), generation: 0 }.into(), shape })
    }

    pub fn lock(&self) -> MutexGuard<'_, StateBuffers<B>> {
        self.buffers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cfg(feature = "wgpu")]
    pub fn largest_page_bytes(&self) -> usize {
        self.shape.caches.iter().map(|cache| CacheLayout::of(cache).page_bytes()).max().unwrap_or(0)
    }

    /// The rounds that make room for `count` pieces. It fails if the device says that it lacks the memory for them all.
    pub fn plan_growth(
        &self,
        allocator: &impl Allocator,
        profile: &Profile,
        piece: Piece,
        count: usize,
    ) -> Result<Growth> {
        let purpose = piece.purpose();
        let most = allocator.max_binding();
        let mut rounds: Vec<GrowthRound> = Vec::new();
        let mut added = 0;
        let mut kept_twice = 0;
        let mut most_kept_twice = 0;
        for (index, old) in self.lock().parts.iter().enumerate() {
            if old.part.piece != piece || old.count >= count {
                continue;
            }
            let bytes = (old.part.bytes as u64).saturating_mul(count as u64);
            ensure!(
                bytes <= most,
                OutOfMemory,
                "{purpose} needs a buffer of {bytes} bytes, and this GPU can bind {most}"
            );
            let old_bytes = old.bytes() as u64;
            kept_twice += old_bytes;
            match rounds.last_mut() {
                Some(round) if kept_twice <= MAX_BYTES_KEPT_TWICE => round.sizes.push((index, bytes)),
                _ => {
                    rounds.push(GrowthRound { piece, count, sizes: vec![(index, bytes)] });
                    kept_twice = old_bytes;
                }
            }
            added += bytes - old_bytes;
            most_kept_twice = most_kept_twice.max(kept_twice);
        }
        let growth = Growth { rounds, peak_bytes: added + most_kept_twice };
        if !growth.rounds.is_empty() {
            let needed = growth.peak_bytes;
            let free = free_bytes(allocator, profile).unwrap_or(u64::MAX);
            ensure!(needed <= free, OutOfMemory, "{purpose} needs {needed} more bytes on the GPU, and {free} are free");
        }
        Ok(growth)
    }

    /// The bytes that the ranges of a section have. It fails unless the store has that section, and `written` fills it.
    pub fn check(&self, section: &Section, written: Option<&[u8]>) -> Result<usize> {
        let buffers = self.lock();
        self.shape.check(section, buffers.counts(), written)?;
        Ok(buffers.locate(section).ranges.iter().map(Range::len).sum())
    }

    /// `stored` has the bytes of the section's ranges, one after another.
    pub fn to_neutral(&self, section: &Section, stored: &[u8]) -> Vec<u8> {
        match section {
            Section::Cache { id, tokens, .. } => {
                let cache = &self.shape.caches[id.0];
                let layout = CacheLayout::of(cache);
                let places = entry_places(cache, tokens);
                let mut neutral = vec![0; places.len() * cache.entry_bytes()];
                for (place, entry) in places.zip(neutral.chunks_exact_mut(cache.entry_bytes())) {
                    for (head, row) in entry.chunks_exact_mut(cache.head_bytes()).enumerate() {
                        layout.read_row(stored, head, place, row);
                    }
                }
                neutral
            }
            Section::Bank { id, .. } => BANK_ORDER.to_neutral(self.shape.recurrent[id.0], stored),
        }
    }

    /// The inverse of [`Self::to_neutral`]. The rest of a cache's last page becomes zeros.
    pub fn to_stored(&self, section: &Section, neutral: &[u8]) -> Vec<u8> {
        match section {
            Section::Cache { id, tokens, .. } => {
                let cache = &self.shape.caches[id.0];
                let layout = CacheLayout::of(cache);
                let mut stored = vec![0; tokens.len().div_ceil(PAGE) * layout.page_bytes()];
                for (place, entry) in entry_places(cache, tokens).zip(neutral.chunks_exact(cache.entry_bytes())) {
                    for (head, row) in entry.chunks_exact(cache.head_bytes()).enumerate() {
                        layout.write_row(&mut stored, head, place, row);
                    }
                }
                stored
            }
            Section::Bank { id, .. } => BANK_ORDER.to_stored(self.shape.recurrent[id.0], neutral),
        }
    }
}

impl GrowthRound {
    pub fn allocate<B>(&self, allocator: &impl Allocator<Buffer = B>) -> Result<Vec<B>> {
        self.sizes.iter().map(|&(_, bytes)| allocator.zeros(self.piece.purpose(), bytes)).collect()
    }
}

impl<B> StateBuffers<B> {
    pub fn counts(&self) -> ByPiece<usize> {
        ByPiece::from_fn(|piece| self.of(piece).map(|part| part.count).min().unwrap_or(0))
    }

    pub fn cache(&self, id: CacheId) -> &B {
        &self.parts[id.0].buffer
    }

    pub fn banks(&self, id: StateId) -> &B {
        &self.parts[self.caches + id.0].buffer
    }

    #[cfg(all(feature = "wgpu", target_family = "wasm"))]
    pub fn all(&self) -> impl Iterator<Item = &B> {
        self.parts.iter().map(|part| &part.buffer)
    }

    fn of(&self, piece: Piece) -> impl Iterator<Item = &PartBuffer<B>> {
        self.parts.iter().filter(move |part| part.part.piece == piece)
    }

    /// Takes the buffers that were allocated for `round`. `copy` starts to copy the first bytes of one buffer to another.
    ///
    /// It gives the buffers that are left over. The caller frees them once the copies are done, since programs that were
    /// bound to them may stay idle for long.
    pub fn replace(
        &mut self,
        round: &GrowthRound,
        larger: Vec<B>,
        mut copy: impl FnMut(&B, &B, usize) -> Result<()>,
    ) -> Result<Vec<B>> {
        let mut left_over = Vec::new();
        for (&(index, _), mut buffer) in round.sizes.iter().zip(larger) {
            let part = &mut self.parts[index];
            // Another thread may have made it larger meanwhile.
            if part.count < round.count {
                if part.count > 0 {
                    copy(&part.buffer, &buffer, part.bytes())?;
                }
                std::mem::swap(&mut part.buffer, &mut buffer);
                part.count = round.count;
                self.generation += 1;
            }
            left_over.push(buffer);
        }
        Ok(left_over)
    }

    /// For each buffer with a part of two pieces, the bytes of the first, and where those of the second start.
    pub fn copies(&self, piece: Piece, from: u32, to: u32) -> impl Iterator<Item = (&B, Range<usize>, usize)> {
        self.of(piece).map(move |part| (&part.buffer, part.range(from as usize), part.range(to as usize).start))
    }

    /// The section has been [checked](GpuState::check).
    pub fn locate(&self, section: &Section) -> Ranges<'_, B> {
        match section {
            Section::Cache { id, tokens, pages } => {
                let part = &self.parts[id.0];
                let pages = &pages[..tokens.len().div_ceil(PAGE)];
                Ranges { buffer: &part.buffer, ranges: pages.iter().map(|&page| part.range(page as usize)).collect() }
            }
            Section::Bank { id, bank } => {
                let part = &self.parts[self.caches + id.0];
                Ranges { buffer: &part.buffer, ranges: vec![part.range(*bank)] }
            }
        }
    }
}

impl<B> PartBuffer<B> {
    fn bytes(&self) -> usize {
        self.count * self.part.bytes
    }

    fn range(&self, number: usize) -> Range<usize> {
        number * self.part.bytes..(number + 1) * self.part.bytes
    }
}

impl<B> Ranges<'_, B> {
    /// Cuts `stored` into what goes to each range, and gives that with the range's start.
    pub fn writes<'a>(&'a self, mut stored: &'a [u8]) -> impl Iterator<Item = (usize, &'a [u8])> {
        self.ranges.iter().filter_map(move |range| Some((range.start, stored.split_off(..range.len())?)))
    }
}
