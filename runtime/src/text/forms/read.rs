//! Reads calls as their form describes them.

use std::{cell::RefCell, iter};

use serde_json::{Map, Value};

use super::{CallForm, Literals, Notation, Part, Spelling, draft::Draft, xml};
use crate::text::{Tool, ToolCall, tools::is_name_character};

/// Why a text could not be read as what was looked for.
#[derive(Debug, PartialEq)]
pub enum NoMatch {
    /// More text may still make it match.
    Incomplete,
    /// No further text can make it match.
    Invalid,
}

/// What was read, and the text after it.
pub(super) type Parsed<'a, T> = Result<(T, &'a str), NoMatch>;

pub type Drafts = RefCell<Vec<ToolCall>>;

impl CallForm {
    /// Reads the calls of `tools` that one opening marker introduces, from the start of `text`.
    ///
    /// `at_start` allows a call that has no such marker. With `at_end` no more text will come, and the calls need not be
    /// closed. `drafts` gets each call whose arguments have begun, with as much of them as is certain.
    pub fn read<'a>(
        &self,
        text: &'a str,
        tools: &[Tool],
        at_start: bool,
        at_end: bool,
        drafts: Option<&Drafts>,
    ) -> Parsed<'a, Vec<ToolCall>> {
        for form in iter::once(self).chain(self.also_reads.iter().copied()) {
            for spelling in form.spellings.iter().filter(|spelling| at_start || !spelling.open.is_empty()) {
                match (Reader { spelling, notation: form.notation, tools, at_end, drafts }).calls(text) {
                    Err(NoMatch::Invalid) => {}
                    Err(NoMatch::Incomplete) if at_end => {}
                    // The added prompt's list is often left empty to say that no call is needed. Any other is a fault.
                    Ok((calls, _)) if calls.is_empty() && !self.is_prompted() => {}
                    outcome => return outcome,
                }
                if let Some(drafts) = drafts {
                    drafts.take();
                }
            }
        }
        Err(NoMatch::Invalid)
    }
}

struct Reader<'a> {
    spelling: &'a Spelling,
    notation: Notation,
    tools: &'a [Tool],
    at_end: bool,
    drafts: Option<&'a Drafts>,
}

