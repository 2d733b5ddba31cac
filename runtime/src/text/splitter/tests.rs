//! Replies in each form, cut into pieces of every small size.

use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};

use super::{ReplySegment::*, *};

// Each is the least of a template that teaches a form.
const HERMES: &str = "tools <tool_call>";
const XML: &str = "tools <function=";
const LLAMA: &str = "tools ipython \"parameters\": ";
const MISTRAL: &str = "tools [TOOL_CALLS] [ARGS] [THINK] [/THINK]";
const GEMMA: &str = "tools <|tool_call> <channel|>";
const LFM: &str = "List of tools: ";
const HARMONY: &str = "tools functions <|channel|> <|message|>";
const PROMPTED: &str = "";

fn tools() -> Vec<Tool> {
    let properties = json!({
        "city": { "type": "string" }, "days": { "type": "integer" }, "hot": { "type": "boolean" },
        "note": { "anyOf": [{ "$ref": "#/$defs/text" }, { "type": "null" }] },
        "loop": { "$ref": "#/properties/loop" },
    });
    let parameters = json!({ "properties": properties, "$defs": { "text": { "type": "string" } } });
    vec![Tool::new("weather", "", parameters).unwrap(), Tool::new("time", "", "{}").unwrap()]
}

fn splitter(thought: Thought, template: &str) -> Splitter {
    Splitter::new(thought, ReplyForm::of_template(template), &tools(), false)
}

/// The segments of `text`, which must not depend on how it is cut.
#[track_caller]
fn split(thought: Thought, form: &str, text: &str) -> Vec<ReplySegment> {
    let whole = split_in_pieces(thought, form, text, usize::MAX);
    for size in 1..14 {
        assert_eq!(split_in_pieces(thought, form, text, size), whole, "{size} at a time");
    }
    check_streamed_calls(thought, form, text, &whole);
    whole
}

/// Streaming adds pieces that join to the calls, and changes nothing else unless a call is faulty.
#[track_caller]
fn check_streamed_calls(thought: Thought, form: &str, text: &str, unstreamed: &[ReplySegment]) {
    for size in [1, 2, 5] {
        let mut open_call: Option<ToolCall> = None;
        let mut has_faulty_call = false;
        let mut segments = Vec::new();
        for segment in push_in_pieces(splitter(thought, form).streaming_calls(true), text, size) {
            match segment {
                CallStart(start) => has_faulty_call |= open_call.replace(start).is_some(),
                CallPiece(piece) => open_call.as_mut().unwrap().arguments += &piece.arguments,
                CallEnd(call) => {
                    assert_eq!(open_call.take().unwrap(), call);
                    segments.push(Call(call));
                }
                other => {
                    has_faulty_call |= open_call.take().is_some();
                    segments.push(other);
                }
            }
            if let Some(Err(cause)) = open_call.as_ref().map(|call| serde_json::from_str::<Value>(&call.arguments)) {
                assert!(cause.is_eof(), "{open_call:?} is not the start of JSON");
            }
        }
        if has_faulty_call {
            let shows_fault = unstreamed.iter().any(|segment| matches!(segment, Text(_) | Reasoning(_)));
            assert!(shows_fault, "a sound call was started twice");
        } else {
            assert_eq!(joined(segments), unstreamed, "{size} at a time");
        }
    }
}

/// Pushes `size` characters at a time, and joins neighbouring segments of one kind.
fn split_in_pieces(thought: Thought, form: &str, text: &str, size: usize) -> Vec<ReplySegment> {
    joined(push_in_pieces(splitter(thought, form), text, size))
}

fn push_in_pieces(mut splitter: Splitter, text: &str, size: usize) -> Vec<ReplySegment> {
    let characters: Vec<char> = text.chars().collect();
    let mut segments = Vec::new();
    for piece in characters.chunks(size) {
        segments.extend(splitter.push(&String::from_iter(piece), false));
    }
    segments.extend(splitter.push("", true));
    segments
}

fn joined(segments: Vec<ReplySegment>) -> Vec<ReplySegment> {
    let mut joined = Vec::new();
    for segment in segments {
        match (joined.last_mut(), segment) {
            (Some(Text(all)), Text(more)) | (Some(Reasoning(all)), Reasoning(more)) => *all += &more,
            (_, segment) => joined.push(segment),
        }
    }
    joined
}

