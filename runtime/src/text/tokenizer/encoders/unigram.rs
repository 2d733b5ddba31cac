//! SentencePiece's Unigram model, which cuts a word into the tokens whose scores have the highest sum.

use super::trie::{Node, Trie};
use crate::{
    Result,
    error::ensure,
    text::tokenizer::{
        alphabet,
        vocabulary::{TokenKind, Vocabulary},
    },
};

/// How far an unknown character scores below the worst token.
const UNKNOWN_PENALTY: f64 = 10.0;

pub struct Unigram {
    trie: Trie,
    /// By id.
    scores: Vec<f64>,
    unknown: u32,
    unknown_score: f64,
    /// The token of each byte, if unknown characters are spelled in `<0x..>` tokens.
    byte_tokens: Option<Vec<u32>>,
}

/// The best way to cut a word up to some byte: its score, and its last token.
#[derive(Clone, Copy, Default)]
struct Path {
    score: f64,
    token: u32,
    /// The bytes of that token. It is 0 while no way is known.
    length: u32,
}

impl Unigram {
    /// `scores` has one for each normal token of `vocabulary`.
    pub fn new(vocabulary: &Vocabulary, scores: Vec<f64>, unknown: u32, byte_fallback: bool) -> Result<Self> {
        let is_listed = vocabulary.get(unknown).is_some();
        ensure!(is_listed, InvalidModel, "the unknown token {unknown} is not in the vocabulary");
        let used = vocabulary.iter().zip(&scores).filter(|((_, token), _)| token.kind != TokenKind::Unused);
        let worst_score = used.map(|(_, &score)| score).fold(f64::INFINITY, f64::min);
        Ok(Self {
            trie: Trie::new(vocabulary)?,
            scores,
            unknown,
            unknown_score: worst_score - UNKNOWN_PENALTY,
            byte_tokens: if byte_fallback { byte_tokens(vocabulary) } else { None },
        })
    }

    /// Appends the tokens of `word` to `ids`. A run of unknown characters gives only one token.
    pub fn encode(&self, word: &str, ids: &mut Vec<u32>) {
        let paths = self.best_paths(word);
        let word_start = ids.len();
        // The best path is known from its end, so its tokens come in reverse.
        let mut end = word.len();
        while end > 0 {
            let Path { token, length, .. } = paths[end];
            let start = end - length as usize;
            if token != self.unknown {
                ids.push(token);
            } else if let Some(byte_tokens) = &self.byte_tokens {
                ids.extend(word[start..end].bytes().rev().map(|byte| byte_tokens[usize::from(byte)]));
            } else if ids[word_start..].last() != Some(&token) {
                ids.push(token);
            }
            end = start;
        }
        ids[word_start..].reverse();
    }

    /// The best path to each byte of `word` at which a character ends. Of equal paths, the longest last token wins.
    fn best_paths(&self, word: &str) -> Vec<Path> {
        let mut paths = vec![Path::default(); word.len() + 1];
        for (start, character) in word.char_indices() {
            let score_so_far = paths[start].score;
            let mut offer = |token: u32, length: usize, token_score: f64| {
                let score = score_so_far + token_score;
                let best = &mut paths[start + length];
                if best.length == 0 || score > best.score {
                    *best = Path { score, token, length: length as u32 };
                }
            };
            let mut has_own_token = false;
            for (token, length) in self.trie.matches(Node::ROOT, &word[start..]) {
                offer(token, length, self.scores[token as usize]);
                has_own_token |= length == character.len_utf8();
            }
            if !has_own_token {
                offer(self.unknown, character.len_utf8(), self.unknown_score);
            }
        }
        paths
    }
}

fn byte_tokens(vocabulary: &Vocabulary) -> Option<Vec<u32>> {
    (0..=u8::MAX).map(|byte| vocabulary.id(&alphabet::byte_piece(byte))).collect()
}
