//! BERT's model, which takes the longest token that fits, from the left.

use super::trie::{Node, Trie};
use crate::{Result, text::tokenizer::vocabulary::Vocabulary};

/// What BERT puts before a token that continues a word.
pub const BERT_CONTINUATION: &str = "##";
/// BERT's limit on the characters of a word.
pub const BERT_LONGEST_WORD: usize = 100;
/// Tokens that start like this are decoded with no space before them, as `tokenizers` decodes them.
const CLOSE_FOLLOWERS: [&str; 9] = [".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"];

pub struct WordPiece {
    trie: Trie,
    /// What comes before the spelling of a token that continues a word.
    continuation: String,
    /// Where those tokens are in the trie.
    continuing_node: Option<Node>,
    unknown: u32,
    /// A word of more characters is unknown.
    longest_word: usize,
}

impl WordPiece {
    pub fn new(vocabulary: &Vocabulary, continuation: &str, unknown: u32, longest_word: usize) -> Result<Self> {
        let trie = Trie::new(vocabulary)?;
        let continuing_node = trie.node(continuation);
        Ok(Self { trie, continuation: continuation.to_owned(), continuing_node, unknown, longest_word })
    }

    /// Appends the tokens of `word` to `ids`. If any part of it has no token, the whole word is unknown.
    pub fn encode(&self, word: &str, ids: &mut Vec<u32>) {
        let word_start = ids.len();
        let is_too_long = word.len() > self.longest_word && word.chars().count() > self.longest_word;
        if is_too_long || self.spell(word, ids).is_none() {
            ids.truncate(word_start);
            ids.push(self.unknown);
        }
    }

    /// Appends tokens until the word ends, or gives `None` where none fits.
    fn spell(&self, word: &str, ids: &mut Vec<u32>) -> Option<()> {
        let mut rest = word;
        while !rest.is_empty() {
            let node = if rest.len() == word.len() { Node::ROOT } else { self.continuing_node? };
            let (id, length) = self.trie.matches(node, rest).last()?;
            ids.push(id);
            rest = &rest[length..];
        }
        Some(())
    }

    /// The text of a token, with a space before it if it starts a word.
    pub fn decode(&self, piece: &str) -> String {
        match piece.strip_prefix(&self.continuation) {
            Some(rest) => rest.to_owned(),
            None if CLOSE_FOLLOWERS.iter().any(|follower| piece.starts_with(follower)) => piece.to_owned(),
            None => format!(" {piece}"),
        }
    }
}
