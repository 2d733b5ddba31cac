//! From the library's types to JSON.

use serde_json::{Value, json};
use tokmill::{ContentPart, Finish, Image, Logprob, Message, ToolCall, Usage};

use super::{Case, images};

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
///
/// The content is a string, unless it has an image.
pub fn message(message: &Message, case: Case) -> Value {
    message_with_images(message, case, &images::to_data_url)
}

/// As [`message`], for a front end that gives images URLs of its own.
pub fn message_with_images(message: &Message, case: Case, url_of: &dyn Fn(&Image) -> String) -> Value {
    let mut json = json!({ "role": message.role(), "content": content(message, url_of) });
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

fn content(message: &Message, url_of: &dyn Fn(&Image) -> String) -> Value {
    if message.parts().iter().all(|part| matches!(part, ContentPart::Text(_))) {
        return message.content().into();
    }
    let write_part = |part: &ContentPart| match part {
        ContentPart::Text(text) => Some(json!({ "type": "text", "text": text })),
        ContentPart::Image(image) => Some(json!({ "type": "image_url", "image_url": { "url": url_of(image) } })),
        _ => None,
    };
    message.parts().iter().filter_map(write_part).collect()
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
