//! Writes a response, whole or in chunks.

use std::mem;

use serde_json::{Map, Value, json};
use tokmill::{Event, Finish, Logprob, ToolCall, Usage};
use web_time::{SystemTime, UNIX_EPOCH};

use super::{Endpoint, Request};
use crate::json::{self, Case};

/// The response to one request, as its events arrive.
#[derive(Debug)]
pub struct Response {
    endpoint: Endpoint,
    stream: bool,
    include_usage: bool,
    wants_logprobs: bool,
    /// The members that every object of the response has, with no choices.
    heading: Value,
    unwritten: Unwritten,
    has_begun: bool,
    calls_written: usize,
    characters_written: usize,
}

/// The events that have arrived since the last object was written.
#[derive(Debug, Default)]
struct Unwritten {
    text: String,
    reasoning: String,
    calls: Vec<ToolCall>,
    logprobs: Vec<Logprob>,
}

impl Unwritten {
    fn add(&mut self, event: Event) {
        match event {
            Event::Text(piece) => self.text += &piece,
            Event::Reasoning(piece) => self.reasoning += &piece,
            Event::ToolCall(call) => self.calls.push(call),
            Event::Logprob(logprob) => self.logprobs.push(logprob),
            _ => {}
        }
    }

    /// Log-probabilities do not count, because they wait for the text that they belong to.
    fn is_worth_a_chunk(&self) -> bool {
        !self.text.is_empty() || !self.reasoning.is_empty() || !self.calls.is_empty()
    }
}

impl Response {
    /// Starts the response to `request`. It calls the model `model`, and makes its id from `nonce`.
    pub fn new(request: &Request, model: &str, nonce: u64) -> Self {
        let (id_prefix, object) = match request.endpoint {
            Endpoint::Chat if request.stream => ("chatcmpl", "chat.completion.chunk"),
            Endpoint::Chat => ("chatcmpl", "chat.completion"),
            Endpoint::Text => ("cmpl", "text_completion"),
        };
        let id = format!("{id_prefix}-{nonce:016x}");
        let created = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Self {
            endpoint: request.endpoint,
            stream: request.stream,
            include_usage: request.include_usage,
            wants_logprobs: request.wants_logprobs,
            heading: json!({ "id": id, "object": object, "created": created, "model": model, "choices": [] }),
            unwritten: Unwritten::default(),
            has_begun: false,
            calls_written: 0,
            characters_written: 0,
        }
    }

    /// The objects to send after these events. Without streaming there is only one, which comes with the `finish`.
    pub fn write(&mut self, events: Vec<Event>, usage: Usage, finish: Option<Finish>) -> Vec<Value> {
        for event in events {
            self.unwritten.add(event);
        }
        if self.stream {
            return self.chunks(usage, finish);
        }
        let Some(finish) = finish else { return Vec::new() };
        vec![with_usage(self.next_object(Some(finish)), usage)]
    }

    fn chunks(&mut self, usage: Usage, finish: Option<Finish>) -> Vec<Value> {
        let mut chunks = Vec::new();
        // Even an empty reply opens with a chunk of its own, ahead of the one that has the finish.
        let is_ending_unopened = finish.is_some() && !self.has_begun;
        if self.unwritten.is_worth_a_chunk() || is_ending_unopened {
            chunks.push(self.next_object(None));
        }
        if finish.is_some() {
            chunks.push(self.next_object(finish));
            if self.include_usage {
                chunks.push(with_usage(self.heading.clone(), usage));
            }
        }
        chunks
    }

    /// An object whose one choice holds all that has not been written.
    fn next_object(&mut self, finish: Option<Finish>) -> Value {
        let unwritten = mem::take(&mut self.unwritten);
        let mut choice = match self.endpoint {
            Endpoint::Chat => self.chat_choice(&unwritten),
            Endpoint::Text => self.text_choice(&unwritten),
        };
        choice["finish_reason"] = finish.map(json::finish_reason).into();
        self.has_begun = true;

        let mut object = self.heading.clone();
        object["choices"] = json!([choice]);
        object
    }

    fn chat_choice(&mut self, unwritten: &Unwritten) -> Value {
        let key = if self.stream { "delta" } else { "message" };
        let mut choice = json!({ "index": 0, key: self.chat_message(unwritten), "logprobs": null });
        if self.wants_logprobs {
            let entries: Value = unwritten.logprobs.iter().map(|entry| json::logprob(entry, Case::Snake)).collect();
            choice["logprobs"] = json!({ "content": entries });
        }
        choice
    }

    fn chat_message(&mut self, Unwritten { text, reasoning, calls, .. }: &Unwritten) -> Value {
        let mut message = if self.has_begun { json!({}) } else { json!({ "role": "assistant", "content": "" }) };
        if !text.is_empty() {
            message["content"] = text.as_str().into();
        }
        if !reasoning.is_empty() {
            message["reasoning_content"] = reasoning.as_str().into();
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.iter().map(|call| self.write_call(call)).collect();
            if text.is_empty() {
                message["content"] = Value::Null;
            }
        }
        message
    }

    fn write_call(&mut self, ToolCall { id, name, arguments, .. }: &ToolCall) -> Value {
        let mut call = json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } });
        if self.stream {
            call["index"] = self.calls_written.into();
            self.calls_written += 1;
        }
        call
    }

    fn text_choice(&mut self, unwritten: &Unwritten) -> Value {
        let mut choice = json!({ "index": 0, "text": unwritten.text, "logprobs": null });
        if self.wants_logprobs {
            choice["logprobs"] = self.text_logprobs(&unwritten.logprobs);
        }
        choice
    }

    /// A text completion has its log-probabilities as parallel lists. Offsets count from the start of the completion.
    fn text_logprobs(&mut self, logprobs: &[Logprob]) -> Value {
        let mut offsets = Vec::new();
        for entry in logprobs {
            offsets.push(self.characters_written);
            self.characters_written += entry.bytes.iter().filter(|&&byte| starts_character(byte)).count();
        }
        json!({
            "tokens": logprobs.iter().map(token_text).collect::<Value>(),
            "token_logprobs": logprobs.iter().map(|entry| entry.logprob).collect::<Value>(),
            "top_logprobs": logprobs.iter().map(alternatives_by_text).collect::<Value>(),
            "text_offset": offsets,
        })
    }
}

fn with_usage(mut object: Value, usage: Usage) -> Value {
    object["usage"] = json!({
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.generated,
        "total_tokens": usage.prompt + usage.generated,
        "prompt_tokens_details": { "cached_tokens": usage.cached },
    });
    object
}

/// In UTF-8, every byte of a character but the first starts with the bits `10`.
fn starts_character(byte: u8) -> bool {
    byte >> 6 != 0b10
}

fn token_text(entry: &Logprob) -> String {
    String::from_utf8_lossy(&entry.bytes).into_owned()
}

/// Of several tokens with the same text, the likeliest is kept.
fn alternatives_by_text(entry: &Logprob) -> Map<String, Value> {
    let mut by_text = Map::new();
    for other in &entry.top {
        by_text.entry(token_text(other)).or_insert(other.logprob.into());
    }
    by_text
}
