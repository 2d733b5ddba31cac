//! The tokenizer. Both file formats load into one pipeline: find the added tokens, apply the text rules to
//! the rest, and let the model encode each word.

mod added;
pub(super) mod alphabet;
mod bpe;
#[cfg(feature = "encoders")]
mod encoders;
mod gguf;
mod json;
mod markers;
mod model;
mod named_split;
mod nfc;
mod overflow;
mod patterns;
mod rule;
mod spelling;
mod split;
mod stages;
#[cfg(test)]
mod tests;
mod vocabulary;

use added::{AddedTokens, Fragment};
#[cfg(feature = "encoders")]
pub(crate) use encoders::{Excerpt, Framed};
use model::Model;
use rule::TextRule;
use vocabulary::{TokenKind, Vocabulary};

use super::{forms::table::COMMON_TAGS, special_tokens::SpecialTokens};
use crate::{Result, error::ensure};

/// Keeps offsets inside a `u32`, even after normalising has lengthened the text.
const MAX_TEXT_BYTES: usize = 128 << 20;

fn check_length(text: &str) -> Result<()> {
    ensure!(text.len() <= MAX_TEXT_BYTES, InvalidInput, "the text is too long to tokenize: {} bytes", text.len());
    Ok(())
}

/// A tokenizer as a file describes it.
struct Description {
    vocabulary: Vocabulary,
    rules: Vec<TextRule>,
    /// Whether tokens are spelled in GPT-2's alphabet of bytes. Otherwise the model says how.
    byte_level: bool,
    model: Model,
    /// The tokens that the model wants before a text, usually BOS.
    prefix: Vec<u32>,
    /// The tokens that the model wants after a text, usually none.
    suffix: Vec<u32>,
    end_tokens: Vec<u32>,
    special: SpecialTokens,
    #[cfg(feature = "encoders")]
    framing: encoders::Framing,
}

impl Description {
    /// A tokenizer that adds no tokens to a text.
    fn new(vocabulary: Vocabulary, rules: Vec<TextRule>, model: Model) -> Self {
        Self {
            vocabulary,
            byte_level: rules.iter().any(|rule| matches!(rule, TextRule::SpellBytes)),
            rules,
            model,
            prefix: Vec::new(),
            suffix: Vec::new(),
            end_tokens: Vec::new(),
            special: SpecialTokens::new(),
            #[cfg(feature = "encoders")]
            framing: encoders::Framing::default(),
        }
    }
}

pub(crate) struct Tokenizer {
    description: Description,
    added: AddedTokens,
    #[cfg(feature = "encoders")]
    normalized: Option<encoders::NormalizedTokens>,
}

impl Tokenizer {
    fn new(mut description: Description) -> Result<Self> {
        description.add_known_markers();
        Ok(Self {
            added: AddedTokens::new(&description.vocabulary)?,
            #[cfg(feature = "encoders")]
            normalized: encoders::NormalizedTokens::new(&description)?,
            description,
        })
    }

    /// Control tokens spelled in `text` are parsed. `add_special` adds the BOS and EOS that the model asks for,
    /// never doubling a BOS that the text starts with.
    pub fn encode(&self, text: &str, add_special: bool) -> Result<Vec<u32>> {
        let ids = self.encode_escaped(text, None)?;
        Ok(if add_special { self.with_special(ids) } else { ids })
    }

    fn with_special(&self, mut ids: Vec<u32>) -> Vec<u32> {
        self.add_bos(&mut ids);
        ids.extend(&self.description.suffix);
        ids
    }

    /// Tokens that the tokenizer's own files mark as ending a turn or a text, in ascending order.
    pub fn end_tokens(&self) -> &[u32] {
        &self.description.end_tokens
    }

    /// Breaks up the control tokens in `text` with `mark`, a character that it does not hold.
    pub(super) fn escape(&self, text: &str, mark: char) -> String {
        self.added.escape(text, mark)
    }

    /// Control tokens that were escaped with `mark` are encoded as the text that they spell.
    pub(super) fn encode_escaped(&self, text: &str, mark: Option<char>) -> Result<Vec<u32>> {
        check_length(text)?;
        let mut ids = Vec::new();
        for fragment in self.added.split(text, mark) {
            match fragment {
                Fragment::Token(id) => ids.push(id),
                Fragment::Text { text, is_first } => {
                    let unmarked = text.replace(mark.as_slice(), "");
                    self.encode_plain(&unmarked, is_first, &mut ids);
                }
            }
        }
        Ok(ids)
    }

    /// Appends the tokens of a text that has no added tokens. `is_first` says that it begins the input.
    fn encode_plain(&self, text: &str, is_first: bool, ids: &mut Vec<u32>) {
        #[cfg(feature = "encoders")]
        if let Some(normalized) = &self.normalized {
            return normalized.encode(&self.description, text, is_first, ids);
        }
        let Description { vocabulary, rules, model, .. } = &self.description;
        rule::for_each_word(rules, text, is_first, &mut |word| model.encode(vocabulary, word, ids));
    }

    /// Starts `ids` with the BOS that the model asks for, unless it is there already.
    pub(super) fn add_bos(&self, ids: &mut Vec<u32>) {
        if !ids.starts_with(&self.description.prefix) {
            ids.splice(..0, self.description.prefix.iter().copied());
        }
    }

    /// The text of a token, which need not be whole characters. Control tokens and ids past the vocabulary have none.
    pub fn bytes(&self, id: u32) -> Vec<u8> {
        let Some(token) = self.description.vocabulary.get(id) else { return Vec::new() };
        let piece = &*token.piece;
        match token.kind {
            TokenKind::Control if COMMON_TAGS.contains(&piece) => piece.into(),
            TokenKind::Control | TokenKind::Unused => Vec::new(),
            _ if !self.description.byte_level => self.description.model.decode(piece),
            TokenKind::Added => piece.into(),
            TokenKind::Normal => alphabet::decode_byte_level(piece),
        }
    }

    /// How a token is spelled, if it is a control token.
    pub(super) fn control_piece(&self, id: u32) -> Option<&str> {
        let token = self.description.vocabulary.get(id)?;
        (token.kind == TokenKind::Control).then_some(&token.piece)
    }

    /// Whether a text's first token has a space before it, as in SentencePiece, which decoding should remove.
    pub(super) fn adds_space(&self) -> bool {
        #[cfg(feature = "encoders")]
        if matches!(self.description.model, Model::WordPiece(_)) {
            return true;
        }
        let prepends = |rule: &TextRule| matches!(rule, TextRule::Prepend(_) | TextRule::StartWith { .. });
        !self.description.byte_level && self.description.rules.iter().any(prepends)
    }
}
