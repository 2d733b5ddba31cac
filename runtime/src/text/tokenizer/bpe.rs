//! Merges a word's characters into tokens, best pair first.

use std::{cmp::Reverse, collections::BinaryHeap};

use foldhash::{HashMap, HashMapExt};

use super::{alphabet, vocabulary::Vocabulary};

/// Which neighbours may join. The lowest rank joins first, and of equal ranks the leftmost.
pub enum Merges {
    /// The rank and the result of each listed pair of tokens.
    Listed(HashMap<(u32, u32), (u32, u32)>),
    /// SentencePiece: any two that together spell a token, at that token's rank.
    ByToken(Vec<u32>),
}

impl Merges {
    /// A pair that names a missing token is passed over, since trimmed vocabularies keep their merges.
    pub fn listed<'a>(vocabulary: &Vocabulary, pairs: impl ExactSizeIterator<Item = (&'a str, &'a str)>) -> Self {
        let (mut merges, mut joined) = (HashMap::with_capacity(pairs.len()), String::new());
        for (rank, (left, right)) in (0..).zip(pairs) {
            joined.clear();
            joined.extend([left, right]);
            if let [Some(left), Some(right), Some(id)] = [left, right, &joined].map(|piece| vocabulary.id(piece)) {
                merges.entry((left, right)).or_insert((rank, id));
            }
        }
        Self::Listed(merges)
    }

    pub fn by_score(scores: &[f32]) -> Self {
        // A float's bits grow with its magnitude, and a negative one's lie above all others. Adding 0 turns -0 to 0.
        let rank = |score: f32| if score < 0.0 { score.to_bits() } else { i32::MAX as u32 ^ (score + 0.0).to_bits() };
        Self::ByToken(scores.iter().copied().map(rank).collect())
    }
}

pub struct Bpe {
    pub merges: Merges,
    /// A word that is a token already is taken whole, even if no merges lead to it.
    pub ignore_merges: bool,
    /// A character that has no token is spelled in `<0x..>` tokens.
    pub byte_fallback: bool,
    /// Failing that, it becomes this token, or is dropped.
    pub unknown: Option<u32>,
    /// A run of unknown characters gives one token.
    pub fuse_unknown: bool,
}

/// A part of the word, in a linked list. One that was merged into its left neighbour has no `next`.
#[derive(Clone, Copy)]
struct Symbol {
    id: Option<u32>,
    start: u32,
    end: u32,
    previous: u32,
    next: u32,
}

const NONE: u32 = u32::MAX;

/// A possible merge. The order of the fields is the order of merging.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    rank: u32,
    left: u32,
    /// Where the right symbol ended, which tells whether either has changed since.
    end: u32,
    id: u32,
}

impl Bpe {
    /// A heap keeps the time at n log n, however long the word. Its length must fit a `u32`.
    pub fn encode(&self, vocabulary: &Vocabulary, word: &str, ids: &mut Vec<u32>) {
        if self.ignore_merges
            && let Some(id) = vocabulary.text_id(word)
        {
            return ids.push(id);
        }
        let mut symbols = self.characters(vocabulary, word);
        let candidate = |symbols: &[Symbol], left| self.candidate(vocabulary, word, symbols, left).map(Reverse);
        let mut queue: BinaryHeap<_> = (0..symbols.len() as u32).filter_map(|left| candidate(&symbols, left)).collect();
        while let Some(Reverse(Candidate { left, end, id, .. })) = queue.pop() {
            let symbol = symbols[left as usize];
            let Some(right) = symbols.get_mut(symbol.next as usize).filter(|right| right.end == end) else { continue };
            let next = std::mem::replace(&mut right.next, NONE);
            symbols[left as usize] = Symbol { id: Some(id), end, next, ..symbol };
            if let Some(next) = symbols.get_mut(next as usize) {
                next.previous = left;
            }
            queue.extend(candidate(&symbols, symbol.previous));
            queue.extend(candidate(&symbols, left));
        }
        for symbol in std::iter::successors(symbols.first(), |symbol| symbols.get(symbol.next as usize)) {
            match symbol.id {
                Some(id) => ids.push(id),
                None => self.fall_back(vocabulary, &word[symbol.start as usize..symbol.end as usize], ids),
            }
        }
    }

    fn characters(&self, vocabulary: &Vocabulary, word: &str) -> Vec<Symbol> {
        let mut symbols = Vec::with_capacity(word.len());
        for (start, character) in word.char_indices() {
            let (end, index) = (start + character.len_utf8(), symbols.len() as u32);
            let id = vocabulary.text_id(&word[start..end]);
            if id.is_some() || self.byte_fallback || self.unknown.is_some() {
                let previous = index.checked_sub(1).unwrap_or(NONE);
                symbols.push(Symbol { id, start: start as u32, end: end as u32, previous, next: index + 1 });
            }
        }
        symbols
    }

    fn candidate(&self, vocabulary: &Vocabulary, word: &str, symbols: &[Symbol], left: u32) -> Option<Candidate> {
        let first = symbols.get(left as usize)?;
        let second = symbols.get(first.next as usize)?;
        let (rank, id) = match &self.merges {
            Merges::Listed(pairs) => *pairs.get(&(first.id?, second.id?))?,
            Merges::ByToken(ranks) => {
                let id = vocabulary.id(&word[first.start as usize..second.end as usize])?;
                (*ranks.get(id as usize)?, id)
            }
        };
        (!vocabulary.is_control(id)).then_some(Candidate { rank, left, end: second.end, id })
    }

    fn fall_back(&self, vocabulary: &Vocabulary, character: &str, ids: &mut Vec<u32>) {
        let bytes = character.bytes().map(|byte| vocabulary.id(&alphabet::byte_piece(byte)));
        match bytes.collect::<Option<Vec<_>>>() {
            Some(bytes) if self.byte_fallback => ids.extend(bytes),
            _ if self.fuse_unknown && ids.last() == self.unknown.as_ref() => {}
            _ => ids.extend(self.unknown),
        }
    }
}
