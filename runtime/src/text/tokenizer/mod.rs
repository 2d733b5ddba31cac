//! The tokenizer. Both file formats load into one pipeline: added tokens, steps, then merges.

mod added;
pub(super) mod alphabet;
mod bpe;
mod gguf;
mod json;
mod split;
mod stages;
mod step;
#[cfg(test)]
mod tests;
mod vocabulary;

use added::{AddedTokens, Fragment};
use bpe::Bpe;
use step::Step;
use vocabulary::{Kind, Vocabulary};

use super::splitter::MARKERS;
use crate::{Result, error::ensure};

/// Keeps offsets inside a `u32`, even after normalising has lengthened the text.
const MAX_TEXT_BYTES: usize = 128 << 20;

/// These end a turn wherever they exist. Some converters forget to mark them as control tokens.
const END_MARKERS: [&str; 11] = [
    "<|im_end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|end|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<turn|>",
    "<｜end▁of▁sentence｜>",
];
/// These do so only as control tokens: in Gemma and Qwen, `</s>` is an HTML tag.
const AMBIGUOUS_END_MARKERS: [&str; 5] = ["</s>", "<eos>", "<EOT>", "[EOT]", "[EOS]"];

/// A tokenizer as a file describes it.
struct Description {
    vocabulary: Vocabulary,
    steps: Vec<Step>,
    /// Words are spelled in GPT-2's alphabet. Otherwise they are SentencePiece's.
    byte_level: bool,
    bpe: Bpe,
    /// What the model wants before and after a text.
    prefix: Vec<u32>,
    suffix: Vec<u32>,
    end_tokens: Vec<u32>,
}

pub(crate) struct Tokenizer {
    model: Description,
    added: AddedTokens,
}

impl Tokenizer {
    fn new(mut model: Description) -> Result<Self> {
        let Description { vocabulary, end_tokens, .. } = &mut model;
        for marker in END_MARKERS {
            if let Some(id) = vocabulary.id(marker) {
                vocabulary.make_control(id);
                end_tokens.push(id);
            }
        }
        let ambiguous = AMBIGUOUS_END_MARKERS.iter().filter_map(|marker| vocabulary.id(marker));
        end_tokens.extend(ambiguous.filter(|&id| vocabulary.is_control(id)));
        end_tokens.sort_unstable();
        end_tokens.dedup();
        Ok(Self { added: AddedTokens::new(vocabulary)?, model })
    }

    /// Control tokens spelled in `text` are parsed. `add_special` adds the BOS and EOS that the model asks for,
    /// never doubling a BOS that the text starts with.
    pub fn encode(&self, text: &str, add_special: bool) -> Result<Vec<u32>> {
        let mut ids = self.encode_escaped(text, None)?;
        if add_special {
            self.add_bos(&mut ids);
            ids.extend(&self.model.suffix);
        }
        Ok(ids)
    }

    /// Tokens that the tokenizer's own files mark as ending a turn or a text, in ascending order.
    pub fn end_tokens(&self) -> &[u32] {
        &self.model.end_tokens
    }

    /// Breaks up the control tokens in `text` with `mark`, a character that it does not hold.
    pub(super) fn escape(&self, text: &str, mark: char) -> String {
        self.added.escape(text, mark)
    }

    /// Control tokens that were escaped with `mark` are encoded as the text that they spell.
    pub(super) fn encode_escaped(&self, text: &str, mark: Option<char>) -> Result<Vec<u32>> {
        ensure!(text.len() <= MAX_TEXT_BYTES, InvalidInput, "the text is too long to tokenize: {} bytes", text.len());
        let mut ids = Vec::new();
        for fragment in self.added.split(text, mark) {
            match fragment {
                Fragment::Token(id) => ids.push(id),
                Fragment::Text { text, is_first } => {
                    self.encode_plain(&text.replace(mark.as_slice(), ""), is_first, &mut ids);
                }
            }
        }
        Ok(ids)
    }

    fn encode_plain(&self, text: &str, is_first: bool, ids: &mut Vec<u32>) {
        let Description { vocabulary, steps, byte_level, bpe, .. } = &self.model;
        let mut letters = String::new();
        step::for_each_word(steps, text, is_first, &mut |word| {
            if *byte_level {
                letters.clear();
                letters.extend(word.bytes().map(alphabet::letter));
            }
            bpe.encode(vocabulary, if *byte_level { &letters } else { word }, ids);
        });
    }

    /// Starts `ids` with the BOS that the model asks for, unless it is there already.
    pub(super) fn add_bos(&self, ids: &mut Vec<u32>) {
        if !ids.starts_with(&self.model.prefix) {
            ids.splice(..0, self.model.prefix.iter().copied());
        }
    }

    /// The text of a token, which need not be whole characters. Control tokens and ids past the vocabulary have none.
    pub fn bytes(&self, id: u32) -> Vec<u8> {
        let Some(token) = self.model.vocabulary.get(id) else { return Vec::new() };
        let piece = &*token.piece;
        match (token.kind, self.model.byte_level) {
            (Kind::Control, _) if MARKERS.contains(&piece) => piece.into(),
            (Kind::Control | Kind::Unused, _) => Vec::new(),
            (Kind::Added, true) => piece.into(),
            (Kind::Normal, true) => {
                piece.chars().map(alphabet::byte_of_letter).collect::<Option<_>>().unwrap_or_else(|| piece.into())
            }
            (_, false) => match alphabet::byte_of_piece(piece) {
                Some(byte) => vec![byte],
                None => piece.replace(alphabet::SPACE_MARK, " ").into(),
            },
        }
    }

    /// Whether this is SentencePiece that puts a space before a text, which decoding should take off again.
    pub(super) fn adds_space(&self) -> bool {
        let prepends = |step: &Step| matches!(step, Step::Prepend(_) | Step::StartWith { .. });
        !self.model.byte_level && self.model.steps.iter().any(prepends)
    }
}
