//! A conversation as a template's `messages`.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::text::{
    CallForm, Message, Tool, ToolCall,
    calls::{CLOSE_CALL, OPEN_CALL},
};

/// For a template that knows tools, and teaches `form`.
pub(super) fn with_tools(messages: &[Message], form: CallForm) -> Vec<Value> {
    let (mut turns, mut names) = (Vec::new(), HashMap::<&str, &str>::new());
    for message in messages {
        let mut turn = plain(message, message.content());
        if let Some(id) = message.tool_call_id() {
            turn["tool_call_id"] = id.into();
            if let Some(&name) = names.get(id) {
                turn["name"] = name.into();
            }
        }
        names.extend(message.tool_calls().iter().map(|call| (&*call.id, &*call.name)));
        if message.tool_calls().is_empty() {
            turns.push(turn);
            continue;
        }
        // Llama's template takes one call a turn.
        for calls in message.tool_calls().chunks(if form == CallForm::Llama { 1 } else { usize::MAX }) {
            let entry = |call: &ToolCall| json!({ "id": call.id, "type": "function", "function": function(call) });
            turn["tool_calls"] = calls.iter().map(entry).collect();
            turns.push(std::mem::replace(&mut turn, json!({ "role": message.role(), "content": "" })));
        }
    }
    turns
}

/// For any other template. Tools, calls and results become text, in the Hermes form.
pub(super) fn spelled_out(messages: &[Message], tools: &[Tool]) -> Vec<Value> {
    let is_result = |message: &Message| message.role() == "tool";
    let spell = |message: &Message| {
        if is_result(message) {
            return format!("<tool_response>\n{}\n</tool_response>", message.content());
        }
        let calls = message.tool_calls().iter().map(|call| format!("{OPEN_CALL}\n{}\n{CLOSE_CALL}", function(call)));
        let content = Some(message.content().to_owned()).filter(|content| !content.is_empty());
        content.into_iter().chain(calls).collect::<Vec<_>>().join("\n")
    };
    // Some templates insist that the user and the model take turns, and some refuse a system message.
    let mut preface = if tools.is_empty() { String::new() } else { instructions(tools) };
    let turn = |run: &[Message]| {
        let content = std::mem::take(&mut preface) + &run.iter().map(spell).collect::<Vec<_>>().join("\n");
        let mut turn = plain(&run[0], &content);
        if is_result(&run[0]) {
            turn["role"] = "user".into();
        }
        turn
    };
    messages.chunk_by(|a, b| is_result(a) && (is_result(b) || b.role() == "user")).map(turn).collect()
}

fn instructions(tools: &[Tool]) -> String {
    let listed: String = tools.iter().map(|tool| format!("{}\n", tool.to_json()["function"])).collect();
    let example = r#"{"name": "the function's name", "arguments": {"a parameter": "its value"}}"#;
    format!("These functions are available:\n{listed}\nTo call one, write:\n{OPEN_CALL}\n{example}\n{CLOSE_CALL}\n\n")
}

fn plain(message: &Message, content: &str) -> Value {
    let mut turn = json!({ "role": message.role(), "content": content });
    if !message.reasoning().is_empty() {
        turn["reasoning_content"] = message.reasoning().into();
    }
    turn
}

/// Templates expect arguments as an object.
fn function(call: &ToolCall) -> Value {
    let text = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
    json!({ "name": call.name, "arguments": serde_json::from_str(text).unwrap_or_else(|_| Value::from(text)) })
}
