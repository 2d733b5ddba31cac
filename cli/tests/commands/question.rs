//! Where `run` takes its prompt from, and what it says of input that it does not take.

use std::io::{BufRead, BufReader, Seek};

use super::*;

const RUN: [&str; 9] = ["run", "qwen3/hf", "--backend", "cpu", "--max-tokens", "3", "--json", "--logprobs", "0"];
const UNREAD: &str = "standard input is left unread";

/// Its log-probabilities tell one prompt from another.
fn reply(more: &[&str], input: &[u8]) -> Value {
    untimed(json(&[&RUN[..], more].concat(), input))
}

#[test]
fn a_question_follows_what_is_piped_or_named() {
    assert_eq!(reply(&["When", "then?"], b""), reply(&["--prompt", "When then?"], b""));
    let joined = reply(&["--prompt", "The sluice\nopens.\n\nWhen?"], b"");
    assert_eq!(reply(&["When?"], b"\xef\xbb\xbfThe sluice\r\nopens.\r\n"), joined);

    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    fs::write(&file, "The sluice\nopens.").unwrap();
    assert_eq!(reply(&["When?", "--prompt-file", file.to_str().unwrap()], b""), joined);
    assert_eq!(call(&[&RUN[..], &["When?", "--prompt", "Why?"]].concat(), b"").status.code(), Some(2));
}

#[test]
fn a_question_may_follow_images_but_a_missing_image_is_no_question() {
    let run = ["run", "../vision/qwen35/model.gguf", "--backend", "cpu", "--max-tokens", "0", "--json"];
    let with = |more: &[&'static str]| [&run[..], &["--image", "../vision/qwen35/0.png"], more].concat();
    let tokens = |more| json(&with(more), b"")["prompt_tokens"].clone();
    assert_eq!(tokens(&["Describe it."]), tokens(&["--prompt", "Describe it."]));
    let slip = call(&with(&["absent photo.png"]), b"");
    assert!(slip.status.code() == Some(1) && said(&slip).contains("absent photo.png"), "{slip:?}");
}

#[test]
fn a_question_says_that_it_waits_for_an_idle_pipe_and_then_takes_what_comes() {
    let mut child = start(&[&RUN[..], &["When?"]].concat());
    let mut notice = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut notice).unwrap();
    assert!(notice.starts_with("Waiting for standard input"), "{notice}");
    child.stdin.take().unwrap().write_all(b"Late.").unwrap();
    let late = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(untimed(late), reply(&["When?"], b"Late."));
}

#[test]
fn unread_input_is_warned_of_and_left_for_the_next_reader() {
    let mut notes = tempfile::tempfile().unwrap();
    notes.write_all(b"The sluice opens.").unwrap();
    notes.rewind().unwrap();
    let prompts = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    fs::write(&prompts, r#""The keeper climbs the tower.""#).unwrap();
    let prompts = prompts.to_str().unwrap();
    let run = |more| [&RUN[..], more].concat();
    let commands = [
        run(&["--prompt", "When?"]),
        run(&["--messages", r#"[{"role": "user", "content": "When?"}]"#]),
        [&RUN[..], &["--prompt-file", prompts]].concat(),
        [&RUN[..], &["--batch", prompts]].concat(),
        vec!["embed", "../encoders/bert/hf", "--backend", "cpu", "fog"],
        vec!["perplexity", "qwen3/hf", "--backend", "cpu", "--file", prompts],
    ];
    for args in commands {
        let output = command(&args).stdin(notes.try_clone().unwrap()).output().unwrap();
        assert!(output.status.success() && said(&output).contains(UNREAD), "{args:?}: {output:?}");
        assert_eq!(notes.stream_position().unwrap(), 0);
    }
}

#[test]
fn a_pipe_is_warned_of_unless_it_is_empty_and_closed() {
    let is_warned_of = |content: &[u8], stays_open: bool| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(content).unwrap();
        let _open_end = stays_open.then_some(writer);
        let output = command(&[&RUN[..], &["--prompt", "When?"]].concat()).stdin(reader).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        said(&output).contains(UNREAD)
    };
    assert!(is_warned_of(b"The sluice opens.", false));
    assert!(is_warned_of(b"", true));
    assert!(!is_warned_of(b"", false));
    assert_eq!(said(&call(&[&RUN[..], &["--prompt", "When?"]].concat(), b"")), "");
    assert_eq!(said(&call(&[&RUN[..], &["--prompt-file", "-"]].concat(), b"When?")), "");
}

#[test]
fn text_in_another_encoding_is_refused() {
    let latin1 = b"caf\xe9";
    let without_mark = [b"h\0i\0", b"\0h\0i"];
    let cut_short = b"\xff\xfeh\0i";
    for bytes in [&latin1[..], without_mark[0], without_mark[1], cut_short] {
        let output = call(&RUN, bytes);
        assert!(output.status.code() == Some(1) && said(&output).contains("byte-order mark"), "{output:?}");
    }
}

#[test]
fn a_schema_is_enforced_in_each_of_openais_wrappers() {
    let named = json!({ "name": "hour", "strict": true, "schema": { "enum": [6] } });
    let chat_format = json!({ "type": "json_schema", "json_schema": named });
    let responses_format = json!({ "type": "json_schema", "name": "hour", "schema": named["schema"] });
    for wrapped in [named, chat_format, responses_format] {
        assert_eq!(reply(&["When?", "--schema", &wrapped.to_string()], b"")["text"], "6", "{wrapped}");
    }
}

#[test]
fn the_rates_in_json_agree_with_its_times_and_counts() {
    let run =
        |tokens| json(&["run", RECITER, OPENING, "--raw", "--backend=cpu", "--json", "--max-tokens", tokens], b"");
    let reply = run("9");
    let timing = |name: &str| reply["timings"][name].as_f64().unwrap();
    let tokens = |phase| (timing(&format!("{phase}_seconds")) * timing(&format!("{phase}_tokens_per_second"))).round();
    assert!(timing("load_seconds") > 0.0);
    assert_eq!(tokens("prefill"), reply["prompt_tokens"].as_f64().unwrap());
    assert_eq!(tokens("decode"), 8.0);
    assert_eq!(run("1")["timings"]["decode_tokens_per_second"], Value::Null);
}
