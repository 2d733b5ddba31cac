//! Reads the items of `input`.

use serde_json::{Value, json};
use tokmill::{ContentPart, ToolCall};

use super::{
    recent::{self, Kept},
    tools::{Origin, TOOL_SEARCH, Tools, called_name},
};
use crate::{
    Error, Result,
    blocks::{self, Turns, for_each, optional, required, seal, unsupported},
    json::images,
};

/// Another server ran these tools itself, and left the items in the history.
const OF_BUILT_IN_TOOLS: [&str; 6] = [
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "mcp_list_tools",
];

pub(super) struct Conversation<'a> {
    read_image: images::Reader<'a>,
    pub turns: Turns,
    pub tools: Tools,
    /// The last level of reasoning that an item has set, or null.
    pub effort: Value,
    /// A reference is far shorter than its text, so the limit on a body does not bound these.
    recalled_bytes: usize,
}

impl<'a> Conversation<'a> {
    pub fn new(read_image: images::Reader<'a>) -> Self {
        Self { read_image, turns: Turns::default(), tools: Tools::default(), effort: Value::Null, recalled_bytes: 0 }
    }

    pub fn read(&mut self, instructions: Option<String>, input: &Value) -> Result<()> {
        self.turns.system(instructions.into_iter().filter(|text| !text.is_empty()).map(ContentPart::Text).collect());
        blocks::refuse_too_many_images(input, "input", "input_image")?;
        match input {
            Value::String(text) => self.turns.user(vec![ContentPart::Text(text.clone())]),
            Value::Array(_) | Value::Null => for_each(input, "input", |item| self.read_item(item))?,
            _ => return Err(Error::mistyped("input", "a string or a list of items", input)),
        }
        Ok(())
    }

    fn read_item(&mut self, item: &Value) -> Result<()> {
        // Both of these may leave their type out.
        let untyped = if item["role"].is_null() && item["id"].is_string() { "item_reference" } else { "message" };
        match optional(item, "type")?.unwrap_or(untyped) {
            "message" => self.read_message(item)?,
            "reasoning" => self.turns.reasoning(reasoning_text(item)?),
            "function_call" => self.read_call(item, called_name(item)?, arguments(item))?,
            "custom_tool_call" => {
                let arguments = json!({ "input": required(item, "input")? });
                self.read_call(item, called_name(item)?, arguments.to_string())?;
            }
            "function_call_output" | "custom_tool_call_output" => {
                let parts = self.parts(&item["output"], "output")?;
                self.turns.result(required(item, "call_id")?, parts);
            }
            "tool_search_call" if item["call_id"].is_null() => {}
            "tool_search_call" => self.read_call(item, TOOL_SEARCH.into(), arguments(item))?,
            "tool_search_output" => self.read_found_tools(item)?,
            "additional_tools" => self.tools.read(&item["tools"], Origin::Added)?,
            "configuration_update" if item["text"].is_null() && item["tools"].is_null() => {
                self.effort = item["reasoning"]["effort"].clone();
            }
            "item_reference" => self.read_reference(required(item, "id")?)?,
            kind if OF_BUILT_IN_TOOLS.contains(&kind) => {}
            kind => return Err(unsupported(format!("an item of the type {kind:.100} is not supported"))),
        }
        Ok(())
    }

    fn read_message(&mut self, item: &Value) -> Result<()> {
        let role = required(item, "role")?;
        let parts = self.parts(&item["content"], "content")?;
        match role {
            "system" | "developer" => self.turns.system(parts),
            "user" => self.turns.user(parts),
            "assistant" => self.turns.answer(parts),
            _ => return Err(Error::invalid(format!("a message cannot have the role {role:.100}"))),
        }
        Ok(())
    }

    fn read_call(&mut self, item: &Value, name: String, arguments: String) -> Result<()> {
        self.turns.call(ToolCall::new(required(item, "call_id")?, name, arguments));
        Ok(())
    }

    /// The tools join the others, so the result needs only to say that they have.
    fn read_found_tools(&mut self, item: &Value) -> Result<()> {
        let found = &item["tools"];
        self.tools.read(found, Origin::Found)?;
        if let Some(call_id) = optional(item, "call_id")? {
            let names: Vec<_> =
                found.as_array().into_iter().flatten().filter_map(|tool| tool["name"].as_str()).collect();
            let text = format!("Found, and now among your tools: [{}]", names.join(", "));
            self.turns.result(call_id, vec![ContentPart::Text(text)]);
        }
        Ok(())
    }

    fn read_reference(&mut self, id: &str) -> Result<()> {
        let Some(kept) = recent::recall(id) else {
            // Most templates drop past reasoning anyway.
            if id.starts_with("rs_") {
                return Ok(());
            }
            let advice = "send the item itself, as the AI SDK does with providerOptions: { openai: { store: false } }";
            return Err(Error::invalid(format!("the server does not have the item {id:.100}; {advice}")));
        };
        self.recalled_bytes += kept.bytes();
        if self.recalled_bytes > recent::MAX_BYTES {
            return Err(Error::invalid(format!("the references stand for over {} bytes", recent::MAX_BYTES)));
        }
        match kept {
            Kept::Reasoning(text) => self.turns.reasoning(text),
            Kept::Text(text) => self.turns.answer(vec![ContentPart::Text(text)]),
            Kept::Call(call) => self.turns.call(call),
        }
        Ok(())
    }

    fn parts(&self, content: &Value, name: &str) -> Result<Vec<ContentPart>> {
        let mut parts = Vec::new();
        match content {
            Value::String(text) => parts.push(ContentPart::Text(text.clone())),
            Value::Array(_) => for_each(content, name, |part| self.part(part).map(|part| parts.push(part)))?,
            _ => return Err(Error::mistyped(name, "a string or a list of parts", content)),
        }
        Ok(parts)
    }

    fn part(&self, part: &Value) -> Result<ContentPart> {
        match required(part, "type")? {
            "input_text" | "output_text" | "text" => Ok(ContentPart::Text(required(part, "text")?.into())),
            "refusal" => Ok(ContentPart::Text(required(part, "refusal")?.into())),
            "input_image" => match optional(part, "image_url")? {
                Some(url) => Ok(ContentPart::Image((self.read_image)(url)?)),
                None => Err(unsupported("tokmill stores no files, so an image needs an image_url")),
            },
            kind => Err(unsupported(format!("a part of the type {kind:.100} is not supported; send text or an image"))),
        }
    }
}

/// A function's arguments are a string of JSON, and a search's are an object.
fn arguments(call: &Value) -> String {
    match &call["arguments"] {
        Value::String(text) if !text.is_empty() => text.clone(),
        Value::String(_) | Value::Null => "{}".into(),
        object => object.to_string(),
    }
}

/// Clients keep different members of a reasoning item, so the text comes from the fullest that is left.
fn reasoning_text(item: &Value) -> Result<String> {
    let joined = |name: &str| {
        let texts: Vec<_> =
            item[name].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str()).collect();
        Some(texts.join("\n\n")).filter(|text| !text.is_empty())
    };
    let sealed = optional(item, "encrypted_content")?.and_then(seal::unseal);
    Ok(joined("content").or(sealed).or_else(|| joined("summary")).unwrap_or_default())
}