fn call(name: &str, arguments: serde_json::Value) -> ReplySegment {
    Call(ToolCall::new("", name, arguments))
}

#[test]
fn reasoning_comes_apart_only_at_the_start() {
    let both = [Reasoning("a <b>\né".into()), Text(" c</think>\n".into())];
    assert_eq!(split(Thought::Possible, HERMES, "\n<think>\na <b>\né\n</think>\n\n c</think>\n"), both);
    assert_eq!(split(Thought::Open, LLAMA, "a <b>\né</think> c</think>\n"), both);
    assert_eq!(split(Thought::Open, XML, "cut </thi"), [Reasoning("cut </thi".into())]);
    assert_eq!(split(Thought::Possible, HERMES, "<think>\n\n</think>\n\n"), []);
    for (thought, text) in
        [(Thought::Possible, " <thin"), (Thought::Possible, "a<think>b"), (Thought::Never, "<think>")]
    {
        assert_eq!(split(thought, HERMES, text), [Text(text.into())]);
    }
}

#[test]
fn hermes_calls() {
    let reply = "Wait.\n<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"</tool_call>\\u00e9\", \"days\": -1.5e3}}\n\
        </tool_call>\n<tool_call>{\"arguments\": \"{}\", \"name\": \"time\"}\n";
    let first = call("weather", json!({ "city": "</tool_call>é", "days": -1500.0 }));
    assert_eq!(split(Thought::Possible, HERMES, reply), [Text("Wait.".into()), first, call("time", json!({}))]);
}

#[test]
fn xml_calls_take_their_types_from_the_schema() {
    let values =
        [("city", " 75\n<b>"), ("days", "3"), ("hot", "True"), ("note", "None"), ("loop", "[1]"), ("new", "x")];
    let parameters = values.map(|(key, value)| format!("<parameter={key}>\n{value}\n</parameter>\n")).concat();
    let reply = format!("<tool_call>\n<function=weather>\n{parameters}</function>\n</tool_call>\n");
    let arguments = json!({ "city": " 75\n<b>", "days": 3, "hot": true, "note": null, "loop": [1], "new": "x" });
    assert_eq!(split(Thought::Never, XML, &reply), [call("weather", arguments)]);
    let reply = "<tool_call><function=weather><parameter=note>7</parameter></function></tool_call>";
    assert_eq!(split(Thought::Never, XML, reply), [call("weather", json!({ "note": "7" }))]);
}

#[test]
fn llama_calls() {
    let answer = r#"{"name": "time", "age": 3}"#;
    assert_eq!(split(Thought::Never, LLAMA, answer), [Text(answer.into())]);
    let reply = " {\"type\": \"function\", \"name\": \"weather\", \"parameters\": {\"days\": 2}}; {\"name\": \"time\"}";
    assert_eq!(
        split(Thought::Possible, LLAMA, reply),
        [call("weather", json!({ "days": 2 })), call("time", json!({}))]
    );
    assert_eq!(splitter(Thought::Never, LLAMA).push("\"Hi", false), [Text("\"Hi".into())]);
}

#[test]
fn what_is_no_call_stays_text_to_the_byte() {
    for (form, text) in [
        (HERMES, "a \n<tool_call>\n{\"name\": \"unknown\"}\n</tool_call> "),
        (HERMES, "<tool_call>{\"name\": \"time\", oops}</tool_call>"),
        (HERMES, "<tool_call>{\"name\": \"time\", \"arguments\": {\"cut"),
        (HERMES, "1 < 2 <tool_"),
        (HERMES, "<tool_call>[]</tool_call>"),
        (XML, "<tool_call>\n<function=time>\n<parameter=a>\ncut"),
        (LLAMA, "{\"name\": \"Ada\", \"parameters\": {}} is JSON"),
        (LLAMA, "Say {\"name\": \"time\"}"),
        (LLAMA, " \n"),
    ] {
        assert_eq!(split(Thought::Possible, form, text), [Text(text.into())]);
    }
}

fn text(text: &str) -> ReplySegment {
    Text(text.into())
}

