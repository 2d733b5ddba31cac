//! Writes a response, whole or in chunks.

use std::mem;

use serde_json::{Map, Value, json};
use web_time::{SystemTime, UNIX_EPOCH};

use super::{Endpoint, Request};
use crate::{
    Event, Finish, Logprob, Message, ToolCall, Usage,
    unstable::json::{self, Case},
};

/// The response to one request, as its events arrive.
pub struct Response {
    endpoint: Endpoint,
    stream: bool,
    include_usage: bool,
    heading: Value,
    /// What has not been written.
    message: Message,
    logprobs: Option<Vec<Logprob>>,
    has_begun: bool,
    calls_written: usize,
    characters_written: usize,
}

impl Response {
    /// `nonce` makes its id.
    pub fn new(request: &Request, model: &str, nonce: u64) -> Self {
        let &Request { endpoint, stream, include_usage, .. } = request;
        let (prefix, object) = match (endpoint, stream) {
            (Endpoint::Chat, false) => ("chatcmpl", "chat.completion"),
            (Endpoint::Chat, true) => ("chatcmpl", "chat.completion.chunk"),
            (Endpoint::Text, _) => ("cmpl", "text_completion"),
        };
        let created = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Self {
            endpoint,
            stream,
            include_usage,
            heading: json!({ "id": format!("{prefix}-{nonce:016x}"), "object": object, "created": created, "model": model, "choices": [] }),
            message: Message::assistant(""),
            logprobs: request.logprobs.then(Vec::new),
            has_begun: false,
            calls_written: 0,
            characters_written: 0,
        }
    }

    /// The objects to send after these events. Without streaming that is one, at the `finish`.
    pub fn write(&mut self, events: Vec<Event>, usage: Usage, finish: Option<Finish>) -> Vec<Value> {
        for event in events {
            event.add_to(&mut self.message, self.logprobs.as_mut().unwrap_or(&mut Vec::new()));
        }
        let (reason, mut objects) = (finish.map(json::finish_reason), Vec::new());
        // Log-probabilities wait for the text that they belong to.
        let has_news = self.message != Message::assistant("");
        if self.stream && (has_news || finish.is_some() && !self.has_begun) {
            objects.push(self.object(None));
        }
        if finish.is_some() {
            objects.push(self.object(reason));
            if self.stream && self.include_usage {
                objects.push(self.heading.clone());
            }
            if let Some(last) = objects.last_mut().filter(|_| !self.stream || self.include_usage) {
                last["usage"] = json!({
                    "prompt_tokens": usage.prompt,
                    "completion_tokens": usage.generated,
                    "total_tokens": usage.prompt + usage.generated,
                    "prompt_tokens_details": { "cached_tokens": usage.cached },
                });
            }
        }
        objects
    }

    /// Takes all that has not been written.
    fn object(&mut self, reason: Option<&str>) -> Value {
        let (message, logprobs) =
            (mem::replace(&mut self.message, Message::assistant("")), self.logprobs.as_mut().map(mem::take));
        let mut choice = match self.endpoint {
            Endpoint::Chat => {
                let entries = |logprobs: Vec<_>| {
                    logprobs.iter().map(|entry| json::logprob(entry, Case::Snake)).collect::<Value>()
                };
                let logprobs = logprobs.map(|logprobs| json!({ "content": entries(logprobs) }));
                let key = if self.stream { "delta" } else { "message" };
                json!({ "index": 0, key: self.chat_message(&message), "logprobs": logprobs })
            }
            Endpoint::Text => {
                json!({ "index": 0, "text": message.content(), "logprobs": logprobs.map(|logprobs| self.columns(&logprobs)) })
            }
        };
        choice["finish_reason"] = reason.into();
        self.has_begun = true;
        let mut object = self.heading.clone();
        object["choices"] = json!([choice]);
        object
    }

    fn chat_message(&mut self, message: &Message) -> Value {
        let mut json = if self.has_begun { json!({}) } else { json!({ "role": "assistant", "content": "" }) };
        for (name, text) in [("content", message.content()), ("reasoning_content", message.reasoning())] {
            if !text.is_empty() {
                json[name] = text.into();
            }
        }
        if !message.tool_calls().is_empty() {
            json["tool_calls"] = message.tool_calls().iter().map(|call| self.call(call)).collect();
            if message.content().is_empty() {
                json["content"] = Value::Null;
            }
        }
        json
    }

    fn call(&mut self, ToolCall { id, name, arguments }: &ToolCall) -> Value {
        let mut json = json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } });
        if self.stream {
            json["index"] = self.calls_written.into();
            self.calls_written += 1;
        }
        json
    }

    /// Log-probabilities as a text completion has them. Offsets count from the start of the completion.
    fn columns(&mut self, logprobs: &[Logprob]) -> Value {
        let text = |entry: &Logprob| String::from_utf8_lossy(&entry.bytes).into_owned();
        let top = |entry: &Logprob| {
            let mut best = Map::new();
            entry.top.iter().for_each(|other| _ = best.entry(text(other)).or_insert(other.logprob.into()));
            best
        };
        let offset = |entry: &Logprob| {
            let begun = entry.bytes.iter().filter(|&byte| byte & 0xc0 != 0x80).count();
            self.characters_written += begun;
            self.characters_written - begun
        };
        json!({
            "tokens": logprobs.iter().map(text).collect::<Value>(),
            "token_logprobs": logprobs.iter().map(|entry| entry.logprob).collect::<Value>(),
            "top_logprobs": logprobs.iter().map(top).collect::<Value>(),
            "text_offset": logprobs.iter().map(offset).collect::<Value>(),
        })
    }
}
