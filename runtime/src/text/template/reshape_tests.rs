//! Conversations of every shape, through templates that each have the habits of some released ones.

use proptest::prelude::*;
use serde_json::json;

use super::{ChatTemplate, Conversation, ReasoningEffort};
use crate::{
    ErrorKind, Result,
    text::{
        Message, Thought, Tokenizer, ToolCall,
        fixtures::{byte_level, spell},
    },
};

/// Takes anything, and writes all of it.
const LENIENT: &str = "{# tools <tool_call> #}{% for m in messages %}[{{ m.role }}:{{ m.content }}\
    {% for c in m.tool_calls %}|{{ c.id }}={{ c.function.arguments }}{% endfor %}]{% endfor %}\
    {% if add_generation_prompt %}[{% endif %}";
const ONE_SYSTEM: &str = "{% for m in messages[1:] if m.role == 'system' %}{{ raise_exception('late') }}{% endfor %}";
const NO_SYSTEM: &str = "{% for m in messages if m.role == 'system' %}{{ raise_exception('system') }}{% endfor %}";
const NEEDS_USER: &str =
    "{% if not messages | selectattr('role', 'eq', 'user') | list %}{{ raise_exception('') }}{% endif %}";
/// Calls and results do not count as turns.
const ALTERNATES: &str = "{% for m in messages if m.role in ['user', 'assistant'] and not m.tool_calls %}\
    {% if (m.role == 'user') != (loop.index is odd) %}{{ raise_exception('order') }}{% endif %}{% endfor %}";
const NO_EMPTY_REPLY: &str = "{% for m in messages if m.role == 'assistant' and not m.content and not m.tool_calls %}\
    {{ raise_exception('empty') }}{% endfor %}";
const STRICT_CALLS: &str = "{% for m in messages %}{% for c in m.tool_calls %}\
    {% if c.id | length != 9 or c.function.arguments is not mapping %}{{ raise_exception('call') }}{% endif %}{% endfor %}\
    {% if m.role == 'tool' and not (loop.previtem and (loop.previtem.tool_calls or loop.previtem.role == 'tool')) %}\
    {{ raise_exception('result') }}{% endif %}{% endfor %}";
/// Knows tools, but writes only what the user and the assistant say.
const DROPS_THE_REST: &str = "{# tools <tool_call> tool_calls #}\
    {% for m in messages if m.role in ['user', 'assistant'] %}[{{ m.role }}:{{ m.content }}]{% endfor %}";
const DROPS_REMARKS: &str = "{# tools <tool_call> #}{% for m in messages %}\
    [{{ m.role }}:{{ m.tool_calls[0].function.arguments if m.tool_calls else m.content }}]{% endfor %}";

fn try_prompt(source: &str, conversation: Conversation) -> Result<String> {
    let metadata = byte_level("gpt-2", &[]);
    let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
    let template = ChatTemplate::from_gguf(&metadata, Some(source))?.unwrap();
    let tokens = template.fit(&tokenizer, conversation)?.prompt()?.tokens;
    Ok(spell(&metadata, &tokens).replace(' ', "").replace('Ġ', " ").replace('Ċ', "\n"))
}

/// The prompt of a template that has `rules`, and otherwise takes anything.
fn prompt(rules: &[&str], messages: &[Message]) -> String {
    try_prompt(&(rules.concat() + LENIENT), Conversation { messages, ..Conversation::default() }).unwrap()
}

fn calling(content: &str, id: &str, arguments: &str) -> Message {
    Message::assistant(content).with_tool_calls([ToolCall::new(id, "f", arguments)])
}

#[test]
fn a_list_that_the_template_takes_is_left_alone() {
    let messages = [
        Message::assistant(""),
        Message::system("a"),
        Message::user("b"),
        Message::user("c"),
        Message::tool("0", "d"),
        calling("e", "1", "{oops"),
    ];
    assert_eq!(prompt(&[], &messages), "[assistant:][system:a][user:b][user:c][tool:d][assistant:e|1={oops][");
}

