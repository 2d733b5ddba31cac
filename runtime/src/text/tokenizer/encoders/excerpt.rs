//! Tokenizes only as much of a long text as an encoder can take.

use crate::{
    Result,
    text::{Tokenizer, tokenizer::check_length},
};

/// A text of up to this many bytes is always tokenized whole, so that its tokens are counted exactly.
const FIRST_WINDOW_BYTES: usize = 256 << 10;
/// The factor by which a window with too few tokens widens.
const WINDOW_GROWTH: usize = 4;
/// A window may end inside a word, so this many tokens at its edge are not trusted.
const EDGE_TOKENS: usize = 1024;

/// The tokens of a text, or enough of them to fill some limit. No special tokens have been added.
#[derive(Default)]
pub(crate) struct Excerpt {
    pub tokens: Vec<u32>,
    /// The number of the text's other tokens, estimated from the number of their bytes.
    pub unread: usize,
}

impl Excerpt {
    /// The number of tokens in the whole text.
    pub fn length(&self) -> usize {
        self.tokens.len() + self.unread
    }
}

impl Tokenizer {
    /// The part of `text` that framing keeps, which is its start unless the model's files say otherwise.
    pub fn excerpt(&self, text: &str, limit: usize) -> Result<Excerpt> {
        if !self.description.framing.cuts_start {
            return self.opening(text, None, limit);
        }
        self.widen(text, None, limit, |bytes| &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..])
    }

    /// The start of `text`. Control tokens that were escaped with `mark` are encoded as the text that they spell.
    pub fn opening(&self, text: &str, mark: Option<char>, limit: usize) -> Result<Excerpt> {
        self.widen(text, mark, limit, |bytes| &text[..text.floor_char_boundary(bytes)])
    }

    /// Encodes ever wider windows of `text`, until one has enough tokens. `window_of` gives the one of so many bytes.
    fn widen<'a>(
        &self,
        text: &'a str,
        mark: Option<char>,
        limit: usize,
        window_of: impl Fn(usize) -> &'a str,
    ) -> Result<Excerpt> {
        check_length(text)?;
        let mut bytes = FIRST_WINDOW_BYTES;
        loop {
            let window = window_of(bytes);
            let tokens = self.encode_escaped(window, mark)?;
            let unread_bytes = text.len() - window.len();
            if unread_bytes == 0 {
                return Ok(Excerpt { tokens, unread: 0 });
            }
            if tokens.len().saturating_sub(EDGE_TOKENS) >= limit {
                let tokens_per_byte = tokens.len() as f64 / window.len() as f64;
                return Ok(Excerpt { tokens, unread: (unread_bytes as f64 * tokens_per_byte) as usize });
            }
            bytes *= WINDOW_GROWTH;
        }
    }
}
