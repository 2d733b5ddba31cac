//! Sequence state on a device, and the neutral layout in which it is read and written.
//!
//! Each back end stores state as its kernels like it. In the neutral layout it is the same on all of them, so it can go
//! from any back end to any other without loss. Numbers are little-endian.

use std::{ops::Range, sync::Arc};

use super::Executor;
use crate::{
    Result,
    error::error,
    plan::{Cache, CacheId, Graph, Recurrent, StateId},
    wait::BoxFuture,
    weights::UNIT,
};

/// What a [`StateStore`] has room for.
#[derive(Clone, Debug)]
pub(crate) struct StateShape {
    /// The most tokens in a slot.
    pub context: usize,
    pub caches: Vec<Cache>,
    pub recurrent: Vec<Recurrent>,
    /// The sequences that have a history and caches.
    pub slots: usize,
    /// The copies of the recurrent state, of all slots together.
    pub banks: usize,
}

/// A section of one sequence's state, and its neutral layout.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Section {
    /// The first tokens of a slot, each a `u32`.
    History { slot: usize, tokens: usize },
    /// The first entries of a slot's cache. An entry is its heads in order, and a head is a GGUF row of the cache's
    /// [format](Cache::format), padded with zeros to whole units.
    Cache { id: CacheId, slot: usize, entries: usize },
    /// One copy of a recurrent state, in f32. Matrices lie by head, then by value dimension, and then by key dimension.
    Bank { id: StateId, bank: usize },
}

/// The memory that holds the state of one graph's sequences.
///
/// Whoever reads or writes a section has [checked](StateShape::bytes_of) it. Both come after the steps that have been
/// submitted, even those that are still in flight.
pub(crate) trait StateStore: Send + Sync {
    fn shape(&self) -> &StateShape;

    fn read(&self, section: Section) -> BoxFuture<'_, Result<Vec<u8>>>;

    /// Later entries of the same cache may be lost.
    fn write<'a>(&'a self, section: Section, bytes: &'a [u8]) -> BoxFuture<'a, Result<()>>;

    /// The means to run steps on this state.
    fn executor(self: Arc<Self>) -> BoxFuture<'static, Result<Box<dyn Executor>>>;
}

impl StateShape {
    pub fn of(graph: &Graph, slots: usize, banks: usize) -> Self {
        Self { context: graph.context, caches: graph.caches.clone(), recurrent: graph.recurrent.clone(), slots, banks }
    }

    /// The size of `section` in the neutral layout. It fails if the store has no such section.
    pub fn bytes_of(&self, section: Section) -> Result<usize> {
        let bytes = match section {
            Section::History { slot, tokens } => {
                let is_inside = slot < self.slots && tokens <= self.context;
                is_inside.then(|| tokens * size_of::<u32>())
            }
            Section::Cache { id, slot, entries } => self.caches.get(id.0).and_then(|cache| {
                let is_inside = slot < self.slots && entries <= cache.entries(self.context);
                is_inside.then(|| entries * cache.entry_bytes())
            }),
            Section::Bank { id, bank } => self.recurrent.get(id.0).and_then(|state| {
                let is_inside = bank < self.banks;
                is_inside.then(|| state.elements() * size_of::<f32>())
            }),
        };
        bytes.ok_or_else(|| error!(InvalidInput, "{section:?} lies outside the state of a context of {}", self.context))
    }

    /// The tokens in a slot's history. The last place is for the token that is drawn when the context is full.
    pub(super) fn history_length(&self) -> usize {
        self.context + 1
    }

    pub(super) fn history_bytes(&self) -> u64 {
        (self.history_length() * size_of::<u32>()) as u64 * self.slots as u64
    }

    /// Where every back end keeps the first tokens of a slot.
    pub(super) fn history_range(&self, slot: usize, tokens: usize) -> Range<usize> {
        let start = slot * self.history_length() * size_of::<u32>();
        start..start + tokens * size_of::<u32>()
    }

    /// The bytes of all the banks of one recurrent state.
    pub(super) fn banks_bytes(&self, state: Recurrent) -> u64 {
        state.padded_bytes() as u64 * self.banks as u64
    }

    /// Where every back end keeps one bank.
    pub(super) fn bank_range(&self, id: StateId, bank: usize) -> Range<usize> {
        let bytes = self.recurrent[id.0].padded_bytes();
        bank * bytes..(bank + 1) * bytes
    }
}

/// The order of the elements in a back end's bank.
///
/// Matrices lie by head, then by unit of values, then by vector of keys, and then by value within the unit.
#[derive(Clone, Copy)]
pub(super) struct BankOrder {
    /// The key dimensions in a vector.
    pub keys_together: usize,
}

type Element = [u8; size_of::<f32>()];

impl BankOrder {
    pub fn to_neutral(self, state: Recurrent, bank: &[u8]) -> Vec<u8> {
        let stored: &[Element] = bank.as_chunks().0;
        let neutral: Vec<Element> = (0..state.elements()).map(|index| stored[self.locate(state, index)]).collect();
        neutral.into_flattened()
    }

    pub fn to_stored(self, state: Recurrent, neutral: &[u8]) -> Vec<u8> {
        let mut stored = vec![Element::default(); state.padded_elements()];
        for (index, element) in neutral.as_chunks().0.iter().enumerate() {
            stored[self.locate(state, index)] = *element;
        }
        stored.into_flattened()
    }

    /// Where the bank has the element at `index` of the neutral layout.
    fn locate(self, state: Recurrent, index: usize) -> usize {
        let Recurrent::Matrices(shape) = state else { return index };
        let key = index % shape.key_width;
        let value = index / shape.key_width % shape.value_width;
        let head = index / shape.key_width / shape.value_width;
        let unit = head * shape.value_width.div_ceil(UNIT) + value / UNIT;
        let vector = (unit * shape.key_width + key) / self.keys_together;
        (vector * UNIT + value % UNIT) * self.keys_together + key % self.keys_together
    }
}