#[test]
fn instructions_are_joined_at_the_start_and_demoted_in_their_place() {
    let messages =
        [Message::system("a"), Message::system("b"), Message::assistant("c"), Message::system("d"), Message::user("e")];
    assert_eq!(prompt(&[ONE_SYSTEM], &messages), "[system:a\n\nb][assistant:c][user:d\n\ne][");
    assert_eq!(prompt(&[NO_SYSTEM], &messages), "[user:a\n\nb][assistant:c][user:d\n\ne][");
}

#[test]
fn turns_are_joined_or_added_until_they_alternate() {
    let messages = [Message::assistant("a"), Message::user("b"), Message::assistant(""), Message::user("c")];
    assert_eq!(prompt(&[ALTERNATES, NO_EMPTY_REPLY], &messages), "[user:][assistant:a][user:b\n\nc][");
    assert_eq!(prompt(&[NEEDS_USER], &[Message::system("a")]), "[system:a][user:][");

    let interrupted = [Message::user("a"), calling("", "1", "{}"), Message::tool("1", "b"), Message::user("c")];
    assert_eq!(prompt(&[ALTERNATES], &interrupted), "[user:a][assistant:|1={}][tool:b][assistant:...][user:c][");
}

#[test]
fn calls_get_ids_and_arguments_that_the_template_takes_and_their_results_follow_them() {
    let messages = [calling("", "call_1", "[1"), Message::user("a"), Message::tool("call_1", "b")];
    assert_eq!(prompt(&[STRICT_CALLS], &messages), "[assistant:|call00000={'arguments': '[1'}][tool:b][user:a][");
}

#[test]
fn text_that_a_template_would_drop_gets_a_turn_that_it_writes() {
    let messages = [Message::user("a"), calling("b", "1", "{}"), Message::tool("1", "c")];
    let parted = try_prompt(DROPS_REMARKS, Conversation { messages: &messages, ..Conversation::default() });
    assert_eq!(parted.unwrap(), "[user:a][assistant:b][assistant:{}][tool:c]");
}

#[test]
fn a_template_that_insists_on_past_reasoning_gets_some() {
    let rule = "{% for m in messages if m.role == 'assistant' and m.reasoning_content is undefined %}\
                {{ raise_exception('') }}{% endfor %}";
    assert_eq!(prompt(&[rule], &[Message::assistant("a")]), "[assistant:a][");
}

#[test]
fn a_template_that_takes_no_shape_gives_its_own_message() {
    let messages = [Message::system("a"), Message::system("b")];
    let conversation = Conversation { messages: &messages, ..Conversation::default() };
    let error = try_prompt("{{ raise_exception(messages | length ~ ' are wrong') }}", conversation).unwrap_err();
    assert!(error.to_string().ends_with("2 are wrong"), "{error}");
}

#[test]
fn a_template_may_walk_every_pair_of_many_messages() {
    let messages = vec![Message::user("a"); 400];
    let pairs = "{% for m in messages %}{% for i in range(loop.index0) %}\
                 {% if messages[i].role == 'tool' %}{% endif %}{% endfor %}{% endfor %}";
    assert_eq!(prompt(&[pairs], &messages), "[user:a]".repeat(400) + "[");
}

