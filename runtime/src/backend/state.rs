//! Sequence state on a device, and the neutral layout in which it is read and written.
//!
//! Each back end stores state as its kernels like it. In the neutral layout it is the same on all of them, so it can go
//! from any back end to any other without loss. Numbers are little-endian.

use std::{
    ops::{Index, IndexMut, Range},
    sync::Arc,
};

use super::Executor;
use crate::{
    Result,
    error::{ensure, error},
    plan::{Cache, CacheId, EntryPlace, Graph, Op, PAGE, Recurrent, StateId},
    wait::BoxFuture,
    weights::UNIT,
};

/// The kinds of memory that a store has. The pieces of each kind are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Piece {
    /// [`PAGE`] tokens of all the caches that have no window.
    Page,
    /// As many tokens of all the caches that have one.
    WindowPage,
    /// One copy of all the recurrent state.
    Bank,
}

/// Something for each kind of [`Piece`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ByPiece<T>([T; Piece::ALL.len()]);

/// One memory in which a device keeps state.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    /// What is free now, if the driver or the system says.
    pub free_bytes: Option<u64>,
    /// Whether it is the memory of the CPU, of an integrated GPU or of a software adapter.
    pub is_system_memory: bool,
    /// The bytes of one piece of all the graphs together, as stored here, or 0 if they have no such piece.
    pub piece_bytes: ByPiece<u64>,
    /// As many as the limits of bindings and of addressing allow.
    pub most_pieces: ByPiece<usize>,
}

/// What the pieces of a [`StateStore`] hold.
#[derive(Clone, Debug)]
pub(crate) struct StateShape {
    /// The most tokens in a slot.
    pub context: usize,
    pub caches: Vec<Cache>,
    pub recurrent: Vec<Recurrent>,
    /// Whether any op reads or records the tokens of a slot.
    pub has_history: bool,
}

/// A section of one sequence's state, and its neutral layout.
#[derive(Clone, Debug)]
pub(crate) enum Section {
    /// The entries that a cache keeps for `tokens`, which start at a multiple of [`PAGE`] and lie in `pages`. An entry is
    /// its heads in order, and a head is a GGUF row of the cache's [format](Cache::format), padded with zeros to whole
    /// units.
    Cache { id: CacheId, tokens: Range<usize>, pages: Vec<u32> },
    /// One copy of a recurrent state, in f32. Matrices lie by head, then by value dimension, and then by key dimension.
    Bank { id: StateId, bank: usize },
}

/// The memory that holds the state of one graph's sequences. Any thread may use it.
///
/// The steps of all its executors, copies, growth, reads and writes take effect in the order of their calls, even while
/// steps are in flight. A call that gives a future counts as made at some time before that completes.
///
/// Growing or copying a kind of piece that the graph lacks does nothing.
pub(crate) trait StateStore: Send + Sync {
    fn shape(&self) -> &StateShape;

    /// How many pieces it has.
    fn counts(&self) -> ByPiece<usize>;

    /// Makes room for `count` pieces in all, and keeps the contents of those that it has. New ones may hold anything. If it
    /// fails for lack of memory, the store is as usable as before.
    fn grow(&self, piece: Piece, count: usize) -> BoxFuture<'_, Result<()>>;

    /// Copies a page or a window page on the device, and does not wait for that.
    fn copy(&self, piece: Piece, from: u32, to: u32) -> Result<()>;

    fn read<'a>(&'a self, section: &'a Section) -> BoxFuture<'a, Result<Vec<u8>>>;

    /// Later entries of the section's last page may be lost.
    fn write<'a>(&'a self, section: &'a Section, bytes: &'a [u8]) -> BoxFuture<'a, Result<()>>;

    /// The means to run steps on this state. It keeps a history and page tables for each of its slots.
    fn executor(self: Arc<Self>, slots: usize) -> BoxFuture<'static, Result<Box<dyn Executor>>>;
}

impl Piece {
    pub const ALL: [Self; 3] = [Self::Page, Self::WindowPage, Self::Bank];
    /// The kinds of which a slot has a table.
    pub const PAGES: [Self; 2] = [Self::Page, Self::WindowPage];

    /// The kind of page that holds `cache`.
    pub fn of(cache: &Cache) -> Self {
        if cache.window.is_some() { Self::WindowPage } else { Self::Page }
    }

    /// What errors call the memory of this kind.
    pub(super) fn purpose(self) -> &'static str {
        if self == Self::Bank { "recurrent state" } else { "the KV cache" }
    }
}

impl<T> ByPiece<T> {
    pub fn from_fn(of: impl FnMut(Piece) -> T) -> Self {
        Self(Piece::ALL.map(of))
    }
}

