//! What one running sequence holds of the pool.
//!
//! It shares the whole pages of the prefix that it starts from, and writes only to pages that it has taken itself. Others
//! may share those too once it has published them, since it writes only after what it has published.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    Path, StatePool,
    pool::{Held, Prefix},
};
use crate::{
    Result,
    backend::{Piece, SlotState},
    plan::PAGE,
};

/// A place in a sequence from which a later prompt is likely to go on, and which therefore gets a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    /// The tokens before it.
    pub tokens: usize,
    pub kind: MarkKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MarkKind {
    /// Conversations part here, as they do after a system prompt.
    Fork,
    /// The conversation's next prompt repeats all before it. So the windows of its earlier turns can go.
    Turn,
    /// The sequence has stopped here, or waits for a tool. A later prompt may part from it earlier.
    Pause,
}

pub(crate) struct Lease {
    pool: Arc<StatePool>,
    pages: Held,
    /// The page of the sequence that the first of `window_pages` is for.
    first_window_page: usize,
    window_pages: Held,
    /// Recurrent state cannot be cut short as a cache can. So a step loads one bank and saves to others, and going back
    /// is a choice of bank that copies nothing.
    banks: Vec<Bank>,
}

struct Bank {
    /// The tokens that it has seen.
    tokens: usize,
    held: Held,
}

impl StatePool {
    /// Starts a sequence from the longest start of `path` that the pool has, with room for `length` tokens. It gives
    /// the tokens of that start too.
    pub async fn lease(self: &Arc<Self>, path: Path<'_>, length: usize) -> Result<(Lease, usize)> {
        let Prefix { tokens, pages, window_pages, bank } = self.find(path);
        let has_window = self.checkpoints.window.is_some();
        let first_window_page = if has_window { pages.len() - window_pages.len() } else { 0 };
        let banks = if bank.is_empty() { Vec::new() } else { vec![Bank { tokens, held: bank }] };
        let others = self.leases.fetch_add(1, Relaxed);
        let mut lease = Lease { pool: self.clone(), pages, first_window_page, window_pages, banks };
        // Its window fills as it goes. Without room for that, it would only be set back again and again.
        let window = self.limits.needs.at(length)[Piece::WindowPage].saturating_sub(lease.window_pages.len());
        if others >= self.most_sequences() || !self.could_take(Piece::WindowPage, window) {
            return Err(self.full());
        }

        lease.pages.extend_to(length.div_ceil(PAGE)).await?;
        if !tokens.is_multiple_of(PAGE) {
            lease.pages.copy(tokens / PAGE).await?;
            if has_window {
                lease.window_pages.copy(tokens / PAGE - first_window_page).await?;
            }
        }
        Ok((lease, tokens))
    }
}

impl Lease {
    /// Makes room in the caches for a sequence of so many tokens.
    pub async fn extend_to(&mut self, tokens: usize) -> Result<()> {
        let pages = tokens.div_ceil(PAGE);
        self.pages.extend_to(pages).await?;
        if self.pool.checkpoints.window.is_some() {
            self.window_pages.extend_to(pages - self.first_window_page).await?;
        }
        Ok(())
    }

    /// Takes a bank for the state after so many tokens, if the model is recurrent.
    pub async fn add_bank(&mut self, tokens: usize) -> Result<()> {
        if self.pool.checkpoints.is_recurrent && self.bank(tokens).is_none() {
            self.banks.push(Bank { tokens, held: self.pool.take(Piece::Bank, 1).await? });
        }
        Ok(())
    }

    /// The bank for the state after exactly so many tokens.
    pub fn bank(&self, tokens: usize) -> Option<usize> {
        self.banks.iter().find(|bank| bank.tokens == tokens).map(|bank| bank.held[0] as usize)
    }

    /// Gives back what only a sequence of fewer tokens would need.
    pub fn release_before(&mut self, tokens: usize) {
        self.banks.retain(|bank| bank.tokens >= tokens);
        let passed = self.first_kept_window_page(tokens) - self.first_window_page;
        self.window_pages.release(0..passed);
        self.first_window_page += passed;
    }

    /// Gives back the banks that have seen more tokens, as those of rejected drafts have.
    pub fn release_after(&mut self, tokens: usize) {
        self.banks.retain(|bank| bank.tokens <= tokens);
    }

    fn first_kept_window_page(&self, tokens: usize) -> usize {
        self.pool.checkpoints.first_kept_page(tokens).max(self.first_window_page)
    }

    /// Where a step finds the sequence's entries.
    pub fn tables(&self) -> SlotState {
        SlotState {
            pages: self.pages.to_vec(),
            first_window_page: self.first_window_page,
            window_pages: self.window_pages.to_vec(),
            ..SlotState::default()
        }
    }

    /// Offers `path` to other sequences, with a checkpoint at each of `marks`. The device has computed all of it.
    pub fn publish(&self, path: Path, marks: &[Mark]) {
        let mut tree = self.pool.tree();
        let nodes = tree.insert(path, &self.pages);
        for &Mark { tokens, kind } in marks {
            if let Some(bank) = self.bank(tokens) {
                tree.keep_bank(&nodes, tokens, bank as u32, kind == MarkKind::Fork);
            }
            let first = self.first_kept_window_page(tokens);
            let in_lease = |page: usize| page.saturating_sub(self.first_window_page);
            if let Some(window) = self.window_pages.get(in_lease(first)..in_lease(tokens.div_ceil(PAGE))) {
                tree.keep_window(&nodes, tokens, window, kind == MarkKind::Fork);
            }
            if kind == MarkKind::Turn {
                tree.drop_passed_windows(&nodes, tokens);
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.leases.fetch_sub(1, Relaxed);
    }
}
