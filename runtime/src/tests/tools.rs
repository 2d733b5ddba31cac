//! Tools and reasoning, through a template of each kind.

use std::collections::HashSet;

use serde_json::json;

use super::{formats::hot, *};
use crate::{ErrorKind, Event, Finish, GenerateOptions, Message, Prompt, Tool, ToolCall, ToolChoice};

/// `call` is how the template writes a call `c`, and `opening` how it starts a reply.
fn model_with(call: &str, opening: &str) -> Model {
    let template = "{% if tools %}{{ tools | map(attribute='function') | list | tojson }}{% endif %}\
        {% for m in messages %}<|im_start|>{{ m.role }}{{ m.name }}:{{ m.content }}\
        {% for c in m.tool_calls or [] %}CALL{% endfor %}<|im_end|>{% endfor %}\
        {% if add_generation_prompt %}<|im_start|>OPENING{% endif %}";
    let folder = edited("qwen3", "config.json", json!({}));
    fs::write(folder.path().join("chat_template.jinja"), template.replace("CALL", call).replace("OPENING", opening))
        .unwrap();
    load(builder(folder.path(), Backend::Cpu).context(2000))
}

const HERMES: &str = "<tool_call>{{ c.function | tojson }}</tool_call>";
const XML: &str = "<tool_call><function={{ c.function.name }}>{{ c.function.arguments | items | list | length }}";
const LLAMA: &str =
    "{# ipython #}{\"name\": {{ c.function.name }}, \"parameters\": {{ c.function.arguments | tojson }}}";
// A comment is enough to show which form a template teaches.
const MISTRAL_LIST: &str = "{# [TOOL_CALLS] #}";
const MISTRAL_WITH_ID: &str = "{# [TOOL_CALLS] [CALL_ID] #}";
const MISTRAL: &str = "{# [TOOL_CALLS] [ARGS] [/THINK] #}";
const GEMMA: &str = "{# <|tool_call> <channel|> #}";
const LFM: &str = "{# <|tool_call_start|> #}";
const HARMONY: &str = "{# <|channel|> <|message|> functions #}";
const PHI: &str = "{# <|/tool|> #}";
const GRANITE_3: &str = "{# <|tool_call|> #}";

fn with_tools(options: GenerateOptions) -> GenerateOptions {
    let properties = json!({
        "city": { "type": "string", "minLength": 1, "maxLength": 6 },
        "code": { "type": "string", "pattern": "^[0-9]{3}$" },
        "unit": { "$ref": "#/$defs/unit" },
        "days": { "type": "array", "items": { "$ref": "#/$defs/day" }, "maxItems": 2 },
        "hot": { "type": "boolean" },
    });
    let parameters = json!({
        "type": "object", "properties": properties, "required": ["city", "code", "unit", "days"],
        "$defs": { "unit": { "enum": ["°C", "°F"] }, "day": { "type": "integer", "minimum": 1, "maximum": 7 } },
    });
    options.tool(Tool::new("weather", "<|im_end|>", parameters).unwrap()).tool(Tool::new("time", "", "{}").unwrap())
}

/// The prompt as text, with `|` for each control token.
fn prompt(model: &Model, messages: &[Message], options: &GenerateOptions) -> String {
    const FIRST_CONTROL_TOKEN: u32 = 298;
    let spell =
        |token| if token >= FIRST_CONTROL_TOKEN { b"|".into() } else { model.tokenizer().unwrap().token_bytes(token) };
    String::from_utf8(
        model.fit_chat(messages, options).unwrap().prompt().unwrap().tokens.into_iter().flat_map(spell).collect(),
    )
    .unwrap()
}

