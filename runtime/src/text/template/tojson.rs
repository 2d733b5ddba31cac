//! The `tojson` filter, which writes what Python's `json.dumps` does.

use minijinja::{
    Error, ErrorKind, State, Value,
    value::{Kwargs, ValueKind},
};

const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 256;

pub fn tojson(state: &State, value: &Value, ensure_ascii: Option<Value>, options: Kwargs) -> Result<String, Error> {
    let option = |name| options.get::<Option<Value>>(name);
    let indent = option("indent")?.map(|indent| match indent.as_str() {
        Some(text) => text.to_owned(),
        None => " ".repeat(indent.as_usize().unwrap_or(0).min(MAX_INDENT)),
    });
    let (comma, colon) = match option("separators")? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let ensure_ascii = option("ensure_ascii")?.or(ensure_ascii).is_some_and(|flag| flag.is_true());
    let sort_keys = option("sort_keys")?.is_some_and(|flag| flag.is_true());
    options.assert_all_used()?;

    let mut json = String::new();
    Style { state, indent, comma, colon, ensure_ascii, sort_keys }.write(value, 0, &mut json)?;
    Ok(json)
}

struct Style<'a, 'template, 'env> {
    state: &'a State<'template, 'env>,
    indent: Option<String>,
    comma: String,
    colon: String,
    ensure_ascii: bool,
    sort_keys: bool,
}

impl Style<'_, '_, '_> {
    fn write(&self, value: &Value, depth: usize, json: &mut String) -> Result<(), Error> {
        let is_map = match value.kind() {
            ValueKind::Map => true,
            ValueKind::Seq | ValueKind::Iterable => false,
            ValueKind::String => return self.push(&self.quote(&value.to_string()), json),
            _ => return self.push(&scalar(value)?, json),
        };
        if depth == MAX_DEPTH {
            return Err(Error::new(ErrorKind::InvalidOperation, "tojson was given a value nested too deeply"));
        }
        let mut items: Box<dyn Iterator<Item = Value>> = Box::new(value.try_iter()?);
        if is_map && self.sort_keys {
            let mut keys: Vec<_> = items.collect();
            keys.sort();
            items = Box::new(keys.into_iter());
        }
        self.push(if is_map { "{" } else { "[" }, json)?;
        let mut is_empty = true;
        for mut item in items {
            if !std::mem::take(&mut is_empty) {
                self.push(&self.comma, json)?;
            }
            self.start_line(depth + 1, json)?;
            if is_map {
                let key = item.as_str().map_or_else(|| scalar(&item), |key| Ok(key.to_owned()))?;
                self.push(&(self.quote(&key) + &self.colon), json)?;
                item = value.get_item(&item)?;
            }
            self.write(&item, depth + 1, json)?;
        }
        if !is_empty {
            self.start_line(depth, json)?;
        }
        self.push(if is_map { "}" } else { "]" }, json)
    }

    fn start_line(&self, depth: usize, json: &mut String) -> Result<(), Error> {
        let Some(indent) = &self.indent else { return Ok(()) };
        json.push('\n');
        (0..depth).try_for_each(|_| self.push(indent, json))
    }

    /// Pays as it goes: a small value that shares its parts can spell out to any size.
    fn push(&self, text: &str, json: &mut String) -> Result<(), Error> {
        self.state.consume_fuel(1 + text.len() as u64 / 16)?;
        json.push_str(text);
        Ok(())
    }

    fn quote(&self, text: &str) -> String {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return quoted;
        }
        let escape = |unit| if unit < 0x7f { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
        quoted.encode_utf16().map(escape).collect()
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".into()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        ValueKind::Number => f64::try_from(value.clone()).map(float),
        kind => Err(Error::new(ErrorKind::InvalidOperation, format!("tojson cannot write a value that is {kind}"))),
    }
}

/// Rust switches to an exponent where Python does, but Python gives it a sign and two digits.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text.replace("inf", "Infinity"),
    }
}
