//! What a program can learn from an error.

use std::{error::Error as _, fs, io};

use tokmill::{Message, ModelFiles, Prompt, Tool};

use super::*;

#[test]
fn a_full_context_is_told_from_other_bad_input() {
    let model = load(builder(GGUF));
    let mut session = model.session().wait().unwrap();
    let long_text = "7".repeat(CONTEXT + 1);
    let too_long = [
        session.complete(&long_text, &up_to(1)).unwrap_err(),
        session.respond(&[Message::user(&long_text)], &up_to(1)).unwrap_err(),
        session.logits(&[5; CONTEXT + 1]).unwrap_err(),
        model.chat().wait().unwrap().send(&long_text, &up_to(1)).unwrap_err(),
    ];
    for error in too_long {
        assert_error(&error, ErrorKind::InvalidInput, "the context holds 256");
        assert!(error.is_context_full());
    }

    let others = [
        (session.complete_tokens(&[], &up_to(1)).unwrap_err(), "empty"),
        (session.complete_tokens(&[u32::MAX], &up_to(1)).unwrap_err(), "vocabulary"),
        (session.complete("a", &up_to(1).top_p(2.0)).unwrap_err(), "top-p"),
        (session.logits(&[]).unwrap_err(), "empty"),
        (model.batch(0).wait().unwrap_err(), "1 to 256"),
        (model.batch(usize::MAX).wait().unwrap_err(), "1 to 256"),
        (builder(GGUF).room_for_replies(usize::MAX).load().wait().unwrap_err(), "1 to 256"),
        (tokmill::render_template("", "[1]").unwrap_err(), "JSON object"),
    ];
    for (error, named) in others {
        assert_error(&error, ErrorKind::InvalidInput, named);
        assert!(!error.is_context_full(), "{error}");
    }
}

#[test]
fn a_reply_runs_only_on_the_model_that_prepared_it() {
    let model = load(builder(GGUF));
    let other = load(builder(GGUF));
    let prepare = || other.prepare(Prompt::Text("fog"), &up_to(1)).unwrap();
    let by_session = model.session().wait().unwrap().start(prepare()).unwrap_err();
    let by_batch = model.batch(1).wait().unwrap().add(prepare()).unwrap_err();
    for error in [by_session, by_batch] {
        assert_error(&error, ErrorKind::InvalidInput, "another model");
    }
    assert!(other.clone().session().wait().unwrap().start(prepare()).is_ok());
}

#[test]
fn the_source_of_a_missing_file_is_the_io_error() {
    let error = Model::builder("./absent.gguf").load().wait().unwrap_err();
    let copy = error.clone();
    let source = copy.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(source.kind(), io::ErrorKind::NotFound);
    assert_eq!(error.to_string(), format!("./absent.gguf: {source}"));
}

#[test]
fn the_source_of_faulty_json_is_the_parsers_error() {
    let load_with = |broken: &str, content: &'static [u8]| {
        let mut files = ModelFiles::new("the folder");
        for name in ["config.json", "tokenizer.json", "model.safetensors"] {
            files = files.with_bytes(name, fs::read(fixture(FOLDER).join(name)).unwrap());
        }
        on_cpu(ModelBuilder::from_files(files.with_bytes(broken, content))).load().wait().unwrap_err()
    };
    let errors = [
        load_with("config.json", b"{"),
        load_with("tokenizer.json", b"{"),
        load_with("model.safetensors", b"\x02\0\0\0\0\0\0\0{]"),
        Tool::new("f", "", "{").unwrap_err(),
        tokmill::render_template("", "{").unwrap_err(),
    ];
    for error in errors {
        let source = error.source().and_then(|source| source.downcast_ref::<serde_json::Error>());
        let source = source.unwrap_or_else(|| panic!("no source for: {error}"));
        assert!(error.to_string().contains(&source.to_string()), "{error}");
    }
}