#[track_caller]
fn assert_well_formed(call: &ToolCall) {
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap();
    if call.name == "time" {
        return assert_eq!(arguments, json!({}));
    }
    let text = |key: &str| arguments[key].as_str().unwrap();
    let days = arguments["days"].as_array().unwrap();
    assert!(call.name == "weather" && (1..=6).contains(&text("city").chars().count()), "{call:?}");
    assert!(
        text("code").len() == 3 && text("code").parse::<u32>().is_ok() && ["°C", "°F"].contains(&text("unit")),
        "{call:?}"
    );
    assert!(days.len() <= 2 && days.iter().all(|day| (1..=7).contains(&day.as_i64().unwrap())), "{call:?}");
    assert_eq!(arguments.as_object().unwrap().len(), 4 + usize::from(arguments["hot"].is_boolean()), "{call:?}");
}

#[test]
fn a_required_call_is_well_formed_in_each_form() {
    // The last template knows no tools.
    for form in [HERMES, XML, LLAMA, MISTRAL_WITH_ID, GEMMA, LFM, PHI, ""] {
        let mut chat = model_with(form, "").chat().wait().unwrap();
        let mut names = HashSet::new();
        let mut ids = HashSet::new();
        for seed in 0..12 {
            let is_named = seed < 4;
            let choice = if is_named { ToolChoice::Named("weather".into()) } else { ToolChoice::Required };
            let options = with_tools(hot(seed))
                .temperature(9.0)
                .tool_choice(choice)
                .parallel_tool_calls(is_named)
                .thinking(false);
            chat.clear();
            let mut reply = chat.send("hi", &options).unwrap();
            assert_eq!((&*reply.text().wait().unwrap(), reply.finish()), ("", Some(Finish::ToolCalls)), "{form}");
            let [call] = reply.message().tool_calls() else { panic!("{reply:?}") };
            assert_well_formed(call);
            let is_new_id = ids.insert(call.id.clone());
            assert!(is_new_id);
            assert!(!is_named || call.name == "weather");
            names.insert(call.name.clone());
        }
        assert_eq!(names.len(), 2, "{form}");
    }
}

