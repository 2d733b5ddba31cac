//! Schemas, regular expressions and log-probabilities. The miniatures write nonsense unless a grammar constrains them.

use std::collections::HashSet;

use regex_automata::meta::Regex;
use serde_json::json;

use super::*;
use crate::{Draft, ErrorKind, Finish, GenerateOptions, Message, Session};
use crate::{
    backend::{Column, OutputColumn, Runner, Step},
    plan::LOGITS,
};

/// Options that sample at a high temperature.
pub(super) fn hot(seed: u64) -> GenerateOptions {
    GenerateOptions::new().temperature(1.5).seed(seed)
}

fn answer(session: &mut Session, options: &GenerateOptions) -> String {
    let mut reply = session.respond(&[Message::user("hi")], options).unwrap();
    let text = reply.text().wait().unwrap();
    assert_eq!(reply.finish(), Some(Finish::Stop), "{text}");
    text
}

#[test]
fn sampled_replies_follow_a_schema() {
    let schema = json!({
        "$defs": { "tag": { "enum": ["a/b", "é\"", 7] } },
        "type": "object", "required": ["name", "tags", "age"], "additionalProperties": false,
        "properties": {
            "name": { "type": "string", "maxLength": 5 },
            "tags": { "type": "array", "items": { "$ref": "#/$defs/tag" }, "minItems": 1, "maxItems": 3 },
            "age": { "type": "integer", "minimum": -3, "maximum": 120 },
        },
    });
    let mut session = load(builder("qwen3/hf", Backend::Cpu)).session().wait().unwrap();
    let replies: HashSet<_> = (0..30).map(|seed| answer(&mut session, &hot(seed).json_schema(&schema))).collect();
    assert!(replies.len() > 20);
    for text in replies {
        let reply: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(reply.as_object().unwrap().len(), 3, "{text}");
        assert!(reply["name"].as_str().unwrap().chars().count() <= 5, "{text}");
        let tags = reply["tags"].as_array().unwrap();
        let allowed = schema["$defs"]["tag"]["enum"].as_array().unwrap();
        assert!((1..=3).contains(&tags.len()) && tags.iter().all(|tag| allowed.contains(tag)), "{text}");
        assert!((-3..=120).contains(&reply["age"].as_i64().unwrap()), "{text}");
    }
}

fn a_regex_holds_and_drafts_change_nothing(backend: Backend) {
    const PATTERN: &str = " (the |/é\n){9,12}\\d{2}\\.";
    let whole = Regex::new(&format!("^{}$", PATTERN.replace("\\d", "[0-9]"))).unwrap();
    let session_with = |draft| load(builder("qwen35/model.gguf", backend).draft(draft)).session().wait().unwrap();
    let mut plain = session_with(Draft::None);
    let mut drafting = session_with(Draft::Ngram);

    let mut drafted = 0;
    let mut accepted = 0;
    for options in [GenerateOptions::new().regex(PATTERN), hot(1).top_k(3).repetition_penalty(1.3).regex(PATTERN)] {
        let text = answer(&mut plain, &options);
        assert!(whole.is_match(&text), "{text:?}");
        let mut reply = drafting.respond(&[Message::user("hi")], &options).unwrap();
        assert_eq!(reply.text().wait().unwrap(), text);
        drafted += reply.usage().drafted;
        accepted += reply.usage().accepted;
    }
    assert!(0 < accepted && accepted < drafted, "{accepted} of {drafted}");
}

/// The logits after a prompt and after each later token. A GPU has other kernels for a prompt.
fn logits_as_generated(model: &Model, tokens: &[u32], prompt: usize) -> Vec<Vec<f32>> {
    let mut runner = Runner::with_own_state(&model.engine.device, model.engine.trunk.clone(), 1, 0).wait().unwrap();
    let runs = std::iter::once(0..prompt).chain((prompt..tokens.len()).map(|position| position..position + 1));
    let logits_after = |run: std::ops::Range<usize>| {
        let step = Step {
            is_prompt: run.start == 0,
            outputs: vec![OutputColumn { column: run.len() - 1, sampler: Sampler::GREEDY }],
            columns: run.map(|position| Column::causal(Some(tokens[position]), 0, position)).collect(),
            ..Step::default()
        };
        runner.run(&step, &[LOGITS]).wait().unwrap().floats(LOGITS).to_vec()
    };
    runs.map(logits_after).collect()
}

