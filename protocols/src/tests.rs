//! The shapes, without a model. `tests/server` checks them through OpenAI's own client.

use serde_json::{Value, json};
use tokmill::{ContentPart, ErrorKind, Event, Finish, GenerateOptions, Image, Message, ToolCall, Usage};

use crate::{
    Endpoint, Request, Result,
    json::{self, Case, Fields},
};

/// A chat request of one message, with `more` parameters.
fn chat_request(more: Value) -> Result<Request> {
    let mut body = json!({ "messages": [{ "role": "user", "content": "hi" }] });
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    Request::parse(Endpoint::Chat, body.to_string().as_bytes(), GenerateOptions::new())
}

#[test]
fn a_content_array_becomes_the_parts_of_a_message() {
    let content = json!([{ "type": "text", "text": "a" }, { "type": "text", "text": "b" }]);
    let messages = json::messages(&json!([{ "role": "user", "content": content }]), Case::Snake).unwrap();
    assert_eq!(messages[0].parts(), [ContentPart::Text("a".into()), ContentPart::Text("b".into())]);
    assert_eq!(messages[0].content(), "a\nb");
}

#[test]
fn messages_are_read_as_they_were_written_in_either_case() {
    let call = ToolCall::new("1", "time", "{}");
    let messages = [
        Message::system("be"),
        Message::assistant("so").with_reasoning("hm").with_tool_calls([call]),
        Message::tool("1", "noon"),
    ];
    for (case, id_name) in [(Case::Snake, "tool_call_id"), (Case::Camel, "toolCallId")] {
        let written: Value = messages.iter().map(|message| json::message(message, case)).collect();
        assert_eq!(written[2][id_name], "1");
        assert_eq!(json::messages(&written, case).unwrap(), messages);
    }
}

