//! Page tables that hide no fault. Pages come in a random order, and hold NaN wherever no step has written.

use std::{collections::HashMap, ops::Range, sync::Arc};

use pollster::block_on;

use crate::{
    backend::{ByPiece, Piece, Section, SlotState, StateStore, Step, step::attended_by},
    plan::{CacheId, PAGE},
    weights::Random,
};

/// This page of each kind stays all NaN. A table on a GPU starts as zeros, and so points here.
const POISON: u32 = 0;
/// A growth adds this many pages beyond those that are needed, and the store soon grows again.
const SPARE_PAGES: usize = 3;

pub(super) struct ScatteredPages {
    store: Arc<dyn StateStore>,
    window: Option<usize>,
    /// The pages that have been given out, by slot and by their order in it.
    given: ByPiece<HashMap<(usize, usize), u32>>,
    free: ByPiece<Vec<u32>>,
    random: Random,
}

impl ScatteredPages {
    pub fn new(store: Arc<dyn StateStore>, window: Option<usize>) -> Self {
        let shape = store.shape();
        for (index, cache) in shape.caches.iter().enumerate() {
            block_on(store.grow(Piece::of(cache), 1)).unwrap();
            let section =
                Section::Cache { id: CacheId(index), tokens: 0..PAGE.min(shape.context), pages: vec![POISON] };
            block_on(store.write(&section, &vec![0xff; shape.bytes_of(&section).unwrap()])).unwrap();
        }
        Self { store, window, given: ByPiece::default(), free: ByPiece::default(), random: Random(3) }
    }

    /// Tables with just the pages that each run needs.
    pub fn tables(&mut self, step: &Step) -> Vec<SlotState> {
        let state_of = |run: Range<usize>| {
            let run = &step.columns[run];
            let slot = run[0].slot;
            let tokens = attended_by(run, self.window);
            SlotState {
                pages: self.pages(Piece::Page, slot, 0..tokens.end),
                first_window_page: tokens.start / PAGE,
                window_pages: self.pages(Piece::WindowPage, slot, tokens),
                ..SlotState::default()
            }
        };
        step.runs().into_iter().map(state_of).collect()
    }

    /// The pages that hold some tokens of a slot.
    pub fn pages(&mut self, piece: Piece, slot: usize, tokens: Range<usize>) -> Vec<u32> {
        if !self.store.shape().has(piece) {
            return Vec::new();
        }
        let keys = (tokens.start / PAGE..tokens.end.div_ceil(PAGE)).map(|nth| (slot, nth));
        let lacking: Vec<_> = keys.clone().filter(|key| !self.given[piece].contains_key(key)).collect();
        let taken = self.take(piece, lacking.len());
        self.given[piece].extend(lacking.into_iter().zip(taken));
        keys.map(|key| self.given[piece][&key]).collect()
    }

    /// Lets `to` share the whole pages that `from` has of its first tokens, and gives it a copy of the last one.
    pub fn share(&mut self, from: usize, to: usize, tokens: usize) {
        for piece in Piece::PAGES {
            self.given[piece].retain(|&(slot, _), _| slot != to);
            for (nth, page) in self.pages(piece, from, 0..tokens).into_iter().enumerate() {
                if nth < tokens / PAGE {
                    self.given[piece].insert((to, nth), page);
                } else {
                    let copy = self.pages(piece, to, tokens - 1..tokens)[0];
                    self.store.copy(piece, page, copy).unwrap();
                }
            }
        }
    }

    /// Takes back the window pages that a slot has wholly before `token`, though the device's table still names them.
    pub fn take_back_window_pages(&mut self, slot: usize, token: usize) {
        let piece = Piece::WindowPage;
        for page in (0..token / PAGE).filter_map(|nth| self.given[piece].remove(&(slot, nth))) {
            self.store.copy(piece, POISON, page).unwrap();
            self.free[piece].push(page);
        }
    }

    fn take(&mut self, piece: Piece, count: usize) -> Vec<u32> {
        if self.free[piece].len() < count {
            let before = self.store.counts()[piece];
            let after = before + count + SPARE_PAGES;
            block_on(self.store.grow(piece, after)).unwrap();
            for page in before as u32..after as u32 {
                self.store.copy(piece, POISON, page).unwrap();
                self.free[piece].push(page);
            }
        }
        let free = &mut self.free[piece];
        (0..count).map(|_| free.swap_remove(self.random.below(free.len()))).collect()
    }
}
