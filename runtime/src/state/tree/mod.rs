//! The prefixes that have been computed, as a tree with a node for each page of tokens.
//!
//! A sequence can go on from any token of a cache that keeps every entry. Recurrent state and sliding windows forget, so
//! a model that has them goes on only from a checkpoint: a bank, and the pages of the window before it.

mod eviction;

use super::{
    path::{Path, SpanKey, Stretch},
    pieces::{Pieces, User},
};
use crate::{
    backend::{ByPiece, Piece},
    plan::PAGE,
};

/// A checkpoint keeps this many pages before its window, so that a prompt can also go on from a little earlier.
pub(super) const SPARE_WINDOW_PAGES: usize = 1;
/// One for each kind of RoPE.
const ROOTS: usize = 2;

/// What a model needs beside its pages, in order to go on from a token.
#[derive(Clone, Copy)]
pub(super) struct Checkpoints {
    pub window: Option<usize>,
    pub is_recurrent: bool,
}

/// The longest start of a path from which a sequence can go on, and the pieces that have its state.
#[derive(Default)]
pub(super) struct Found {
    pub tokens: usize,
    /// The tokens that the path shares with the tree. They are more, if there is no checkpoint after the last of them.
    pub shared: usize,
    pub pages: Vec<u32>,
    /// They end with the same tokens as `pages`.
    pub window_pages: Vec<u32>,
    pub bank: Option<u32>,
}

pub(super) type NodeId = usize;

pub(super) struct Tree {
    pub pieces: ByPiece<Pieces>,
    checkpoints: Checkpoints,
    /// The first are the roots. They have no tokens, and neither has a node that was removed.
    nodes: Vec<Node>,
    removed: Vec<NodeId>,
    /// It counts the uses of nodes.
    clock: u64,
    /// It counts the checkpoints that have been kept, which is how their age is measured.
    checkpoints_kept: u64,
}

#[derive(Default)]
struct Node {
    parent: NodeId,
    /// Only a node with a whole page has any. None of them is the start of another.
    children: Vec<NodeId>,
    /// The tokens before it.
    start: usize,
    tokens: Vec<u32>,
    /// The spans that start among its tokens.
    spans: Vec<SpanKey>,
    page: u32,
    /// It is later than that of any node below, so a prefix is evicted from its end.
    last_used: u64,
    /// The window page and the banks of the checkpoints here.
    kept: Vec<Kept>,
}

/// A part of a checkpoint.
#[derive(Clone, Copy)]
pub(super) struct Kept {
    piece: Piece,
    number: u32,
    /// How many of its node's tokens it has seen.
    tokens: usize,
    /// Whether several conversations go on from here, and not just one.
    is_shared: bool,
    last_used: u64,
}

impl Checkpoints {
    /// The first page that a sequence of so many tokens still attends to through its window.
    pub fn first_window_page(self, tokens: usize) -> usize {
        self.window.map_or(0, |window| (tokens + 1).saturating_sub(window) / PAGE)
    }

    /// The first window page of a checkpoint after so many tokens.
    pub fn first_kept_page(self, tokens: usize) -> usize {
        self.first_window_page(tokens).saturating_sub(SPARE_WINDOW_PAGES)
    }
}

impl<'a> Path<'a> {
    fn root(self) -> NodeId {
        usize::from(self.long_rope)
    }

    fn pages(self) -> impl Iterator<Item = Stretch<'a>> {
        (0..self.tokens.len()).step_by(PAGE).map(move |start| self.stretch(start..start + PAGE))
    }
}

impl Node {
    fn stretch(&self) -> Stretch<'_> {
        Stretch { start: self.start, tokens: &self.tokens, spans: &self.spans }
    }

    fn set_stretch(&mut self, stretch: Stretch) {
        self.start = stretch.start;
        self.tokens = stretch.tokens.to_vec();
        self.spans = stretch.spans.to_vec();
    }

    fn kept(&self, piece: Piece) -> impl Iterator<Item = &Kept> {
        self.kept.iter().filter(move |kept| kept.piece == piece)
    }

    /// The tokens that its window page has.
    fn windowed_tokens(&self) -> usize {
        self.kept(Piece::WindowPage).next().map_or(0, |window| window.tokens)
    }
}

impl Tree {
    pub fn new(checkpoints: Checkpoints) -> Self {
        let roots = (0..ROOTS).map(|_| Node::default()).collect();
        Self {
            pieces: ByPiece::default(),
            checkpoints,
            nodes: roots,
            removed: Vec::new(),
            clock: 0,
            checkpoints_kept: 0,
        }
    }

    /// What it finds counts as used.
    pub fn find(&mut self, path: Path) -> Found {
        let mut whole_pages = Vec::new();
        let mut found = Found::default();
        let mut last = None;
        // The first page from which every whole page has its window page too.
        let mut windowed_from = 0;
        for (index, stretch) in path.pages().enumerate() {
            let parent = whole_pages.last().copied().unwrap_or(path.root());
            for &child in &self.nodes[parent].children {
                let node = &self.nodes[child];
                let shared = node.stretch().shared_length(stretch);
                found.shared = found.shared.max(index * PAGE + shared);
                if let Some(resumable) = self.resumable(node, shared).map(|own| index * PAGE + own)
                    && resumable > found.tokens
                    && self.checkpoints.first_window_page(resumable) >= windowed_from
                {
                    found.tokens = resumable;
                    last = Some(child);
                }
                if shared == PAGE {
                    whole_pages.push(child);
                }
            }
            let Some(&whole) = whole_pages.get(index) else { break };
            if self.checkpoints.window.is_some() && self.nodes[whole].windowed_tokens() < PAGE {
                windowed_from = index + 1;
            }
        }
        let mut nodes = whole_pages;
        nodes.truncate(found.tokens.saturating_sub(1) / PAGE);
        nodes.extend(last);
        self.use_nodes(&nodes, found)
    }

