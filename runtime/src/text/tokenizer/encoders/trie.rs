//! Finds the tokens with which a text starts.

use foldhash::{HashMap, HashMapExt};

use crate::{
    Result,
    error::ensure,
    text::tokenizer::vocabulary::{TokenKind, Vocabulary},
};

/// Bounds the work for each character of a text. Released vocabularies have no piece of a tenth of this.
const MAX_PIECE_BYTES: usize = 2048;

/// A start that some tokens share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node(u32);

impl Node {
    pub const ROOT: Self = Self(0);
}

#[derive(Clone, Copy)]
struct Edge {
    to: Node,
    /// The token that ends with this edge's character.
    token: Option<u32>,
}

pub struct Trie {
    edges: HashMap<(Node, char), Edge>,
}

impl Trie {
    /// Holds only the normal tokens, so that no text can be cut into a control token.
    pub fn new(vocabulary: &Vocabulary) -> Result<Self> {
        let mut edges = HashMap::with_capacity(vocabulary.size());
        for (id, token) in vocabulary.iter().filter(|(_, token)| token.kind == TokenKind::Normal) {
            let length = token.piece.len();
            ensure!(length <= MAX_PIECE_BYTES, InvalidModel, "the token {id} is too long: {length} bytes");
            let mut node = Node::ROOT;
            for (start, character) in token.piece.char_indices() {
                let new_node = Node(edges.len() as u32 + 1);
                let edge = edges.entry((node, character)).or_insert(Edge { to: new_node, token: None });
                if start + character.len_utf8() == length {
                    edge.token = Some(id);
                }
                node = edge.to;
            }
        }
        Ok(Self { edges })
    }

    /// The node of the tokens that start with `prefix`, if there are any.
    pub fn node(&self, prefix: &str) -> Option<Node> {
        prefix.chars().try_fold(Node::ROOT, |node, character| Some(self.edges.get(&(node, character))?.to))
    }

    /// The tokens that go on from `node` with a start of `text`. Each has the length of that start, shortest first.
    pub fn matches(&self, mut node: Node, text: &str) -> impl Iterator<Item = (u32, usize)> {
        let path = text.char_indices().map_while(move |(start, character)| {
            let edge = self.edges.get(&(node, character))?;
            node = edge.to;
            Some((edge.token, start + character.len_utf8()))
        });
        path.filter_map(|(token, length)| Some((token?, length)))
    }
}
