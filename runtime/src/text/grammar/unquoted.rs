//! Strings that are not written as JSON, so that llguidance cannot hold them to their schema itself.

use serde_json::Value;

use super::{ANY_TEXT, Grammar, quote};
use crate::{
    Result,
    error::ensure,
    text::{Tool, schema},
};

/// The keywords that cannot be enforced on such a string, or on an object that has some.
const UNENFORCED_KEYWORDS: [&str; 7] = ["$ref", "allOf", "anyOf", "dependentRequired", "if", "not", "oneOf"];

impl Grammar {
    /// The text of a string of `part` that has none of `banned` in it. It is `None` if all its listed values have one.
    pub(super) fn unquoted_string(&mut self, part: &Value, banned: &[&str]) -> Option<String> {
        if schema::lists_values(part) {
            let listed = schema::listed_values(part).filter_map(Value::as_str);
            let writable: Vec<_> =
                listed.filter(|text| !banned.iter().any(|ban| text.contains(ban))).map(quote).collect();
            return (!writable.is_empty()).then(|| writable.join(" | "));
        }
        let mut conditions = vec![format!("/{}/", length_regex(part))];
        if let Some(pattern) = part["pattern"].as_str() {
            conditions.push(self.regex(whole_text_regex(pattern)));
        }
        conditions.extend(banned.iter().map(|ban| format!("~(ANY_TEXT {} ANY_TEXT)", quote(ban))));
        Some(conditions.join(" & "))
    }
}

/// Refuses a keyword that would be passed over, if the tool is strict.
pub(super) fn check_enforceable(part: &Value, tool: &Tool) -> Result<()> {
    refuse_if_strict(&UNENFORCED_KEYWORDS, part, tool)
}

pub(super) fn refuse_if_strict(keywords: &[&str], part: &Value, tool: &Tool) -> Result<()> {
    let name = &tool.name;
    for keyword in keywords {
        let is_passed_over = tool.strict && part.get(keyword).is_some();
        ensure!(!is_passed_over, InvalidInput, "{keyword} in the tool {name} cannot be enforced for this model");
    }
    Ok(())
}

/// A regex for any text whose length `part` allows.
fn length_regex(part: &Value) -> String {
    let min = part["minLength"].as_u64().unwrap_or(0);
    match part["maxLength"].as_u64() {
        Some(max) => format!("(?s:.{{{min},{max}}})"),
        None => format!("(?s:.{{{min},}})"),
    }
}

/// A schema's pattern may match anywhere in a string unless it is anchored, but a terminal must match all of it.
fn whole_text_regex(mut pattern: &str) -> String {
    let mut before = ANY_TEXT;
    if let Some(unanchored) = pattern.strip_prefix('^') {
        pattern = unanchored;
        before = "";
    }
    let mut after = ANY_TEXT;
    if let Some(unanchored) = pattern.strip_suffix('$')
        && !unanchored.ends_with('\\')
    {
        pattern = unanchored;
        after = "";
    }
    format!("{before}(?:{pattern}){after}")
}
