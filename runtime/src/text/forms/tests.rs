//! What a template is given of past calls, results and reasoning.

use serde_json::{Value, json};

use super::*;
use crate::text::{
    Message, TextStream, Tool, ToolCall,
    fixtures::{byte_level, id},
};

const HARMONY: &str = "tools tool_calls functions <|channel|> <|message|>";

/// A question, two calls with text and reasoning before them, and their results in the other order.
fn exchange() -> Vec<Message> {
    let calls = [ToolCall::new("1", "f", json!({ "a": [true], "b c": null })), ToolCall::new("2", "g", "")];
    let reply = Message::assistant("Wait.").with_reasoning("Hm.").with_tool_calls(calls);
    vec![Message::user("Hi"), reply, Message::tool("2", "of g"), Message::tool("1", "of f")]
}

fn variables(source: &str, messages: &[Message]) -> Value {
    let tool = Tool::new("f", "", json!({ "properties": { "a": { "enum": [1], "default": 1 } } })).unwrap();
    let form = ReplyForm::of_template(source);
    let mut variables = form.variables(messages, &[tool]);
    form.write_past_calls(&mut variables);
    variables
}

/// The value at `pointer` in each turn, or null.
fn column(variables: &Value, pointer: &str) -> Value {
    let turns = variables["messages"].as_array().unwrap();
    turns.iter().map(|turn| turn.pointer(pointer).cloned()).collect()
}

#[test]
fn calls_are_written_for_a_template_that_leaves_them_out() {
    let listed = r#"[{"name": "f", "arguments": {"a": [true], "b c": null}}, {"name": "g", "arguments": {}}]"#;
    for (source, written) in [
        ("List of tools: ", r#"<|tool_call_start|>[f(a=[true], "b c"=None), g()]<|tool_call_end|>"#.into()),
        ("tools <|tool_call|>", format!("<|tool_call|>{listed}")),
        ("tools <|/tool|>", format!("<|tool_call|>{listed}<|/tool_call|>")),
    ] {
        let variables = variables(source, &exchange());
        let contents = column(&variables, "/content");
        assert!(contents.as_array().unwrap().contains(&format!("Wait.{written}").into()), "{contents}");
    }
}

#[test]
fn phi_has_its_tools_in_the_system_message() {
    let system = &variables("tools <|/tool|>", &exchange())["messages"][0];
    assert_eq!(system["role"], "system");
    assert!(system["tools"].as_str().unwrap().starts_with(r#"[{"name": "f", "#), "{system}");
}

#[test]
fn harmony_has_each_result_after_its_call_and_no_text_beside_reasoning() {
    let current = variables(HARMONY, &exchange());
    assert_eq!(column(&current, "/tool_calls/0/function/name"), json!([null, "f", null, "g", null]));
    assert_eq!(column(&current, "/content"), json!(["Hi", "", "of f", "", "of g"]));
    assert_eq!(column(&current, "/thinking"), json!([null, "Hm.\nWait.", null, null, null]));
    assert_eq!(current["tools"][0]["function"]["parameters"]["properties"]["a"]["default"], "1");

    let past = variables(HARMONY, &[exchange(), vec![Message::user("And?")]].concat());
    assert!(past["messages"][1]["content"] == "Wait." && past["messages"][1].get("thinking").is_none(), "{past}");
}

#[test]
fn mistral_has_its_reasoning_as_a_part() {
    let variables = variables("tools tool_calls [TOOL_CALLS] [THINK] block['thinking']", &exchange());
    let parts = json!([{ "type": "thinking", "thinking": "Hm." }, { "type": "text", "text": "Wait." }]);
    assert_eq!(variables["messages"][1]["content"], parts);
}

#[test]
fn the_added_prompt_is_a_system_message_where_that_is_safe() {
    for (source, roles) in [
        ("", json!(["system", "user", "assistant", "user"])),
        ("user", json!(["user", "assistant", "user"])),
        ("system raise_exception", json!(["user", "assistant", "user"])),
    ] {
        let variables = variables(source, &exchange());
        assert_eq!(column(&variables, "/role"), roles, "{source}");
        assert!(variables["messages"][0]["content"].as_str().unwrap().starts_with("You can call"), "{source}");
    }
}

#[test]
fn only_a_forms_own_control_tokens_have_text() {
    let mut metadata = byte_level("gpt-2", &[]);
    let control_token = id(&metadata, "<|im_start|>");
    metadata.values["tokenizer.ggml.tokens"][control_token as usize] = "[ARGS]".into();
    let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
    let text =
        |source| TextStream::new(false).with_markers_of(ReplyForm::of_template(source)).push(&tokenizer, control_token);
    assert_eq!(["tools [TOOL_CALLS]", HARMONY].map(text), ["[ARGS]", ""]);
}

#[test]
fn harmony_opens_the_answer_only_if_it_may_neither_think_nor_call() {
    for (thinking, has_tools, thought, added) in [
        (None, false, Thought::Possible, ""),
        (Some(false), true, Thought::Possible, ""),
        (Some(false), false, Thought::Never, "<|channel|>final<|message|>"),
    ] {
        let mut prompt = String::new();
        assert_eq!(settle_thought(&mut prompt, HARMONY, thinking, has_tools), thought);
        assert_eq!(prompt, added);
    }
}

#[test]
fn text_before_a_past_call_joins_the_answer() {
    let messages = [exchange(), vec![Message::assistant("Done."), Message::user("And?")]].concat();
    let contents = column(&variables("tools tool_calls <|tool_call>", &messages), "/content");
    assert_eq!(contents, json!(["Hi", "", "of g", "of f", "Wait.\n\nDone.", "And?"]));
}
