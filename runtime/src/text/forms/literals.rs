//! Reads arguments whose values are literals in the manner of Python or JavaScript.

use serde_json::{Map, Value};

use super::read::{NoMatch, Parsed, after, optional, until, word};

/// Bounds the recursion, as serde_json does for JSON.
const MAX_DEPTH: usize = 100;

/// How a list of arguments is punctuated. The values inside it are read alike in every form.
pub struct Literals {
    pub open: &'static str,
    /// What stands between a key and its value.
    pub assign: &'static str,
    pub comma: &'static str,
    pub close: &'static str,
    /// The marker on both sides of a string, which then has no escapes. Without one, values are written as in Python.
    pub raw_quote: Option<&'static str>,
    /// Whether the model has learnt to write keys in alphabetical order.
    pub sorts_keys: bool,
}

impl Literals {
    /// Whether a key that has only such characters needs no quotes.
    pub fn is_key_character(character: char) -> bool {
        character.is_alphanumeric() || "_-.$@".contains(character)
    }

    pub(super) fn read_arguments<'a>(&self, text: &'a str) -> Parsed<'a, Map<String, Value>> {
        self.members(after(text, self.open)?, self.assign, self.close, 0)
    }

    fn members<'a>(
        &self,
        mut text: &'a str,
        assign: &str,
        close: &str,
        depth: usize,
    ) -> Parsed<'a, Map<String, Value>> {
        let mut members = Map::new();
        loop {
            if let Some(rest) = optional(text, close)? {
                return Ok((members, rest));
            }
            let (key, rest) = self.key(text)?;
            let (value, rest) = self.value(after(rest, assign)?, depth)?;
            members.insert(key, value);
            text = after_item(rest, close)?;
        }
    }

    fn items<'a>(&self, mut text: &'a str, close: &str, depth: usize) -> Parsed<'a, Value> {
        let mut items = Vec::new();
        loop {
            if let Some(rest) = optional(text, close)? {
                return Ok((items.into(), rest));
            }
            let (item, rest) = self.value(text, depth)?;
            items.push(item);
            text = after_item(rest, close)?;
        }
    }

    fn key<'a>(&self, text: &'a str) -> Parsed<'a, String> {
        if let Some(quoted) = self.string(text)? {
            return Ok(quoted);
        }
        // Templates write a key that has spaces without quotes too.
        let (key, rest) = word(text, |character| character == ' ' || Self::is_key_character(character))?;
        Ok((key.trim_end().to_owned(), rest))
    }

    fn value<'a>(&self, text: &'a str, depth: usize) -> Parsed<'a, Value> {
        if depth > MAX_DEPTH {
            return Err(NoMatch::Invalid);
        }
        if let Some((string, rest)) = self.string(text)? {
            return Ok((string.into(), rest));
        }
        if let Some(inside) = optional(text, "{")? {
            let (members, rest) = self.members(inside, ":", "}", depth + 1)?;
            return Ok((members.into(), rest));
        }
        for (open, close) in [("[", "]"), ("(", ")")] {
            if let Some(inside) = optional(text, open)? {
                return self.items(inside, close, depth + 1);
            }
        }
        let (scalar, rest) = word(text, |character| character.is_ascii_alphanumeric() || "+-.".contains(character))?;
        let value = match scalar {
            "True" => true.into(),
            "False" => false.into(),
            "None" => Value::Null,
            json => serde_json::from_str(json).map_err(|_| NoMatch::Invalid)?,
        };
        Ok((value, rest))
    }

    /// The string that `text` starts with and the text after it, if it starts with one.
    fn string<'a>(&self, text: &'a str) -> Result<Option<(String, &'a str)>, NoMatch> {
        if let Some(quote) = self.raw_quote
            && let Some(inside) = optional(text, quote)?
        {
            let (string, rest) = until(inside, quote)?;
            return Ok(Some((string.to_owned(), rest)));
        }
        for quote in ["\"", "'"] {
            if let Some(inside) = optional(text, quote)? {
                return escaped_string(inside, quote).map(Some);
            }
        }
        Ok(None)
    }
}

/// Skips the comma after an item. Only the last item can do without one.
fn after_item<'a>(text: &'a str, close: &str) -> Result<&'a str, NoMatch> {
    match optional(text, ",")? {
        Some(rest) => Ok(rest),
        None => after(text, close).map(|_| text),
    }
}

/// Reads a string after its opening `quote`, with the escapes of both Python and JSON.
fn escaped_string<'a>(mut text: &'a str, quote: &str) -> Parsed<'a, String> {
    // An escape can be half of a surrogate pair.
    let mut units = Vec::new();
    loop {
        // LFM2's template escapes nothing, so a quote ends a string only where punctuation follows it.
        if let Some(rest) = text.strip_prefix(quote)
            && rest.trim_start().starts_with([',', ':', '=', ')', ']', '}'])
        {
            return Ok((String::from_utf16_lossy(&units), rest));
        }
        let (code, rest) = match first_character(text)? {
            ('\\', rest) => escape(rest)?,
            (character, rest) => (character.into(), rest),
        };
        match char::from_u32(code) {
            Some(character) => units.extend_from_slice(character.encode_utf16(&mut [0; 2])),
            None => units.push(u16::try_from(code).map_err(|_| NoMatch::Invalid)?),
        }
        text = rest;
    }
}

/// The code point of the escape that follows a backslash. As in Python, a backslash that starts none stands for itself.
fn escape(text: &str) -> Parsed<'_, u32> {
    let (letter, rest) = first_character(text)?;
    let backslash = ('\\'.into(), text);
    let digits = match letter {
        'n' => return Ok(('\n'.into(), rest)),
        'r' => return Ok(('\r'.into(), rest)),
        't' => return Ok(('\t'.into(), rest)),
        'b' => return Ok(('\x08'.into(), rest)),
        'f' => return Ok(('\x0c'.into(), rest)),
        '\\' | '/' | '"' | '\'' => return Ok((letter.into(), rest)),
        'x' => 2,
        'u' => 4,
        'U' => 8,
        _ => return Ok(backslash),
    };
    let code = rest.get(..digits).and_then(|hex| u32::from_str_radix(hex, 16).ok());
    Ok(code.map_or(backslash, |code| (code, &rest[digits..])))
}

fn first_character(text: &str) -> Parsed<'_, char> {
    let mut characters = text.chars();
    let first = characters.next().ok_or(NoMatch::Incomplete)?;
    Ok((first, characters.as_str()))
}
