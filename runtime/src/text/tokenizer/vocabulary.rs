//! Every token's spelling and kind.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use crate::{Result, error::ensure};

/// Sixteen times the largest released vocabulary. It bounds what a damaged id can make us allocate.
const MAX_TOKENS: u32 = 1 << 22;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    /// Made by merging, and spelled in the vocabulary's alphabet.
    Normal,
    /// Text that is always one token, such as `<think>`.
    Added,
    /// Structure that is not text, such as `<|im_end|>`.
    Control,
    /// Padding, or a gap in the ids.
    #[default]
    Unused,
}

#[derive(Clone, Default)]
pub struct Token {
    pub piece: Arc<str>,
    pub kind: Kind,
    /// Whether it swallows the white space before it, where text spells it out.
    pub strips_left: bool,
    pub strips_right: bool,
}

pub struct Vocabulary {
    tokens: Vec<Token>,
    ids: HashMap<Arc<str>, u32>,
}

impl Vocabulary {
    pub fn with_capacity(count: usize) -> Self {
        Self { tokens: Vec::with_capacity(count), ids: HashMap::with_capacity(count) }
    }

    pub fn insert(&mut self, id: u32, piece: &str, kind: Kind) -> Result<&mut Token> {
        ensure!(id < MAX_TOKENS, InvalidModel, "the token {piece:?} has the id {id}, which is too large");
        if self.tokens.len() <= id as usize {
            self.tokens.resize_with(id as usize + 1, Token::default);
        }
        let token = &mut self.tokens[id as usize];
        *token = Token { piece: piece.into(), kind, strips_left: false, strips_right: false };
        self.ids.insert(token.piece.clone(), id);
        Ok(token)
    }

    pub fn make_control(&mut self, id: u32) {
        if let Some(token) = self.tokens.get_mut(id as usize) {
            token.kind = Kind::Control;
        }
    }

    pub fn id(&self, piece: &str) -> Option<u32> {
        self.ids.get(piece).copied()
    }

    /// Like [`Self::id`], but blind to control tokens, so that no text can be merged into one.
    pub fn text_id(&self, piece: &str) -> Option<u32> {
        self.id(piece).filter(|&id| !self.is_control(id))
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.get(id).is_some_and(|token| token.kind == Kind::Control)
    }

    pub fn get(&self, id: u32) -> Option<&Token> {
        self.tokens.get(id as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Token)> {
        (0..).zip(&self.tokens)
    }
}
