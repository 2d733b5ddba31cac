//! A whole reply as the JSON object that `--json` and `--batch` print.

use serde_json::{Value, json};
use tokmill::{Event, Finish, Usage};
use tokmill_protocols::json::{self, Case};

use super::Loaded;
use crate::stopwatch::Stopwatch;

pub struct Record {
    text: String,
    reasoning: String,
    tool_calls: Vec<Value>,
    logprobs: Vec<Value>,
    usage: Usage,
    stopwatch: Stopwatch,
}

impl Record {
    /// The reply is timed from now on.
    pub fn start() -> Self {
        Self {
            text: String::new(),
            reasoning: String::new(),
            tool_calls: Vec::new(),
            logprobs: Vec::new(),
            usage: Usage::default(),
            stopwatch: Stopwatch::start(),
        }
    }

    pub fn add(&mut self, events: impl IntoIterator<Item = Event>, usage: Usage) {
        self.usage = usage;
        self.stopwatch.note(usage);
        for event in events {
            match event {
                Event::Text(piece) => self.text += &piece,
                Event::Reasoning(piece) => self.reasoning += &piece,
                Event::ToolCall(call) => self.tool_calls.push(json::tool_call(&call)),
                Event::Logprob(logprob) => self.logprobs.push(json::logprob(&logprob, Case::Snake)),
                _ => {}
            }
        }
    }

    pub fn into_json(self, finish: Option<Finish>, loaded: &Loaded) -> Value {
        let prefill = self.stopwatch.prefill();
        let decode = self.stopwatch.decode();
        json!({
            "text": self.text,
            "reasoning": self.reasoning,
            "tool_calls": self.tool_calls,
            "logprobs": self.logprobs,
            "finish_reason": finish.map(json::finish_reason),
            "prompt_tokens": self.usage.prompt,
            "cached_tokens": self.usage.cached,
            "generated_tokens": self.usage.generated,
            "drafted": self.usage.drafted,
            "accepted": self.usage.accepted,
            "backend": loaded.model.backend().to_string(),
            "timings": {
                "load_seconds": loaded.load_time.as_secs_f64(),
                "prefill_seconds": prefill.seconds,
                "prefill_tokens_per_second": prefill.tokens_per_second(),
                "decode_seconds": decode.seconds,
                "decode_tokens_per_second": decode.tokens_per_second(),
            },
        })
    }
}
