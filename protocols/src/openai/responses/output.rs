//! Writes a reply's blocks as output items, and the events about them.

use serde_json::{Value, json};
use tokmill::{Logprob, ToolCall};

use super::{
    custom_input::{CustomInput, whole_input},
    recent::{self, Kept},
    response::Settings,
    tools::{Callees, Kind},
};
use crate::{
    blocks::{Block, BlockKind, Sink, seal::seal},
    json::{self, Case},
};

/// What a block is to the client.
#[derive(Clone, Copy)]
enum ItemKind {
    Reasoning,
    Message,
    Call(Kind),
}

#[derive(Debug)]
pub(super) struct Output {
    nonce: u64,
    callees: Callees,
    is_stored: bool,
    seals_reasoning: bool,
    /// For the open item, if it is the call of a custom tool.
    custom_input: CustomInput,
    /// The items that are done.
    pub items: Vec<Value>,
    /// The events that have not been sent.
    pub events: Vec<Value>,
}

/// Reasoning is given both as `content` and as `summary`, since some clients read only the one and some the other.
impl Sink for Output {
    fn open(&mut self, block: &Block) {
        self.send_item(block, "added", self.empty_item(block));
        match self.item_kind(block) {
            ItemKind::Reasoning => {
                self.send_content(block, "content_part.added", json!({ "part": reasoning_part("") }));
                self.send_summary(block, "reasoning_summary_part.added", json!({ "part": summary_part("") }));
            }
            ItemKind::Message => self.send_content(block, "content_part.added", json!({ "part": text_part("", &[]) })),
            ItemKind::Call(_) => self.custom_input = CustomInput::default(),
        }
    }

    fn extend(&mut self, block: &Block, piece: &str, logprobs: &[Logprob]) {
        match self.item_kind(block) {
            ItemKind::Reasoning => {
                self.send_content(block, "reasoning_text.delta", json!({ "delta": piece }));
                self.send_summary(block, "reasoning_summary_text.delta", json!({ "delta": piece }));
            }
            ItemKind::Message => {
                let members = json!({ "delta": piece, "logprobs": write_logprobs(logprobs) });
                self.send_content(block, "output_text.delta", members);
            }
            ItemKind::Call(Kind::Function) => {
                self.send(block, "function_call_arguments.delta", json!({ "delta": piece }))
            }
            ItemKind::Call(Kind::Custom) => {
                let text = self.custom_input.push(piece);
                self.send_custom_input(block, &text);
            }
            ItemKind::Call(Kind::Search) => {}
        }
    }

    fn close(&mut self, block: Block, is_whole: bool) {
        let mut item = self.empty_item(&block);
        item["status"] = if is_whole { "completed" } else { "incomplete" }.into();
        match self.item_kind(&block) {
            ItemKind::Reasoning => self.close_reasoning(&block, &mut item),
            ItemKind::Message => self.close_message(&block, &mut item),
            ItemKind::Call(kind) => self.close_call(&block, kind, &mut item),
        }
        self.send_item(&block, "done", item.clone());
        self.items.push(item);
        if self.is_stored {
            recent::keep(self.item_id(&block), kept(block));
        }
    }
}

impl Output {
    pub fn new(nonce: u64, settings: &Settings) -> Self {
        Self {
            nonce,
            callees: settings.callees.clone(),
            is_stored: settings.is_stored,
            seals_reasoning: settings.seals_reasoning,
            custom_input: CustomInput::default(),
            items: Vec::new(),
            events: Vec::new(),
        }
    }

    fn item_kind(&self, block: &Block) -> ItemKind {
        match &block.kind {
            BlockKind::Reasoning => ItemKind::Reasoning,
            BlockKind::Text => ItemKind::Message,
            BlockKind::Call { name, .. } => {
                ItemKind::Call(self.callees.get(name).map_or(Kind::Function, |callee| callee.kind))
            }
        }
    }

    fn item_id(&self, block: &Block) -> String {
        let prefix = match self.item_kind(block) {
            ItemKind::Reasoning => "rs",
            ItemKind::Message => "msg",
            ItemKind::Call(Kind::Function) => "fc",
            ItemKind::Call(Kind::Custom) => "ctc",
            ItemKind::Call(Kind::Search) => "tsc",
        };
        format!("{prefix}_{:016x}{:04x}", self.nonce, block.index)
    }

