use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use egui::{Color32, ColorImage};
use tokmill::{Backend, Finish, GenerateOptions};

use super::{Conversation, Draft, Source, State, Turn, Wake, is_model};

/// A tiny model, whose replies are nonsense.
const BABBLER: &str = "qwen3/model.gguf";
/// With greedy sampling, this model repeats one token until the context is full.
const REPEATER: &str = "mistral/hf";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/models").join(name)
}

fn no_wake() -> Wake {
    Arc::new(|| {})
}

fn wait_until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(60), "the worker never got there");
        thread::sleep(Duration::from_millis(1));
    }
}

fn load(state: &mut State, name: &str, wake: Wake) {
    state.load(&fixture(name), Backend::Cpu, wake);
    wait_until(|| {
        state.poll();
        !matches!(state, State::Loading { .. })
    });
}

fn chat_with(name: &str, wake: Wake) -> Conversation {
    let mut state = State::Empty;
    load(&mut state, name, wake);
    let State::Ready(conversation) = state else { panic!("{name} did not load") };
    conversation
}

fn wait_for_reply(conversation: &mut Conversation) -> &Turn {
    wait_until(|| {
        conversation.poll();
        !conversation.is_replying()
    });
    conversation.turns.last().unwrap()
}

fn draft(text: &str) -> Draft {
    Draft { text: text.into(), ..Draft::default() }
}

fn ask<'a>(conversation: &'a mut Conversation, message: &str) -> &'a Turn {
    assert!(conversation.send(&mut draft(message), GenerateOptions::new().temperature(0.0).max_tokens(8)));
    wait_for_reply(conversation)
}

/// A chat whose reply has begun. The model is tiny, so the worker is slowed whenever it wakes the window.
fn mid_reply(on_wake: impl Fn() + Send + Sync + 'static) -> Conversation {
    let wake = move || {
        on_wake();
        thread::sleep(Duration::from_millis(20));
    };
    let mut conversation = chat_with(REPEATER, Arc::new(wake));
    assert!(conversation.send(&mut draft("Hi"), GenerateOptions::new().temperature(0.0)));
    wait_until(|| {
        conversation.poll();
        !conversation.turns[0].reply.is_empty()
    });
    conversation
}

#[test]
fn a_reply_arrives_with_its_back_end_and_its_rate() {
    let mut conversation = chat_with(BABBLER, no_wake());
    assert_eq!(conversation.model, "model.gguf");
    assert_eq!(conversation.device.backend, Backend::Cpu);
    assert!(!conversation.send(&mut draft(" \n"), GenerateOptions::new()));
    let turn = ask(&mut conversation, "Hi");
    assert!(!turn.reply.is_empty());
    assert_eq!(turn.end, Some(Ok(Finish::Length)));
    assert!(turn.cost.unwrap().tokens_per_second.unwrap() > 0.0);
}

#[test]
fn turns_build_on_each_other_until_a_new_chat() {
    let mut conversation = chat_with(BABBLER, no_wake());
    let prompt = |conversation: &mut Conversation| ask(conversation, "Hi").cost.unwrap().usage.prompt;
    let first = prompt(&mut conversation);
    assert!(prompt(&mut conversation) > first);
    conversation.clear();
    assert_eq!(prompt(&mut conversation), first);
}

#[test]
fn a_stopped_reply_keeps_its_text_and_the_chat_goes_on() {
    let mut conversation = mid_reply(|| {});
    assert!(!conversation.send(&mut draft("Too soon"), GenerateOptions::new()));
    conversation.stop();
    let turn = wait_for_reply(&mut conversation);
    assert_eq!(turn.end, Some(Ok(Finish::Cancelled)));
    assert!(!turn.reply.is_empty());
    assert_eq!(ask(&mut conversation, "Again").end, Some(Ok(Finish::Length)));
}

#[test]
fn a_new_chat_gets_nothing_of_the_reply_that_it_cut_off() {
    let mut conversation = mid_reply(|| {});
    conversation.clear();
    assert_eq!(ask(&mut conversation, "Hi").reply, ask(&mut chat_with(REPEATER, no_wake()), "Hi").reply);
}

#[test]
fn a_message_that_does_not_fit_fails_only_its_own_turn() {
    let mut conversation = chat_with(BABBLER, no_wake());
    assert!(matches!(ask(&mut conversation, &"word ".repeat(5000)).end, Some(Err(_))));
    assert_eq!(ask(&mut conversation, "Hi").end, Some(Ok(Finish::Length)));
}

#[test]
fn a_turn_knows_how_many_messages_were_dropped_for_it() {
    let mut conversation = chat_with(BABBLER, no_wake());
    let long_message = "x".repeat(1100);
    assert_eq!(ask(&mut conversation, &long_message).dropped_messages, 0);
    assert_eq!(ask(&mut conversation, &long_message).dropped_messages, 2);
}

