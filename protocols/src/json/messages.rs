//! Messages and tools, from JSON. Tools and calls may be flat, or wrapped in a `function` as OpenAI's are.

use serde_json::{Value, json};
use tokmill::{ContentPart, Message, Tool, ToolCall};

use super::{Case, Fields, images};
use crate::{Error, Result};

/// Reads a list of tools. Each has a `name`, and may have a `description`, `parameters` and `strict`.
pub fn tools(list: &Value) -> Result<Vec<Tool>> {
    read_list(list, "tools", tool)
}

/// Reads a list of at least one message. A message's `content` is a string or a list of parts.
///
/// Members that mean nothing to a model are passed over, since clients send back all that a server gave them. An
/// `image_url` part must have a `data:` URL.
pub fn messages(list: &Value, case: Case) -> Result<Vec<Message>> {
    messages_with_images(list, case, &images::from_data_url)
}

/// As [`messages`], for a front end that has its own way from a URL to an image.
pub fn messages_with_images(list: &Value, case: Case, read_image: images::Reader) -> Result<Vec<Message>> {
    let messages = read_list(list, "messages", |value| message(value, case, read_image))?;
    if messages.is_empty() {
        return Err(Error::mistyped("messages", "a list of at least one message", list));
    }
    Ok(messages)
}

fn tool(value: &Value) -> Result<Tool> {
    let mut fields = function_fields(value)?;
    let name = required_text(&mut fields, "name")?;
    let description = fields.text("description")?.unwrap_or_default();
    let parameters = fields.value("parameters").unwrap_or_else(|| json!({ "type": "object", "properties": {} }));
    let tool = Tool::new(name, description, parameters)?;
    Ok(tool.strict(fields.flag("strict")?.unwrap_or(false)))
}

fn message(value: &Value, case: Case, read_image: images::Reader) -> Result<Message> {
    let mut fields = Fields::new(value.clone(), "it", case)?;
    let mut parts = content(fields.value("content"), read_image)?;
    let message = match required_text(&mut fields, "role")?.as_str() {
        "system" | "developer" => Message::system(""),
        "user" => Message::user(""),
        "tool" => Message::tool(required_text(&mut fields, "tool_call_id")?, ""),
        // The older form of a result names its function, which then stands for the id.
        "function" => Message::tool(required_text(&mut fields, "name")?, ""),
        "assistant" => reasoning_and_calls(&mut fields)?,
        role => return Err(Error::invalid(format!("a message cannot have the role {role:.100}"))),
    };
    parts.extend(fields.text("refusal")?.filter(|text| !text.is_empty()).map(ContentPart::Text));
    Ok(if parts.is_empty() { message } else { message.with_parts(parts) })
}

/// An assistant's message, as yet without its content.
fn reasoning_and_calls(fields: &mut Fields) -> Result<Message> {
    let reasoning = fields.text("reasoning_content")?.or(fields.text("reasoning")?);
    let mut calls = Vec::new();
    if let Some(list) = fields.value("tool_calls") {
        calls = read_list(&list, "tool_calls", tool_call)?;
    }
    if let Some(older_form) = fields.value("function_call") {
        let call = tool_call(&older_form)?;
        calls.push(ToolCall::new(&call.name, &call.name, call.arguments));
    }
    Ok(Message::assistant("").with_reasoning(reasoning.unwrap_or_default()).with_tool_calls(calls))
}

fn content(value: Option<Value>, read_image: images::Reader) -> Result<Vec<ContentPart>> {
    match value {
        None => Ok(Vec::new()),
        Some(Value::String(text)) => Ok(vec![ContentPart::Text(text)]),
        Some(list @ Value::Array(_)) => read_list(&list, "content", |part| content_part(part, read_image)),
        Some(other) => Err(Error::mistyped("content", "a string or a list of parts", &other)),
    }
}

fn content_part(part: &Value, read_image: images::Reader) -> Result<ContentPart> {
    let faulty = || Error::mistyped("it", "a text part with a text, or an image_url part with a url", part);
    match part["type"].as_str() {
        Some(kind @ ("text" | "refusal")) => Ok(ContentPart::Text(part[kind].as_str().ok_or_else(faulty)?.into())),
        Some("image_url") => {
            // Some clients give the URL bare. Beside it may be a `detail`, which changes nothing.
            let image = &part["image_url"];
            let url = image.get("url").unwrap_or(image).as_str().ok_or_else(faulty)?;
            Ok(ContentPart::Image(read_image(url)?))
        }
        _ => Err(faulty()),
    }
}

fn tool_call(value: &Value) -> Result<ToolCall> {
    let id = value["id"].as_str().unwrap_or_default();
    if value["type"] == "custom" {
        // A custom tool takes one text, where templates expect named arguments.
        let mut fields = Fields::new(value["custom"].clone(), "custom", Case::Snake)?;
        let arguments = json!({ "input": fields.text("input")?.unwrap_or_default() });
        return Ok(ToolCall::new(id, required_text(&mut fields, "name")?, arguments));
    }
    let mut fields = function_fields(value)?;
    let arguments = match fields.value("arguments") {
        Some(Value::String(text)) => text,
        Some(object) => object.to_string(),
        None => "{}".into(),
    };
    Ok(ToolCall::new(id, required_text(&mut fields, "name")?, arguments))
}

/// The function that a tool, a call or a choice describes, or `None` if its `type` is another.
pub(super) fn unwrap_function(value: &Value) -> Option<&Value> {
    if value.get("type").is_some_and(|kind| kind != "function") {
        return None;
    }
    Some(value.get("function").unwrap_or(value))
}

fn function_fields(value: &Value) -> Result<Fields> {
    let function = unwrap_function(value).ok_or_else(|| Error::mistyped("type", "function", &value["type"]))?;
    Fields::new(function.clone(), "it", Case::Snake)
}

/// Reads each item of the list `name`. An error says which item is wrong.
fn read_list<T>(list: &Value, name: &str, read: impl Fn(&Value) -> Result<T>) -> Result<Vec<T>> {
    let items = list.as_array().ok_or_else(|| Error::mistyped(name, "a list", list))?;
    items.iter().enumerate().map(|(index, item)| read(item).map_err(|error| error.in_item(name, index))).collect()
}

fn required_text(fields: &mut Fields, name: &str) -> Result<String> {
    fields.text(name)?.ok_or_else(|| Error::invalid(format!("it has no {name}")))
}
