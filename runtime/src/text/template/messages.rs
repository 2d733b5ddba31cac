//! Turns a conversation into a template's `messages` variable.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::text::{
    CallForm, Message, Tool, ToolCall,
    calls::{CLOSE_CALL, OPEN_CALL},
};

/// The turns for a template that knows tools and teaches `form`. Calls and results are fields of their turns.
pub(super) fn with_tool_fields(messages: &[Message], form: CallForm) -> Vec<Value> {
    // Llama's template takes one call a turn.
    let calls_per_turn = if form == CallForm::Llama { 1 } else { usize::MAX };
    let mut turns = Vec::new();
    let mut tool_names_by_call_id: HashMap<&str, &str> = HashMap::new();
    for message in messages {
        let mut turn = plain_turn(message, message.content());
        if let Some(id) = message.tool_call_id() {
            turn["tool_call_id"] = id.into();
            if let Some(&name) = tool_names_by_call_id.get(id) {
                turn["name"] = name.into();
            }
        }
        for call in message.tool_calls() {
            tool_names_by_call_id.insert(&call.id, &call.name);
        }
        if message.tool_calls().is_empty() {
            turns.push(turn);
            continue;
        }
        for calls in message.tool_calls().chunks(calls_per_turn) {
            turn["tool_calls"] = calls.iter().map(call_entry).collect();
            turns.push(turn);
            // Only the first of these turns has the message's text.
            turn = json!({ "role": message.role(), "content": "" });
        }
    }
    turns
}

/// The turns for any other template. Tools, calls and results become text, in the Hermes form.
///
/// Some templates refuse a system message, so the tools are described in the first turn. Some insist that the user and
/// the model alternate, so a run of results and the user's next message become one turn of the user.
pub(super) fn with_tools_as_text(messages: &[Message], tools: &[Tool]) -> Vec<Value> {
    let share_a_turn = |first: &Message, next: &Message| is_result(first) && (is_result(next) || next.role() == "user");
    let mut turns = Vec::new();
    for run in messages.chunk_by(share_a_turn) {
        let mut content = run.iter().map(as_text).collect::<Vec<_>>().join("\n");
        if turns.is_empty() && !tools.is_empty() {
            content.insert_str(0, &describe_tools(tools));
        }
        let mut turn = plain_turn(&run[0], &content);
        if is_result(&run[0]) {
            turn["role"] = "user".into();
        }
        turns.push(turn);
    }
    turns
}

fn is_result(message: &Message) -> bool {
    message.role() == "tool"
}

/// A message's content and calls, or the result that it carries.
fn as_text(message: &Message) -> String {
    let content = message.content();
    if is_result(message) {
        return format!("<tool_response>\n{content}\n</tool_response>");
    }
    let mut lines = Vec::new();
    if !content.is_empty() {
        lines.push(content.to_owned());
    }
    for call in message.tool_calls() {
        lines.push(format!("{OPEN_CALL}\n{}\n{CLOSE_CALL}", name_and_arguments(call)));
    }
    lines.join("\n")
}

fn describe_tools(tools: &[Tool]) -> String {
    let listed: String = tools.iter().map(|tool| format!("{}\n", tool.to_json()["function"])).collect();
    let example = r#"{"name": "the function's name", "arguments": {"a parameter": "its value"}}"#;
    format!("These functions are available:\n{listed}\nTo call one, write:\n{OPEN_CALL}\n{example}\n{CLOSE_CALL}\n\n")
}

fn plain_turn(message: &Message, content: &str) -> Value {
    let mut turn = json!({ "role": message.role(), "content": content });
    if !message.reasoning().is_empty() {
        turn["reasoning_content"] = message.reasoning().into();
    }
    turn
}

/// An item of a turn's `tool_calls`.
fn call_entry(call: &ToolCall) -> Value {
    json!({ "id": call.id, "type": "function", "function": name_and_arguments(call) })
}

/// Templates expect the arguments as an object, so they stay text only if they are not JSON.
fn name_and_arguments(call: &ToolCall) -> Value {
    let text = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
    let arguments = serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
    json!({ "name": call.name, "arguments": arguments })
}
