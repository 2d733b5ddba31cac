//! Reads Anthropic's tools, system prompt and messages.

use std::mem;

use serde_json::Value;
use tokmill::{ContentPart, ToolCall};

use crate::{
    Error, Result,
    blocks::{self, Toolbox, Turns, for_each, optional, required, seal, unsupported},
    json::images,
};

/// Claude Code opens its system prompt with a block for billing. It differs between conversations, which would then
/// share no cached prefix.
const BILLING_BLOCK: &str = "x-anthropic-billing-header:";

pub(super) struct Conversation<'a> {
    read_image: images::Reader<'a>,
    pub turns: Turns,
    pub toolbox: Toolbox,
    /// The last level of reasoning that a system message has set, or null.
    pub effort: Value,
    /// What the user has said since anyone else spoke. Several messages in a row are one turn.
    said: Vec<ContentPart>,
}

impl<'a> Conversation<'a> {
    pub fn new(read_image: images::Reader<'a>) -> Self {
        Self { read_image, turns: Turns::default(), toolbox: Toolbox::default(), effort: Value::Null, said: Vec::new() }
    }

    pub fn read_tools(&mut self, tools: &Value) -> Result<()> {
        for_each(tools, "tools", |tool| {
            self.toolbox.refuse_second(tool["name"].as_str().unwrap_or_default())?;
            self.define_tool(tool)
        })
    }

    pub fn read_system(&mut self, system: &Value) -> Result<()> {
        blocks::refuse_too_many_images(system, "system", "image")?;
        let mut parts = self.parts(system, "system")?;
        parts.retain(|part| match part {
            ContentPart::Text(text) => !text.is_empty() && !is_billing_block(text),
            _ => true,
        });
        self.turns.system(parts);
        Ok(())
    }

    pub fn read_messages(&mut self, messages: &Value) -> Result<()> {
        let Some(list) = messages.as_array().filter(|list| !list.is_empty()) else {
            return Err(Error::mistyped("messages", "a list of at least one message", messages));
        };
        blocks::refuse_too_many_images(messages, "messages", "image")?;
        let last_user = list.iter().rposition(|message| message["role"] == "user");
        for (index, message) in list.iter().enumerate() {
            let is_past = last_user.is_some_and(|last| index < last);
            self.read_message(message, is_past).map_err(|error| error.in_item("messages", index))?;
        }
        self.end_user_turn();
        Ok(())
    }

    fn define_tool(&mut self, tool: &Value) -> Result<()> {
        match optional(tool, "type")? {
            None | Some("custom") => {
                let description = optional(tool, "description")?.unwrap_or_default();
                self.toolbox.define(required(tool, "name")?, description, &tool["input_schema"], tool)
            }
            Some(kind) => self.toolbox.built_in(kind),
        }
    }

    /// A message `is_past` if the user has spoken since.
    fn read_message(&mut self, message: &Value, is_past: bool) -> Result<()> {
        let role = required(message, "role")?;
        let content = &message["content"];
        if role != "system" && content.is_null() {
            return Err(Error::invalid("it has no content"));
        }
        if role != "user" {
            self.end_user_turn();
        }
        match role {
            "user" => for_each_block(content, "content", |block| self.read_user_block(block)),
            "assistant" => for_each_block(content, "content", |block| self.read_assistant_block(block)),
            "system" => self.read_system_message(message, is_past),
            _ => Err(Error::invalid(format!("a message cannot have the role {role:.100}"))),
        }
    }

    fn end_user_turn(&mut self) {
        if !self.said.is_empty() {
            self.turns.user(mem::take(&mut self.said));
        }
    }

    fn read_user_block(&mut self, block: &Value) -> Result<()> {
        if block["type"] != "tool_result" {
            let parts = self.block_parts(block)?;
            self.said.extend(parts);
            return Ok(());
        }
        let mut parts = self.parts(&block["content"], "content")?;
        if block["is_error"] == true {
            // Templates have no place for the flag.
            parts.insert(0, ContentPart::Text("Error:".into()));
        }
        self.end_user_turn();
        self.turns.result(required(block, "tool_use_id")?, parts);
        Ok(())
    }