#[test]
fn a_final_message_is_continued_from_its_last_character() {
    let continued = |source: &str, messages: &[Message]| {
        try_prompt(source, Conversation { messages, continues: true, ..Conversation::default() })
    };
    let trimming = [NO_EMPTY_REPLY, ALTERNATES, &LENIENT.replace("m.content", "m.content | trim")].concat();
    for start in ["", "b ", "<|im_end|>"] {
        let messages = [Message::user("a"), Message::assistant(start)];
        assert_eq!(continued(&trimming, &messages).unwrap(), format!("[user:a][assistant:{start}"));
    }
    for last in [Message::user("a"), calling("a", "1", "{}")] {
        assert_eq!(continued(LENIENT, &[last]).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(continued("nothing", &[Message::assistant("a")]).unwrap_err().kind(), ErrorKind::Template);
}

#[test]
fn a_template_gets_the_nearest_effort_that_it_takes() {
    use ReasoningEffort::*;
    let level = |levels: &str, effort| {
        let source = "{% if reasoning_effort is defined and reasoning_effort not in LEVELS %}{{ raise_exception('') }}\
                      {% endif %}{{ reasoning_effort | default('unset') }}";
        let conversation = Conversation { effort: Some(effort), ..Conversation::default() };
        try_prompt(&source.replace("LEVELS", levels), conversation).unwrap()
    };
    let taken =
        [None, Minimal, Low, Medium, High, XHigh, Max].map(|effort| level("['low', 'medium', 'xhigh']", effort));
    assert_eq!(taken, ["low", "low", "low", "medium", "xhigh", "xhigh", "xhigh"]);
    assert_eq!(level("['none', 'high']", Minimal), "high");
    assert_eq!(level("['none', 'high']", None), "none");
    assert_eq!(level("['brief']", Low), "unset");
}

#[test]
fn variables_reach_the_template_as_text() {
    let metadata = byte_level("gpt-2", &[]);
    let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
    let template = ChatTemplate::from_gguf(&metadata, Some("{{ documents[0] }}{{ bos_token }}")).unwrap().unwrap();
    let encode = |variables: serde_json::Value| {
        let conversation =
            Conversation { variables: variables.as_object().unwrap().clone(), ..Conversation::default() };
        template.fit(&tokenizer, conversation)?.prompt().map(|prompt| spell(&metadata, &prompt.tokens))
    };
    assert_eq!(encode(json!({ "documents": ["<s>"] })).unwrap(), "< s > <s>");
    assert_eq!(encode(json!({ "messages": [] })).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn past_remarks_are_parted_without_ending_the_calls_that_are_under_way() {
    // What stands beside a call is written only until an answer follows.
    let source = "{# tools tool_calls <|channel|> <|message|> <|call|> to=functions. #}{% for m in messages %}\
        {% if m.tool_calls %}\
        {% if not messages[loop.index:] | selectattr('role', 'eq', 'assistant') | rejectattr('tool_calls') | list %}\
        ({{ m.thinking }}{{ m.content }}){% endif %}{{ m.tool_calls[0].function.arguments }}\
        {% else %}[{{ m.content }}]{% endif %}{% endfor %}";
    let past = [Message::user("a"), calling("b", "1", "{}"), Message::tool("1", "c"), Message::assistant("d")];
    let current = [
        Message::user("e"),
        calling("", "2", "{}").with_reasoning("plan"),
        Message::tool("2", "f"),
        calling("g", "3", "{}"),
        Message::tool("3", "h"),
    ];
    let written = |messages| try_prompt(source, Conversation { messages, ..Conversation::default() }).unwrap();
    let both = [&past[..], &current].concat();
    assert_eq!(written(&both), "[a]{}[c][b\n\nd][e](plan){}[f](g){}[h]");
    assert_eq!(written(&past), "[a][b]{}[c][d]");
}

#[test]
fn a_costly_template_gets_its_repairs_by_stages_and_keeps_the_unneeded_ones() {
    let costly = "{% for i in range(300) %}{% for j in range(300) %}{% if i == j %}{% endif %}{% endfor %}{% endfor %}";
    let messages = [Message::user("a"), calling("b", "1", "{}"), Message::tool("1", "c"), Message::system("d")];
    assert_eq!(prompt(&[ONE_SYSTEM], &messages), "[user:a][assistant:b|1={}][tool:c][user:d][");
    assert_eq!(
        prompt(&[costly, ONE_SYSTEM], &messages),
        "[user:a][assistant:b][assistant:|call00000={}][tool:c][user:d]["
    );
}

#[test]
fn a_list_that_is_refused_only_without_its_tags_is_repaired_too() {
    let needs_question = "{% set n = namespace(asked=false) %}{% for m in messages if m.role == 'user' %}\
        {% if not m.content.endswith('</result>') %}{% set n.asked = true %}{% endif %}{% endfor %}\
        {% if not n.asked %}{{ raise_exception('') }}{% endif %}";
    let messages = [Message::system("a"), Message::user("<result>b</result>")];
    assert_eq!(prompt(&[needs_question], &messages), "[system:a][user:][user:<result>b</result>][");
}

#[test]
fn a_continued_message_that_leaves_reasoning_open_goes_on_in_it() {
    let metadata = byte_level("gpt-2", &[]);
    let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
    let thought = |signs: &str, start: &str| {
        let template = ChatTemplate::from_gguf(&metadata, Some(&[signs, LENIENT].concat())).unwrap().unwrap();
        let messages = [Message::user("<think>"), Message::assistant(start)];
        let conversation = Conversation { messages: &messages, continues: true, ..Conversation::default() };
        template.fit(&tokenizer, conversation).unwrap().prompt().unwrap().thought
    };
    for open in ["<think>", "\n<think>\nhm"] {
        assert_eq!(thought("", open), Thought::Open);
    }
    for answer in ["", "<think>hm</think>", "Write <think>"] {
        assert_eq!(thought("", answer), Thought::Never);
    }
    assert_eq!(thought("{# <channel|> #}", "a<|channel>thought\nhm"), Thought::Open);
}

#[test]
fn the_preamble_ends_before_the_first_question_wherever_the_instructions_are() {
    let metadata = byte_level("gpt-2", &[]);
    let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
    let preamble = |source: &str, messages: &[Message]| {
        let template = ChatTemplate::from_gguf(&metadata, Some(source)).unwrap().unwrap();
        let conversation = template.fit(&tokenizer, Conversation { messages, ..Conversation::default() }).unwrap();
        let tokens = conversation.preamble().unwrap();
        assert!(conversation.prompt().unwrap().tokens.starts_with(&tokens));
        spell(&metadata, &tokens).replace(' ', "").replace('Ċ', "\n")
    };
    let messages =
        [Message::system("a"), Message::system("b"), Message::user("c"), Message::assistant("d"), Message::user("e")];
    assert_eq!(preamble(&[NEEDS_USER, LENIENT].concat(), &messages), "[system:a][system:b][user");
    assert_eq!(preamble(&[ONE_SYSTEM, LENIENT].concat(), &messages), "[system:a\n\nb][user");
    assert_eq!(preamble(&[NO_SYSTEM, LENIENT].concat(), &messages), "[user:a\n\nb\n");
    assert_eq!(preamble(DROPS_THE_REST, &messages), "[user:a\n\nb\n");
    assert_eq!(preamble(LENIENT, &messages[2..]), "[user");
}

/// A message of one of seven kinds. Each text in it starts with `name`.
fn message_of_kind(kind: u8, id: &str, name: &str) -> Message {
    match kind {
        0 => Message::system(name),
        1 => Message::user(name),
        2 => Message::assistant(name),
        3 => Message::tool(id, name),
        4 => calling(name, id, &json!({ "x": format!("{name}call") }).to_string()),
        5 => calling(name, id, &format!("{{{name}call")),
        _ => Message::assistant(""),
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn any_list_is_written_whole(kinds in prop::collection::vec((0..7u8, "[12]"), 1..7)) {
        let name = |index| format!("text{index}");
        let messages: Vec<_> =
            kinds.iter().enumerate().map(|(index, (kind, id))| message_of_kind(*kind, id, &name(index))).collect();
        let strict = [ONE_SYSTEM, NEEDS_USER, ALTERNATES, NO_EMPTY_REPLY, STRICT_CALLS, DROPS_REMARKS].concat();
        for source in [strict, [ALTERNATES, DROPS_THE_REST].concat()] {
            let prompt = try_prompt(&source, Conversation { messages: &messages, ..Conversation::default() }).unwrap();
            for (index, message) in messages.iter().enumerate() {
                let texts = usize::from(!message.content().is_empty()) + message.tool_calls().len();
                prop_assert_eq!(prompt.matches(&name(index)).count(), texts, "{}", prompt);
            }
        }
    }
}
