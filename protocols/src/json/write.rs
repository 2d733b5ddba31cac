//! From the library's types to JSON.

use serde_json::{Value, json};
use tokmill::{Finish, Logprob, Message, ToolCall, Usage};

use super::Case;

/// Why a reply ended, as OpenAI spells it where it has a word for it.
pub fn finish_reason(finish: Finish) -> &'static str {
    match finish {
        Finish::Stop => "stop",
        Finish::Length => "length",
        Finish::ToolCalls => "tool_calls",
        Finish::Cancelled => "cancelled",
        Finish::Failed => "failed",
        _ => "other",
    }
}

/// A flat call, whose arguments are a string of JSON.
pub fn tool_call(call: &ToolCall) -> Value {
    json!({ "id": call.id, "name": call.name, "arguments": call.arguments })
}

/// A message as [`messages`](super::messages()) reads it. Empty members other than `content` are left out.
pub fn message(message: &Message, case: Case) -> Value {
    let mut json = json!({ "role": message.role(), "content": message.content() });
    if !message.reasoning().is_empty() {
        json["reasoning"] = message.reasoning().into();
    }
    if !message.tool_calls().is_empty() {
        json[case.spell("tool_calls")] = message.tool_calls().iter().map(tool_call).collect();
    }
    if let Some(id) = message.tool_call_id() {
        json[case.spell("tool_call_id")] = id.into();
    }
    json
}

/// A token's log-probability and its alternatives, in OpenAI's shape.
pub fn logprob(logprob: &Logprob, case: Case) -> Value {
    let mut json = token_entry(logprob);
    json[case.spell("top_logprobs")] = logprob.top.iter().map(token_entry).collect();
    json
}

fn token_entry(Logprob { bytes, logprob, .. }: &Logprob) -> Value {
    json!({ "token": String::from_utf8_lossy(bytes), "logprob": logprob, "bytes": bytes })
}

/// A reply's usage, under the names of its fields.
pub fn usage(Usage { prompt, cached, generated, drafted, accepted, .. }: Usage) -> Value {
    json!({ "prompt": prompt, "cached": cached, "generated": generated, "drafted": drafted, "accepted": accepted })
}