#[test]
fn refusals_custom_calls_and_the_older_form_of_calls_are_read() {
    let list = json!([
        { "role": "assistant", "content": null, "refusal": "No." },
        { "role": "assistant", "content": [{ "type": "refusal", "refusal": "Never." }] },
        { "role": "assistant", "function_call": { "name": "time", "arguments": "{}" } },
        { "role": "function", "name": "time", "content": null },
        { "role": "assistant", "tool_calls": [{ "id": "1", "type": "custom", "custom": { "name": "sh", "input": "ls" } }] },
    ]);
    let expected = [
        Message::assistant("No."),
        Message::assistant("Never."),
        Message::assistant("").with_tool_calls([ToolCall::new("time", "time", "{}")]),
        Message::tool("time", ""),
        Message::assistant("").with_tool_calls([ToolCall::new("1", "sh", r#"{"input":"ls"}"#)]),
    ];
    assert_eq!(json::messages(&list, Case::Snake).unwrap(), expected);
}

#[test]
fn add_generation_prompt_must_agree_with_continue_final_message() {
    for (adds, continues) in [(true, false), (false, true), (true, true), (false, false)] {
        let request = chat_request(json!({ "add_generation_prompt": adds, "continue_final_message": continues }));
        assert_eq!(request.is_ok(), adds != continues);
    }
}

#[test]
fn an_option_in_the_other_case_is_refused_by_name() {
    let read = |case| json::generate_options(GenerateOptions::new(), Fields::parse(br#"{"topK": 3}"#, "", case)?);
    assert!(read(Case::Camel).is_ok());
    assert_eq!(read(Case::Snake).unwrap_err().parameter(), Some("topK"));
}

#[test]
fn a_refusal_names_its_parameter_and_has_openais_code() {
    let image = json!({ "messages": [{ "role": "user", "content": [{ "type": "image_url" }] }] });
    let error = chat_request(image).unwrap_err();
    assert!(error.to_string().starts_with("messages[0]: content[0]: it must be"), "{error}");
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert_eq!(error.parameter(), Some("messages"));
    assert_eq!(error.code(), None);

    for name in ["mirostat", "best_of"] {
        let error = chat_request(json!({ name: 2 })).unwrap_err();
        assert_eq!(error.parameter(), Some(name));
        assert_eq!(error.code(), Some("unsupported_parameter"));
    }
    assert!(chat_request(json!({ "n": 1 })).is_ok());
}

#[test]
fn a_stream_gives_each_piece_then_the_finish_then_the_usage() {
    let request = chat_request(json!({ "stream": true, "stream_options": { "include_usage": true } })).unwrap();
    let mut response = request.response("model", 1);
    let mut usage = Usage::default();
    usage.prompt = 3;
    usage.generated = 2;
    assert!(response.write(0, Vec::new(), usage, None).is_empty());
    let mut chunks = response.write(0, vec![Event::Text("a".into())], usage, None);
    chunks.extend(response.write(0, vec![Event::Text("b".into())], usage, Some(Finish::Length)));

    let [first, second, finish, last] = &chunks[..] else { panic!("{chunks:?}") };
    assert_eq!(first["choices"][0]["delta"], json!({ "role": "assistant", "content": "a" }));
    assert_eq!(second["choices"][0]["delta"], json!({ "content": "b" }));
    assert_eq!(finish["choices"][0]["finish_reason"], "length");
    assert_eq!(last["choices"], json!([]));
    assert_eq!(last["usage"]["total_tokens"], 5);
}

#[test]
fn a_load_takes_the_options_of_a_split() {
    use tokmill::{Backend, Model, Wait};

    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3-moe/model.gguf");
    let builder = |options: Value| {
        json::load_options(Model::builder(model).backend(Backend::Cuda), Fields::new(options, "options", Case::Snake)?)
    };
    let found = builder(json!({ "gpu_layers": 0, "cpu_experts": true })).unwrap().dry_run().wait().unwrap();
    assert_eq!(found.backend.unwrap(), Backend::Cpu);
    assert_eq!(builder(json!({ "gpu_layers": -1 })).unwrap_err().parameter(), Some("gpu_layers"));
    assert_eq!(builder(json!({ "cpu_experts": "all" })).unwrap_err().parameter(), Some("cpu_experts"));
}

#[test]
fn a_front_end_gives_images_urls_of_its_own() {
    let image = Image::from_rgba(1, 1, [1, 2, 3, 255]).unwrap();
    let message = Message::user("What?").with_images([image.clone()]);
    let written = json!([json::message_with_images(&message, Case::Camel, &|_| "key".into())]);
    assert_eq!(written[0]["content"][0], json!({ "type": "image_url", "image_url": { "url": "key" } }));
    let read_image = |url: &str| {
        assert_eq!(url, "key");
        Ok(image.clone())
    };
    assert_eq!(json::messages_with_images(&written, Case::Camel, &read_image).unwrap(), [message]);
}

#[cfg(feature = "image")]
#[test]
fn pixels_are_written_as_a_data_url_which_is_read_however_it_is_spelled() {
    let image = Image::from_rgba(2, 1, [1, 2, 3, 255, 4, 5, 6, 255]).unwrap();
    let written = json::message(&Message::user("").with_images([image]), Case::Snake);
    let url = written["content"][0]["image_url"]["url"].as_str().unwrap();
    let digits = url.strip_prefix("data:image/png;base64,").unwrap();
    let (start, end) = digits.trim_end_matches('=').split_at(20);
    for url in [url, &format!("DATA:image/jpeg;name=a;Base64,{start}\r\n{end}")] {
        assert_eq!(json::images::from_data_url(url).unwrap().to_rgb().unwrap(), [1, 2, 3, 4, 5, 6]);
    }
    for url in [digits, &format!("data:image/png,{digits}"), &format!("blob:a;base64,{digits}"), "data:;base64,*"] {
        assert_eq!(json::images::from_data_url(url).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn a_call_streams_in_pieces_and_the_rest_of_it_follows() {
    let mut response = chat_request(json!({ "stream": true })).unwrap().response("model", 1);
    let mut calls_after = |events| {
        let chunks = response.write(0, events, Usage::default(), None);
        chunks.first().map(|chunk| chunk["choices"][0]["delta"]["tool_calls"].clone())
    };
    let piece = |id, arguments| Event::ToolCallPiece(ToolCall::new(id, "f", arguments));
    let whole = |id, arguments| Event::ToolCall(ToolCall::new(id, "f", arguments));
    let opening = |index, id, arguments| json!({ "index": index, "id": id, "type": "function", "function": { "name": "f", "arguments": arguments } });
    let more = |index, arguments| json!({ "index": index, "function": { "arguments": arguments } });

    assert_eq!(calls_after(vec![piece("a", ""), piece("a", "{")]), Some(json!([opening(0, "a", "{")])));
    assert_eq!(calls_after(vec![piece("a", "}")]), Some(json!([more(0, "}")])));
    assert_eq!(calls_after(vec![whole("a", "{}")]), None);
    // The call `b` is never finished, and `d` has no pieces.
    let broken_off = calls_after(vec![piece("b", "{"), piece("c", "{")]);
    assert_eq!(broken_off, Some(json!([opening(1, "b", "{"), opening(2, "c", "{")])));
    assert_eq!(
        calls_after(vec![whole("c", "{}"), whole("d", "{}")]),
        Some(json!([more(2, "}"), opening(3, "d", "{}")]))
    );
}

#[test]
fn a_schema_comes_out_of_any_wrapper() {
    let schema = json!({ "type": "object", "properties": { "schema": { "type": "string" } }, "schema": {} });
    let named = json!({ "name": "a", "strict": true, "schema": schema });
    let format = json!({ "type": "json_schema", "json_schema": named });
    let flat = json!({ "type": "json_schema", "name": "a", "schema": schema });
    for wrapped in [&schema, &named, &format, &flat, &json!({ "response_format": format })] {
        assert_eq!(json::schema(wrapped.clone()).unwrap(), schema);
    }
    assert_eq!(json::schema(json!({ "type": "json_object" })), Some(json!({ "type": "object" })));
}

#[test]
fn a_models_name_is_found_without_parsing_the_rest() {
    let name = |body: &str| crate::model_name(body.as_bytes());
    assert_eq!(name(r#"{"tools": [{"model": "inner"}], "model": "a\/b"}"#).unwrap().as_deref(), Some("a/b"));
    assert_eq!(name(r#"{"model": "a", "model": "b"}"#).unwrap().as_deref(), Some("b"));
    assert_eq!(name("{}").unwrap(), None);
    for faulty in [r#"{"model": 5}"#, r#"["a"]"#, "{"] {
        assert!(name(faulty).is_err() && name(&(" ".repeat(1 << 20) + faulty)).is_err(), "{faulty}");
    }
}

#[test]
fn a_cancelled_request_prepares_no_choice() {
    use tokmill::{Backend, Cancel, Model, Wait};

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3/model.gguf");
    let model = Model::builder(path).backend(Backend::Cpu).load().wait().unwrap();
    let request = chat_request(json!({ "n": 3 })).unwrap();
    let cancel = Cancel::new();
    assert_eq!(request.prepare(&model, &cancel).unwrap().len(), 3);
    cancel.cancel();
    assert_eq!(request.prepare(&model, &cancel).unwrap_err().kind(), ErrorKind::Cancelled);
}

#[cfg(feature = "encoders")]
#[test]
fn embeddings_and_rankings_pass_over_what_is_unknown_and_refuse_what_is_known() {
    let embed = |more: &str| crate::openai::EmbeddingRequest::parse(format!(r#"{{"input": "a", {more}}}"#).as_bytes());
    let rank = |more: &str| {
        crate::rerank::Request::parse(format!(r#"{{"query": "a", "documents": ["b"], {more}}}"#).as_bytes())
    };
    let harmless = r#""colour": 1, "keep_alive": "5m""#;
    assert_eq!(embed(harmless).unwrap().passed_over, ["colour"]);
    assert_eq!(rank(harmless).unwrap().passed_over, ["colour"]);
    assert_eq!(embed(r#""truncate": false"#).unwrap_err().code(), Some("unsupported_parameter"));
    assert_eq!(rank(r#""max_tokens_per_doc": 9"#).unwrap_err().code(), Some("unsupported_parameter"));
}
