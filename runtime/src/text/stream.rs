//! Generated tokens as a stream of text.

use std::mem;

use super::{ReplyForm, Tokenizer};

/// Turns generated tokens into pieces of whole UTF-8. A character that is left unfinished is never returned.
pub(crate) struct TextStream {
    /// Whether the next byte is the first, where a space is one that SentencePiece added and not part of the text.
    at_start: bool,
    /// The first bytes of a character whose other bytes have yet to come.
    unfinished: Vec<u8>,
    /// The form whose control tokens have text.
    form: ReplyForm,
}

impl TextStream {
    /// With `keeps_space`, as after a raw prompt, SentencePiece's leading space stays in the text.
    pub fn new(keeps_space: bool) -> Self {
        Self { at_start: !keeps_space, unfinished: Vec::new(), form: ReplyForm::PLAIN }
    }

    /// Spells out the control tokens that are markers of `form`, so that a splitter can find them.
    pub fn with_markers_of(self, form: ReplyForm) -> Self {
        Self { form, ..self }
    }

    /// Takes a token, and returns the characters that are now complete. There may be none.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> String {
        let mut bytes = mem::take(&mut self.unfinished);
        bytes.extend(self.form.token_text(tokenizer, token));
        if self.at_start && !bytes.is_empty() {
            self.at_start = false;
            if tokenizer.adds_space() && bytes[0] == b' ' {
                bytes.remove(0);
            }
        }
        self.unfinished = bytes.split_off(bytes.len() - unfinished_length(&bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// How many of the last bytes could still become a character.
fn unfinished_length(bytes: &[u8]) -> usize {
    let Some(last_chunk) = bytes.utf8_chunks().last() else { return 0 };
    let tail = last_chunk.invalid();
    // An error without a length means that the input ended in the middle of a character.
    let is_cut_short = str::from_utf8(tail).is_err_and(|cause| cause.error_len().is_none());
    if is_cut_short { tail.len() } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::fixtures::{byte_level, id, sentencepiece};

    /// The output for each of `bytes`, which are pushed as one token each.
    fn stream(bytes: &[u8]) -> Vec<String> {
        let tokenizer = Tokenizer::from_gguf(&byte_level("gpt-2", &[])).unwrap();
        let mut stream = TextStream::new(false);
        bytes.iter().map(|&byte| stream.push(&tokenizer, byte.into())).collect()
    }

    #[test]
    fn characters_come_whole_or_not_at_all() {
        assert_eq!(stream("é".as_bytes()), ["", "é"]);
        assert_eq!(stream(b"a\xe4\xb8"), ["a", "", ""]);
        assert_eq!(stream(b"\xe4a\xff"), ["", "\u{fffd}a", "\u{fffd}"]);
    }

    #[test]
    fn a_leading_space_is_kept_only_after_a_raw_prompt() {
        let metadata = sentencepiece(&["▁a"]);
        let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
        for (keeps_space, expected) in [(false, "a a"), (true, " a a")] {
            let mut stream = TextStream::new(keeps_space);
            let tokens = ["<s>", "▁a", "▁a"].map(|piece| id(&metadata, piece));
            assert_eq!(tokens.map(|token| stream.push(&tokenizer, token)).concat(), expected);
        }
        assert_eq!(stream(b" a").concat(), " a");
    }

    #[test]
    fn added_tokens_are_text_but_control_tokens_are_not() {
        let metadata = byte_level("gpt-2", &[]);
        let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
        let mut stream = TextStream::new(false);
        let tokens = [id(&metadata, "<|im_end|>"), u32::MAX, id(&metadata, "<think>")];
        assert_eq!(tokens.map(|token| stream.push(&tokenizer, token)), ["", "", "<think>"]);
    }
}
