//! What only the tokenizers of embedders and rerankers need: WordPiece, Unigram, their normalisers, and framing.

mod charsmap;
mod class;
mod excerpt;
mod frame;
pub(super) mod gguf;
pub(super) mod json;
mod normalized_tokens;
mod normalizer;
mod stages;
#[cfg(test)]
mod tests;
mod trie;
mod unigram;
mod wordpiece;
mod words;

pub(super) use class::Class;
pub(crate) use excerpt::Excerpt;
pub(crate) use frame::Framed;
pub(super) use frame::Framing;
pub(super) use normalized_tokens::NormalizedTokens;
pub(super) use normalizer::Normalizer;
pub(super) use unigram::Unigram;
pub(super) use wordpiece::WordPiece;
pub(super) use words::Words;

use self::frame::PairLayout;
use super::{Description, Tokenizer, model::Model, rule::TextRule};
use crate::Result;

impl Description {
    /// Puts texts between `cls` and `sep`, and pairs as `layout` says.
    fn enclose(&mut self, cls: u32, sep: u32, layout: fn(u32, u32) -> PairLayout) {
        self.prefix = vec![cls];
        self.suffix = vec![sep];
        self.framing.pair = Some(layout(cls, sep));
    }

    /// Whether this is WordPiece, Unigram or RoBERTa's BPE, which no model that chats has.
    pub(super) fn is_only_for_encoders(&self) -> bool {
        match (&self.model, &*self.prefix, &*self.suffix) {
            (Model::Bpe(_), &[cls], &[sep]) => self.framing.pair == Some(PairLayout::roberta(cls, sep)),
            (Model::Bpe(_), ..) => false,
            _ => true,
        }
    }
}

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
