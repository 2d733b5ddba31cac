//! What C cannot test: the header, and a panic. The programs in `tests` have the rest.

use std::{
    env,
    ffi::{CStr, CString},
    fs,
    mem::MaybeUninit,
    ptr::{null, null_mut},
};

use tokmill::{GenerateOptions, Message};

use crate::{chat::*, model::*, status::*};

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_header_is_what_cbindgen_writes() {
    let config = cbindgen::Config::from_file(format!("{CRATE}/cbindgen.toml")).unwrap();
    let path = format!("{CRATE}/include/tokmill.h");
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(format!("{CRATE}/src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut header);
    if env::var_os("TOKMILL_WRITE_HEADER").is_some() {
        fs::write(&path, &header).unwrap();
    }
    assert!(fs::read(path).unwrap() == header, "run this test with TOKMILL_WRITE_HEADER=1");
}

#[test]
fn a_reply_counts_the_messages_that_were_dropped_for_it() {
    let name = CString::new(format!("{CRATE}/../tests/fixtures/models/qwen3/model.gguf")).unwrap();
    let options = cr#"{"backend": "cpu", "context": 64, "cache_memory": 8589934592}"#;
    let history = vec![Message::user("x".repeat(99)), Message::assistant("yes"), Message::user("hi")];
    let mut model = MaybeUninit::uninit();
    let mut chat = MaybeUninit::uninit();
    let mut json = MaybeUninit::uninit();
    // SAFETY: every pointer is valid, and each handle is used once its call has succeeded.
    unsafe {
        let status = tokmill_model_load(name.as_ptr(), options.as_ptr(), None, null_mut(), Some(&mut model));
        assert_eq!(status, Status::TOKMILL_OK);
        let model = Box::from_raw(model.assume_init());
        assert_eq!(tokmill_chat_new(Some(&model), null(), Some(&mut chat)), Status::TOKMILL_OK);
        let chat = Box::from_raw(chat.assume_init());
        assert!(chat.answer(history, GenerateOptions::new().max_tokens(1), |_, _| true).is_ok());
        assert_eq!(tokmill_chat_last_reply(Some(&chat), Some(&mut json)), Status::TOKMILL_OK);
        assert!(CStr::from_ptr(json.assume_init()).to_str().unwrap().contains(r#""dropped_messages":2"#));
    }
}

#[test]
fn a_panic_is_a_code_and_a_message_and_spoils_only_its_chat() {
    let name = CString::new(format!("{CRATE}/../tests/fixtures/models/qwen3/model.gguf")).unwrap();
    let mut model = MaybeUninit::uninit();
    let mut chats = [MaybeUninit::uninit(); 2];
    // SAFETY: every pointer is valid, and each handle is used once its call has succeeded.
    unsafe {
        let status =
            tokmill_model_load(name.as_ptr(), cr#"{"backend": "cpu"}"#.as_ptr(), None, null_mut(), Some(&mut model));
        assert_eq!(status, Status::TOKMILL_OK);
        let model = Box::from_raw(model.assume_init());
        let [spoilt, other] = chats.each_mut().map(|chat| {
            assert_eq!(tokmill_chat_new(Some(&model), null(), Some(chat)), Status::TOKMILL_OK);
            Box::from_raw(chat.assume_init())
        });
        let status =
            guard(|| spoilt.answer(vec![Message::user("hi")], GenerateOptions::new(), |_, _| panic!("planted\0")));
        assert_eq!(
            (status, CStr::from_ptr(tokmill_last_error())),
            (Status::TOKMILL_INTERNAL, c"a bug in tokmill: planted\u{fffd}")
        );
        let send =
            |chat| tokmill_chat_send(Some(chat), c"hi".as_ptr(), cr#"{"max_tokens": 2}"#.as_ptr(), None, null_mut());
        assert_eq!([send(&spoilt), send(&other)], [Status::TOKMILL_INTERNAL, Status::TOKMILL_OK]);
    }
}
