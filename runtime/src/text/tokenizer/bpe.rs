//! Merges a word's characters into tokens, best pair first.

use std::{cmp::Reverse, collections::BinaryHeap};

use foldhash::{HashMap, HashMapExt};

use super::{alphabet, vocabulary::Vocabulary};

/// Which neighbours may join. The lowest rank joins first, and of equal ranks the leftmost.
pub enum Merges {
    /// Only the listed pairs may join. The key is the ids of the left and the right token.
    Listed(HashMap<(u32, u32), Merge>),
    /// As in SentencePiece, any two that together spell a token may join. This is each token's rank, by its id.
    ByToken(Vec<u32>),
}

#[derive(Clone, Copy)]
pub struct Merge {
    rank: u32,
    merged_id: u32,
}

impl Merges {
    /// A pair that names a missing token is passed over, since trimmed vocabularies keep their merges.
    pub fn listed<'a>(vocabulary: &Vocabulary, pairs: impl ExactSizeIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut merges = HashMap::with_capacity(pairs.len());
        let mut merged = String::new();
        for (rank, (left, right)) in (0..).zip(pairs) {
            merged.clear();
            merged.push_str(left);
            merged.push_str(right);
            if let Some(left_id) = vocabulary.id(left)
                && let Some(right_id) = vocabulary.id(right)
                && let Some(merged_id) = vocabulary.id(&merged)
            {
                merges.entry((left_id, right_id)).or_insert(Merge { rank, merged_id });
            }
        }
        Self::Listed(merges)
    }

    pub fn by_score(scores: &[f32]) -> Self {
        Self::ByToken(scores.iter().copied().map(rank_of_score).collect())
    }
}

/// A rank that falls as the score rises.
///
/// A float's bits grow with its magnitude, and the sign bit puts every negative float above the others. So the bits of
/// a negative score are in the right order already, and those of the others need to be reversed.
fn rank_of_score(score: f32) -> u32 {
    const MAGNITUDE_BITS: u32 = u32::MAX >> 1;
    if score < 0.0 {
        return score.to_bits();
    }
    // Adding 0 turns -0 into 0.
    (score + 0.0).to_bits() ^ MAGNITUDE_BITS
}

pub struct Bpe {
    pub merges: Merges,
    /// Whether a word that is a token already is taken whole, even if no merges lead to it.
    pub ignore_merges: bool,
    /// Whether a character that has no token is spelled in `<0x..>` tokens.
    pub byte_fallback: bool,
    /// The token for a character that cannot be spelled at all. Without one, the character is dropped.
    pub unknown: Option<u32>,
    /// Whether a run of unknown characters gives only one token.
    pub fuse_unknown: bool,
}

/// A part of the word, in a linked list. One that was merged into its left neighbour has no `next`.
#[derive(Clone, Copy)]
struct Symbol {
    /// `None` for a character that has no token.
    id: Option<u32>,
    /// `start..end` are its bytes in the word.
    start: u32,
    end: u32,
    /// The indices of its neighbours. Any index past the list's end means that there is none.
    previous: u32,
    next: u32,
}

const NO_SYMBOL: u32 = u32::MAX;

/// A possible merge. The order of the fields is the order of merging.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    rank: u32,
    /// The index of the left symbol.
    left: u32,
    /// Where the right symbol ended, which tells whether either symbol has changed since.
    end: u32,
    merged_id: u32,
}

impl Bpe {
    /// Appends the tokens of `word` to `ids`. The word's length must fit a `u32`.
    pub fn encode(&self, vocabulary: &Vocabulary, word: &str, ids: &mut Vec<u32>) {
        if self.ignore_merges
            && let Some(id) = vocabulary.text_id(word)
        {
            ids.push(id);
            return;
        }
        let mut symbols = self.characters(vocabulary, word);
        self.merge_all(vocabulary, word, &mut symbols);

        let mut index = 0;
        while let Some(symbol) = symbols.get(index as usize) {
            match symbol.id {
                Some(id) => ids.push(id),
                None => self.fall_back(vocabulary, &word[symbol.start as usize..symbol.end as usize], ids),
            }
            index = symbol.next;
        }
    }

    /// A symbol for each character that can be encoded.
    fn characters(&self, vocabulary: &Vocabulary, word: &str) -> Vec<Symbol> {
        let has_fallback = self.byte_fallback || self.unknown.is_some();
        let mut symbols = Vec::with_capacity(word.len());
        for (start, character) in word.char_indices() {
            let end = start + character.len_utf8();
            let id = vocabulary.text_id(&word[start..end]);
            if id.is_some() || has_fallback {
                let index = symbols.len() as u32;
                let previous = index.checked_sub(1).unwrap_or(NO_SYMBOL);
                symbols.push(Symbol { id, start: start as u32, end: end as u32, previous, next: index + 1 });
            }
        }
        symbols
    }

    /// Merges neighbours until no pair may join. A heap keeps the time at n log n, however long the word is.
    fn merge_all(&self, vocabulary: &Vocabulary, word: &str, symbols: &mut [Symbol]) {
        let candidate_at = |symbols: &[Symbol], left| self.candidate(vocabulary, word, symbols, left).map(Reverse);
        let indices = 0..symbols.len() as u32;
        let mut queue: BinaryHeap<_> = indices.filter_map(|left| candidate_at(symbols, left)).collect();
        while let Some(Reverse(candidate)) = queue.pop() {
            let left = symbols[candidate.left as usize];
            let Some(right) = symbols.get_mut(left.next as usize) else { continue };
            let is_outdated = right.end != candidate.end;
            if is_outdated {
                continue;
            }
            let next = right.next;
            right.next = NO_SYMBOL;
            symbols[candidate.left as usize] =
                Symbol { id: Some(candidate.merged_id), end: candidate.end, next, ..left };
            if let Some(next) = symbols.get_mut(next as usize) {
                next.previous = candidate.left;
            }
            queue.extend(candidate_at(symbols, left.previous));
            queue.extend(candidate_at(symbols, candidate.left));
        }
    }

    /// The merge of the symbol at `left` with its right neighbour, if both exist and may join.
    fn candidate(&self, vocabulary: &Vocabulary, word: &str, symbols: &[Symbol], left: u32) -> Option<Candidate> {
        let first = symbols.get(left as usize)?;
        let second = symbols.get(first.next as usize)?;
        let Merge { rank, merged_id } = match &self.merges {
            Merges::Listed(pairs) => *pairs.get(&(first.id?, second.id?))?,
            Merges::ByToken(ranks) => {
                let merged_id = vocabulary.id(&word[first.start as usize..second.end as usize])?;
                Merge { rank: *ranks.get(merged_id as usize)?, merged_id }
            }
        };
        if vocabulary.is_control(merged_id) {
            return None;
        }
        Some(Candidate { rank, left, end: second.end, merged_id })
    }

    /// Encodes a character that has no token, as its bytes or else as the unknown token.
    fn fall_back(&self, vocabulary: &Vocabulary, character: &str, ids: &mut Vec<u32>) {
        if self.byte_fallback {
            let byte_id = |byte| vocabulary.id(&alphabet::byte_piece(byte));
            if let Some(byte_ids) = character.bytes().map(byte_id).collect::<Option<Vec<_>>>() {
                ids.extend(byte_ids);
                return;
            }
        }
        let Some(unknown) = self.unknown else { return };
        let continues_a_run = self.fuse_unknown && ids.last() == Some(&unknown);
        if !continues_a_run {
            ids.push(unknown);
        }
    }
}
