//! From the library's types to JSON.

use serde_json::{Value, json};

use super::Case;
use crate::{Finish, Logprob, Message, ToolCall, Usage};

/// As OpenAI spells it, where it has one.
pub fn finish_reason(finish: Finish) -> &'static str {
    match finish {
        Finish::Stop => "stop",
        Finish::Length => "length",
        Finish::ToolCalls => "tool_calls",
        Finish::Cancelled => "cancelled",
        Finish::Failed => "failed",
    }
}

/// Its arguments are a string of JSON.
pub fn tool_call(call: &ToolCall) -> Value {
    json!({ "id": call.id, "name": call.name, "arguments": call.arguments })
}

/// What [`messages`](super::messages) reads. Empty members but `content` are left out.
pub fn message(message: &Message, case: Case) -> Value {
    let mut json = json!({ "role": message.role(), "content": message.content() });
    let members = [
        ("reasoning", Some(message.reasoning()).filter(|text| !text.is_empty()).map(Value::from)),
        (
            "tool_calls",
            (!message.tool_calls().is_empty()).then(|| message.tool_calls().iter().map(tool_call).collect()),
        ),
        ("tool_call_id", message.tool_call_id().map(Value::from)),
    ];
    for (name, member) in members {
        if let Some(member) = member {
            json[case.spell(name)] = member;
        }
    }
    json
}

/// In OpenAI's shape.
pub fn logprob(logprob: &Logprob, case: Case) -> Value {
    let entry = |Logprob { bytes, logprob, .. }: &Logprob| json!({ "token": String::from_utf8_lossy(bytes), "logprob": logprob, "bytes": bytes });
    let mut json = entry(logprob);
    json[case.spell("top_logprobs")] = logprob.top.iter().map(entry).collect();
    json
}

/// With the names of its fields.
pub fn usage(Usage { prompt, cached, generated, drafted, accepted }: Usage) -> Value {
    json!({ "prompt": prompt, "cached": cached, "generated": generated, "drafted": drafted, "accepted": accepted })
}