impl<'a> Reader<'a> {
    fn calls<'t>(&self, text: &'t str) -> Parsed<'t, Vec<ToolCall>> {
        let body = after(text, self.spelling.open)?;
        let list = if self.spelling.open.is_empty() { None } else { optional(body, "[")? };
        let (calls, rest) = match list {
            Some(items) => self.list(items)?,
            None => self.series(body)?,
        };
        if self.spelling.close.is_empty() {
            return Ok((calls, rest));
        }
        match after(rest, self.spelling.close) {
            Err(NoMatch::Incomplete) if self.at_end => Ok((calls, "")),
            closed => Ok((calls, closed?)),
        }
    }

    /// The calls of a list, after its opening bracket.
    fn list<'t>(&self, mut text: &'t str) -> Parsed<'t, Vec<ToolCall>> {
        let mut calls = Vec::new();
        loop {
            if let Some(rest) = optional(text, "]")? {
                return Ok((calls, rest));
            }
            let (call, rest) = self.call(text)?;
            calls.push(call);
            if self.at_end && rest.trim().is_empty() {
                return Ok((calls, ""));
            }
            text = optional(rest, ",")?.unwrap_or(rest);
        }
    }

    /// One call, and any others that come before the closing marker.
    fn series<'t>(&self, mut text: &'t str) -> Parsed<'t, Vec<ToolCall>> {
        let mut calls = Vec::new();
        loop {
            let (call, rest) = self.call(text)?;
            calls.push(call);
            if after(rest, self.spelling.close) != Err(NoMatch::Invalid) {
                return Ok((calls, rest));
            }
            text = after(rest, ",").unwrap_or(rest);
        }
    }

    fn call<'t>(&self, mut text: &'t str) -> Parsed<'t, ToolCall> {
        let mut tool = None;
        let mut arguments = Map::new();
        let earlier_calls = self.drafts.map_or(0, |drafts| drafts.borrow().len());
        let mut draft = None;
        for &part in self.spelling.call {
            match part {
                Part::Text(literal) => text = after(text, literal)?,
                Part::Name => {
                    let (name, rest) = word(text, is_name_character)?;
                    tool = Some(self.tool(name)?);
                    text = rest;
                }
                Part::Id(_) => (_, text) = word(text, is_name_character)?,
                Part::Filler { end, .. } => (_, text) = until(text, end)?,
                Part::Arguments => {
                    let tool = tool.ok_or(NoMatch::Invalid)?;
                    draft = self.add_draft(text, tool, self.notation);
                    (arguments, text) = self.arguments(text, tool)?;
                }
                Part::Object(_) => {
                    if let Ok((tool, arguments)) = self.start_of_object(text) {
                        draft = self.add_draft(arguments, tool, Notation::Json);
                    }
                    let (object, rest) = json_object(text)?;
                    tool = Some(self.tool(object.get("name").and_then(Value::as_str).ok_or(NoMatch::Invalid)?)?);
                    arguments = self.arguments_in(object)?;
                    text = rest;
                }
            }
        }
        let call = ToolCall::new("", &tool.ok_or(NoMatch::Invalid)?.name, Value::from(arguments));
        // The two differ if the model has repeated a key. The draft keeps both, as its pieces have.
        let call = draft.filter(|draft| draft.name == call.name).unwrap_or(call);
        if let Some(mut drafts) = self.drafts.map(RefCell::borrow_mut) {
            drafts.truncate(earlier_calls);
            drafts.push(call.clone());
        }
        Ok((call, text))
    }

    /// Records the call whose arguments start at `text`, if drafts are wanted. It gives the call if that is whole.
    fn add_draft(&self, text: &str, tool: &Tool, notation: Notation) -> Option<ToolCall> {
        let drafts = self.drafts?;
        let mut draft = Draft::default();
        let outcome = match notation {
            Notation::Json => Literals::JSON.draft_arguments(text, &mut draft).map(drop),
            Notation::Xml => xml::draft_arguments(text, tool, &mut draft),
            Notation::Literals(literals) => literals.draft_arguments(text, &mut draft).map(drop),
        };
        let call = ToolCall::new("", &tool.name, draft.json);
        drafts.borrow_mut().push(call.clone());
        outcome.is_ok().then_some(call)
    }

    /// The tool of a call that is one JSON object, and the text from its arguments on, if they follow its name.
    fn start_of_object<'t>(&self, text: &'t str) -> Parsed<'t, &'a Tool> {
        let after_all = |text, literals: &[&str]| literals.iter().try_fold(text, |text, literal| after(text, literal));
        let members = after(text, "{")?;
        let members = after_all(members, &["\"type\"", ":", "\"function\"", ","]).unwrap_or(members);
        let (name, rest) = word(after_all(members, &["\"name\"", ":", "\""])?, is_name_character)?;
        let key = after_all(rest, &["\"", ","])?;
        let arguments = after(after(key, "\"arguments\"").or_else(|_| after(key, "\"parameters\""))?, ":")?;
        after(arguments, "{")?;
        Ok((self.tool(name)?, arguments))
    }

    fn tool(&self, name: &str) -> Result<&'a Tool, NoMatch> {
        self.tools.iter().find(|tool| tool.name == name).ok_or(NoMatch::Invalid)
    }

    fn arguments<'t>(&self, text: &'t str, tool: &Tool) -> Parsed<'t, Map<String, Value>> {
        match self.notation {
            Notation::Json => json_object(text),
            Notation::Xml => xml::read_arguments(text, tool),
            Notation::Literals(literals) => literals.read_arguments(text),
        }
    }

    /// The arguments of a call that is one JSON object.
    fn arguments_in(&self, mut object: Map<String, Value>) -> Result<Map<String, Value>, NoMatch> {
        match object.remove("arguments").or_else(|| object.remove("parameters")) {
            // With no marker before it, an object with a name and other members but no arguments is an answer.
            None if self.spelling.open.is_empty() && object.len() > 1 => Err(NoMatch::Invalid),
            None | Some(Value::Null) => Ok(Map::new()),
            Some(Value::Object(arguments)) => Ok(arguments),
            Some(Value::String(quoted)) => serde_json::from_str(&quoted).map_err(|_| NoMatch::Invalid),
            Some(_) => Err(NoMatch::Invalid),
        }
    }
}

/// The text that follows any white space and then `literal`. White space around the literal does not count.
pub fn after<'a>(text: &'a str, literal: &str) -> Result<&'a str, NoMatch> {
    let text = text.trim_start();
    let literal = literal.trim();
    match text.strip_prefix(literal) {
        Some(rest) => Ok(rest),
        None if literal.starts_with(text) => Err(NoMatch::Incomplete),
        None => Err(NoMatch::Invalid),
    }
}

/// As [`after`], for a literal that may be absent.
pub(super) fn optional<'a>(text: &'a str, literal: &str) -> Result<Option<&'a str>, NoMatch> {
    match after(text, literal) {
        Err(NoMatch::Invalid) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Reads the text before `marker`, and skips the marker.
pub fn until<'a>(text: &'a str, marker: &str) -> Parsed<'a, &'a str> {
    text.split_once(marker).ok_or(NoMatch::Incomplete)
}

/// Skips white space, and reads one or more characters that `belong`.
pub(super) fn word(text: &str, belong: fn(char) -> bool) -> Parsed<'_, &str> {
    let text = text.trim_start();
    match text.find(|character| !belong(character)) {
        None => Err(NoMatch::Incomplete),
        Some(0) => Err(NoMatch::Invalid),
        Some(length) => Ok(text.split_at(length)),
    }
}

fn json_object(text: &str) -> Parsed<'_, Map<String, Value>> {
    // serde_json would read any other JSON value to its end before refusing it, and so hold the text back.
    after(text, "{")?;
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    match values.next() {
        Some(Ok(object)) => Ok((object, &text[values.byte_offset()..])),
        Some(Err(cause)) if !cause.is_eof() => Err(NoMatch::Invalid),
        Some(Err(_)) | None => Err(NoMatch::Incomplete),
    }
}
