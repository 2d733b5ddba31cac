//! What only the tokenizers of embedders and rerankers need: WordPiece, Unigram, their normalisers, and framing.

mod charsmap;
mod class;
mod frame;
pub(super) mod gguf;
pub(super) mod json;
mod normalized_tokens;
mod normalizer;
mod stages;
mod trie;
mod unigram;
mod wordpiece;
mod words;

pub(super) use class::Class;
pub(crate) use frame::Framed;
pub(super) use frame::Framing;
pub(super) use normalized_tokens::NormalizedTokens;
pub(super) use normalizer::Normalizer;
pub(super) use unigram::Unigram;
pub(super) use wordpiece::WordPiece;
pub(super) use words::Words;

use super::{Tokenizer, rule::TextRule};
use crate::Result;

impl Tokenizer {
    /// The token that is spelled `piece` in the vocabulary.
    pub fn token_id(&self, piece: &str) -> Option<u32> {
        self.description.vocabulary.id(piece)
    }

    /// Lowercases all text before the tokenizer's own normalisers, as `do_lower_case` in sentence-transformers does.
    pub fn lower_case(&mut self) -> Result<()> {
        self.description.rules.insert(0, TextRule::Normalize(Normalizer::Lowercase));
        self.normalized = NormalizedTokens::new(&self.description)?;
        Ok(())
    }
}
