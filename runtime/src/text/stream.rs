//! Generated tokens as a stream of text.

use std::mem;

use super::Tokenizer;

/// Turns generated tokens into pieces of whole UTF-8, holding back what may begin a stop string.
pub(crate) struct TextStream {
    stops: Vec<String>,
    /// Nothing comes before the next byte, so a SentencePiece space there belongs to no text.
    at_start: bool,
    /// The first bytes of a character.
    unfinished: Vec<u8>,
    held: String,
    stopped: bool,
}

impl TextStream {
    /// `continues` is true when the tokens continue a raw prompt, so a SentencePiece leading space is kept.
    pub fn new(stops: &[String], continues: bool) -> Self {
        let stops = stops.iter().filter(|stop| !stop.is_empty()).cloned().collect();
        Self { stops, at_start: !continues, unfinished: Vec::new(), held: String::new(), stopped: false }
    }

    /// The text that `token` settles, which may be none. Control tokens and ids past the vocabulary have no text.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> String {
        if self.stopped {
            return String::new();
        }
        let mut bytes = mem::take(&mut self.unfinished);
        tokenizer.decode(token, &mut bytes);
        if !bytes.is_empty() && mem::take(&mut self.at_start) && tokenizer.adds_space() && bytes[0] == b' ' {
            bytes.remove(0);
        }
        self.unfinished = bytes.split_off(bytes.len() - unfinished_length(&bytes));
        self.held.push_str(&String::from_utf8_lossy(&bytes));
        self.release()
    }

    /// A stop string was met. It is not part of the output.
    pub fn stopped(&self) -> bool {
        self.stopped
    }

    /// The text held back. An unfinished character is dropped.
    pub fn finish(&mut self) -> String {
        self.unfinished.clear();
        mem::take(&mut self.held)
    }

    fn release(&mut self) -> String {
        let mut text = mem::take(&mut self.held);
        if let Some(start) = self.stops.iter().filter_map(|stop| text.find(stop)).min() {
            self.stopped = true;
            text.truncate(start);
        } else if let Some((start, _)) = text.char_indices().find(|&(start, _)| self.begins_stop(&text[start..])) {
            self.held = text.split_off(start);
        }
        text
    }

    fn begins_stop(&self, text: &str) -> bool {
        self.stops.iter().any(|stop| stop.starts_with(text))
    }
}

/// How many of the last bytes could still become a character.
fn unfinished_length(bytes: &[u8]) -> usize {
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    if str::from_utf8(tail).is_err_and(|cause| cause.error_len().is_none()) { tail.len() } else { 0 }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::text::fixtures::{byte_level, id, sentencepiece};

    /// One token a byte: each piece, then what `finish` gives.
    fn stream(bytes: &[u8], stops: &[&str]) -> (Vec<String>, bool) {
        let tokenizer = Tokenizer::from_gguf(&byte_level("gpt-2", &[])).unwrap();
        let mut stream = TextStream::new(&stops.iter().map(|&stop| stop.into()).collect::<Vec<_>>(), false);
        let mut pieces: Vec<_> = bytes.iter().map(|&byte| stream.push(&tokenizer, byte.into())).collect();
        pieces.push(stream.finish());
        (pieces, stream.stopped())
    }

    #[test]
    fn characters_come_whole_or_not_at_all() {
        assert_eq!(stream("é".as_bytes(), &[]).0, ["", "é", ""]);
        assert_eq!(stream(b"a\xe4\xb8", &[]).0, ["a", "", "", ""]);
        assert_eq!(stream(b"\xe4a\xff", &[]).0, ["", "\u{fffd}a", "\u{fffd}", ""]);
    }

    #[test]
    fn only_the_start_of_a_stop_string_is_held() {
        assert_eq!(stream(b"xaaca", &["ab", ""]).0, ["x", "", "a", "ac", "", "a"]);
    }

    #[test]
    fn a_leading_space_is_kept_only_after_a_raw_prompt() {
        let metadata = sentencepiece(&["▁a"]);
        let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
        for (continues, expected) in [(false, "a a"), (true, " a a")] {
            let mut stream = TextStream::new(&[], continues);
            let tokens = ["<s>", "▁a", "▁a"].map(|piece| id(&metadata, piece));
            assert_eq!(tokens.map(|token| stream.push(&tokenizer, token)).concat(), expected);
        }
        assert_eq!(stream(b" a", &[]).0.concat(), " a");
    }

    #[test]
    fn added_tokens_are_text_but_control_tokens_are_not() {
        let metadata = byte_level("gpt-2", &[]);
        let (tokenizer, mut stream) = (Tokenizer::from_gguf(&metadata).unwrap(), TextStream::new(&[], false));
        let tokens = [id(&metadata, "<|im_end|>"), u32::MAX, id(&metadata, "<think>")];
        assert_eq!(tokens.map(|token| stream.push(&tokenizer, token)), ["", "", "<think>"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn output_is_the_text_before_the_stop_string(text in "[aé中]{0,12}", stop in "[aé中]{1,3}") {
            let (pieces, stopped) = stream(text.as_bytes(), &[&stop]);
            prop_assert_eq!(pieces.concat(), text.split(&stop).next().unwrap());
            prop_assert_eq!(stopped, text.contains(&stop));
        }
    }
}
