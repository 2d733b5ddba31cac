//! The parameters that no reader acts on.
//!
//! One that cannot change the reply is accepted. One that we know but cannot honour is refused, unless its value asks
//! for nothing. Any other is passed over, and its name is kept for the log.

use serde_json::Value;
use tokmill::ErrorKind;

use crate::{Error, Result, json::Fields};

/// On any route, these say who is asking, or how a server should store and schedule the work.
const BOOKKEEPING: [&str; 12] = [
    "user",
    "metadata",
    "safety_identifier",
    "store",
    "service_tier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prompt_cache_options",
    "cache_prompt",
    "keep_alive",
    "priority",
    "request_id",
];
const MAX_NAMES: usize = 32;
const MAX_NAME_CHARACTERS: usize = 64;

/// The values with which a parameter asks for nothing that we would have to do.
#[derive(Clone, Copy)]
pub(crate) enum Harmless {
    Always,
    Never,
    True,
    False,
    Zero,
    /// Zero or below.
    NotPositive,
    One,
    ZeroOrOne,
    /// An empty string, list or object.
    Empty,
    /// One of these strings, or a list that has only these.
    Among(&'static [&'static str]),
}

impl Harmless {
    fn covers(self, value: &Value) -> bool {
        match (self, value) {
            (Self::Always, _) => true,
            (Self::True, _) => value == true,
            (Self::False, _) => value == false,
            (Self::Zero, _) => value.as_f64() == Some(0.0),
            (Self::NotPositive, _) => value.as_f64().is_some_and(|number| number <= 0.0),
            (Self::One, _) => value.as_f64() == Some(1.0),
            (Self::ZeroOrOne, _) => Self::Zero.covers(value) || Self::One.covers(value),
            (Self::Empty, Value::String(text)) => text.is_empty(),
            (Self::Empty, Value::Array(items)) => items.is_empty(),
            (Self::Empty, Value::Object(members)) => members.is_empty(),
            (Self::Among(words), Value::String(word)) => words.contains(&word.as_str()),
            (Self::Among(_), Value::Array(items)) => items.iter().all(|item| self.covers(item)),
            (Self::Never | Self::Empty | Self::Among(_), _) => false,
        }
    }
}

/// Takes the `known` parameters, and fails on the first whose value asks for something.
pub(crate) fn check(fields: &mut Fields, known: &[(&str, Harmless)]) -> Result<()> {
    for &(name, harmless) in known {
        if let Some(value) = fields.value(name).filter(|value| !harmless.covers(value)) {
            return Err(unsupported(fields.given_name(name), &value));
        }
    }
    Ok(())
}

/// The error for a parameter that cannot be honoured with this value.
pub(crate) fn unsupported(name: &str, value: &Value) -> Error {
    let message = format!("the parameter {name} is not supported with {:.100}", value.to_string());
    Error::from(tokmill::Error::new(ErrorKind::Unsupported, message)).about(name)
}

/// The names of the first parameters that nothing has taken, cut short and escaped.
pub(crate) fn pass_over(fields: Fields) -> Vec<String> {
    let members = fields.rest();
    let unknown = members.keys().filter(|name| !BOOKKEEPING.contains(&name.as_str()));
    let printable = |name: &String| name.chars().take(MAX_NAME_CHARACTERS).flat_map(char::escape_default).collect();
    unknown.take(MAX_NAMES).map(printable).collect()
}
