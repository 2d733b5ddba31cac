//! The forms in which models write tool calls, and how to read each.

use serde_json::{Map, Value};

use super::{Tool, ToolCall, schema};

pub(super) const OPEN_CALL: &str = "<tool_call>";
pub(super) const CLOSE_CALL: &str = "</tool_call>";

/// How a model writes a tool call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallForm {
    /// `<tool_call>{"name": …, "arguments": …}</tool_call>`
    Hermes,
    /// `<tool_call><function=…><parameter=…>…</parameter></function></tool_call>`
    Xml,
    /// `{"name": …, "parameters": …}`, as the whole answer.
    Llama,
}

/// Why a text could not be read as a call.
#[derive(Debug, PartialEq)]
pub(super) enum NoCall {
    /// More text may still make it one.
    Incomplete,
    /// No further text can make it one.
    Invalid,
}

/// What was read, and the text after it.
type Parsed<'a, T> = Result<(T, &'a str), NoCall>;

impl CallForm {
    /// The form that a chat template teaches, if it takes tools.
    pub(super) fn of_template(source: &str) -> Option<Self> {
        if !source.contains("tools") {
            None
        } else if source.contains("<function=") {
            Some(Self::Xml)
        } else if source.contains(OPEN_CALL) {
            Some(Self::Hermes)
        } else if source.contains("\"parameters\": ") && source.contains("ipython") {
            Some(Self::Llama)
        } else {
            None
        }
    }

    /// Reads a call of one of `tools` from the start of `text`. The reply's last call need not be closed.
    pub(super) fn read<'a>(self, text: &'a str, tools: &[Tool], at_end: bool) -> Parsed<'a, ToolCall> {
        if self == Self::Llama {
            // serde_json would read any other JSON value to its end before refusing it, and hold the text back.
            let is_prose = text.trim_start().starts_with(|first| first != '{');
            return if is_prose { Err(NoCall::Invalid) } else { self.read_json(text, tools) };
        }
        // Models mix up the two tagged forms, and the first character tells them apart.
        let body = after(text, OPEN_CALL)?.trim_start();
        let (call, rest) = if body.starts_with('<') { read_xml(body, tools)? } else { self.read_json(body, tools)? };
        match after(rest, CLOSE_CALL) {
            Ok(rest) => Ok((call, rest)),
            Err(NoCall::Incomplete) if at_end => Ok((call, "")),
            Err(reason) => Err(reason),
        }
    }

    fn read_json<'a>(self, text: &'a str, tools: &[Tool]) -> Parsed<'a, ToolCall> {
        let (object, rest) = json_object(text)?;
        let name = object.get("name").and_then(Value::as_str).ok_or(NoCall::Invalid)?;
        let tool = find_tool(tools, name)?;
        let arguments = match object.get("arguments").or(object.get("parameters")) {
            // Llama's form has no tag, so an object with a name and other members but no arguments is an answer.
            None if self == Self::Llama && object.len() > 1 => return Err(NoCall::Invalid),
            None | Some(Value::Null) => Map::new(),
            Some(Value::Object(arguments)) => arguments.clone(),
            Some(Value::String(quoted)) => serde_json::from_str(quoted).map_err(|_| NoCall::Invalid)?,
            Some(_) => return Err(NoCall::Invalid),
        };
        Ok((ToolCall::new("", &tool.name, Value::from(arguments)), rest))
    }
}

/// The text that follows any white space and then `literal`.
fn after<'a>(text: &'a str, literal: &str) -> Result<&'a str, NoCall> {
    let text = text.trim_start();
    match text.strip_prefix(literal) {
        Some(rest) => Ok(rest),
        None if literal.starts_with(text) => Err(NoCall::Incomplete),
        None => Err(NoCall::Invalid),
    }
}

/// Reads the text before `marker`, and skips the marker.
fn until<'a>(text: &'a str, marker: &str) -> Parsed<'a, &'a str> {
    text.split_once(marker).ok_or(NoCall::Incomplete)
}

fn find_tool<'a>(tools: &'a [Tool], name: &str) -> Result<&'a Tool, NoCall> {
    tools.iter().find(|tool| tool.name == name).ok_or(NoCall::Invalid)
}

fn json_object(text: &str) -> Parsed<'_, Map<String, Value>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    match values.next() {
        Some(Ok(object)) => Ok((object, &text[values.byte_offset()..])),
        Some(Err(cause)) if !cause.is_eof() => Err(NoCall::Invalid),
        Some(Err(_)) | None => Err(NoCall::Incomplete),
    }
}

fn read_xml<'a>(text: &'a str, tools: &[Tool]) -> Parsed<'a, ToolCall> {
    let (name, mut rest) = until(after(text, "<function=")?, ">")?;
    let tool = find_tool(tools, name)?;
    let mut arguments = Vec::new();
    let after_call = loop {
        match after(rest, "</function>") {
            Ok(after_call) => break after_call,
            Err(NoCall::Incomplete) => return Err(NoCall::Incomplete),
            // The function has not ended, so a parameter must come next.
            Err(NoCall::Invalid) => {}
        }
        let (key, after_key) = until(after(rest, "<parameter=")?, ">")?;
        let (value, after_value) = until(after_key, "</parameter>")?;
        arguments.push((key, without_line_breaks(value)));
        rest = after_value;
    };
    // An unfinished call is read again after each token, so its values get their types only once it is whole.
    let arguments: Value = arguments.into_iter().map(|(key, text)| (key, xml_value(tool, key, text))).collect();
    Ok((ToolCall::new("", name, arguments), after_call))
}

/// One line break on each side of a value belongs to its tags.
fn without_line_breaks(value: &str) -> &str {
    let value = value.strip_prefix('\n').unwrap_or(value);
    value.strip_suffix('\n').unwrap_or(value)
}

/// Strings have no quotes, so only the schema tells `5` from `"5"`. Templates write constants as Python does.
fn xml_value(tool: &Tool, key: &str, text: &str) -> Value {
    let alternatives = schema::alternatives(&tool.resolved_parameters()["properties"][key], &tool.parameters);
    let is_string = is_meant_as_string(text, &alternatives);
    let allows_null = alternatives.iter().any(|one| schema::allows_null(one));
    match text.trim() {
        "null" | "None" if allows_null || !is_string => Value::Null,
        _ if is_string => text.into(),
        "True" => true.into(),
        "False" => false.into(),
        json => serde_json::from_str(json).unwrap_or_else(|_| text.into()),
    }
}

/// A value is a string if it fits one of its schema's `alternatives` as a string, or if they allow nothing else.
fn is_meant_as_string(text: &str, alternatives: &[&Value]) -> bool {
    if alternatives.iter().any(|one| schema::allows_strings(one) && schema::fits_string(text, one)) {
        return true;
    }
    !alternatives.is_empty() && alternatives.iter().all(|one| schema::allows_only_strings(one))
}