impl<T> Index<Piece> for ByPiece<T> {
    type Output = T;

    fn index(&self, piece: Piece) -> &T {
        &self.0[piece as usize]
    }
}

impl<T> IndexMut<Piece> for ByPiece<T> {
    fn index_mut(&mut self, piece: Piece) -> &mut T {
        &mut self.0[piece as usize]
    }
}

/// What one cache or one recurrent state has of each piece of its kind.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub piece: Piece,
    pub bytes: usize,
}

impl StateShape {
    pub fn of(graph: &Graph) -> Self {
        let has_history = graph.nodes.iter().any(|node| matches!(node.op, Op::Embed(_) | Op::Sample(_)));
        Self { context: graph.context, caches: graph.caches.clone(), recurrent: graph.recurrent.clone(), has_history }
    }

    /// Whether the graph keeps anything in such pieces.
    pub fn has(&self, piece: Piece) -> bool {
        match piece {
            Piece::Bank => !self.recurrent.is_empty(),
            _ => self.caches.iter().any(|cache| Piece::of(cache) == piece),
        }
    }

    /// The size of `section` in the neutral layout. It fails if no store of this shape has such a section.
    pub fn bytes_of(&self, section: &Section) -> Result<usize> {
        let bytes = match section {
            Section::Cache { id, tokens, pages } => self.caches.get(id.0).and_then(|cache| {
                let is_inside = tokens.start <= tokens.end && tokens.end <= self.context;
                let is_paged = tokens.start.is_multiple_of(PAGE) && tokens.len() <= pages.len() * PAGE;
                (is_inside && is_paged).then(|| entry_places(cache, tokens).len() * cache.entry_bytes())
            }),
            Section::Bank { id, .. } => self.recurrent.get(id.0).map(|state| state.elements() * size_of::<f32>()),
        };
        bytes.ok_or_else(|| error!(InvalidInput, "a section lies outside the state of a context of {}", self.context))
    }

    /// Fails unless a store with so many pieces has `section`, and any bytes that are `written` fill it.
    pub(super) fn check(&self, section: &Section, counts: ByPiece<usize>, written: Option<&[u8]>) -> Result<()> {
        let bytes = self.bytes_of(section)?;
        let given = written.map_or(bytes, <[u8]>::len);
        ensure!(given == bytes, InvalidInput, "a section of the state has {bytes} bytes, not {given}");
        match section {
            Section::Cache { id, pages, .. } => {
                let piece = Piece::of(&self.caches[id.0]);
                pages.iter().try_for_each(|&page| check_piece(piece, page as usize, counts))
            }
            Section::Bank { bank, .. } => check_piece(Piece::Bank, *bank, counts),
        }
    }

    /// Whether a store with so many pieces has anything to do for a copy. It fails if the copy is faulty.
    pub(super) fn check_copy(&self, piece: Piece, from: u32, to: u32, counts: ByPiece<usize>) -> Result<bool> {
        ensure!(piece != Piece::Bank, InvalidInput, "banks are not copied");
        if !self.has(piece) {
            return Ok(false);
        }
        check_piece(piece, from.max(to) as usize, counts)?;
        Ok(from != to)
    }

    /// A part for each cache, whose page takes `page_bytes`, and then one for each recurrent state.
    pub(super) fn parts(&self, page_bytes: impl Fn(&Cache) -> usize) -> Vec<Part> {
        let caches = self.caches.iter().map(|cache| Part { piece: Piece::of(cache), bytes: page_bytes(cache) });
        let states = self.recurrent.iter().map(|state| Part { piece: Piece::Bank, bytes: state.padded_bytes() });
        caches.chain(states).collect()
    }

    /// The tokens in a slot's history. The last place is for the token that is drawn when the context is full.
    pub(super) fn history_length(&self) -> usize {
        if self.has_history { self.context + 1 } else { 0 }
    }

    pub(super) fn history_bytes(&self, slots: usize) -> u64 {
        self.history_length() as u64 * size_of::<u32>() as u64 * slots as u64
    }
}

fn check_piece(piece: Piece, number: usize, counts: ByPiece<usize>) -> Result<()> {
    ensure!(number < counts[piece], InvalidInput, "{piece:?} {number} is not among the {} of its store", counts[piece]);
    Ok(())
}

/// Where each entry of a section lies among that section's pages.
pub(super) fn entry_places(cache: &Cache, tokens: &Range<usize>) -> impl ExactSizeIterator<Item = EntryPlace> {
    let first_page = tokens.start / PAGE;
    let places = (cache.entries(tokens.start)..cache.entries(tokens.end)).map(|entry| cache.place_of(entry));
    places.map(move |place| EntryPlace { nth_page: place.nth_page - first_page, ..place })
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
