//! Reads arguments whose values are literals in the manner of Python or JavaScript.

use std::ops::Range;

use serde_json::{Map, Value};

use super::{
    draft::{Draft, before_possible},
    read::{NoMatch, Parsed, after, optional, until, word},
};

/// Bounds the recursion, as serde_json does for JSON.
const MAX_DEPTH: usize = 100;
const HIGH_SURROGATES: Range<u16> = 0xd800..0xdc00;

/// The text after what was read.
type Rest<'a> = Result<&'a str, NoMatch>;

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
    /// This reads all JSON, and more.
    pub(super) const JSON: Self =
        Self { open: "{", assign: ":", comma: ",", close: "}", raw_quote: None, sorts_keys: false };

    /// Whether a key that has only such characters needs no quotes.
    pub fn is_key_character(character: char) -> bool {
        character.is_alphanumeric() || "_-.$@".contains(character)
    }

    pub(super) fn read_arguments<'a>(&self, text: &'a str) -> Parsed<'a, Map<String, Value>> {
        let mut draft = Draft::default();
        let rest = self.draft_arguments(text, &mut draft)?;
        Ok((serde_json::from_str(&draft.json).map_err(|_| NoMatch::Invalid)?, rest))
    }

    /// Writes as much of the arguments as is certain. If that is all, it gives the text after them.
    pub(super) fn draft_arguments<'a>(&self, text: &'a str, draft: &mut Draft) -> Rest<'a> {
        self.members(after(text, self.open)?, self.assign, self.close, 0, draft)
    }

    fn members<'a>(&self, mut text: &'a str, assign: &str, close: &str, depth: usize, draft: &mut Draft) -> Rest<'a> {
        draft.open('{');
        loop {
            if let Some(rest) = optional(text, close)? {
                draft.close('}');
                return Ok(rest);
            }
            let (key, rest) = self.key(text)?;
            let value = after(rest, assign)?;
            draft.key(&key);
            text = after_item(self.value(value, depth, draft)?, close)?;
        }
    }

    fn items<'a>(&self, mut text: &'a str, close: &str, depth: usize, draft: &mut Draft) -> Rest<'a> {
        draft.open('[');
        loop {
            if let Some(rest) = optional(text, close)? {
                draft.close(']');
                return Ok(rest);
            }
            text = after_item(self.value(text, depth, draft)?, close)?;
        }
    }

    fn key<'a>(&self, text: &'a str) -> Parsed<'a, String> {
        if let Some((key, rest)) = self.string(text)? {
            return Ok((key, rest?));
        }
        // Templates write a key that has spaces without quotes too.
        let (key, rest) = word(text, |character| character == ' ' || Self::is_key_character(character))?;
        Ok((key.trim_end().to_owned(), rest))
    }

    fn value<'a>(&self, text: &'a str, depth: usize, draft: &mut Draft) -> Rest<'a> {
        if depth > MAX_DEPTH {
            return Err(NoMatch::Invalid);
        }
        if let Some((string, rest)) = self.string(text)? {
            match rest {
                Ok(_) => draft.value(&string.into()),
                Err(_) => draft.start_of_string(&string),
            }
            return rest;
        }
        if let Some(inside) = optional(text, "{")? {
            return self.members(inside, ":", "}", depth + 1, draft);
        }
        for (open, close) in [("[", "]"), ("(", ")")] {
            if let Some(inside) = optional(text, open)? {
                return self.items(inside, close, depth + 1, draft);
            }
        }
        let (scalar, rest) = word(text, |character| character.is_ascii_alphanumeric() || "+-.".contains(character))?;
        draft.value(&match scalar {
            "True" => true.into(),
            "False" => false.into(),
            "None" => Value::Null,
            json => serde_json::from_str(json).map_err(|_| NoMatch::Invalid)?,
        });
        Ok(rest)
    }

    /// If `text` starts with a string: as much of that as is certain, and the text after it if it has ended.
    fn string<'a>(&self, text: &'a str) -> Result<Option<(String, Rest<'a>)>, NoMatch> {
        if let Some(quote) = self.raw_quote
            && let Some(inside) = optional(text, quote)?
        {
            return Ok(Some(match until(inside, quote) {
                Ok((string, rest)) => (string.into(), Ok(rest)),
                Err(reason) => (before_possible(inside, quote).into(), Err(reason)),
            }));
        }
        for quote in ["\"", "'"] {
            if let Some(inside) = optional(text, quote)? {
                let mut units = Vec::new();
                let rest = escaped_string(inside, quote, &mut units);
                if rest.is_err() {
                    units.pop_if(|unit| HIGH_SURROGATES.contains(unit));
                }
                return Ok(Some((String::from_utf16_lossy(&units), rest)));
            }
        }
        Ok(None)
    }
}

/// Skips the comma after an item. Only the last item can do without one.
fn after_item<'a>(text: &'a str, close: &str) -> Rest<'a> {
    match optional(text, ",")? {
        Some(rest) => Ok(rest),
        None => after(text, close).map(|_| text),
    }
}

/// Reads a string after its opening `quote`, with the escapes of both Python and JSON.
///
/// It is kept as UTF-16, since an escape can be half of a surrogate pair.
fn escaped_string<'a>(mut text: &'a str, quote: &str, units: &mut Vec<u16>) -> Rest<'a> {
    loop {
        // LFM2's template escapes nothing, so a quote ends a string only where punctuation follows it.
        if let Some(rest) = text.strip_prefix(quote)
            && ",:=)]}".contains(first_character(rest.trim_start())?.0)
        {
            return Ok(rest);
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
    if rest.len() < digits && rest.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(NoMatch::Incomplete);
    }
    let code = rest.get(..digits).and_then(|hex| u32::from_str_radix(hex, 16).ok());
    Ok(code.map_or(backslash, |code| (code, &rest[digits..])))
}

fn first_character(text: &str) -> Parsed<'_, char> {
    let mut characters = text.chars();
    let first = characters.next().ok_or(NoMatch::Incomplete)?;
    Ok((first, characters.as_str()))
}