fn logprobs_are_the_log_softmax_of_the_logits(backend: Backend) {
    let model = load(builder("qwen3/model.gguf", backend));
    let mut session = model.session().wait().unwrap();
    let options = hot(3).max_tokens(6);
    let plain_text = session.complete("a", &options).unwrap().text().wait().unwrap();
    let mut reply = session.complete("a", &options.logprobs(3)).unwrap();
    assert_eq!(reply.text().wait().unwrap(), plain_text);
    assert_eq!(reply.logprobs().len(), 6);

    let mut tokens = model.tokenizer().unwrap().encode("a", true).unwrap();
    let prompt = tokens.len();
    tokens.extend(reply.logprobs().iter().map(|entry| entry.token));
    let rows = logits_as_generated(&model, &tokens, prompt);
    for (entry, row) in reply.logprobs().iter().zip(&rows) {
        let total: f64 = row.iter().map(|&logit| f64::from(logit).exp()).sum();
        let mut ranked: Vec<u32> = (0..row.len() as u32).collect();
        ranked.sort_by(|&a, &b| row[b as usize].total_cmp(&row[a as usize]));
        assert_eq!(entry.top.iter().map(|other| other.token).collect::<Vec<_>>(), ranked[..3]);
        for entry in entry.top.iter().chain([entry]) {
            let expected = (f64::from(row[entry.token as usize]).exp() / total).ln();
            assert!((f64::from(entry.logprob) - expected).abs() < 1e-5, "{entry:?} is not {expected}");
        }
    }
}

on_each_backend!(a_regex_holds_and_drafts_change_nothing, logprobs_are_the_log_softmax_of_the_logits);

/// A schema of nested arrays, each of which refers to the next by a `$ref`.
fn chain(links: usize) -> Value {
    let mut definitions = json!({});
    for link in 0..links {
        let next = format!("#/$defs/a{}", link + 1);
        definitions[format!("a{link}")] = json!({ "type": "array", "items": { "$ref": next } });
    }
    definitions[format!("a{links}")] = json!({ "const": 1 });
    json!({ "$defs": definitions, "$ref": "#/$defs/a0" })
}

/// A schema of an object with `count` optional properties.
fn optional(count: usize) -> Value {
    let properties: Value = (0..count).map(|index| (format!("p{index}"), json!({ "type": "null" }))).collect();
    json!({ "type": "object", "properties": properties, "additionalProperties": false })
}

#[test]
fn the_largest_schemas_run_from_a_small_stack() {
    let mut session = load(builder("qwen3/hf", Backend::Cpu)).session().wait().unwrap();
    let run = move || {
        for (schema, start) in [(chain(660), '['), (optional(500), '{')] {
            let options = hot(1).max_tokens(30).json_schema(schema);
            assert!(session.complete("a", &options).unwrap().text().wait().unwrap().starts_with(start));
        }
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(run).unwrap().join().unwrap();
}

#[test]
fn a_faulty_format_is_refused_with_its_cause() {
    let mut chat = load(builder("qwen3/hf", Backend::Cpu)).chat().wait().unwrap();
    let new = GenerateOptions::new;
    for (options, cause) in [
        (new().json_schema("{"), "not JSON"),
        (new().json_schema("[]"), "must be a JSON object"),
        (new().json_schema(json!({ "type": "array", "uniqueItems": true })), "uniqueItems"),
        (new().json_schema(json!({ "type": "integer", "minimum": 2, "maximum": 1 })), "minimum"),
        (new().json_schema(json!({ "$ref": "https://example.invalid/schema" })), "$ref"),
        (new().json_schema(json!({ "$ref": "#" })), "cannot be enforced"),
        (new().regex("(a"), "unclosed group"),
        (new().regex("a(?=b)"), "look-around"),
        (new().regex("a?".repeat(20_000)), "4096 bytes"),
        (new().json_schema(chain(3000)), "too many different $refs"),
        (new().json_schema(optional(501)), "500 properties"),
        (new().logprobs(21), "0 to 20"),
    ] {
        let error = chat.send("hi", &options).unwrap_err();
        let message = error.to_string();
        assert!(error.kind() == ErrorKind::InvalidInput && message.contains(cause), "{message}");
        // The grammar engine's own names mean nothing to a user.
        assert!(!message.contains("REGEX_") && !message.contains("x-guidance"), "{message}");
    }
    assert_eq!(chat.messages(), []);
}
