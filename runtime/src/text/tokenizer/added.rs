//! Finds the added and control tokens that a text spells out.

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};

use super::vocabulary::{Kind, Token, Vocabulary};
use crate::{Result, error::error};

pub enum Fragment<'a> {
    Token(u32),
    Text { text: &'a str, is_first: bool },
}

pub struct AddedTokens {
    finder: AhoCorasick,
    /// In the order of the finder's patterns.
    tokens: Vec<(u32, Token)>,
}

impl AddedTokens {
    pub fn new(vocabulary: &Vocabulary) -> Result<Self> {
        let is_added = |token: &Token| matches!(token.kind, Kind::Added | Kind::Control) && !token.piece.is_empty();
        let tokens = vocabulary.iter().filter(|(_, token)| is_added(token));
        let tokens: Vec<_> = tokens.map(|(id, token)| (id, token.clone())).collect();
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(tokens.iter().map(|(_, token)| token.piece.as_bytes()))
            .map_err(|cause| error!(InvalidModel, "the added tokens are too large: {cause}"))?;
        Ok(Self { finder, tokens })
    }

    /// Cuts `text` at its added tokens, except those that [`Self::escape`] marked with `escape`.
    pub fn split<'a>(&self, text: &'a str, escape: Option<char>) -> Vec<Fragment<'a>> {
        let (mut fragments, mut start) = (Vec::new(), 0);
        for found in self.finder.find_iter(text) {
            let ((id, token), after) = (&self.tokens[found.pattern()], &text[found.end()..]);
            // A token of one character has its mark after it, not inside it.
            if found.start() < start || escape.is_some_and(|mark| after.starts_with(mark)) {
                continue;
            }
            let before = &text[start..found.start()];
            let before = if token.strips_left { before.trim_end() } else { before };
            fragments.extend([Fragment::Text { text: before, is_first: start == 0 }, Fragment::Token(*id)]);
            start = text.len() - if token.strips_right { after.trim_start() } else { after }.len();
        }
        fragments.push(Fragment::Text { text: &text[start..], is_first: start == 0 });
        fragments
    }

    /// Puts `mark` after the first character of every control token in `text`, overlapping ones too.
    pub fn escape(&self, text: &str, mark: char) -> String {
        let (mut escaped, mut start) = (String::with_capacity(text.len()), 0);
        while let Some(found) = self.finder.find(Input::new(text).range(start..)) {
            let end = text.ceil_char_boundary(found.start() + 1);
            escaped.push_str(&text[start..end]);
            if self.tokens[found.pattern()].1.kind == Kind::Control {
                escaped.push(mark);
            }
            start = end;
        }
        escaped + &text[start..]
    }
}
