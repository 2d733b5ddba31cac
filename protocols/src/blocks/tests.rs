//! Streams that go wrong, which a server's tests cannot bring about at will.

use serde_json::Value;
use tokmill::{Event, Finish, GenerateOptions, ToolCall, Usage};

use crate::{Endpoint, Request, Response};

fn stream(endpoint: Endpoint) -> Response {
    let body = br#"{ "stream": true, "input": "Hi", "messages": [{ "role": "user", "content": "Hi" }] }"#;
    Request::parse(endpoint, body, GenerateOptions::new()).unwrap().response("any", 1)
}

fn types(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["type"].as_str().unwrap()).collect()
}

#[test]
fn a_call_that_never_becomes_whole_is_kept_apart_from_the_next() {
    let events = vec![
        Event::ToolCallPiece(ToolCall::new("a", "f", r#"{"x"#)),
        Event::ToolCallPiece(ToolCall::new("b", "f", r#"{"é"#)),
        Event::ToolCall(ToolCall::new("b", "f", r#"{"é":1}"#)),
        Event::ToolCall(ToolCall::new("c", "f", "{}")),
    ];
    let written = stream(Endpoint::Responses).write(0, events, Usage::default(), Some(Finish::ToolCalls));
    let items = written.last().unwrap()["response"]["output"].as_array().unwrap();
    let summary = |item: &Value| ["call_id", "arguments", "status"].map(|key| item[key].as_str().unwrap()).join(" ");
    let calls: Vec<_> = items.iter().map(summary).collect();
    assert_eq!(calls, [r#"a {"x incomplete"#, r#"b {"é":1} completed"#, "c {} completed"]);
}

#[test]
fn a_failure_ends_a_stream_as_its_dialect_specifies() {
    let fail =
        |endpoint: Endpoint| stream(endpoint).fail(endpoint.error_body(503, Some("out_of_memory"), "no memory", None));
    let events = fail(Endpoint::Responses);
    assert_eq!(types(&events), ["response.created", "response.in_progress", "error", "response.failed"]);
    assert_eq!(events[2]["code"], "out_of_memory");
    assert_eq!(events[3]["response"]["error"]["message"], "no memory");
    assert_eq!(events[3]["sequence_number"], 3);

    let events = fail(Endpoint::Messages);
    assert_eq!(types(&events), ["error"]);
    assert_eq!(events[0]["error"]["type"], "overloaded_error");
}
