//! What the tree gives up, and in which order.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{Kept, NodeId, ROOTS, Tree};
use crate::{
    backend::Piece,
    plan::PAGE,
    state::{path::Stretch, pieces::User},
};

/// A bank's worth is a fraction, which is counted in these parts.
const WORTH_SCALE: u64 = 1 << 32;

/// A piece that the tree has, and where. The one that is worth least is the greatest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    worth: Reverse<u64>,
    node: NodeId,
    number: u32,
}

/// A node on the way down the tree.
struct Visit {
    node: NodeId,
    /// The tokens up to its end, and up to the last bank among them.
    tokens: usize,
    last_bank: usize,
}

impl Tree {
    /// Gives up pieces that no one holds, until `count` are free or none is left.
    pub fn evict(&mut self, piece: Piece, count: usize) {
        let mut candidates = if piece == Piece::Bank { self.banks_by_worth() } else { self.pages_by_last_use(piece) };
        candidates.retain(|candidate| !self.pieces[piece].is_held(candidate.number));
        let mut candidates = BinaryHeap::from(candidates);
        while self.pieces[piece].free() < count
            && let Some(Candidate { node, number, .. }) = candidates.pop()
        {
            match piece {
                Piece::Page => self.remove(node),
                _ => self.drop_kept(node, &|kept| kept.piece == piece && kept.number == number),
            }
        }
    }

    fn pages_by_last_use(&self, piece: Piece) -> Vec<Candidate> {
        let mut pages = Vec::new();
        for (id, node) in self.nodes.iter().enumerate().filter(|(_, node)| !node.tokens.is_empty()) {
            let mut add = |last_used, number| pages.push(Candidate { worth: Reverse(last_used), node: id, number });
            if piece == Piece::Page {
                add(node.last_used, node.page);
            }
            node.kept(piece).for_each(|kept| add(kept.last_used, kept.number));
        }
        pages
    }

    /// A bank takes the same room after ten tokens as after ten thousand. So it is worth the tokens that it saves over
    /// the bank before it, divided by the square of its age. By age alone, a few short requests would evict a long chat.
    fn banks_by_worth(&self) -> Vec<Candidate> {
        let mut banks = Vec::new();
        let mut waiting = Vec::from_iter((0..ROOTS).map(|node| Visit { node, tokens: 0, last_bank: 0 }));
        while let Some(parent) = waiting.pop() {
            let children = &self.nodes[parent.node].children;
            let forks = self.forks_among(children);
            for &child in children {
                let node = &self.nodes[child];
                // The bank after a system prompt lies in only one of the pages that start with its last tokens.
                let mut ends: Vec<_> = node.kept(Piece::Bank).map(|bank| bank.tokens).collect();
                let leads_here = |fork: &&Stretch| fork.shared_length(node.stretch()) == fork.tokens.len();
                ends.extend(forks.iter().filter(leads_here).map(|fork| fork.tokens.len()));
                let last_bank_before = |tokens: usize| {
                    let own = ends.iter().filter(|&&end| end < tokens).max();
                    own.map_or(parent.last_bank, |end| parent.tokens + end)
                };
                for bank in node.kept(Piece::Bank) {
                    let saved = parent.tokens + bank.tokens - last_bank_before(bank.tokens);
                    banks.push(Candidate { worth: Reverse(self.worth(bank, saved)), node: child, number: bank.number });
                }
                waiting.push(Visit {
                    node: child,
                    tokens: parent.tokens + PAGE,
                    last_bank: last_bank_before(PAGE + 1),
                });
            }
        }
        banks
    }

    /// The tokens of these nodes up to each bank at which conversations part.
    fn forks_among(&self, nodes: &[NodeId]) -> Vec<Stretch<'_>> {
        let mut forks = Vec::new();
        for node in nodes.iter().map(|&node| &self.nodes[node]) {
            let banks = node.kept(Piece::Bank).filter(|bank| bank.is_shared);
            forks.extend(banks.map(|bank| Stretch { tokens: &node.tokens[..bank.tokens], ..node.stretch() }));
        }
        forks
    }

    fn worth(&self, bank: &Kept, saved_tokens: usize) -> u64 {
        let age = 1 + self.checkpoints_kept - bank.last_used;
        saved_tokens as u64 * WORTH_SCALE / age.saturating_pow(2)
    }

    /// Gives up the window pages that a conversation has left behind, now that it goes on from so many tokens of the path
    /// whose nodes these are. Those stay from which another may go on.
    pub fn drop_passed_windows(&mut self, nodes: &[NodeId], tokens: usize) {
        let mut first_needed = self.checkpoints.first_kept_page(tokens);
        for (index, &node) in nodes.iter().enumerate().rev() {
            // Another conversation parts from this one in this page.
            if self.nodes[self.nodes[node].parent].children.len() > 1 {
                first_needed = first_needed.min(self.checkpoints.first_kept_page(index * PAGE));
            }
            if index < first_needed {
                self.drop_kept(node, &|kept| kept.piece == Piece::WindowPage && !kept.is_shared);
            }
        }
    }

    pub fn clear(&mut self) {
        for node in 0..self.nodes.len() {
            self.remove(node);
        }
    }

    /// Removes a node and all below it. A sequence that holds their pages keeps them, and may insert them again.
    fn remove(&mut self, top: NodeId) {
        if self.nodes[top].tokens.is_empty() {
            return;
        }
        let parent = self.nodes[top].parent;
        self.nodes[parent].children.retain(|&child| child != top);
        let mut waiting = vec![top];
        while let Some(id) = waiting.pop() {
            self.drop_kept(id, &|_| true);
            let node = std::mem::take(&mut self.nodes[id]);
            self.pieces[Piece::Page].remove(User::Tree, node.page);
            self.removed.push(id);
            waiting.extend(node.children);
        }
    }
}
