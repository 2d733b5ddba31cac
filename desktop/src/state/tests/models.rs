use std::sync::Arc;

use super::{App, BABBLER, PICTURES, REPEATER, choice, fixture, mid_reply, new_folder, no_wake, wait_until};
use crate::state::{End, Step, is_model};

/// Its headers are sound, so it fails only after the old model has made way.
const EMBEDDER: &str = "../encoders/bert/hf";

#[test]
fn a_missing_file_is_named_and_another_can_be_loaded() {
    let mut app = App::with("missing.gguf");
    assert!(app.state.models.notice.as_ref().unwrap().contains("missing.gguf"));
    app.load(BABBLER);
    assert_eq!(app.model(), Some(choice(BABBLER)));
    assert_eq!(app.state.models.notice, None);
}

#[test]
fn a_misspelt_name_does_not_unload_the_model() {
    let mut app = App::with(BABBLER);
    app.state.models.load(choice("missing.gguf"));
    app.poll_until(|state| {
        assert!(state.models.loaded.is_some());
        state.models.loading.is_none()
    });
    assert!(app.state.models.notice.as_ref().unwrap().contains("missing.gguf"));
}

#[test]
fn the_old_model_comes_back_if_a_load_fails_late_or_is_cancelled() {
    let mut app = App::with(BABBLER);
    app.say("Hi");
    let chat = app.state.chat.clone();

    app.state.models.load(choice(EMBEDDER));
    app.poll_until(|state| state.models.loaded.is_none());
    app.settle();
    assert!(app.state.models.notice.as_ref().unwrap().contains("could not be loaded"));
    assert_eq!(app.model(), Some(choice(BABBLER)));

    app.state.models.load(choice(REPEATER));
    app.poll_until(|state| state.models.loaded.is_none());
    app.state.models.cancel_load();
    app.settle();
    assert!(app.state.models.notice.as_ref().unwrap().contains("cancelled"));
    assert_eq!(app.model(), Some(choice(BABBLER)));
    assert_eq!(app.state.chat, chat);
}

#[test]
fn replaced_and_cancelled_models_end_their_workers() {
    // A worker holds its copies of `wake` until it ends.
    let wake = no_wake();
    let mut app = App::start(new_folder(), None, wake.clone());
    let without_workers = Arc::strong_count(&wake);
    app.load(BABBLER);
    let with_one_worker = Arc::strong_count(&wake);
    assert!(with_one_worker > without_workers);

    app.load(REPEATER);
    app.state.models.load(choice(BABBLER));
    app.state.models.cancel_load();
    wait_until(|| Arc::strong_count(&wake) <= with_one_worker);
    assert_eq!(app.model(), Some(choice(REPEATER)));
}

#[test]
fn a_new_model_waits_for_the_reply_and_goes_on_with_the_chat() {
    let (mut app, release) = mid_reply();
    app.state.models.load(choice(BABBLER));
    app.poll_until(|state| matches!(state.models.loading.as_ref().unwrap().step, Step::Waiting));
    drop(release);
    app.settle();
    let first = app.last_reply().clone();
    assert_eq!(first.end, Some(End::CutOff));
    assert_ne!(app.ask("Again").model, first.model);
    assert_eq!(app.state.chat.turns.len(), 2);
}

#[test]
fn a_dropped_model_is_told_from_a_picture() {
    for model in [BABBLER, REPEATER, "mistral/hf/config.json"] {
        assert!(is_model(&fixture(model)), "{model}");
    }
    assert!(!is_model(&fixture(PICTURES[0])));
}