    /// The most of a node's first `shared` tokens after which the node has its own part of a checkpoint.
    fn resumable(&self, node: &Node, shared: usize) -> Option<usize> {
        let most = if self.checkpoints.window.is_some() { shared.min(node.windowed_tokens()) } else { shared };
        if self.checkpoints.is_recurrent {
            node.kept(Piece::Bank).map(|bank| bank.tokens).filter(|&tokens| tokens <= most).max()
        } else {
            (most > 0).then_some(most)
        }
    }

    /// Fills in the pieces of `found`, which lie in `nodes`.
    fn use_nodes(&mut self, nodes: &[NodeId], mut found: Found) -> Found {
        self.touch(nodes);
        let first_window_page = self.checkpoints.first_window_page(found.tokens);
        for (index, &node) in nodes.iter().enumerate() {
            found.pages.push(self.nodes[node].page);
            for kept in &mut self.nodes[node].kept {
                match kept.piece {
                    Piece::WindowPage if index >= first_window_page => found.window_pages.push(kept.number),
                    Piece::Bank if index * PAGE + kept.tokens == found.tokens => found.bank = Some(kept.number),
                    _ => continue,
                }
                kept.last_used = self.checkpoints_kept;
            }
        }
        found
    }

    fn touch(&mut self, nodes: &[NodeId]) {
        for &node in nodes.iter().rev() {
            self.clock += 1;
            self.nodes[node].last_used = self.clock;
        }
    }

    /// Adds what the tree lacks of a path that lies in `pages`, and gives the path's nodes.
    pub fn insert(&mut self, path: Path, pages: &[u32]) -> Vec<NodeId> {
        let mut nodes = Vec::new();
        for (stretch, &page) in path.pages().zip(pages) {
            let parent = nodes.last().copied().unwrap_or(path.root());
            nodes.push(self.insert_page(parent, stretch, page));
        }
        self.touch(&nodes);
        nodes
    }

    fn insert_page(&mut self, parent: NodeId, stretch: Stretch, page: u32) -> NodeId {
        let length = stretch.tokens.len();
        let agrees = |node: &Node| node.stretch().shared_length(stretch) == length.min(node.tokens.len());
        let Some(&child) = self.nodes[parent].children.iter().find(|&&child| agrees(&self.nodes[child])) else {
            self.pieces[Piece::Page].add(User::Tree, page);
            let mut node = Node { parent, page, ..Node::default() };
            node.set_stretch(stretch);
            return self.add_node(node);
        };
        let node = &mut self.nodes[child];
        if node.tokens.len() < length {
            self.pieces[Piece::Page].add(User::Tree, page);
            self.pieces[Piece::Page].remove(User::Tree, node.page);
            node.page = page;
            node.set_stretch(stretch);
        }
        child
    }

    fn add_node(&mut self, node: Node) -> NodeId {
        let id = self.removed.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            self.nodes.len() - 1
        });
        self.nodes[node.parent].children.push(id);
        self.nodes[id] = node;
        id
    }

    /// Keeps a bank that has seen the first `tokens` of the path whose nodes these are.
    pub fn keep_bank(&mut self, nodes: &[NodeId], tokens: usize, bank: u32, is_shared: bool) {
        self.checkpoints_kept += 1;
        let index = (tokens - 1) / PAGE;
        let tokens = tokens - index * PAGE;
        self.keep(nodes[index], Kept { piece: Piece::Bank, number: bank, tokens, is_shared, last_used: 0 });
    }

    /// Keeps window pages, of which the last has the last of the first `tokens` of the path whose nodes these are.
    pub fn keep_window(&mut self, nodes: &[NodeId], tokens: usize, pages: &[u32], is_shared: bool) {
        self.checkpoints_kept += u64::from(!pages.is_empty());
        for (index, &number) in (0..tokens.div_ceil(PAGE)).rev().zip(pages.iter().rev()) {
            let tokens = (tokens - index * PAGE).min(PAGE);
            self.keep(nodes[index], Kept { piece: Piece::WindowPage, number, tokens, is_shared, last_used: 0 });
        }
    }

    fn keep(&mut self, node: NodeId, new: Kept) {
        let pieces = &mut self.pieces[new.piece];
        // A window page serves any of its tokens, and a bank only its last.
        let is_rival = |kept: &Kept| kept.piece == new.piece && (new.piece != Piece::Bank || kept.tokens == new.tokens);
        let all = &mut self.nodes[node].kept;
        let Some(kept) = all.iter_mut().find(|kept| is_rival(kept)) else {
            pieces.add(User::Tree, new.number);
            return all.push(Kept { last_used: self.checkpoints_kept, ..new });
        };
        if kept.tokens < new.tokens {
            pieces.add(User::Tree, new.number);
            pieces.remove(User::Tree, kept.number);
            kept.number = new.number;
            kept.tokens = new.tokens;
        }
        kept.is_shared |= new.is_shared;
        kept.last_used = self.checkpoints_kept;
    }

    fn drop_kept(&mut self, node: NodeId, is_dropped: &dyn Fn(&Kept) -> bool) {
        for kept in self.nodes[node].kept.extract_if(.., |kept| is_dropped(kept)) {
            self.pieces[kept.piece].remove(User::Tree, kept.number);
        }
    }
}
