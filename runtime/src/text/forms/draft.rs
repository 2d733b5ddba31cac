//! A call's arguments as JSON, written while they are read, whatever notation the model uses.

use serde_json::Value;

/// The start of a JSON text, spelled as `serde_json` spells it. Reading more of a call only ever adds to it.
#[derive(Default)]
pub(super) struct Draft {
    pub json: String,
}

impl Draft {
    pub fn open(&mut self, bracket: char) {
        self.separate();
        self.json.push(bracket);
    }

    pub fn close(&mut self, bracket: char) {
        self.json.push(bracket);
    }

    pub fn key(&mut self, key: &str) {
        self.value(&key.into());
        self.json.push(':');
    }

    pub fn value(&mut self, value: &Value) {
        self.separate();
        self.json += &value.to_string();
    }

    /// Writes a string without its closing quote. Nothing can be written after it.
    pub fn start_of_string(&mut self, start: &str) {
        self.value(&start.into());
        self.json.pop();
    }

    /// A comma is written only with what follows it, since a model may end a list with one.
    fn separate(&mut self) {
        if !self.json.is_empty() && !self.json.ends_with(['{', '[', ':']) {
            self.json.push(',');
        }
    }
}

/// `text` without an end that may be the start of `marker`.
pub(super) fn before_possible<'a>(text: &'a str, marker: &str) -> &'a str {
    let starts = (1..marker.len()).rev().filter_map(|length| marker.get(..length));
    starts.filter_map(|start| text.strip_suffix(start)).next().unwrap_or(text)
}
