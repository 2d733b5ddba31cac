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

/// Marks the control tokens in `text`, and an image's `placeholder` even if the tokenizer does not count it as one.
pub fn escape(text: &str, tokenizer: &Tokenizer, placeholder: Option<&str>, mark: char) -> String {
    let escaped = tokenizer.escape(text, mark);
    let Some(placeholder) = placeholder else { return escaped };
    let (first, rest) = placeholder.split_at(placeholder.ceil_char_boundary(1));
    escaped.replace(placeholder, &format!("{first}{mark}{rest}"))
}

/// Passes every string and key of `value` through `escape`.
pub fn escape_strings(value: Value, escape: &dyn Fn(&str) -> String) -> Value {
    let escape_part = |part| escape_strings(part, escape);
    match value {
        Value::String(text) => escape(&text).into(),
        Value::Array(items) => items.into_iter().map(escape_part).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(key, member)| (escape(&key), escape_part(member))).collect()
        }
        other => other,
    }
}
