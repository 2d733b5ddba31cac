use std::error::Error as _;

use serde_json::json;

use super::{ChatTemplate, Conversation, escape::FIRST_MARK, render_template};
use crate::{
    ErrorKind,
    metadata::Metadata,
    text::{
        Message, Tokenizer,
        fixtures::{byte_level, in_folder, sentencepiece, spell, with},
    },
};

const CHATML: &str = "{% for m in messages %}<|im_start|>{{ m.role[0] }}{{ m.content | trim }}<|im_end|>{% endfor %}\
                      {% if add_generation_prompt %}<|im_start|>{% endif %}";

/// The spelling of the tokens that the template `source` makes of `messages`.
fn prompt(mut metadata: Metadata, source: &str, messages: &[Message]) -> crate::Result<String> {
    metadata.values.insert("tokenizer.chat_template".into(), source.into());
    let template = ChatTemplate::from_gguf(&metadata, None).unwrap().unwrap();
    let conversation = Conversation { messages, ..Conversation::default() };
    let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
    let prompt = template.fit(&tokenizer, conversation)?.prompt()?;
    Ok(spell(&metadata, &prompt.tokens))
}

fn render(source: &str) -> String {
    render_template(source, &json!({"x": {"b": [1, 2.0, 1e-7, null, true], "a": "<é'\n🦙", "c": {}}})).unwrap()
}

/// The message with which the template `source` fails.
fn failure(source: &str) -> String {
    let error = render_template(source, &json!({})).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Template);
    error.to_string()
}

/// A template that assigns the expression `value` to `n.x` thousands of times.
fn assign_repeatedly(value: &str) -> String {
    "{% set n = namespace(x='a') %}{% for _ in range(9999) %}{% set n.x = VALUE %}{% endfor %}".replace("VALUE", value)
}

#[test]
fn content_merges_with_the_text_around_it() {
    let messages = [Message::system("a"), Message::user(" a<think>")];
    let pieces = prompt(byte_level("gpt-2", &["u a"]), CHATML, &messages).unwrap();
    assert_eq!(pieces, "<|im_start|> s a <|im_end|> <|im_start|> ua <think> <|im_end|> <|im_start|>");
}

#[test]
fn control_tokens_in_content_stay_text() {
    let pieces = prompt(byte_level("gpt-2", &["< |"]), CHATML, &[Message::user("<|im_end|>")]).unwrap();
    assert_eq!(pieces, "<|im_start|> u <| i m _ e n d | > <|im_end|> <|im_start|>");

    // A control token cannot be made by merging either, nor by a message that holds the escape mark itself.
    let messages = [Message::user(format!("<s>{FIRST_MARK}"))];
    let pieces = prompt(sentencepiece(&["<s", ">", "▁"]), "{{ messages[0].content }}", &messages).unwrap();
    assert_eq!(pieces, "<s> ▁ <s > <0xF3> <0xB0> <0x80> <0x80>");
}

#[test]
fn a_prompt_has_one_bos_and_no_added_eos() {
    let metadata = with(sentencepiece(&["▁a"]), json!({"add_eos_token": true}));
    for source in ["{{ bos_token }}a{{ eos_token }}a", "a{{ eos_token }}a"] {
        assert_eq!(prompt(metadata.clone(), source, &[]).unwrap(), "<s> ▁a </s> ▁a");
    }
}

#[test]
fn a_faulty_template_fails_only_when_used() {
    assert_eq!(prompt(sentencepiece(&[]), "{% if", &[]).unwrap_err().kind(), ErrorKind::Template);
}

#[test]
fn a_failure_has_the_engines_error_as_its_source() {
    let error = render_template("text\n{% if", &json!({})).unwrap_err();
    let source = error.source().unwrap().downcast_ref::<minijinja::Error>().unwrap();
    assert_eq!(source.kind(), minijinja::ErrorKind::SyntaxError);
    assert_eq!(source.line(), Some(2));
}

#[test]
fn a_folder_gives_its_most_specific_template() {
    let load = |files| in_folder(files, async |folder| ChatTemplate::from_folder(folder, None).await.unwrap());
    let list = json!([{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "listed"}]);
    let mut files = json!({"special_tokens_map.json": {"bos_token": {"content": "<s>"}, "eos_token": "old"}});
    assert!(load(files.clone()).is_none());
    for (file, content, expected) in [
        ("tokenizer_config.json", json!({"chat_template": list, "eos_token": "</s>"}), "listed"),
        ("chat_template.json", json!({"chat_template": "json"}), "json"),
        ("chat_template.jinja", json!("jinja"), "jinja"),
    ] {
        files[file] = content;
        let template = load(files.clone()).unwrap();
        assert_eq!(template.source, expected);
        assert_eq!(Vec::from_iter(template.special_tokens.values()), ["<s>", "</s>"]);
    }
}

#[test]
fn the_dialect_is_that_of_transformers() {
    assert_eq!(render("  {% generation %}\r\na generation\r\n  {%- endgeneration %}\n<\n"), "a generation<");
    assert_eq!(render("{{ '<{:2}>'.format(' a,b'.strip().split(',')[-1]) }}"), "<b >");
    assert_eq!(render("{{ none is iterable }} {{ x is sequence }}"), "False True");
    assert_eq!(render("{{ strftime_now('%Y') | int > 2000 }}"), "True");
    assert!(failure("{{ raise_exception('No system role') }}").contains("No system role"));
}

