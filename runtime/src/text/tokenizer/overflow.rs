//! Refuses a text that is far past the context, without tokenizing all of it.

use super::{Fragment, Tokenizer};
use crate::{Error, Overflow, Result};

/// A text of up to this many bytes is left to be tokenized whole, so that its refusal can give an exact count.
const EXACT_BYTES: usize = 256 << 10;
/// A longer text is counted in windows of this size. That bounds the memory even if all of it is one word.
const WINDOW_BYTES: usize = 64 << 10;
/// The ends of a window may break a word into more tokens, so this many are not counted.
const EDGE_TOKENS: usize = 64;

impl Tokenizer {
    /// Fails as soon as the start of `text` has more tokens than `context`. A text that passes may still not fit.
    ///
    /// Control tokens that were escaped with `mark` count as the text that they spell.
    pub fn refuse_overflow(&self, text: &str, mark: Option<char>, context: usize) -> Result<()> {
        if text.len() <= EXACT_BYTES.max(context) {
            return Ok(());
        }
        let mut counted = 0;
        let mut read_bytes = 0;
        let mut unread_bytes = 0;
        // Added tokens are found in the whole text, since one may swallow any amount of white space.
        self.added.for_each_fragment(text, mark, &mut |fragment| match fragment {
            Fragment::Token(_) => counted += usize::from(counted <= context),
            Fragment::Text { text: mut rest, is_first } => {
                let uncounted = if rest.len() > WINDOW_BYTES { EDGE_TOKENS } else { 0 };
                while !rest.is_empty() && counted <= context {
                    let (window, after) = rest.split_at(rest.floor_char_boundary(WINDOW_BYTES));
                    let mut ids = Vec::new();
                    self.encode_plain(&window.replace(mark.as_slice(), ""), is_first, &mut ids);
                    counted += ids.len().saturating_sub(uncounted);
                    read_bytes += window.len();
                    rest = after;
                }
                unread_bytes += rest.len();
            }
        });
        if counted > context {
            let message = format!("the prompt has at least {counted} tokens, but the context holds {context}");
            let likely_unread = (counted as f64 * unread_bytes as f64 / read_bytes.max(1) as f64) as usize;
            let tokens = counted.saturating_add(likely_unread);
            return Err(Error::past_context(message, Overflow { tokens, limit: context }));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::fixtures::{byte_level, sentencepiece};

    fn tokenizers() -> [Tokenizer; 2] {
        let merging = byte_level("qwen2", &["a a", "aa aa", "aaaa aaaa", "Ġ a"]);
        let unsplit = sentencepiece(&["aa", "aaaa", "▁a", "▁", "a"]);
        [merging, unsplit].map(|metadata| Tokenizer::from_gguf(&metadata).unwrap())
    }

    #[test]
    fn a_huge_text_is_refused_by_its_first_window_even_if_it_is_one_word() {
        for tokenizer in tokenizers() {
            for unit in ["a", "a ", "中", "<s>"] {
                let error = tokenizer.refuse_overflow(&unit.repeat(4 << 20), None, 4096).unwrap_err();
                let counted: usize = error.to_string().split(' ').find_map(|word| word.parse().ok()).unwrap();
                assert!(error.is_context_full() && (4097..=WINDOW_BYTES).contains(&counted), "{error}");
            }
        }
    }

    #[test]
    fn the_length_of_a_huge_text_is_estimated_from_its_start() {
        let text = "aaaa a ".repeat(EXACT_BYTES / 6);
        for tokenizer in tokenizers() {
            let length = tokenizer.encode(&text, false).unwrap().len();
            let overflow = tokenizer.refuse_overflow(&text, None, 4096).unwrap_err().overflow().unwrap();
            assert!(overflow.tokens.abs_diff(length) < length / 100, "{overflow:?} for {length}");
            assert_eq!(overflow.limit, 4096);
        }
    }

    #[test]
    fn a_text_that_just_fits_passes_wherever_the_windows_end() {
        for tokenizer in tokenizers() {
            // Each window ends inside a word or a control token, which then takes more tokens.
            for unit in ["aaaaaaaaa", "<s>aaaa"] {
                let text = format!("中{}", unit.repeat(EXACT_BYTES / unit.len() + 1));
                let length = tokenizer.encode(&text, false).unwrap().len();
                assert!(tokenizer.refuse_overflow(&text, None, length).is_ok());
                assert!(tokenizer.refuse_overflow(&text, None, length * 9 / 10).is_err());
            }
        }
    }
}
