//! Every token's spelling and kind.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use crate::{Result, error::ensure};

/// Bounds the memory that a damaged id can claim. It is sixteen times the largest released vocabulary.
const MAX_TOKENS: u32 = 1 << 22;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TokenKind {
    /// Made by the model, and spelled in the vocabulary's alphabet.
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
pub struct TokenInfo {
    /// The token's spelling in the file.
    pub piece: Arc<str>,
    pub kind: TokenKind,
    /// Whether an added token takes up the white space before it.
    pub strips_left: bool,
    /// Whether an added token takes up the white space after it.
    pub strips_right: bool,
    /// Whether an added token is looked for in the normalised text, and not in the input.
    pub is_normalized: bool,
}

pub struct Vocabulary {
    tokens: Vec<TokenInfo>,
    ids: HashMap<Arc<str>, u32>,
}

impl Vocabulary {
    pub fn with_capacity(count: usize) -> Self {
        Self { tokens: Vec::with_capacity(count), ids: HashMap::with_capacity(count) }
    }

    pub fn insert(&mut self, id: u32, piece: &str, kind: TokenKind) -> Result<&mut TokenInfo> {
        ensure!(id < MAX_TOKENS, InvalidModel, "the token {piece:?} has the id {id}, which is too large");
        if self.tokens.len() <= id as usize {
            self.tokens.resize_with(id as usize + 1, TokenInfo::default);
        }
        let token = &mut self.tokens[id as usize];
        *token = TokenInfo { piece: piece.into(), kind, ..TokenInfo::default() };
        self.ids.insert(token.piece.clone(), id);
        Ok(token)
    }

    pub fn make_control(&mut self, id: u32) {
        if let Some(token) = self.tokens.get_mut(id as usize) {
            token.kind = TokenKind::Control;
        }
    }

    pub fn id(&self, piece: &str) -> Option<u32> {
        self.ids.get(piece).copied()
    }

    /// As [`Self::id`], but it finds no control token, so that no text can be merged into one.
    pub fn text_id(&self, piece: &str) -> Option<u32> {
        self.id(piece).filter(|&id| !self.is_control(id))
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.get(id).is_some_and(|token| token.kind == TokenKind::Control)
    }

    pub fn get(&self, id: u32) -> Option<&TokenInfo> {
        self.tokens.get(id as usize)
    }

    #[cfg(feature = "encoders")]
    pub fn get_mut(&mut self, id: u32) -> Option<&mut TokenInfo> {
        self.tokens.get_mut(id as usize)
    }

    /// The number of ids, gaps included.
    pub fn size(&self) -> usize {
        self.tokens.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &TokenInfo)> {
        (0..).zip(&self.tokens)
    }
}