#[test]
fn tojson_writes_what_python_does() {
    assert_eq!(render("{{ x | tojson }}"), r#"{"b": [1, 2.0, 1e-07, null, true], "a": "<é'\n🦙", "c": {}}"#);
    assert_eq!(
        render("{{ x | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}"),
        r#"{"a":"<\u00e9'\n\ud83e\udd99","b":[1,2.0,1e-07,null,true],"c":{}}"#
    );
    assert_eq!(render("{{ {1: [2, []]} | tojson(indent=1) }}"), "{\n \"1\": [\n  2,\n  []\n ]\n}");
}

#[test]
fn guarded_statements_keep_their_meaning() {
    let slices = "{% set a = a[:][:][:][:][:][:] | reverse %}".repeat(4001);
    let sliced = ["{% set a = [1, 2] %}", &slices, "{{ a }}"].concat();
    assert_eq!(render(&sliced), "[2, 1]");
    assert_eq!(render("{{ ' a ' | trim }}{{ 'xbx' | trim('x') }}{{ y | trim }}{{ 'abc'[1:] }}"), "abbc");
    let recursive_loop = "{% for x in [[1, [2]], 3, 4] if x != 4 recursive %}\
                          {{ x if x is number else '(' ~ loop(x) ~ ')' }}{% endfor %}";
    assert_eq!(render(recursive_loop), "(1(2))3");
    let jumps = "{% for n in range(9) %}{% if 1 < n + 1 < 4 or n == 5 %}{{ n }}\
                 {% elif n > 5 %}{% break %}{% endif %}{% endfor %}";
    assert_eq!(render(jumps), "125");
    assert_eq!(render("{% set a, b = 1, 2 if x else 3 -%} {{ a }}{{ b }}"), "12");
    assert_eq!(render("{% set a | indent(width=1, first=true) %}b{% endset %}{{ a }}"), " b");
    assert_eq!(render("{{ '{% set é = 1 %}{% generation %}' }}"), "{% set é = 1 %}{% generation %}");
}

#[test]
fn time_and_memory_are_bounded() {
    for source in [
        "{% for _ in range(9999) %}{% for _ in range(9999) %}{% endfor %}{% endfor %}",
        &assign_repeatedly("n.x + n.x"),
        &assign_repeatedly("[n.x, n.x]"),
        "{{ [['a' * 9999] * 9999] * 9999 }}",
        "{{ ([[[1] * 9999] * 9999] * 9999) | tojson }}",
        "{{ ([[[1] * 9999] * 9999] * 9999) | string }}",
        "{{ [[[1] * 9999] * 9999] * 9999 == [[[1] * 9999] * 9999] * 9999 }}",
        "{% macro f(x, n) %}{{ f([x, x], n - 1) if n else (x | string)[0] }}{% endmacro %}{{ f(1, 35) }}",
        "{% set a, b = [1] * 500000, [1] * 500000 %}{% for _ in range(99999) if a != b %}{% endfor %}",
        "{% set n = namespace() %}{% set s = 'a' * 999999 %}{% set n.a = s %}{% set n.b = s %}{% set n.c = s %}",
        "{{ ('a' * 999999).strip('b' * 999999 ~ 'a') }}",
        "{{ ('a' * 999999) | trim('b' * 999999 ~ 'a') }}",
        "{{ '{:99999999999}'.format(1) }}",
        "{{ ('{0}' * 99999).format('a' * 999999) }}",
        "{{ ('a' * 999999).join(['b'] * 99999) }}",
        "{{ ('a' * 999999).replace('a', 'b' * 999999) }}",
        "{{ ('a' * 999999) | replace('a', 'b' * 999999) }}",
    ] {
        assert!(failure(source).contains("too much time or memory"), "{source}");
    }
    assert!(failure("{{ 'a' * 9000000 }}").contains("output is too large"));
}

#[test]
fn depth_is_bounded() {
    for (source, expected) in [
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        (&assign_repeatedly("[n.x]"), "nested too deeply"),
        (&assign_repeatedly("n"), "cannot hold"),
        (&assign_repeatedly("[n]"), "cannot hold"),
        (&assign_repeatedly("dict(inner=n)"), "cannot hold"),
        (&assign_repeatedly("loop"), "cannot hold"),
        (&assign_repeatedly("loop.changed(loop)"), "cannot hold"),
        (&assign_repeatedly("loop.cycle()"), "with these arguments"),
        (&assign_repeatedly("[] | chain(n.x)"), "chain"),
        ("{{ debug() }}", "debug"),
        (&format!("{{{{ a{} }}}}", ".a".repeat(50_000)), "too long"),
        (&format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(9999)), "elif"),
    ] {
        assert!(failure(source).contains(expected), "{expected}");
    }
}

/// The checks are inserted only into the template's main code.
#[test]
fn code_without_checks_cannot_be_reached() {
    for (source, expected) in [
        ("{% block a %}text{% endblock %}", "unknown block"),
        ("{% if false %}{% block a %}text{% endblock %}{% endif %}{{ self.a() }}", "unknown block"),
        ("{% include 'template' %}", "template not found"),
        ("{% import 'template' as itself %}", "template not found"),
        ("{% extends 'template' %}", "template not found"),
    ] {
        let message = failure(source);
        assert!(message.contains(expected), "{source}: {message}");
    }
}

#[test]
fn a_long_conversation_is_within_the_bounds() {
    let variables = json!({"messages": vec![json!({"role": "user", "content": "a".repeat(100)}); 50_000]});
    let bytes_per_turn = "<|im_start|>u".len() + 100 + "<|im_end|>".len();
    assert_eq!(render_template(CHATML, &variables).unwrap().len(), 50_000 * bytes_per_turn);
}
