//! Tokenizing, prompts as tokens, and messages made of parts.

use std::fs;

use tokmill::{ContentPart, Message, ModelFiles, Prompt};

use super::*;

const TEXT: &str = "The lamp, 12 é 灯 🔦\n";

#[test]
fn text_survives_a_round_trip_through_each_kind_of_tokenizer() {
    for path in [GGUF, FOLDER, "llama/model.gguf", "gemma3/model.gguf", "mistral/hf"] {
        let alone = builder(path).load_tokenizer().wait().unwrap();
        let tokens = alone.encode(TEXT, true).unwrap();
        assert_eq!(alone.decode(&tokens), TEXT, "{path}");
        assert_eq!(load(builder(path)).tokenizer().unwrap().encode(TEXT, true).unwrap(), tokens, "{path}");
    }
}

#[test]
fn a_tokenizer_needs_no_weights() {
    let mut files = ModelFiles::new("no weights");
    for name in ["config.json", "tokenizer.json"] {
        files = files.with_bytes(name, fs::read(fixture(FOLDER).join(name)).unwrap());
    }
    let builder = ModelBuilder::from_files(files);
    let tokenizer = builder.load_tokenizer().wait().unwrap();
    assert_eq!(tokenizer.decode(&tokenizer.encode(TEXT, false).unwrap()), TEXT);
    assert_error(&builder.load().wait().unwrap_err(), ErrorKind::NotFound, "no weights");
}

#[test]
fn control_tokens_unknown_ids_and_unfinished_characters_have_no_text() {
    let tokenizer = builder(GGUF).load_tokenizer().wait().unwrap();
    let control = tokenizer.encode("<|im_end|>", false).unwrap();
    assert_eq!(control.len(), 1);
    assert_eq!(tokenizer.decode(&[control[0], u32::MAX]), "");

    let halves = tokenizer.encode("é", false).unwrap();
    assert_eq!(halves.iter().map(|&token| tokenizer.token_bytes(token)).collect::<Vec<_>>(), [[0xc3], [0xa9]]);
    assert_eq!(tokenizer.decode(&halves[..1]), "");
    assert_eq!(tokenizer.decode(&halves[1..]), "\u{fffd}");
}

#[test]
fn the_tokens_of_a_prompt_give_the_reply_that_the_prompt_gives() {
    let model = load(builder("bonsai2/ptq1_0.gguf"));
    let tokens = model.tokenizer().unwrap().encode("The keeper climbs", true).unwrap();
    let mut session = model.session().wait().unwrap();
    let mut reply = session.complete_tokens(&tokens, &up_to(99).stop(" at dusk")).unwrap();
    assert_eq!(reply.text().wait().unwrap(), " the tower");
    assert_eq!(reply.usage().prompt, tokens.len());
}

#[test]
fn a_prepared_reply_shows_the_tokens_that_the_template_made() {
    let model = load(builder(GGUF));
    let prepared = model.prepare(Prompt::Messages(&[Message::user("hi")]), &up_to(3)).unwrap();
    let rendered = "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n";
    let expected = model.tokenizer().unwrap().encode(rendered, false).unwrap();
    assert_eq!(prepared.prompt_tokens(), expected);

    let mut session = model.session().wait().unwrap();
    assert_eq!(session.start(prepared).unwrap().usage().prompt, expected.len());
}

#[test]
fn the_model_reads_a_messages_parts_as_its_content() {
    let parts = ["the lamp", "", "the reef"].map(|text| ContentPart::Text(text.into()));
    let in_parts = Message::user("replaced").with_parts(parts.clone());
    assert_eq!(in_parts.parts(), parts);
    assert_eq!(in_parts.content(), "the lamp\n\nthe reef");
    assert_eq!(Message::user("").with_parts([parts[0].clone()]), Message::user("the lamp"));
    assert_eq!(in_parts.clone().with_parts([]).content(), "");

    let model = load(builder(GGUF));
    let tokens = |message| model.prepare(Prompt::Messages(&[message]), &up_to(1)).unwrap().prompt_tokens().to_vec();
    assert_eq!(tokens(in_parts), tokens(Message::user("the lamp\n\nthe reef")));
}

#[test]
fn trimming_drops_whole_turns_and_leaves_the_messages_alone_on_an_error() {
    let mut session = load(builder(GGUF).context(128)).session().wait().unwrap();
    let mut messages = vec![Message::system("be")];
    for turn in 0..8 {
        messages.extend([Message::user(format!("turn {turn}")), Message::assistant("yes")]);
    }

    messages.push(Message::user("x".repeat(999)));
    let before = messages.clone();
    assert!(session.respond_trimming(&mut messages, &up_to(6)).unwrap_err().is_context_full());
    assert_eq!(messages, before);

    messages.pop();
    messages.push(Message::user("last"));
    drop(session.respond_trimming(&mut messages, &up_to(6)).unwrap());
    assert!(messages.len() < before.len());
    assert_eq!(messages[0], Message::system("be"));
    assert_eq!(messages[1].role(), "user");
    assert_eq!(messages.last(), Some(&Message::user("last")));
}
