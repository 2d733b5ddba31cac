//! Page tables for sequences that have a store to themselves, as those of tuning and of an encoder do.

use super::{Piece, SlotState, StateStore, Step};
use crate::{Result, plan::PAGE};

/// A slot keeps every page that it has been given, so it can go back to any token. Pages of both kinds have the same
/// numbers.
#[derive(Default)]
pub(super) struct OwnPages {
    /// The slot that has each page. A slot's pages are in the order of its tokens.
    owners: Vec<usize>,
}

impl OwnPages {
    /// Gives `step` with its tables.
    pub async fn fill_in(&mut self, store: &dyn StateStore, step: &Step) -> Result<Step> {
        Ok(Step { slots: self.tables(store, step).await?, ..step.clone() })
    }

    /// The tables of each run. It grows the store as they need.
    pub async fn tables(&mut self, store: &dyn StateStore, step: &Step) -> Result<Vec<SlotState>> {
        let mut slots = Vec::new();
        for run in step.runs() {
            let last = step.columns[run.end - 1];
            let pages = self.pages_of(last.slot, last.cache_index.min(store.shape().context) / PAGE + 1);
            slots.push(SlotState { window_pages: pages.clone(), pages, ..SlotState::default() });
        }
        let counts = store.counts();
        for piece in Piece::PAGES {
            if counts[piece] < self.owners.len() {
                // Growth may copy all the pages, so it doubles.
                store.grow(piece, self.owners.len().max(2 * counts[piece])).await?;
            }
        }
        Ok(slots)
    }

    /// The pages of `slot`, which get at least so many.
    fn pages_of(&mut self, slot: usize, count: usize) -> Vec<u32> {
        let owned = self.owners.iter().filter(|&&owner| owner == slot).count();
        self.owners.resize(self.owners.len() + count.saturating_sub(owned), slot);
        (0..).zip(&self.owners).filter(|&(_, &owner)| owner == slot).map(|(page, _)| page).collect()
    }
}
