//! Writes calls as their form describes them, for a grammar or for a template that does not write them itself.

use serde_json::Value;

use super::{CallForm, Literals, Notation, Part, Spelling};

const JSON: Literals =
    Literals { open: "{", assign: ": ", comma: ", ", close: "}", raw_quote: None, sorts_keys: false };

impl Spelling {
    /// The parts of a call, with a JSON object spelled out in its usual order.
    pub fn parts(&self) -> Vec<Part> {
        use Part::*;
        match *self.call {
            [Object(key)] => {
                vec![Text("{\"name\": \""), Name, Text("\", \""), Text(key), Text("\": "), Arguments, Text("}")]
            }
            _ => self.call.to_vec(),
        }
    }

    /// What comes before the first call.
    pub fn opening(&self) -> String {
        format!("{}{}", self.open, if self.listed { "[" } else { "" })
    }

    /// What comes after the last call.
    pub fn closing(&self) -> String {
        format!("{}{}", if self.listed { "]" } else { "" }, self.close)
    }
}

impl CallForm {
    /// The text of one turn's calls, each of which has a `name` and `arguments`.
    pub(super) fn write(&self, calls: &[Value]) -> String {
        let spelling = &self.spellings[0];
        let separator =
            if spelling.listed { ", ".into() } else { [spelling.close, self.between, spelling.open].concat() };
        let written: Vec<_> = calls.iter().map(|call| self.write_call(spelling, call)).collect();
        spelling.opening() + &written.join(&separator) + &spelling.closing()
    }

    fn write_call(&self, spelling: &Spelling, call: &Value) -> String {
        let write_part = |part| match part {
            Part::Text(text) => text.into(),
            Part::Name => call["name"].as_str().unwrap_or_default().into(),
            Part::Id(length) => "0".repeat(length),
            Part::Filler { usual, end } => [usual[0], end].concat(),
            Part::Arguments | Part::Object(_) => self.write_arguments(&call["arguments"]),
        };
        spelling.parts().into_iter().map(write_part).collect()
    }

    fn write_arguments(&self, arguments: &Value) -> String {
        let Value::Object(members) = arguments else { return unquoted(arguments) };
        match self.notation {
            Notation::Json => json(arguments),
            Notation::Xml => members
                .iter()
                .map(|(key, value)| format!("<parameter={key}>\n{}\n</parameter>\n", unquoted(value)))
                .collect(),
            Notation::Literals(literals) => {
                let write_member =
                    |(key, value): (&String, _)| literals.write_key(key) + &literals.write_argument(value);
                let members: Vec<_> = members.iter().map(write_member).collect();
                [literals.open, &members.join(literals.comma), literals.close].concat()
            }
        }
    }
}

/// JSON with a space after each comma and colon, as models have learnt it.
pub(super) fn json(value: &Value) -> String {
    JSON.write_value(value)
}

fn unquoted(value: &Value) -> String {
    value.as_str().map_or_else(|| json(value), str::to_owned)
}

impl Literals {
    /// An argument's key, and what follows it up to the value.
    pub fn write_key(&self, key: &str) -> String {
        let is_plain = !key.is_empty() && key.chars().all(Self::is_key_character);
        let key = if is_plain { key.to_owned() } else { self.write_value(&key.into()) };
        key + self.assign
    }

    /// An argument's value. Python has its own names for the constants.
    pub fn write_argument(&self, value: &Value) -> String {
        match (self.raw_quote, value) {
            (None, Value::Bool(true)) => "True".into(),
            (None, Value::Bool(false)) => "False".into(),
            (None, Value::Null) => "None".into(),
            _ => self.write_value(value),
        }
    }

    fn write_value(&self, value: &Value) -> String {
        let write_member = |(key, member): (&String, _)| match self.raw_quote {
            Some(_) => self.write_key(key) + &self.write_value(member),
            None => format!("{}: {}", Value::from(key.as_str()), self.write_value(member)),
        };
        match (value, self.raw_quote) {
            (Value::String(text), Some(quote)) => [quote, text, quote].concat(),
            (Value::Array(items), _) => {
                let items: Vec<_> = items.iter().map(|item| self.write_value(item)).collect();
                format!("[{}]", items.join(self.comma))
            }
            (Value::Object(members), _) => {
                let members: Vec<_> = members.iter().map(write_member).collect();
                format!("{{{}}}", members.join(self.comma))
            }
            _ => value.to_string(),
        }
    }
}
