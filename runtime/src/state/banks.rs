//! Checkpoints of recurrent state, which unlike a KV cache cannot be cut short.
//!
//! A step loads the state from one bank and saves it to others, so going back is a choice of bank and copies
//! nothing. That serves rejected drafts, steps that were in flight past a stop, and the next turn of a chat.

/// What each bank of one slot holds. A model without recurrent state has no banks.
#[derive(Clone, Debug)]
pub(crate) struct Banks {
    /// For each bank, how many tokens its state has seen.
    seen: Vec<Option<usize>>,
    /// The bank that outlives a reply, because the next prompt is likely to part from this one there.
    pinned: Option<usize>,
}

impl Banks {
    /// The banks that a step never saves to: the one that it loads, and the pinned one.
    pub const KEPT: usize = 2;

    pub fn new(count: usize) -> Self {
        Self { seen: vec![None; count], pinned: None }
    }

    pub fn count(&self) -> usize {
        self.seen.len()
    }

    /// Forgets every state past `tokens`, and gives the most tokens from which the sequence can go on.
    pub fn rewind(&mut self, tokens: usize) -> usize {
        if self.seen.is_empty() {
            return tokens;
        }
        for seen in &mut self.seen {
            seen.take_if(|seen| *seen > tokens);
        }
        self.pinned.take_if(|bank| self.seen[*bank].is_none());
        self.seen.iter().flatten().copied().max().unwrap_or(0)
    }

    /// The bank whose state has seen exactly so many tokens.
    pub fn holding(&self, tokens: usize) -> Option<usize> {
        self.seen.iter().position(|&seen| seen == Some(tokens))
    }

    pub fn pin(&mut self, tokens: usize) {
        self.pinned = self.holding(tokens);
    }

    /// The bank in which to save the state after `tokens`: a free one, or else the one that is furthest behind.
    ///
    /// With `pins` it becomes the pinned bank, and so may be the one that was pinned before.
    pub fn claim(&mut self, tokens: usize, loaded: Option<usize>, pins: bool) -> Option<usize> {
        let is_kept = |bank: usize| Some(bank) == loaded || (Some(bank) == self.pinned && !pins);
        let bank = (0..self.count()).filter(|&bank| !is_kept(bank)).min_by_key(|&bank| self.seen[bank])?;
        self.seen[bank] = Some(tokens);
        if pins {
            self.pinned = Some(bank);
        }
        Some(bank)
    }
}
