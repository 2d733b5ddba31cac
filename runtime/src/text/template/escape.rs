//! Keeps control tokens that a conversation spells out from being parsed.
//!
//! Before rendering, a mark is put inside each control token in the template's variables. The tokenizer then finds only
//! the control tokens that the template itself wrote, and removes the marks.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{Result, error::error, text::Tokenizer};

/// The start of Unicode's private-use planes.
pub const FIRST_MARK: char = '\u{f0000}';

/// A character that is in none of `texts`, so that removing it from the prompt takes no real text with it.
pub fn unused_mark(texts: &[&str]) -> Result<char> {
    let characters = texts.iter().flat_map(|text| text.chars());
    let mut used = BTreeSet::new();
    // Collecting would bring in another copy of the standard sort.
    used.extend(characters.filter(|&character| character >= FIRST_MARK));
    let unused = (FIRST_MARK..=char::MAX).find(|character| !used.contains(character));
    unused.ok_or_else(|| error!(InvalidInput, "the conversation holds every private-use character"))
}

/// Marks the control tokens in every string and key of `value`.
pub fn escape_strings(value: Value, tokenizer: &Tokenizer, mark: char) -> Value {
    let escape_part = |part| escape_strings(part, tokenizer, mark);
    match value {
        Value::String(text) => tokenizer.escape(&text, mark).into(),
        Value::Array(items) => items.into_iter().map(escape_part).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(key, member)| (tokenizer.escape(&key, mark), escape_part(member))).collect()
        }
        other => other,
    }
}
