//! What the user does while a chat or a picture is being read. Only `poll` takes in a result, so no test races.

use tokmill::GenerateOptions;

use super::{App, BABBLER, PICTURES, fixture};
use crate::state::{ChatId, Source};

impl App {
    fn start_attaching(&mut self) {
        self.state.attach(vec![Source::File(fixture(PICTURES[0]))]);
    }

    /// The chat that is open once the storage has answered every request.
    fn final_chat(&mut self) -> ChatId {
        assert!(self.state.storage.flush());
        self.settle();
        self.state.chat.id.clone()
    }
}

#[test]
fn a_picture_stays_with_the_chat_on_which_it_was_dropped() {
    let mut app = App::without_model();
    let first = app.state.chat.id.clone();
    app.start_attaching();
    app.state.new_chat();
    let second = app.final_chat();
    assert_ne!(second, first);
    assert!(app.state.chat.is_empty());

    app.start_attaching();
    app.open(&first);
    assert_eq!(app.state.chat.id, first);
    assert_eq!(app.state.chat.draft.pictures.len(), 1);
    app.open(&second);
    assert_eq!(app.state.chat.id, second);
    assert_eq!(app.state.chat.draft.pictures.len(), 1);

    app.start_attaching();
    app.state.delete_chat(&second);
    assert_ne!(app.final_chat(), second);
    assert!(app.state.chat.is_empty());
}

#[test]
fn going_on_with_the_open_chat_gives_up_the_one_that_is_being_read() {
    let mut app = App::with(BABBLER);
    let other = app.leave_draft("Other");
    let shown = app.state.chat.id.clone();
    let actions: [fn(&mut App); 4] = [
        |app| app.state.chat.draft.text = "Typed".into(),
        |app| app.state.open_chat(&app.state.chat.id.clone()),
        |app| assert!(app.state.send(GenerateOptions::new().max_tokens(1))),
        App::start_attaching,
    ];
    for action in actions {
        app.state.open_chat(&other);
        action(&mut app);
        assert_eq!(app.final_chat(), shown);
    }

    assert!(app.state.storage.flush());
    let mut second = app.second_window();
    second.open(&other);
    assert_eq!(second.state.chat.id, other, "a chat that was given up must not stay locked");
}

#[test]
fn the_last_click_wins() {
    let mut app = App::without_model();
    let first = app.leave_draft("First");
    let second = app.leave_draft("Second");
    app.state.open_chat(&first);
    app.state.open_chat(&second);
    assert_eq!(app.final_chat(), second);

    app.state.open_chat(&first);
    app.state.new_chat();
    app.final_chat();
    assert!(app.state.chat.is_empty());
}

#[test]
fn a_chat_that_is_deleted_while_it_is_being_read_is_not_shown() {
    let mut app = App::without_model();
    let deleted = app.leave_draft("Deleted");
    app.state.open_chat(&deleted);
    app.state.delete_chat(&deleted);
    assert_ne!(app.final_chat(), deleted);
    assert!(app.state.storage.chats.is_empty());
}
