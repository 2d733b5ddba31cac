//! The forms in which models write tool calls, and how to read each.

use serde_json::{Map, Value};

use super::{Tool, ToolCall, schema};

pub(super) const OPEN_CALL: &str = "<tool_call>";
pub(super) const CLOSE_CALL: &str = "</tool_call>";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallForm {
    /// `<tool_call>{"name": …, "arguments": …}</tool_call>`
    Hermes,
    /// `<tool_call><function=…><parameter=…>…</parameter></function></tool_call>`
    Xml,
    /// `{"name": …, "parameters": …}`, as the whole answer.
    Llama,
}

#[derive(Debug, PartialEq)]
pub(super) enum NoCall {
    /// More text may make it one.
    Yet,
    Ever,
}

/// What was read, and the text after it.
type Read<'a, T> = Result<(T, &'a str), NoCall>;

impl CallForm {
    /// The form that a chat template teaches, if it takes tools.
    pub(super) fn of_template(source: &str) -> Option<Self> {
        let signs = [("<function=", Self::Xml), (OPEN_CALL, Self::Hermes), ("\"parameters\": ", Self::Llama)];
        let is_shown =
            |&(sign, form): &(&str, Self)| source.contains(sign) && (form != Self::Llama || source.contains("ipython"));
        signs.into_iter().find(is_shown).map(|(_, form)| form).filter(|_| source.contains("tools"))
    }

    /// Reads a call of one of `tools` from the start of `text`. The reply's last call need not be closed.
    pub(super) fn read<'a>(self, text: &'a str, tools: &[Tool], at_end: bool) -> Read<'a, ToolCall> {
        if self == Self::Llama {
            return json_call(text, tools, true);
        }
        // Models mix up the two tagged forms, and the first character tells them apart.
        let body = after(text, OPEN_CALL)?.trim_start();
        let (call, rest) = if body.starts_with('<') { xml_call(body, tools) } else { json_call(body, tools, false) }?;
        match after(rest, CLOSE_CALL) {
            Err(NoCall::Yet) if at_end => Ok((call, "")),
            rest => Ok((call, rest?)),
        }
    }
}

/// What follows white space and `literal`.
fn after<'a>(text: &'a str, literal: &str) -> Result<&'a str, NoCall> {
    let text = text.trim_start();
    text.strip_prefix(literal).ok_or(if literal.starts_with(text) { NoCall::Yet } else { NoCall::Ever })
}

fn until<'a>(text: &'a str, marker: &str) -> Read<'a, &'a str> {
    text.split_once(marker).ok_or(NoCall::Yet)
}

fn find<'a>(tools: &'a [Tool], name: &str) -> Result<&'a Tool, NoCall> {
    tools.iter().find(|tool| tool.name == name).ok_or(NoCall::Ever)
}

/// With no tag around it, an object with a name and other members but arguments is an answer.
fn json_call<'a>(text: &'a str, tools: &[Tool], is_bare: bool) -> Read<'a, ToolCall> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Map<String, Value>>();
    let call =
        values.next().ok_or(NoCall::Yet)?.map_err(|cause| if cause.is_eof() { NoCall::Yet } else { NoCall::Ever })?;
    let tool = find(tools, call.get("name").and_then(Value::as_str).ok_or(NoCall::Ever)?)?;
    let arguments = match call.get("arguments").or(call.get("parameters")) {
        None if is_bare && call.len() > 1 => return Err(NoCall::Ever),
        None | Some(Value::Null) => Map::new(),
        Some(Value::Object(arguments)) => arguments.clone(),
        Some(Value::String(quoted)) => serde_json::from_str(quoted).map_err(|_| NoCall::Ever)?,
        Some(_) => return Err(NoCall::Ever),
    };
    Ok((ToolCall::new("", &tool.name, Value::from(arguments)), &text[values.byte_offset()..]))
}

fn xml_call<'a>(text: &'a str, tools: &[Tool]) -> Read<'a, ToolCall> {
    let (name, mut rest) = until(after(text, "<function=")?, ">")?;
    let (tool, mut arguments) = (find(tools, name)?, Vec::new());
    loop {
        match after(rest, "</function>") {
            Err(NoCall::Ever) => {}
            closed => {
                let rest = closed?;
                let typed = arguments.into_iter().map(|(key, text)| (key, xml_value(tool, key, text)));
                return Ok((ToolCall::new("", name, typed.collect::<Value>()), rest));
            }
        }
        let (key, text) = until(after(rest, "<parameter=")?, ">")?;
        let value;
        (value, rest) = until(text.strip_prefix('\n').unwrap_or(text), "</parameter>")?;
        arguments.push((key, value.strip_suffix('\n').unwrap_or(value)));
    }
}

/// Strings have no quotes, so only the schema tells `5` from `"5"`. Templates write constants as Python does.
fn xml_value(tool: &Tool, key: &str, text: &str) -> Value {
    let alternatives = schema::alternatives(&tool.object()["properties"][key], &tool.parameters);
    let takes_null =
        |one: &&Value| schema::types(one).any(|kind| kind == "null") || schema::listed(one).any(Value::is_null);
    let only_strings = |one: &&Value| schema::has_strings(one) && schema::types(one).count() <= 1;
    let is_string = alternatives.iter().any(|one| schema::has_strings(one) && schema::fits(text, one))
        || !alternatives.is_empty()
            && alternatives.iter().all(|one| only_strings(one) && schema::listed(one).all(Value::is_string));
    match text.trim() {
        "null" | "None" if !is_string || alternatives.iter().any(takes_null) => Value::Null,
        _ if is_string => text.into(),
        "True" => true.into(),
        "False" => false.into(),
        json => serde_json::from_str(json).unwrap_or_else(|_| text.into()),
    }
}
