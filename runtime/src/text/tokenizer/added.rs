//! Finds the added and control tokens that a text spells out.

use aho_corasick::{Input, MatchKind, automaton::Automaton, nfa::contiguous::NFA};

use super::vocabulary::{TokenInfo, TokenKind, Vocabulary};
use crate::{Result, error::error};

/// A stretch of the input.
pub enum Fragment<'a> {
    /// An added token, by its id.
    Token(u32),
    /// The text between added tokens. `is_first` says that it begins the input.
    Text { text: &'a str, is_first: bool },
}

pub struct AddedTokens {
    /// Its searches fail only for options that are not used here.
    finder: NFA,
    /// Each token with its id, in the order of the finder's patterns.
    tokens: Vec<(u32, TokenInfo)>,
}

impl AddedTokens {
    /// The tokens of `vocabulary` that are looked for in the input.
    pub fn new(vocabulary: &Vocabulary) -> Result<Self> {
        let mut tokens = Vec::new();
        for (id, token) in vocabulary.iter() {
            let is_added = matches!(token.kind, TokenKind::Added | TokenKind::Control);
            if is_added && !token.is_normalized && !token.piece.is_empty() {
                tokens.push((id, token.clone()));
            }
        }
        Self::of(tokens)
    }

    /// No piece may be empty.
    pub fn of(tokens: Vec<(u32, TokenInfo)>) -> Result<Self> {
        let finder = NFA::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(tokens.iter().map(|(_, token)| token.piece.as_bytes()))
            .map_err(|cause| error!(InvalidModel, "the added tokens are too large: {cause}").with_source(cause))?;
        Ok(Self { finder, tokens })
    }

    /// Cuts `text` at its added tokens, except those that [`Self::escape`] has marked with `mark`.
    pub fn split<'a>(&self, text: &'a str, mark: Option<char>) -> Vec<Fragment<'a>> {
        let mut fragments = Vec::new();
        self.for_each_fragment(text, mark, &mut |fragment| fragments.push(fragment));
        fragments
    }

    /// As [`Self::split`], but it keeps no list.
    pub fn for_each_fragment<'a>(&self, text: &'a str, mark: Option<char>, take: &mut dyn FnMut(Fragment<'a>)) {
        let mut start = 0;
        for found in self.finder.try_find_iter(Input::new(text)).into_iter().flatten() {
            let (id, token) = &self.tokens[found.pattern()];
            let mut after = &text[found.end()..];
            // The previous token may have stripped the white space in which this one starts.
            let is_stripped = found.start() < start;
            // A token of one character has its mark after it, not inside it.
            let is_escaped = mark.is_some_and(|mark| after.starts_with(mark));
            if is_stripped || is_escaped {
                continue;
            }
            let mut before = &text[start..found.start()];
            if token.strips_left {
                before = before.trim_end();
            }
            if token.strips_right {
                after = after.trim_start();
            }
            take(Fragment::Text { text: before, is_first: start == 0 });
            take(Fragment::Token(*id));
            start = text.len() - after.len();
        }
        take(Fragment::Text { text: &text[start..], is_first: start == 0 });
    }

    /// Puts `mark` after the first character of every control token in `text`, even where tokens overlap.
    pub fn escape(&self, text: &str, mark: char) -> String {
        let mut escaped = String::with_capacity(text.len());
        let mut start = 0;
        while let Ok(Some(found)) = self.finder.try_find(&Input::new(text).range(start..)) {
            let (_, token) = &self.tokens[found.pattern()];
            let after_first_character = text.ceil_char_boundary(found.start() + 1);
            escaped.push_str(&text[start..after_first_character]);
            if token.kind == TokenKind::Control {
                escaped.push(mark);
            }
            start = after_first_character;
        }
        escaped + &text[start..]
    }
}
