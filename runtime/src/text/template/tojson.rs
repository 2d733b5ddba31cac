//! The `tojson` filter, which writes what Python's `json.dumps` does.

use crate::sort::sort;
use minijinja::{
    Error, ErrorKind, State, Value,
    value::{Kwargs, ValueKind},
};

const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 256;
const BYTES_PER_FUEL: u64 = 16;
/// With `ensure_ascii`, Python escapes every character from DEL on.
const FIRST_ESCAPED: u16 = 0x7f;

pub fn tojson(state: &State, value: &Value, ensure_ascii: Option<Value>, options: Kwargs) -> Result<String, Error> {
    let style = Style::from_options(ensure_ascii, &options)?;
    let mut writer = JsonWriter { state, style: &style, json: String::new() };
    writer.write_value(value, 0)?;
    Ok(writer.json)
}

/// The options of `json.dumps`.
struct Style {
    indent: Option<String>,
    comma: String,
    colon: String,
    ensure_ascii: bool,
    sort_keys: bool,
}

impl Style {
    /// `ensure_ascii` is the one option that can also be given by position.
    fn from_options(ensure_ascii: Option<Value>, options: &Kwargs) -> Result<Self, Error> {
        let option = |name| options.get::<Option<Value>>(name);
        let indent = option("indent")?.map(|indent| match indent.as_str() {
            Some(text) => text.to_owned(),
            None => " ".repeat(indent.as_usize().unwrap_or(0).min(MAX_INDENT)),
        });
        let mut comma = if indent.is_some() { "," } else { ", " }.to_owned();
        let mut colon = ": ".to_owned();
        if let Some(separators) = option("separators")? {
            comma = separators.get_item_by_index(0)?.to_string();
            colon = separators.get_item_by_index(1)?.to_string();
        }
        let ensure_ascii = option("ensure_ascii")?.or(ensure_ascii).is_some_and(|flag| flag.is_true());
        let sort_keys = option("sort_keys")?.is_some_and(|flag| flag.is_true());
        options.assert_all_used()?;
        Ok(Self { indent, comma, colon, ensure_ascii, sort_keys })
    }

    fn quote(&self, text: &str) -> String {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return quoted;
        }
        let mut ascii = String::new();
        for unit in quoted.encode_utf16() {
            if unit < FIRST_ESCAPED {
                ascii.push(char::from(unit as u8));
            } else {
                ascii += &format!("\\u{unit:04x}");
            }
        }
        ascii
    }
}

struct JsonWriter<'a, 'template, 'env> {
    state: &'a State<'template, 'env>,
    style: &'a Style,
    json: String,
}

impl JsonWriter<'_, '_, '_> {
    fn write_value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::Map | ValueKind::Seq | ValueKind::Iterable => self.write_container(value, depth),
            ValueKind::String => self.write(&self.style.quote(&value.to_string())),
            _ => self.write(&scalar(value)?),
        }
    }

    fn write_container(&mut self, container: &Value, depth: usize) -> Result<(), Error> {
        if depth == MAX_DEPTH {
            return Err(Error::new(ErrorKind::InvalidOperation, "tojson was given a value nested too deeply"));
        }
        let is_map = container.kind() == ValueKind::Map;
        // The items of a map are its keys.
        let mut items: Box<dyn Iterator<Item = Value>> = Box::new(container.try_iter()?);
        if is_map && self.style.sort_keys {
            let mut keys: Vec<_> = items.collect();
            sort(&mut keys);
            items = Box::new(keys.into_iter());
        }

        self.write(if is_map { "{" } else { "[" })?;
        let mut has_items = false;
        for item in items {
            if has_items {
                self.write(&self.style.comma)?;
            }
            has_items = true;
            self.start_line(depth + 1)?;
            if is_map {
                self.write_key(&item)?;
                self.write_value(&container.get_item(&item)?, depth + 1)?;
            } else {
                self.write_value(&item, depth + 1)?;
            }
        }
        if has_items {
            self.start_line(depth)?;
        }
        self.write(if is_map { "}" } else { "]" })
    }

    /// Writes a key and its colon. As in Python, a key that is a number or a constant becomes a string.
    fn write_key(&mut self, key: &Value) -> Result<(), Error> {
        let quoted = match key.as_str() {
            Some(text) => self.style.quote(text),
            None => self.style.quote(&scalar(key)?),
        };
        self.write(&(quoted + &self.style.colon))
    }

    fn start_line(&mut self, depth: usize) -> Result<(), Error> {
        let Some(indent) = &self.style.indent else { return Ok(()) };
        self.json.push('\n');
        for _ in 0..depth {
            self.write(indent)?;
        }
        Ok(())
    }

    /// Fuel is paid for each write, because a small value that shares its parts can print at any size.
    fn write(&mut self, text: &str) -> Result<(), Error> {
        self.state.consume_fuel(1 + text.len() as u64 / BYTES_PER_FUEL)?;
        self.json.push_str(text);
        Ok(())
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

/// Rust switches to an exponent where Python does, but Python gives the exponent a sign and two digits.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    if let Some((mantissa, exponent)) = text.split_once('e')
        && let Ok(exponent) = exponent.parse::<i32>()
    {
        return format!("{mantissa}e{exponent:+03}");
    }
    text.replace("inf", "Infinity")
}
