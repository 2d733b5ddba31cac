//! Turns a conversation into a template's `messages` and `tools`.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{ReplyForm, prompted, write};
use crate::text::{Message, Tool, ToolCall, schema};

impl ReplyForm {
    /// The variables `messages` and `tools`, in the shape that the template expects.
    pub(in crate::text) fn variables(self, messages: &[Message], tools: &[Tool]) -> Value {
        if self.is_prompted() {
            let messages = prompted::with_tools_as_text(messages, tools, self.takes_system);
            return json!({ "messages": self.turns(&messages), "tools": null });
        }
        let mut turns =
            if self.calls.text_is_thought { self.turns(&defer_past_remarks(messages)) } else { self.turns(messages) };
        if !self.calls.several {
            turns = one_call_a_turn(turns);
        }
        if self.calls.tools_in_system && !tools.is_empty() {
            put_tools_in_system(&mut turns, tools);
        }
        let mut tools = if tools.is_empty() { Value::Null } else { tools.iter().map(Tool::to_json).collect() };
        if self.calls.defaults_as_text {
            tools.as_array_mut().into_iter().flatten().for_each(write_defaults_as_text);
        }
        json!({ "messages": turns, "tools": tools })
    }

    /// Moves past calls into the text of their turns, if the template would leave them out.
    ///
    /// The markers must be parsed as control tokens, so this comes after the `variables` have been escaped.
    pub(in crate::text) fn write_past_calls(self, variables: &mut Value) {
        if !self.ignores_past_calls {
            return;
        }
        for turn in variables["messages"].as_array_mut().into_iter().flatten() {
            let calls: Vec<_> = take_calls(turn).into_iter().map(|mut call| call["function"].take()).collect();
            if let (Value::String(content), false) = (&mut turn["content"], calls.is_empty()) {
                *content += &self.calls.write(&calls);
            }
        }
    }

    fn turns(self, messages: &[Message]) -> Vec<Value> {
        let last_question = messages.iter().rposition(|message| message.role() == "user");
        let mut turns = Vec::new();
        let mut tool_names_by_call_id: HashMap<&str, &str> = HashMap::new();
        for (index, message) in messages.iter().enumerate() {
            let mut turn = self.turn(message, Some(index) > last_question);
            if let Some(id) = message.tool_call_id() {
                turn["tool_call_id"] = id.into();
                if let Some(&name) = tool_names_by_call_id.get(id) {
                    turn["name"] = name.into();
                }
            }
            for call in message.tool_calls() {
                tool_names_by_call_id.insert(&call.id, &call.name);
            }
            if !message.tool_calls().is_empty() {
                turn["tool_calls"] = message.tool_calls().iter().map(call_entry).collect();
            }
            turns.push(turn);
        }
        turns
    }

    /// A message's role, text and reasoning. `is_current` says that it comes after the user's last message.
    fn turn(self, message: &Message, is_current: bool) -> Value {
        let mut content = message.content();
        let mut reasoning = message.reasoning().to_owned();
        if self.calls.text_is_thought && !message.tool_calls().is_empty() && !content.is_empty() {
            if is_current {
                reasoning = format!("{reasoning}\n{content}").trim_start().to_owned();
                content = "";
            } else {
                // These templates keep only the current reasoning, and one refuses a turn that has text as well.
                reasoning.clear();
            }
        }
        let mut turn = json!({ "role": message.role(), "content": content });
        if reasoning.is_empty() {
            return turn;
        }
        if self.takes_thought_as_part {
            turn["content"] =
                json!([{ "type": "thinking", "thinking": reasoning }, { "type": "text", "text": content }]);
        } else {
            // Templates differ in what they call it.
            turn["thinking"] = reasoning.as_str().into();
            turn["reasoning_content"] = reasoning.into();
        }
        turn
    }
}

/// In each exchange that is over, moves the text that came before calls to the model's last message.
///
/// Text beside a call would be dropped, or would end the model's turn before its answer.
fn defer_past_remarks(messages: &[Message]) -> Vec<Message> {
    let mut messages = messages.to_vec();
    let is_user = |message: &Message| message.role() == "user";
    for exchange in messages.split_inclusive_mut(is_user).filter(|exchange| exchange.last().is_some_and(is_user)) {
        let mut replies = exchange.iter_mut().filter(|message| message.role() == "assistant");
        let Some(last) = replies.next_back() else { continue };
        let mut remarks = String::new();
        for reply in replies.filter(|reply| !reply.tool_calls().is_empty() && !reply.content().is_empty()) {
            remarks += &format!("{}\n\n", reply.content());
            *reply = reply.clone().with_content("");
        }
        if !remarks.is_empty() {
            *last = last.clone().with_content(remarks + last.content());
        }
    }
    messages
}

/// Gives each call a turn of its own, followed by its result. Some templates name a result after the last call.
fn one_call_a_turn(turns: Vec<Value>) -> Vec<Value> {
    let mut spread = Vec::new();
    let mut turns = turns.into_iter().peekable();
    while let Some(mut turn) = turns.next() {
        let calls = take_calls(&mut turn);
        if calls.is_empty() {
            spread.push(turn);
            continue;
        }
        let mut results = Vec::new();
        let mut result_index_by_id = HashMap::new();
        while let Some(result) = turns.next_if(|next| next["role"] == "tool") {
            result_index_by_id.entry(result["tool_call_id"].to_string()).or_insert(results.len());
            results.push(Some(result));
        }
        for call in calls {
            let result_index = result_index_by_id.get(&call["id"].to_string());
            turn["tool_calls"] = json!([call]);
            spread.push(turn);
            spread.extend(result_index.and_then(|&index| results[index].take()));
            // Only the first of these turns has the message's text.
            turn = json!({ "role": "assistant", "content": "" });
        }
        spread.extend(results.into_iter().flatten());
    }
    spread
}

fn take_calls(turn: &mut Value) -> Vec<Value> {
    match turn.as_object_mut().and_then(|fields| fields.remove("tool_calls")) {
        Some(Value::Array(calls)) => calls,
        _ => Vec::new(),
    }
}

/// Such a template takes the tools as the text of a JSON list.
fn put_tools_in_system(turns: &mut Vec<Value>, tools: &[Tool]) {
    if turns.first().is_none_or(|first| first["role"] != "system") {
        turns.insert(0, json!({ "role": "system", "content": "You are a helpful assistant with some tools." }));
    }
    let functions: Value = tools.iter().map(|tool| tool.to_json()["function"].take()).collect();
    turns[0]["tools"] = write::json(&functions).into();
}

fn write_defaults_as_text(tool: &mut Value) {
    let parameters = tool.pointer_mut("/function/parameters/properties").and_then(Value::as_object_mut);
    for parameter in parameters.into_iter().flat_map(|parameters| parameters.values_mut()) {
        if schema::has_any(parameter, &["enum", "oneOf"])
            && let Some(default) = parameter.get_mut("default").filter(|default| !default.is_string())
        {
            *default = default.to_string().into();
        }
    }
}

/// An item of a turn's `tool_calls`.
fn call_entry(call: &ToolCall) -> Value {
    json!({ "id": call.id, "type": "function", "function": name_and_arguments(call) })
}

/// Templates expect the arguments as an object, so they stay text only if they are not JSON.
pub(super) fn name_and_arguments(call: &ToolCall) -> Value {
    let text = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
    let arguments = serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
    json!({ "name": call.name, "arguments": arguments })
}