fn reasoning(text: &str) -> ReplySegment {
    Reasoning(text.into())
}

#[test]
fn two_calls_in_each_form() {
    let first = r#"{"name": "weather", "arguments": {"days": 2}}"#;
    let second = r#"{"name": "time", "arguments": {}}"#;
    let in_xml = "<function=weather><parameter=days>2</parameter></function>\n<function=time></function>";
    for (form, calls) in [
        (HERMES, format!("<tool_call>[{first}, {second}]</tool_call>")),
        (HERMES, format!("<tool_call>\n{first}\n{second}\n</tool_call>")),
        (PROMPTED, format!("<tool_call>[\n{first},\n{second},\n]</tool_call>")),
        (PROMPTED, format!("<tool_call>[{first}, {second}")),
        (XML, format!("<tool_call>{in_xml}</tool_call>")),
        (MISTRAL, format!("[TOOL_CALLS] [{first}, {second}]")),
        (MISTRAL, r#"[TOOL_CALLS]weather[ARGS]{"days": 2}[TOOL_CALLS]time[ARGS]{}"#.into()),
        (MISTRAL, r#"[TOOL_CALLS]weather[CALL_ID]a1b2c3d4e[ARGS]{"days": 2}[TOOL_CALLS]time[CALL_ID]7[ARGS]{}"#.into()),
        (GEMMA, "<|tool_call>call:weather{days:2}<tool_call|><|tool_call>call:time{}<tool_call|>".into()),
        (LFM, "<|tool_call_start|>[weather(days=2), time()]<|tool_call_end|>".into()),
        (LFM, format!("<|tool_call_start|>[{first}, {second}]<|tool_call_end|>")),
        ("tools <|tool_call|>", format!("<|tool_call|>[{first}, {second}]")),
        ("tools <|/tool|>", format!("<|tool_call|>[{first}, {second}]<|/tool_call|>")),
    ] {
        let expected = [text("A [moment]."), call("weather", json!({ "days": 2 })), call("time", json!({}))];
        assert_eq!(split(Thought::Possible, form, &format!("A [moment].\n{calls}")), expected, "{calls}");
    }
}

/// The arguments that have been given out when the reply has got as far as `text`.
fn streamed_arguments(form: &str, text: &str) -> String {
    let mut splitter = splitter(Thought::Never, form).streaming_calls(true);
    let segments = text.chars().flat_map(|character| splitter.push(&character.to_string(), false));
    let pieces = segments.filter_map(|segment| match segment {
        CallStart(call) | CallPiece(call) => Some(call.arguments),
        _ => None,
    });
    pieces.collect()
}

#[test]
fn arguments_come_out_in_the_middle_of_a_string_in_each_form() {
    let json = r#"{"days": 2, "note": "a \"b\u00e9\ud83d"#;
    for (form, start) in [
        (HERMES, format!("<tool_call>\n{{\"name\": \"weather\", \"arguments\": {json}")),
        (PROMPTED, format!("<tool_call>[{{\"name\": \"weather\", \"arguments\": {json}\\ud")),
        (LLAMA, format!("{{\"type\": \"function\", \"name\": \"weather\", \"parameters\": {json}")),
        (MISTRAL, format!("[TOOL_CALLS]weather[ARGS]{json}")),
        (HARMONY, format!("<|channel|>commentary to=functions.weather json<|message|>{json}")),
        (XML, "<tool_call><function=weather><parameter=days>2</parameter><parameter=note>\na \"bé\n</par".into()),
        (GEMMA, "<|tool_call>call:weather{days:2,note:<|\"|>a \"bé<|\"".into()),
        (LFM, "<|tool_call_start|>[weather(days=2, note='a \"bé' ".into()),
    ] {
        assert_eq!(streamed_arguments(form, &start), r#"{"days":2,"note":"a \"bé"#, "{start}");
    }
    let second = "<|tool_call_start|>[time(), weather(loop=[1, [], {'a': None}, 2, 3";
    assert_eq!(streamed_arguments(LFM, second), r#"{}{"loop":[1,[],{"a":null},2"#);
}

#[test]
fn json_that_is_too_deep_for_pieces_still_comes_whole() {
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(110), "]".repeat(110));
    let reply = format!("[TOOL_CALLS][{{\"name\":\"time\",\"arguments\":{deep}}}, {{\"name\":\"time\"}}]");
    assert_eq!(split(Thought::Never, MISTRAL, &reply)[0], Call(ToolCall::new("", "time", deep)));
}

#[test]
fn the_arguments_of_a_faulty_call_never_end() {
    let one_brace_too_many = r#"<tool_call>{"name": "time", "arguments": {"a": {}}}}</tool_call>"#;
    assert_eq!(streamed_arguments(HERMES, one_brace_too_many), r#"{"a":{}"#);
    let mut splitter = splitter(Thought::Possible, HARMONY).streaming_calls(true);
    assert_eq!(splitter.push(" to=functions.time<|channel|>commentary<|message|> ", false), []);
}

#[test]
fn a_repeated_key_stays_in_streamed_arguments() {
    let reply = r#"<tool_call>{"name": "time", "arguments": {"a": "x", "a": "y"}}</tool_call>"#;
    let segments = push_in_pieces(splitter(Thought::Never, HERMES).streaming_calls(true), reply, 1);
    assert_eq!(streamed_arguments(HERMES, reply), r#"{"a":"x","a":"y"}"#);
    assert_eq!(segments.last(), Some(&CallEnd(ToolCall::new("", "time", r#"{"a":"x","a":"y"}"#))));
}

#[test]
fn literals_become_json() {
    let python = r#"<|tool_call_start|>[weather(city='it's \'é\'\n\x41\d', note="\ud83d\ude00), \"", days=-1.5e3,
        hot=True, loop=[None, (1, 2,), {'a b': false}],)]<|tool_call_end|>"#;
    let arguments = json!({
        "city": "it's 'é'\nA\\d", "note": "😀), \"", "days": -1500.0, "hot": true, "loop": [null, [1, 2], { "a b": false }],
    });
    assert_eq!(split(Thought::Never, LFM, python), [call("weather", arguments)]);

    let raw =
        r#"<|tool_call>call:weather{city:<|"|> "a",\n}<|"|>,loop:[{x y:null,<|"|>:<|"|>:<|"|><|"|>}]}<tool_call|>"#;
    let arguments = json!({ "city": " \"a\",\\n}", "loop": [{ "x y": null, ":": "" }] });
    assert_eq!(split(Thought::Never, GEMMA, raw), [call("weather", arguments)]);

    let deep = format!("[weather(loop={}", "[".repeat(100_000));
    let segments = splitter(Thought::Never, LFM).push(&format!("<|tool_call_start|>{deep}"), false);
    assert!(segments.iter().all(|segment| matches!(segment, Text(_))) && !segments.is_empty());
}

#[test]
fn reasoning_in_each_form() {
    let expected = [reasoning("Hm."), text("Yes.")];
    assert_eq!(split(Thought::Possible, MISTRAL, "[THINK]Hm.[/THINK]Yes."), expected);
    assert_eq!(split(Thought::Possible, GEMMA, "<|channel>thought\nHm.\n<channel|>Yes.<channel|>"), expected);
    let again = "Yes.<|channel>thought\nHm.<channel|> No.";
    assert_eq!(split(Thought::Never, GEMMA, again), [text("Yes."), reasoning("Hm."), text(" No.")]);
}

#[test]
fn harmony_channels_and_recipients() {
    let thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
    let time = call("time", json!({}));
    for (message, expected) in [
        ("<|channel|>final<|message|>to=be", text("to=be")),
        ("<|channel|>final <|constrain|>json<|message|>{}<|end|>", text("{}")),
        ("<|channel|>commentary to=functions.time <|constrain|>json<|message|>{}", time.clone()),
        ("<|channel|>analysis to=functions.time code<|message|>{}", time.clone()),
        (" to=functions.time<|channel|>commentary json<|message|>{}", time.clone()),
        (" to=functions.tide<|channel|>commentary json<|message|>{}", text("{}")),
        ("<|channel|>commentary to=functions.time<|message|>{\"cut", text("{\"cut")),
    ] {
        assert_eq!(split(Thought::Possible, HARMONY, message), std::slice::from_ref(&expected));
        for before in [thought, &thought.replace("<|end|>", "")] {
            let segments = split(Thought::Possible, HARMONY, &format!("{before}{message}"));
            assert_eq!(segments, [reasoning("Hm."), expected.clone()]);
        }
    }
    let preamble = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant to=functions.time<|message|>{}";
    assert_eq!(split(Thought::Possible, HARMONY, preamble), [text("Wait."), time]);
    let built_in = "<|channel|>analysis to=python code<|message|>1 + 1";
    assert_eq!(split(Thought::Possible, HARMONY, built_in), [reasoning("1 + 1")]);
    assert_eq!(split(Thought::Possible, HARMONY, &format!("{thought}<|channel|>fin")), [reasoning("Hm.")]);
    assert_eq!(split(Thought::Never, HARMONY, " goes on"), [text(" goes on")]);
}

#[test]
fn a_call_in_reasoning_counts_only_if_it_ends_the_reply() {
    let tagged = r#"<tool_call>{"name": "time"}</tool_call>"#;
    let time = call("time", json!({}));
    for (form, written) in [
        (HERMES, tagged),
        (MISTRAL, "[TOOL_CALLS]time[ARGS]{}"),
        (GEMMA, "<|tool_call>call:time{}<tool_call|>"),
        (LFM, "<|tool_call_start|>[time()]<|tool_call_end|>"),
    ] {
        let twice = format!("Hm.\n{written}\n{written}\n");
        assert_eq!(split(Thought::Open, form, &twice), [reasoning("Hm."), time.clone(), time.clone()]);
    }
    let drafted = format!("Say {tagged} or not");
    assert_eq!(split(Thought::Open, HERMES, &format!("{drafted}{tagged}")), [reasoning(&drafted), time]);
    assert_eq!(split(Thought::Open, HERMES, &format!("{tagged}</think>No.")), [reasoning(tagged), text("No.")]);
    assert_eq!(split(Thought::Open, HERMES, "<tool_call>{\"name"), [reasoning("<tool_call>{\"name")]);
}

#[test]
fn markers_and_wrappers_are_never_shown() {
    for (form, reply, shown) in [
        (MISTRAL, "a [TOOL_CALLS]tide[ARGS]{}", "a tide{}"),
        (GEMMA, "<|tool_call>call:time{a:<|\"|>cut", "call:time{a:cut"),
        (LFM, "<|tool_call_start|>[time(3)]<|tool_call_end|>", "[time(3)]"),
        (PROMPTED, "<tool_response>\nIt is noon.</tool_response>", "It is noon."),
        (PROMPTED, "<tool_call>[]</tool_call>Hello", "Hello"),
        (PROMPTED, "<tool_call>Hello</tool_call>", "Hello"),
    ] {
        assert_eq!(split(Thought::Possible, form, reply), [text(shown)]);
    }
}

#[test]
fn an_answer_in_a_format_has_no_markup() {
    let answer = "\"<|end|><|channel|>analysis<|message|>\"";
    let mut splitter = Splitter::new(Thought::Possible, ReplyForm::of_template(HARMONY), &tools(), true);
    assert_eq!(splitter.push(&format!("<|channel|>final<|message|>{answer}"), true), [text(answer)]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(200))]

    /// `split` itself compares the ways to cut the text.
    #[test]
    fn any_jumble_of_markup_is_split_alike_however_it_is_cut(
        form in select(&[HERMES, XML, LLAMA, MISTRAL, GEMMA, LFM, HARMONY, PROMPTED]),
        thought in select(&[Thought::Never, Thought::Possible, Thought::Open]),
        picks in vec(0..1000_usize, 0..12),
    ) {
        let ReplyForm { thought: thought_form, calls, .. } = ReplyForm::of_template(form);
        let mut words = vec![" ", "\n", "é", "<", "[", "]", ";", "time", "call:time{}", "time()", "{}", "{\"name\": \"time\"}"];
        words.extend([thought_form.open, thought_form.close, " to=functions.time"]);
        words.extend(ReplyForm::of_template(form).markers());
        words.extend(calls.spellings.iter().flat_map(|spelling| [spelling.open, spelling.close]));
        split(thought, form, &picks.iter().map(|pick| words[pick % words.len()]).collect::<String>());
    }
}
