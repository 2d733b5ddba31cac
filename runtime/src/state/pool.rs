//! The pool that holds all of an engine's sequence state. It grows as it is used, and evicts once it may not.

use std::{
    ops::{Deref, Range},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use super::{
    Limits, Path,
    pieces::User,
    tree::{Checkpoints, Found, Tree},
};
use crate::{
    Error, ErrorKind, Result,
    backend::{Device, Piece, Runner, StateStore},
    error::error,
    plan::Graph,
};

/// Growing copies a GPU's buffers, so the pool grows by at least its size over this.
const GROWTH_DIVISOR: usize = 4;
const LEAST_ADDED_PAGES: usize = 16;
const LEAST_ADDED_BANKS: usize = 4;

pub(crate) struct StatePool {
    device: Arc<dyn Device>,
    pub graphs: Vec<Arc<Graph>>,
    /// One for each graph. A piece has the same number in all of them.
    pub(super) stores: Vec<Arc<dyn StateStore>>,
    pub limits: Limits,
    pub(super) checkpoints: Checkpoints,
    /// The slots of all sessions and batches.
    slots: AtomicUsize,
    /// The sequences that are running.
    pub(super) leases: AtomicUsize,
    tree: Mutex<Tree>,
    #[cfg(not(target_family = "wasm"))]
    allowance: std::sync::OnceLock<Arc<dyn super::Allowance>>,
}

/// The slots of one session or batch.
pub(crate) struct Slots {
    pool: Arc<StatePool>,
    count: usize,
}

/// Pieces of one kind, which cannot be evicted until this is dropped.
pub(super) struct Held {
    pool: Arc<StatePool>,
    piece: Piece,
    numbers: Vec<u32>,
}

/// A prefix from the tree, whose pieces are held.
pub(super) struct Prefix {
    pub tokens: usize,
    pub pages: Held,
    /// They end with the same tokens as `pages`.
    pub window_pages: Held,
    /// One, for a recurrent model.
    pub bank: Held,
}

/// How much of a path the tree has.
pub(crate) struct Known {
    /// The tokens that a sequence need not compute.
    pub reusable: usize,
    /// The tokens that some sequence has computed. Without a checkpoint after them, they must be computed again.
    pub shared: usize,
}

impl StatePool {
    /// It starts with no memory.
    pub async fn new(device: Arc<dyn Device>, graphs: Vec<Arc<Graph>>, limits: Limits) -> Result<Arc<Self>> {
        let mut stores = Vec::new();
        for graph in &graphs {
            stores.push(device.clone().allocate_state(graph).await?);
        }
        let checkpoints = Checkpoints {
            window: graphs.iter().filter_map(|graph| graph.window()).max(),
            is_recurrent: graphs.iter().any(|graph| !graph.recurrent.is_empty()),
        };
        let tree = Mutex::new(Tree::new(checkpoints));
        Ok(Arc::new(Self {
            device,
            graphs,
            stores,
            limits,
            checkpoints,
            slots: AtomicUsize::new(0),
            leases: AtomicUsize::new(0),
            tree,
            #[cfg(not(target_family = "wasm"))]
            allowance: Default::default(),
        }))
    }

    /// From now on it grows only as far as `allowance` grants.
    #[cfg(not(target_family = "wasm"))]
    pub fn submit_to(&self, allowance: Arc<dyn super::Allowance>) {
        _ = self.allowance.set(allowance);
    }

    /// For each of the pool's graphs, a runner whose steps take up to so many sequences.
    pub async fn runners(&self, slots: usize) -> Result<Vec<Runner>> {
        let mut runners = Vec::new();
        for (graph, store) in self.graphs.iter().zip(&self.stores) {
            runners.push(Runner::new(&*self.device, graph.clone(), store.clone(), slots).await?);
        }
        Ok(runners)
    }

    /// Counts so many slots towards the limits, until the result is dropped.
    pub fn add_slots(self: &Arc<Self>, count: usize) -> Slots {
        self.slots.fetch_add(count, Relaxed);
        Slots { pool: self.clone(), count }
    }

    /// The most pieces of a kind that it may grow to.
    pub fn most(&self, piece: Piece) -> usize {
        self.limits.pieces(piece, self.slots.load(Relaxed))
    }

    /// Whether so many pieces are free, idle, or still to be added.
    pub(super) fn could_take(&self, piece: Piece, count: usize) -> bool {
        let pieces = &self.tree().pieces[piece];
        pieces.held() + count <= self.most(piece).max(pieces.capacity())
    }

    pub(super) fn most_sequences(&self) -> usize {
        self.limits.sequences(self.slots.load(Relaxed))
    }

    pub fn known(&self, path: Path) -> Known {
        let Found { tokens, shared, .. } = self.tree().find(path);
        Known { reusable: tokens, shared }
    }

    /// Forgets every prefix. Running sequences keep what they hold.
    pub fn forget(&self) {
        self.tree().clear();
    }

    /// The longest start of `path` from which a sequence can go on.
    pub(super) fn find(self: &Arc<Self>, path: Path) -> Prefix {
        let mut tree = self.tree();
        let found = tree.find(path);
        let mut hold = |piece, numbers: Vec<u32>| {
            for &number in &numbers {
                tree.pieces[piece].add(User::Holder, number);
            }
            Held { pool: self.clone(), piece, numbers }
        };
        Prefix {
            tokens: found.tokens,
            pages: hold(Piece::Page, found.pages),
            window_pages: hold(Piece::WindowPage, found.window_pages),
            bank: hold(Piece::Bank, found.bank.into_iter().collect()),
        }
    }

    /// Takes free pieces, or else grows, or else evicts. If all that would not do, it evicts nothing.
    pub(super) async fn take(self: &Arc<Self>, piece: Piece, count: usize) -> Result<Held> {
        let mut most = self.most(piece);
        loop {
            let growth = match self.take_without_growing(piece, count, most)? {
                Attempt::Taken(numbers) => return Ok(Held { pool: self.clone(), piece, numbers }),
                Attempt::Grow(growth) => growth,
            };
            let needed = self.tree().pieces[piece].held() + count;
            // A pool that has to grow asks for the least usual step first, or it would grow at every page. That may
            // unload another model, so the step at most doubles the pool, and banks, which are large, take none.
            let takes_step = needed > growth.start && piece != Piece::Bank;
            let step = LEAST_ADDED_PAGES.min(growth.start);
            let step_end = if takes_step { needed.max(growth.start + step) } else { needed };
            match self.grow_if_allowed(piece, growth.clone(), growth.end <= step_end).await {
                Ok(true) => {}
                // Evicting has to make up for what was only wanted.
                Ok(false) if step_end < growth.end => most = step_end,
                Ok(false) if needed < growth.end => most = needed,
                Ok(false) => return Err(self.full()),
                // Others have taken the memory since the load. Less may still be had.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => most = growth.start + growth.len() / 2,
                Err(error) => return Err(error),
            }
        }
    }

    /// Says whether it was allowed.
    #[cfg_attr(target_family = "wasm", allow(unused_variables, reason = "a browser's models share no allowance"))]
    async fn grow_if_allowed(&self, piece: Piece, growth: Range<usize>, is_needed: bool) -> Result<bool> {
        #[cfg(not(target_family = "wasm"))]
        if let Some(allowance) = self.allowance.get() {
            let bytes = self.limits.piece_bytes[piece] * growth.len() as u64;
            if !allowance.claim(bytes, is_needed) {
                return Ok(false);
            }
            self.grow(piece, growth.end).await.inspect_err(|_| allowance.release(bytes))?;
            return Ok(true);
        }
        self.grow(piece, growth.end).await.map(|()| true)
    }

    fn take_without_growing(&self, piece: Piece, count: usize, most: usize) -> Result<Attempt> {
        let mut tree = self.tree();
        let pieces = &tree.pieces[piece];
        let capacity = pieces.capacity();
        if let Some(lacking) = count.checked_sub(pieces.free()).filter(|&lacking| lacking > 0) {
            if pieces.held() + count > most.max(capacity) {
                return Err(self.full());
            }
            if capacity < most {
                let least = if piece == Piece::Bank { LEAST_ADDED_BANKS } else { LEAST_ADDED_PAGES };
                let added = lacking.max(least).max(capacity / GROWTH_DIVISOR);
                return Ok(Attempt::Grow(capacity..most.min(capacity + added)));
            }
            tree.evict(piece, count);
        }
        Ok(Attempt::Taken((0..count).filter_map(|_| tree.pieces[piece].take()).collect()))
    }

    pub async fn grow(&self, piece: Piece, capacity: usize) -> Result<()> {
        for store in &self.stores {
            store.grow(piece, capacity).await?;
        }
        self.tree().pieces[piece].extend_to(capacity);
        Ok(())
    }

    pub(super) fn full(&self) -> Error {
        error!(
            OutOfMemory,
            "the KV cache has no room for this sequence: other replies hold it, or the device's memory has run out"
        )
    }

    /// No [`Held`] may be dropped while this is.
    pub(super) fn tree(&self) -> MutexGuard<'_, Tree> {
        self.tree.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The pieces that the stores have room for, and those of them that are held.
    #[cfg(test)]
    pub fn usage(&self, piece: Piece) -> PieceCounts {
        let pieces = &self.tree().pieces[piece];
        PieceCounts { capacity: pieces.capacity(), used: pieces.capacity() - pieces.free(), held: pieces.held() }
    }
}

enum Attempt {
    Taken(Vec<u32>),
    /// The stores must first get the pieces with these numbers.
    Grow(Range<usize>),
}

#[cfg(test)]
#[derive(Debug)]
pub(crate) struct PieceCounts {
    pub capacity: usize,
    pub used: usize,
    pub held: usize,
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.pool.slots.fetch_sub(self.count, Relaxed);
    }
}

impl Held {
    /// Adds pieces at the end, until there are `count`.
    pub async fn extend_to(&mut self, count: usize) -> Result<()> {
        if count > self.len() {
            let mut more = self.pool.take(self.piece, count - self.len()).await?;
            self.numbers.append(&mut more.numbers);
        }
        Ok(())
    }

    /// Exchanges the piece at `index` for a copy of it.
    pub async fn copy(&mut self, index: usize) -> Result<()> {
        let mut other = self.pool.take(self.piece, 1).await?;
        for store in &self.pool.stores {
            store.copy(self.piece, self[index], other[0])?;
        }
        std::mem::swap(&mut self.numbers[index], &mut other.numbers[0]);
        Ok(())
    }

    /// Keeps the first `count`, and then has all of `later`.
    pub fn splice(&mut self, count: usize, mut later: Self) {
        self.release(count..self.len());
        self.numbers.append(&mut later.numbers);
    }

    pub fn release(&mut self, indices: Range<usize>) {
        if !indices.is_empty() {
            let mut tree = self.pool.tree();
            for number in self.numbers.drain(indices).rev() {
                tree.pieces[self.piece].remove(User::Holder, number);
            }
        }
    }
}

impl Deref for Held {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.numbers
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.release(0..self.len());
    }
}