    fn empty_item(&self, block: &Block) -> Value {
        let mut item = match self.item_kind(block) {
            ItemKind::Reasoning => json!({ "type": "reasoning", "summary": [], "content": [] }),
            ItemKind::Message => json!({ "type": "message", "role": "assistant", "content": [] }),
            ItemKind::Call(Kind::Function) => json!({ "type": "function_call", "arguments": "" }),
            ItemKind::Call(Kind::Custom) => json!({ "type": "custom_tool_call", "input": "" }),
            ItemKind::Call(Kind::Search) => {
                json!({ "type": "tool_search_call", "execution": "client", "arguments": {} })
            }
        };
        item["id"] = self.item_id(block).into();
        item["status"] = "in_progress".into();
        if let BlockKind::Call { id, name } = &block.kind {
            item["call_id"] = id.as_str().into();
            self.write_callee(name, &mut item);
        }
        item
    }

    fn write_callee(&self, flat_name: &str, item: &mut Value) {
        match self.callees.get(flat_name) {
            Some(callee) if callee.kind == Kind::Search => {}
            Some(callee) => {
                item["name"] = callee.name.as_str().into();
                if let Some(namespace) = &callee.namespace {
                    item["namespace"] = namespace.as_str().into();
                }
            }
            None => item["name"] = flat_name.into(),
        }
    }

    fn close_reasoning(&mut self, block: &Block, item: &mut Value) {
        let text = &block.text;
        self.send_content(block, "reasoning_text.done", json!({ "text": text }));
        self.send_content(block, "content_part.done", json!({ "part": reasoning_part(text) }));
        self.send_summary(block, "reasoning_summary_text.done", json!({ "text": text }));
        self.send_summary(block, "reasoning_summary_part.done", json!({ "part": summary_part(text) }));
        item["content"] = json!([reasoning_part(text)]);
        item["summary"] = json!([summary_part(text)]);
        if self.seals_reasoning {
            item["encrypted_content"] = seal(text).into();
        }
    }

    fn close_message(&mut self, block: &Block, item: &mut Value) {
        let part = text_part(&block.text, &block.logprobs);
        self.send_content(block, "output_text.done", json!({ "text": block.text, "logprobs": part["logprobs"] }));
        self.send_content(block, "content_part.done", json!({ "part": part }));
        item["content"] = vec![part].into();
    }

    fn close_call(&mut self, block: &Block, kind: Kind, item: &mut Value) {
        match kind {
            Kind::Function => {
                item["arguments"] = block.text.as_str().into();
                let members = json!({ "name": item["name"], "arguments": block.text });
                self.send(block, "function_call_arguments.done", members);
            }
            Kind::Custom => {
                let input = whole_input(&block.text);
                self.send_custom_input(block, self.custom_input.rest(&input));
                self.send(block, "custom_tool_call_input.done", json!({ "input": input }));
                item["input"] = input.into();
            }
            Kind::Search => item["arguments"] = serde_json::from_str(&block.text).unwrap_or_else(|_| json!({})),
        }
    }

    fn send_custom_input(&mut self, block: &Block, text: &str) {
        if !text.is_empty() {
            self.send(block, "custom_tool_call_input.delta", json!({ "delta": text }));
        }
    }

    fn send_item(&mut self, block: &Block, stage: &str, item: Value) {
        let mut event = json!({ "type": format!("response.output_item.{stage}"), "output_index": block.index });
        event["item"] = item;
        self.events.push(event);
    }

    fn send_content(&mut self, block: &Block, kind: &str, mut members: Value) {
        members["content_index"] = 0.into();
        self.send(block, kind, members);
    }

    fn send_summary(&mut self, block: &Block, kind: &str, mut members: Value) {
        members["summary_index"] = 0.into();
        self.send(block, kind, members);
    }

    /// Sends an event about a part of an item.
    fn send(&mut self, block: &Block, kind: &str, mut members: Value) {
        members["type"] = format!("response.{kind}").into();
        members["item_id"] = self.item_id(block).into();
        members["output_index"] = block.index.into();
        self.events.push(members);
    }
}

fn kept(block: Block) -> Kept {
    match block.kind {
        BlockKind::Reasoning => Kept::Reasoning(block.text),
        BlockKind::Text => Kept::Text(block.text),
        BlockKind::Call { id, name } => Kept::Call(ToolCall::new(id, name, block.text)),
    }
}

fn text_part(text: &str, logprobs: &[Logprob]) -> Value {
    json!({ "type": "output_text", "text": text, "annotations": [], "logprobs": write_logprobs(logprobs) })
}

fn reasoning_part(text: &str) -> Value {
    json!({ "type": "reasoning_text", "text": text })
}

fn summary_part(text: &str) -> Value {
    json!({ "type": "summary_text", "text": text })
}

fn write_logprobs(logprobs: &[Logprob]) -> Value {
    logprobs.iter().map(|entry| json::logprob(entry, Case::Snake)).collect()
}
