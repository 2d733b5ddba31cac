//! Checkpoints of recurrent state, which unlike a KV cache cannot be cut short.
//!
//! A step loads the state from one bank and saves it to others, so going back is a choice of bank and copies
//! nothing. That serves rejected drafts, steps that were in flight past a stop, and the next turn of a chat.

#[derive(Clone, Debug)]
pub(super) struct Banks {
    /// For each bank, how many tokens its state has seen. Empty for a model without recurrent state.
    tokens: Vec<Option<usize>>,
    /// The bank that outlives a reply, because the next prompt is likely to part from this one there.
    pinned: Option<usize>,
}

impl Banks {
    pub fn new(count: usize) -> Self {
        Self { tokens: vec![None; count], pinned: None }
    }

    pub fn count(&self) -> usize {
        self.tokens.len()
    }

    /// Forgets every state past `tokens`, and gives the most tokens from which the sequence can go on.
    pub fn rewind(&mut self, tokens: usize) -> usize {
        if self.tokens.is_empty() {
            return tokens;
        }
        self.tokens.iter_mut().for_each(|seen| *seen = seen.filter(|&seen| seen <= tokens));
        self.pinned = self.pinned.filter(|&bank| self.tokens[bank].is_some());
        self.tokens.iter().flatten().copied().max().unwrap_or(0)
    }

    pub fn holding(&self, tokens: usize) -> Option<usize> {
        self.tokens.iter().position(|&seen| seen == Some(tokens))
    }

    pub fn pin(&mut self, tokens: usize) {
        self.pinned = self.holding(tokens);
    }

    /// The bank to save the state after `tokens` in: a free one, or else the one furthest behind.
    pub fn claim(&mut self, tokens: usize, loaded: Option<usize>, pin: bool) -> Option<usize> {
        let kept = [loaded, self.pinned.filter(|_| !pin)];
        let candidates = (0..self.tokens.len()).filter(|&bank| !kept.contains(&Some(bank)));
        let bank = candidates.min_by_key(|&bank| self.tokens[bank])?;
        self.tokens[bank] = Some(tokens);
        if pin {
            self.pinned = Some(bank);
        }
        Some(bank)
    }
}