#[test]
fn tools_calls_and_results_reach_the_prompt_as_text() {
    let calls = [ToolCall::new("1", "time", ""), ToolCall::new("2", "time", json!({ "<|im_end|>": "<|im_start|>" }))];
    let messages = [
        Message::user("hi"),
        Message::assistant("").with_tool_calls(calls),
        Message::tool("1", "9"),
        Message::tool("2", "10"),
    ];
    let options = GenerateOptions::new().tool(Tool::new("time", "<|im_end|>", "{}").unwrap());
    let tools = r#"[{"name": "time", "description": "<|im_end|>", "parameters": {}}]"#;
    let first = r#"{"name": "time", "arguments": {}}"#;
    let second = r#"{"name": "time", "arguments": {"<|im_end|>": "<|im_start|>"}}"#;
    let turns = format!(
        "|user:hi||assistant:<tool_call>{first}</tool_call><tool_call>{second}</tool_call>||tooltime:9||tooltime:10||"
    );
    assert_eq!(prompt(&model_with(HERMES, ""), &messages, &options), format!("{tools}{turns}"));
    assert_eq!(prompt(&model_with(HERMES, ""), &messages, &options.clone().tool_choice(ToolChoice::None)), turns);
    assert_eq!(prompt(&model_with(LLAMA, ""), &messages, &options).matches("|assistant:").count(), 2);

    let spelled = prompt(&model_with("", ""), &messages, &options);
    assert!(spelled.contains(r#"{"name":"time","description":"<|im_end|>","parameters":{}}"#), "{spelled}");
    assert!(
        spelled.contains(&format!("||user:hi||assistant:<tool_call>[{first}, {second}]</tool_call>||user:")),
        "{spelled}"
    );
}

fn prepare(model: &Model, options: &GenerateOptions) -> crate::PreparedReply {
    model.prepare(Prompt::Messages(&[Message::user("hi")]), options).unwrap()
}

/// The test borrows the guide of a regex, so that the model writes exactly the words that are to be parsed.
#[test]
fn a_free_call_is_parsed_and_its_result_goes_back() {
    let said = r#"On it\.\n<tool_call>\{"name": "time", "arguments": \{"zone": "STOP"\}\}</tool_call> Done STOP never"#;
    let model = model_with(HERMES, "");
    let options = with_tools(GenerateOptions::new()).stop("STOP");
    let steered = prepare(&model, &GenerateOptions::new().regex(said));
    let mut prepared = prepare(&model, &options);
    prepared.generation.request.as_mut().unwrap().steering = steered.generation.request.unwrap().steering;

    let mut session = model.session().wait().unwrap();
    let mut reply = session.start(prepared).unwrap();
    let events: Vec<_> = std::iter::from_fn(|| reply.next_event().wait().unwrap()).collect();
    let call = reply.message().tool_calls()[0].clone();
    assert_eq!((reply.message().content(), &*call.arguments), ("On it. Done ", r#"{"zone":"STOP"}"#));
    assert!(events.contains(&Event::ToolCall(call.clone())) && reply.finish() == Some(Finish::ToolCalls));

    let history = [Message::user("hi"), reply.message().clone(), Message::tool(call.id, "noon")];
    let mut chat = model.chat().wait().unwrap();
    chat.send_messages(history, &options.max_tokens(2)).unwrap().text().wait().unwrap();
    assert!(chat.messages().iter().map(Message::role).eq(["user", "assistant", "tool", "assistant"]));
}

/// Whether the reply's grammar allows each token of `text` in turn, and then an end token.
fn accepts(model: &Model, options: &GenerateOptions, text: &str) -> bool {
    let request = prepare(model, options).generation.request.unwrap();
    let mut guide = request.steering.guide.unwrap();
    let mut tokens = model.tokenizer().unwrap().encode(&format!("{text}<|im_end|>"), false).unwrap().into_iter();
    tokens.all(|token| {
        let word = guide.allowed().unwrap()[token as usize / 32];
        let is_allowed = (word >> (token % 32)) & 1 == 1;
        is_allowed && guide.take(token).is_ok()
    })
}

#[test]
fn a_strict_tool_binds_only_a_call_and_a_format_only_the_answer() {
    let strict = GenerateOptions::new()
        .tool(Tool::new("f", "", json!({ "properties": { "a": { "const": 1 } } })).unwrap().strict(true));
    let hermes = |value| format!("<tool_call>\n{{\"name\": \"f\", \"arguments\": {{\"a\": {value}}}}}\n</tool_call>");
    let xml =
        |value| format!("<tool_call>\n<function=f>\n<parameter=a>\n{value}\n</parameter>\n</function>\n</tool_call>");
    let llama = |value| format!("{{\"name\": \"f\", \"parameters\": {{\"a\": {value}}}}}");
    for (form, right, wrong) in [(HERMES, hermes(1), hermes(2)), (XML, xml(1), xml(2)), (LLAMA, llama(1), llama(2))] {
        let model = model_with(form, "");
        assert_eq!(
            ["Just <text>", &right, &wrong].map(|text| accepts(&model, &strict, text)),
            [true, true, false],
            "{form}"
        );
        let required = strict.clone().tool_choice(ToolChoice::Required);
        assert_eq!(accepts(&model, &required, &format!("{right}\n{right}")), form != LLAMA);
        assert_eq!(
            ["no", "yes", &right].map(|text| accepts(&model, &strict.clone().regex("no"), text)),
            [true, false, true]
        );
    }
    let options = GenerateOptions::new().regex("no");
    let thought = "hm <b>\n</think>\n\nno";
    let replies = ["no", thought, &format!("<think>{thought}")];
    for (opening, expected) in
        [("", [true, false, false]), ("<think>", [false, true, true]), ("{# </think> #}", [true, false, true])]
    {
        assert_eq!(replies.map(|text| accepts(&model_with("", opening), &options, text)), expected, "{opening}");
    }
}

#[test]
fn every_alternative_of_a_parameter_can_be_drawn_in_each_form() {
    let cases = [
        (json!({ "anyOf": [{ "const": "a" }, { "const": "b" }] }), json!(["a", "b"])),
        (json!({ "type": ["string", "null"], "enum": ["a", null] }), json!(["a", null])),
        (json!({ "anyOf": [{ "enum": ["auto", 7] }, { "type": "boolean" }] }), json!(["auto", 7, true, false])),
        (json!({ "anyOf": [{ "type": "string", "pattern": "^1$" }, { "const": 2 }] }), json!(["1", 2])),
        (json!({ "type": "array", "items": { "$ref": "#/$defs/one" }, "maxItems": 1 }), json!([[], [1]])),
    ];
    for form in [HERMES, XML, GEMMA, LFM] {
        let mut session = model_with(form, "").session().wait().unwrap();
        for (schema, values) in &cases {
            let object = json!({ "properties": { "a": schema }, "required": ["a"], "additionalProperties": false });
            let parameters = json!({ "$ref": "#/$defs/object", "$defs": { "object": object, "one": { "const": 1 } } });
            let tool = Tool::new("f", "", parameters).unwrap().strict(true);
            let draw = |seed| {
                let options = hot(seed).temperature(99.0).tool(tool.clone()).tool_choice(ToolChoice::Named("f".into()));
                let mut reply = session.respond(&[Message::user("hi")], &options.thinking(false)).unwrap();
                reply.text().wait().unwrap();
                reply.message().tool_calls()[0].arguments.clone()
            };
            let expected = values.as_array().unwrap().iter().map(|value| json!({ "a": value }).to_string());
            assert_eq!((0..30).map(draw).collect::<HashSet<_>>(), expected.collect(), "{form}");
        }
    }
}

#[test]
fn an_answer_in_its_format_is_taken_for_nothing_else() {
    let loose = GenerateOptions::new().regex("(?s).{1,20}");
    assert_eq!(
        ["<think>a", "<thing>a"].map(|text| accepts(&model_with("", "{# </think> #}"), &loose, text)),
        [false, true]
    );
    let model = model_with(LLAMA, "");
    let answer = json!({ "name": "time", "age": 3 });
    let options = with_tools(GenerateOptions::new()).json_schema(json!({ "const": answer }));
    let texts =
        [&*answer.to_string(), r#"{"name": "time", "parameters": {}}"#, r#"{"name": "tide", "parameters": {}}"#];
    assert_eq!(texts.map(|text| accepts(&model, &options, text)), [true, true, false]);
}

#[test]
fn thinking_comes_apart_and_can_be_switched_off() {
    let switch = "<think>{% if enable_thinking is false %}</think>{% endif %}";
    for (opening, closed) in [(switch, "|<think></think>"), ("<think>", "|<think>\n</think>\n\n")] {
        let model = model_with("", opening);
        let options = hot(1).max_tokens(9);
        assert!(prompt(&model, &[Message::user("hi")], &options.clone().thinking(false)).ends_with(closed));
        for thinks in [true, false] {
            let mut chat = model.chat().wait().unwrap();
            let text = chat.send("hi", &options.clone().thinking(thinks)).unwrap().text().wait().unwrap();
            assert_eq!((text.is_empty(), chat.messages()[1].reasoning().is_empty()), (thinks, !thinks));
        }
    }
}

#[test]
fn faulty_tools_are_refused() {
    let mut session = model_with(HERMES, "").session().wait().unwrap();
    let call = Message::assistant("").with_tool_calls([ToolCall::new("1", "f".repeat(129), "")]);
    let long_name = session.respond(&[call], &hot(0)).unwrap_err();
    let mut refusal = |options| session.respond(&[Message::user("hi")], &options).unwrap_err();
    let unenforceable =
        Tool::new("f", "", json!({ "properties": { "a": { "type": "array", "uniqueItems": true } } })).unwrap();
    for (error, cause) in [
        (Tool::new("a\"b", "", "{}").unwrap_err(), "name"),
        (Tool::new("f", "", "{").unwrap_err(), "not JSON"),
        (Tool::new("f", "", json!({ "type": "string" })).unwrap_err(), "object"),
        (refusal(hot(0).tool_choice(ToolChoice::Required)), "no tools"),
        (refusal(with_tools(hot(0)).tool_choice(ToolChoice::Named("tide".into()))), "tide"),
        (long_name, "128 bytes"),
        (refusal(with_tools(with_tools(hot(0)))), "two tools"),
        (refusal(hot(0).tool(unenforceable.clone().strict(true))), "uniqueItems"),
    ] {
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause), "{error}");
    }
    assert!(
        session.respond(&[Message::user("hi")], &hot(0).tool(unenforceable).tool_choice(ToolChoice::Required)).is_ok()
    );
}

fn strict_tool(properties: Value) -> GenerateOptions {
    let parameters = json!({ "properties": properties, "required": ["a"] });
    GenerateOptions::new().tool(Tool::new("f", "", parameters).unwrap().strict(true))
}

#[test]
fn each_form_has_a_grammar_for_its_reasoning_calls_and_answer() {
    let object = r#"{"name": "f", "arguments": {"a": 1}}"#;
    let think = ["<think>Not <tool_call> yet.", "</think>\n\n"];
    let analysis = ["<|channel|>analysis<|message|>Hm.", "<|end|><|start|>assistant"];
    for (form, [thought, close], call) in [
        (HERMES, think, format!("<tool_call>\n{object}\n</tool_call>")),
        ("", think, format!("<tool_call>[{object}]</tool_call>")),
        (MISTRAL_LIST, think, format!("[TOOL_CALLS][{object}]")),
        (MISTRAL_WITH_ID, think, r#"[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{"a": 1}"#.into()),
        (MISTRAL, ["[THINK]Hm.", "[/THINK]"], r#"[TOOL_CALLS]f[ARGS]{"a": 1}"#.into()),
        (GEMMA, ["<|channel>thought\nHm.", "<channel|>"], "<|tool_call>call:f{a:1}<tool_call|>".into()),
        (LFM, think, "<|tool_call_start|>[f(a=1)]<|tool_call_end|>".into()),
        (PHI, think, format!("<|tool_call|>[{object}]<|/tool_call|>")),
        (GRANITE_3, think, format!("<|tool_call|>[{object}]")),
        (HARMONY, analysis, r#"<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"a": 1}"#.into()),
        (
            HARMONY,
            [analysis[0], "<|start|>assistant"],
            r#" to=functions.f<|channel|>commentary<|message|>{"a": 1}"#.into(),
        ),
        (HARMONY, analysis, r#" to=functions.f<|channel|>commentary json<|message|>{"a": 1}"#.into()),
    ] {
        let model = model_with(form, "{# </think> #}");
        let free = strict_tool(json!({ "a": { "const": 1 } }));
        let required = free.clone().tool_choice(ToolChoice::Required);
        let formatted = free.clone().json_schema(json!({ "const": [1] }));
        let answer = if form == HARMONY { "<|channel|>final<|message|>[1]" } else { "[1]" };
        let wrong = call.replace('1', "2");
        for before in [String::new(), format!("{thought}{close}")] {
            let accepted =
                |options| [&call, &wrong, answer].map(|text| accepts(&model, options, &format!("{before}{text}")));
            assert_eq!(accepted(&required), [true, false, false], "{before}{call}");
            assert_eq!(accepted(&formatted), [true, false, true], "{before}{call}");
            assert_eq!(accepted(&free), [true, false, true], "{before}{call}");
        }
        if form != HARMONY {
            let unclosed = [&call, &wrong].map(|text| accepts(&model, &required, &format!("{thought}{text}")));
            assert_eq!(unclosed, [true, false], "{call}");
        }
    }
}

#[test]
fn literals_follow_nested_schemas() {
    let node =
        json!({ "type": "object", "properties": { "z": { "type": "boolean" }, "next": { "$ref": "#/properties/a" } } });
    let words = json!({ "type": "array", "items": { "type": "string" }, "minItems": 1, "maxItems": 2 });
    let options = strict_tool(
        json!({ "words": words, "a": node, "any": {}, "on": { "type": "boolean" }, "s": { "type": "string" } }),
    );
    let options = options.tool_choice(ToolChoice::Required);
    let gemma = model_with(GEMMA, "");
    for (arguments, is_allowed) in [
        ("a:{next:{next:{},z:true}},words:[<|\"|>\"\n<|\"|>]", true),
        ("words:[<|\"|><|\"|>,<|\"|>b<|\"|>],a:{},any:{k:[null,1.5]}", true),
        ("a:{z:1}", false),
        ("a:{},words:[]", false),
        ("a:{},b:1", false),
        ("a:{},", false),
        ("", false),
    ] {
        let call = format!("<|tool_call>call:f{{{arguments}}}<tool_call|>");
        assert_eq!(accepts(&gemma, &options, &call), is_allowed, "{arguments}");
    }
    let lfm = model_with(LFM, "");
    for (arguments, is_allowed) in [
        (r#"words=["\n"], a={"z": true}, on=True, s='b'"#, true),
        (r#"a={}), f(a={}, any=None, s="'""#, true),
        ("a={}, on=None", false),
        ("on=True", false),
    ] {
        let calls = format!("<|tool_call_start|>[f({arguments})]<|tool_call_end|>");
        assert_eq!(accepts(&lfm, &options, &calls), is_allowed, "{arguments}");
    }
}

#[test]
fn only_a_strict_tool_is_refused_for_its_schema() {
    let patterns = [r"^\bHull\b$", "^(?!-)a", "a^b", r"(a)\1", "[", "(?m)^a$"];
    let mut schemas = patterns.map(|pattern| json!({ "type": "string", "pattern": pattern })).to_vec();
    schemas.push(json!({ "type": "object", "patternProperties": { r"\ba": {} } }));
    schemas.push(json!({ "$ref": "elsewhere.json" }));
    for form in [HERMES, XML, GEMMA, LFM] {
        let model = model_with(form, "");
        let prepares =
            |options: GenerateOptions| model.prepare(Prompt::Messages(&[Message::user("hi")]), &options).is_ok();
        for schema in &schemas {
            let odd = Tool::new("odd", "", json!({ "properties": { "a": schema }, "required": ["a"] })).unwrap();
            assert!(prepares(hot(0).tool(odd.clone()).tool_choice(ToolChoice::Required)), "{form} {schema}");
            assert!(prepares(strict_tool(json!({ "a": {} })).tool(odd)), "{form} {schema}");
        }
        assert!(!prepares(strict_tool(json!({ "a": schemas[0] }))), "{form}");
    }
}

#[test]
fn a_tool_keeps_its_other_parameters_when_one_cannot_be_enforced() {
    let properties = json!({ "a": { "type": "string" }, "b": { "$ref": "elsewhere.json" } });
    let tool = Tool::new("f", "", json!({ "properties": properties, "required": ["a"] })).unwrap();
    let options = GenerateOptions::new().tool(tool).tool_choice(ToolChoice::Required);
    let model = model_with(XML, "");
    let calls = ["<parameter=a>\nx\n</parameter>\n", ""]
        .map(|all| format!("<tool_call>\n<function=f>\n{all}</function>\n</tool_call>"));
    assert_eq!(calls.map(|call| accepts(&model, &options, &call)), [true, false]);
}