#[test]
fn a_missing_file_is_named_and_another_can_be_loaded() {
    let mut state = State::Empty;
    load(&mut state, "missing.gguf", no_wake());
    assert!(matches!(&state, State::Failed(error) if error.contains("missing.gguf")));
    load(&mut state, BABBLER, no_wake());
    assert!(matches!(state, State::Ready(_)));
}

#[test]
fn a_cancelled_load_ends_its_worker() {
    let mut state = State::Empty;
    let wake = no_wake();
    state.load(&fixture(BABBLER), Backend::Cpu, wake.clone());
    state.cancel_load();
    // The worker holds its copies of `wake` until it ends.
    wait_until(|| Arc::strong_count(&wake) == 1);
    state.poll();
    assert!(matches!(state, State::Empty));
}

#[test]
fn changing_model_mid_reply_ends_the_old_worker() {
    // The old worker's callback owns `held`, so the count falls only when that worker has ended.
    let witness = Arc::new(());
    let held = witness.clone();
    let mut state = State::Ready(mid_reply(move || _ = Arc::strong_count(&held)));
    load(&mut state, BABBLER, no_wake());
    assert!(matches!(&state, State::Ready(conversation) if conversation.turns.is_empty()));
    wait_until(|| Arc::strong_count(&witness) == 1);
}

#[test]
fn a_panic_on_the_worker_becomes_an_error() {
    let fault = Arc::new(AtomicBool::new(false));
    let pending = fault.clone();
    let mut conversation = mid_reply(move || {
        let is_pending = pending.swap(false, Relaxed);
        assert!(!is_pending, "a planted fault");
    });
    fault.store(true, Relaxed);
    assert_eq!(wait_for_reply(&mut conversation).end, Some(Ok(Finish::Failed)));
    assert_eq!(conversation.failure.as_deref(), Some("tokmill crashed: a planted fault"));
    assert!(!conversation.accepts(&draft("Hi")));
}

fn draft_with(text: &str, sources: Vec<Source>) -> Draft {
    let mut draft = draft(text);
    draft.attachments.add(sources, no_wake());
    wait_until(|| {
        draft.attachments.poll();
        !draft.attachments.is_reading()
    });
    draft
}

#[test]
fn pictures_keep_their_order_and_a_file_that_is_none_is_named() {
    let pasted = ColorImage::filled([1000, 2], Color32::TRANSPARENT);
    let files = ["../vision/pictures/files/turned.jpg", "qwen3/hf/config.json"].map(fixture).map(Source::File);
    let sources = files.into_iter().chain([Source::Clipboard(pasted.into())]).collect();
    let attachments = draft_with("", sources).attachments;
    let [upright, wide] = &attachments.pictures[..] else { panic!("{:?}", attachments.failures) };
    assert_eq!(upright.thumbnail.size, [14, 23]);
    assert_eq!(wide.thumbnail.size, [334, 1]);
    assert_eq!(wide.thumbnail.pixels[0], Color32::WHITE);
    assert!(attachments.failures[0].contains("config.json"));
}

#[test]
fn a_picture_for_a_text_model_is_refused_and_the_draft_is_kept() {
    let mut conversation = chat_with(BABBLER, no_wake());
    let mut draft = draft_with("What is it?", vec![Source::File(fixture("../vision/qwen35/0.png"))]);
    assert!(conversation.refuses_pictures_of(&draft));
    assert!(!conversation.send(&mut draft, GenerateOptions::new()));
    assert_eq!(draft.text, "What is it?");
    draft.attachments.pictures.remove(0);
    assert!(conversation.send(&mut draft, GenerateOptions::new()));
    assert!(draft.text.is_empty());
}

#[test]
fn a_dropped_model_is_told_from_a_picture() {
    for model in [BABBLER, REPEATER, "mistral/hf/config.json"] {
        assert!(is_model(&fixture(model)), "{model}");
    }
    assert!(!is_model(&fixture("../vision/qwen35/0.png")));
}

#[test]
fn the_model_sees_the_pictures_of_a_message() {
    let mut conversation = chat_with("../vision/qwen35/model.gguf", no_wake());
    let files = ["../vision/qwen35/0.png", "../vision/qwen35/1.png"].map(fixture).map(Source::File);
    let mut draft = draft_with("The keeper climbs the tower", files.into());
    assert!(conversation.send(&mut draft, GenerateOptions::new().temperature(0.0).max_tokens(4)));
    let turn = wait_for_reply(&mut conversation);
    // This is transformers' reply, from the case.json beside the model.
    assert_eq!(turn.reply, "I] andI");
    assert_eq!(turn.pictures.len(), 2);
    assert!(draft.attachments.pictures.is_empty());
}
