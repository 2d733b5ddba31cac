//! Gathers blocks into messages.

use serde_json::Value;
use tokmill::{ContentPart, Message, ToolCall};

use crate::{Error, Result, json::images::MAX_IMAGES};

/// The assistant's blocks since anyone else spoke. A template takes them as one message.
#[derive(Default)]
struct Reply {
    reasoning: Vec<String>,
    parts: Vec<ContentPart>,
    calls: Vec<ToolCall>,
}

/// A conversation, as its blocks are read.
#[derive(Default)]
pub(crate) struct Turns {
    messages: Vec<Message>,
    reply: Option<Reply>,
}

impl Turns {
    pub fn system(&mut self, parts: Vec<ContentPart>) {
        if !parts.is_empty() {
            self.push(Message::system(""), parts);
        }
    }

    pub fn user(&mut self, parts: Vec<ContentPart>) {
        self.push(Message::user(""), parts);
    }

    pub fn result(&mut self, call_id: &str, parts: Vec<ContentPart>) {
        self.push(Message::tool(call_id, ""), parts);
    }

    pub fn answer(&mut self, parts: Vec<ContentPart>) {
        self.reply.get_or_insert_default().parts.extend(parts);
    }

    pub fn reasoning(&mut self, text: String) {
        if !text.is_empty() {
            self.reply.get_or_insert_default().reasoning.push(text);
        }
    }

    pub fn call(&mut self, call: ToolCall) {
        self.reply.get_or_insert_default().calls.push(call);
    }

    pub fn into_messages(mut self) -> Vec<Message> {
        self.end_reply();
        self.messages
    }

    fn push(&mut self, empty: Message, parts: Vec<ContentPart>) {
        self.end_reply();
        self.messages.push(filled(empty, parts));
    }

    fn end_reply(&mut self) {
        if let Some(Reply { reasoning, parts, calls }) = self.reply.take() {
            let empty = Message::assistant("").with_reasoning(reasoning.join("\n")).with_tool_calls(calls);
            self.messages.push(filled(empty, parts));
        }
    }
}

fn filled(empty: Message, parts: Vec<ContentPart>) -> Message {
    if parts.is_empty() { empty } else { empty.with_parts(parts) }
}

/// Counts the blocks of the type `kind` in the parameter `name`, before any image is decoded.
pub(crate) fn refuse_too_many_images(conversation: &Value, name: &str, kind: &str) -> Result<()> {
    let count = count_blocks(conversation, kind);
    if count > MAX_IMAGES {
        return Err(
            Error::invalid(format!("the request has {count} images, but the limit is {MAX_IMAGES}")).about(name)
        );
    }
    Ok(())
}

fn count_blocks(value: &Value, kind: &str) -> usize {
    match value {
        Value::Array(items) => items.iter().map(|item| count_blocks(item, kind)).sum(),
        Value::Object(_) if value["type"] == kind => 1,
        Value::Object(_) => ["content", "output", "source"].iter().map(|key| count_blocks(&value[key], kind)).sum(),
        _ => 0,
    }
}
