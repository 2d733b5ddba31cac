//! Writes a response, whole or as a stream of events.

use std::mem;

use serde_json::{Map, Value, json};
use tokmill::{Event, Finish, Usage};
use web_time::{SystemTime, UNIX_EPOCH};

use super::{output::Output, tools::Callees};
use crate::{
    blocks::Blocks,
    response::{Dialect, Heading, Writer},
};

#[derive(Debug)]
pub(super) struct Settings {
    /// The request's parameters that a response repeats. As text they take far less memory than as a tree.
    pub repeated: String,
    pub callees: Callees,
    /// Whether later requests may refer to the items.
    pub is_stored: bool,
    /// Whether reasoning has an `encrypted_content`.
    pub seals_reasoning: bool,
}

impl Dialect for Settings {
    fn writer(&self, heading: Heading) -> Box<dyn Writer> {
        let output = Output::new(heading.nonce, self);
        let repeated = self.repeated.clone();
        Box::new(ResponseWriter { heading, repeated, blocks: Blocks::default(), output, events_sent: 0 })
    }
}

#[derive(Debug)]
struct ResponseWriter {
    heading: Heading,
    repeated: String,
    blocks: Blocks,
    output: Output,
    events_sent: usize,
}

impl Writer for ResponseWriter {
    fn write(&mut self, _choice: usize, events: Vec<Event>, usage: Usage, finish: Option<Finish>) -> Vec<Value> {
        self.blocks.write(events, finish, &mut self.output);
        let mut events = mem::take(&mut self.output.events);
        let ended = finish.map(|finish| self.ended_response(usage, finish));
        if !self.heading.stream {
            return ended.into_iter().collect();
        }
        events.extend(ended.map(last_event));
        self.numbered(events)
    }

    fn fail(&mut self, body: Value) -> Vec<Value> {
        let error = &body["error"];
        let mut response = self.response_with_output("failed");
        response["error"] = json!({ "code": "server_error", "message": error["message"] });
        let event =
            json!({ "type": "error", "code": error["code"], "message": error["message"], "param": error["param"] });
        self.numbered(vec![event, last_event(response)])
    }
}

impl ResponseWriter {
    /// The response as it is before any output.
    fn empty_response(&self) -> Value {
        let mut response = json!({
            "id": format!("resp_{:016x}", self.heading.nonce),
            "object": "response",
            "created_at": self.heading.created,
            "completed_at": null,
            "status": "in_progress",
            "error": null,
            "incomplete_details": null,
            "model": self.heading.model,
            "output": [],
            "usage": null,
            "background": false,
            "previous_response_id": null,
            "service_tier": "default",
            "store": false,
            "truncation": "disabled",
        });
        let repeated: Map<String, Value> = serde_json::from_str(&self.repeated).unwrap_or_default();
        for (name, value) in repeated {
            response[name] = value;
        }
        response
    }

    fn response_with_output(&mut self, status: &str) -> Value {
        let mut response = self.empty_response();
        response["status"] = status.into();
        response["output"] = mem::take(&mut self.output.items).into();
        response
    }

    fn ended_response(&mut self, usage: Usage, finish: Finish) -> Value {
        let is_complete = matches!(finish, Finish::Stop | Finish::ToolCalls);
        let mut response = self.response_with_output(if is_complete { "completed" } else { "incomplete" });
        if is_complete {
            response["completed_at"] =
                SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().into();
        } else if finish == Finish::Length {
            response["incomplete_details"] = json!({ "reason": "max_output_tokens" });
        }
        response["usage"] = json!({
            "input_tokens": usage.prompt,
            "input_tokens_details": { "cached_tokens": usage.cached, "cache_write_tokens": 0 },
            "output_tokens": usage.generated,
            "output_tokens_details": { "reasoning_tokens": usage.reasoning },
            "total_tokens": usage.prompt + usage.generated,
        });
        response
    }

    /// Gives each event its place in the stream, after the two that open it.
    fn numbered(&mut self, mut events: Vec<Value>) -> Vec<Value> {
        if self.events_sent == 0 {
            let kinds = ["response.created", "response.in_progress"];
            events.splice(..0, kinds.map(|kind| json!({ "type": kind, "response": self.empty_response() })));
        }
        for event in &mut events {
            event["sequence_number"] = self.events_sent.into();
            self.events_sent += 1;
        }
        events
    }
}

/// The event that ends a stream is named after the response's status.
fn last_event(response: Value) -> Value {
    let mut event = json!({ "type": format!("response.{}", response["status"].as_str().unwrap_or_default()) });
    event["response"] = response;
    event
}
