//! Takes a custom tool's text out of the arguments `{"input": "…"}` while they arrive.

use serde_json::{Deserializer, Value};

const OPENING: [&str; 4] = ["{", "\"input\"", ":", "\""];
/// The most bytes of an escape, which is a pair of surrogates such as `\ud83d\ude00`.
const MAX_ESCAPE_BYTES: usize = 12;

#[derive(Debug, Default)]
pub(super) struct CustomInput {
    /// The arguments that have not been decoded yet.
    held: String,
    stage: Stage,
    decoded_bytes: usize,
}

#[derive(Debug, Default, PartialEq)]
enum Stage {
    #[default]
    Before,
    Inside,
    After,
}

impl CustomInput {
    /// Takes the next piece of the arguments, and gives the text that it completes.
    pub fn push(&mut self, piece: &str) -> String {
        if self.stage == Stage::After {
            return String::new();
        }
        self.held += piece;
        if self.stage == Stage::Before {
            let Some(inside) = after_opening(&self.held) else { return String::new() };
            self.held = inside.into();
            self.stage = Stage::Inside;
        }
        let text = self.decode();
        self.decoded_bytes += text.len();
        text
    }

    /// The part of the whole `text` that [`Self::push`] has not given.
    pub fn rest<'a>(&self, text: &'a str) -> &'a str {
        text.get(self.decoded_bytes..).unwrap_or_default()
    }

    /// Decodes all that is held, but for an escape at its end that is not whole yet.
    fn decode(&mut self) -> String {
        let earliest = self.held.len().saturating_sub(MAX_ESCAPE_BYTES);
        for end in (earliest..=self.held.len()).rev().filter(|&end| self.held.is_char_boundary(end)) {
            let quoted = format!("\"{}\"", &self.held[..end]);
            let mut strings = Deserializer::from_str(&quoted).into_iter::<String>();
            if let Some(Ok(text)) = strings.next() {
                let has_own_closing_quote = strings.byte_offset() < quoted.len();
                if has_own_closing_quote {
                    self.stage = Stage::After;
                }
                self.held.drain(..end);
                return text;
            }
        }
        self.stage = Stage::After;
        String::new()
    }
}

fn after_opening(arguments: &str) -> Option<&str> {
    OPENING.iter().try_fold(arguments, |rest, token| rest.trim_start().strip_prefix(token))
}

/// The text in a call's arguments, which may have been cut off. If they have no `input`, they are the text themselves.
pub(super) fn whole_input(arguments: &str) -> String {
    if after_opening(arguments).is_some() {
        return CustomInput::default().push(arguments);
    }
    let parsed: Value = serde_json::from_str(arguments).unwrap_or_default();
    parsed["input"].as_str().unwrap_or(arguments).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_comes_as_it_arrives_however_the_arguments_are_cut() {
        let arguments = r#" { "input" : "a\"b\\\n é\u4e2d\ud83d\ude00\\", "other": "c"}"#;
        let expected = "a\"b\\\n é中😀\\";
        let characters: Vec<_> = arguments.chars().collect();
        for length in 1..=characters.len() {
            let mut input = CustomInput::default();
            let text: String = characters.chunks(length).map(|piece| input.push(&String::from_iter(piece))).collect();
            assert_eq!((text.as_str(), input.rest(expected)), (expected, ""), "in pieces of {length}");
        }
        assert_eq!(whole_input(arguments), expected);
    }

    #[test]
    fn other_arguments_give_what_they_can() {
        assert_eq!(whole_input(r#"{"input": "cut \ud83d"#), "cut ");
        assert_eq!(whole_input(r#"{"first": 1, "input": "a"}"#), "a");
        assert_eq!(whole_input(r#"{"patch": "a"}"#), r#"{"patch": "a"}"#);
    }
}
