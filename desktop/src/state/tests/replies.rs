use tokmill::{Backend, GenerateOptions};

use super::{App, BABBLER, REPEATER, mid_reply};
use crate::state::{End, short_name};

#[test]
fn a_reply_arrives_with_its_model_and_its_rate() {
    let mut app = App::with(BABBLER);
    assert_eq!(app.state.models.loaded.as_ref().unwrap().traits.backend, Backend::Cpu);
    assert!(!app.send(" \n", GenerateOptions::new()));
    let reply = app.ask("  Hi");
    assert_eq!(app.state.chat.turns[0].message.text, "  Hi");
    assert!(!reply.content.is_empty());
    assert_eq!(short_name(&reply.model), "model.gguf");
    assert_eq!(reply.end, Some(End::CutOff));
    assert!(reply.tokens_per_second.unwrap() > 0.0);
}

#[test]
fn a_stopped_reply_keeps_its_text_and_the_chat_goes_on() {
    let (mut app, release) = mid_reply();
    assert!(!app.send("Too soon", GenerateOptions::new()));
    app.state.stop();
    drop(release);
    let stopped = app.last_reply().clone();
    assert_eq!(stopped.end, Some(End::Stopped));
    assert!(!stopped.content.is_empty());
    assert_eq!(app.ask("Again").end, Some(End::CutOff));
    assert_eq!(app.state.chat.turns[0].reply, stopped);
}

#[test]
fn a_message_that_is_stopped_before_the_first_word_joins_the_draft() {
    let mut app = App::with(BABBLER);
    assert!(app.send("First", GenerateOptions::new()));
    app.state.chat.draft.text = "Typed since".into();
    app.state.stop();
    assert_eq!(app.state.chat.turns, []);
    assert_eq!(app.state.chat.draft.text, "First\n\nTyped since");
    assert!(app.state.can_send());
}

#[test]
fn a_new_chat_gets_nothing_of_the_reply_that_it_cut_off() {
    let (mut app, release) = mid_reply();
    let first = app.state.chat.id.clone();
    let read = app.last_reply().content.clone();
    app.state.new_chat();
    drop(release);
    assert_eq!(app.ask("Hi").content, App::with(REPEATER).ask("Hi").content);
    app.state.open_chat(&first);
    app.settle();
    assert_eq!(app.last_reply().content, read);
    assert_eq!(app.last_reply().end, Some(End::Stopped));
}

#[test]
fn a_message_that_is_too_long_comes_back_with_how_much_to_cut() {
    let mut app = App::with(BABBLER);
    app.say("Hi");
    for (piece, length) in [("word ", "5000 words"), ("字", "5000 characters")] {
        let text = piece.repeat(5000);
        app.say(&text);
        assert_eq!(app.state.chat.draft.text, text);
        assert_eq!(app.state.chat.turns.len(), 1);
        assert_eq!(app.state.dropped_turns(), 0);
        let advice = app.state.refusal.clone().unwrap();
        assert!(advice.contains(length), "{advice}");
    }
    let advice = app.state.refusal.clone().unwrap();
    let to_leave = advice.trim_end_matches('.').rsplit(' ').next().unwrap().parse().unwrap();
    assert!(to_leave > 400, "{advice}");
    assert_eq!(app.ask(&"字".repeat(to_leave)).tokens, 4);
}

#[test]
fn dropped_turns_are_marked_and_stay_dropped_after_a_restart() {
    let mut app = App::with(BABBLER);
    let long_message = "x".repeat(1100);
    app.say("Hi");
    assert_eq!(app.ask(&long_message).dropped_turns, 0);
    // A message that was taken back must not shift the mark.
    assert!(app.send("Never mind", GenerateOptions::new()));
    app.state.stop();
    assert_eq!(app.ask(&long_message).dropped_turns, 2);

    let mut app = app.restart();
    assert_eq!(app.state.dropped_turns(), 2);
    assert_eq!(app.state.chat.turns.len(), 3);
    assert_eq!(app.ask(&long_message).dropped_turns, 3);

    // The reply now seems to come from a model with a smaller context than the loaded one.
    app.state.chat.turns[3].reply.context /= 2;
    assert_eq!(app.state.dropped_turns(), 0);
}

#[test]
fn a_panic_on_the_worker_becomes_an_error_and_the_chat_stays() {
    let (mut app, release) = mid_reply();
    release.send(Box::new(|| panic!("a planted fault"))).unwrap();
    app.poll_until(|state| state.models.loaded.is_none() && !state.is_replying());
    assert!(matches!(app.last_reply().end, Some(End::Failed(_))));
    assert_eq!(app.state.models.notice.as_deref(), Some("tokmill crashed: a planted fault"));
    assert!(!app.send("Hi", GenerateOptions::new()));
}