    fn read_assistant_block(&mut self, block: &Value) -> Result<()> {
        match block["type"].as_str().unwrap_or_default() {
            "thinking" => {
                let shown = optional(block, "thinking")?.filter(|text| !text.is_empty()).map(String::from);
                let sealed = optional(block, "signature")?.and_then(seal::unseal);
                self.turns.reasoning(shown.or(sealed).unwrap_or_default());
            }
            "tool_use" => {
                let input = &block["input"];
                if !input.is_object() {
                    return Err(Error::mistyped("input", "an object", input));
                }
                self.turns.call(ToolCall::new(required(block, "id")?, required(block, "name")?, input));
            }
            // Another server left these in the history, and only it can read them.
            "redacted_thinking" | "server_tool_use" | "mcp_tool_use" => {}
            kind if kind.ends_with("_tool_result") => {}
            _ => {
                let parts = self.block_parts(block)?;
                self.turns.answer(parts);
            }
        }
        Ok(())
    }

    fn read_system_message(&mut self, message: &Value, is_past: bool) -> Result<()> {
        let effort = &message["output_config"]["effort"];
        if !effort.is_null() {
            self.effort = effort.clone();
        }
        let parts = self.parts(&message["content"], "content")?;
        let is_cleared = is_past && message["clear_at"] == "next_user_message";
        if !is_cleared {
            self.turns.system(parts);
        }
        Ok(())
    }

    fn parts(&mut self, content: &Value, name: &str) -> Result<Vec<ContentPart>> {
        let mut parts = Vec::new();
        for_each_block(content, name, |block| {
            parts.extend(self.block_parts(block)?);
            Ok(())
        })?;
        Ok(parts)
    }

    /// What the model is shown of a block that any role may have.
    fn block_parts(&mut self, block: &Value) -> Result<Vec<ContentPart>> {
        let text = |text: &str| Ok(vec![ContentPart::Text(text.into())]);
        if let Some(bare) = block.as_str() {
            return text(bare);
        }
        match required(block, "type")? {
            "text" => text(required(block, "text")?),
            "image" => Ok(vec![ContentPart::Image((self.read_image)(&image_url(&block["source"])?)?)]),
            "document" => self.titled_parts(block, &["title", "context"], document_content(&block["source"])?),
            "search_result" => self.titled_parts(block, &["title", "source"], &block["content"]),
            "tool_reference" => {
                let name = required(block, "tool_name")?;
                self.toolbox.show(name, true);
                text(&format!("The tool {name} can now be called."))
            }
            kind @ ("tool_addition" | "tool_removal") => {
                self.change_tool(&block["tool"], kind == "tool_addition")?;
                Ok(Vec::new())
            }
            kind => Err(unsupported(format!("a block of the type {kind:.100} is not supported here"))),
        }
    }

    /// The parts of `content`, after those of the `headings` that `block` has.
    fn titled_parts(&mut self, block: &Value, headings: &[&str], content: &Value) -> Result<Vec<ContentPart>> {
        let mut parts = Vec::new();
        for heading in headings {
            parts.extend(optional(block, heading)?.map(|text| ContentPart::Text(text.into())));
        }
        parts.extend(self.parts(content, "content")?);
        Ok(parts)
    }

    fn change_tool(&mut self, tool: &Value, is_added: bool) -> Result<()> {
        let named = match tool.get("definition") {
            Some(definition) => {
                self.define_tool(definition)?;
                definition
            }
            None => tool,
        };
        self.toolbox.show(required(named, "name")?, is_added);
        Ok(())
    }
}

/// Content is a list of blocks, or a string that stands for one.
fn for_each_block(content: &Value, name: &str, mut read: impl FnMut(&Value) -> Result<()>) -> Result<()> {
    match content {
        Value::String(_) => read(content),
        Value::Array(_) | Value::Null => for_each(content, name, read),
        _ => Err(Error::mistyped(name, "a string or a list of blocks", content)),
    }
}

fn is_billing_block(text: &str) -> bool {
    text.starts_with(BILLING_BLOCK) && !text.trim_end().contains('\n')
}

fn image_url(source: &Value) -> Result<String> {
    match source["type"].as_str() {
        // The file's own bytes say what format it has.
        Some("base64") => Ok(format!("data:;base64,{}", required(source, "data")?)),
        Some("url") => Ok(required(source, "url")?.into()),
        _ => Err(unsupported("tokmill stores no files, so an image needs a source of the type base64")),
    }
}

fn document_content(source: &Value) -> Result<&Value> {
    match source["type"].as_str() {
        Some("text") => Ok(&source["data"]),
        Some("content") => Ok(&source["content"]),
        _ => Err(unsupported("tokmill reads no PDFs, so a document needs a source of the type text or content")),
    }
}
