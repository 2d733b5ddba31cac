use std::{
    fs::{self, File},
    path::PathBuf,
    time::{Instant, SystemTime},
};

use egui::{Color32, ColorImage};
use serde_json::{Value, json};
use tokmill_protocols::json::{Case, messages};

use super::{App, BABBLER, PICTURES, choice, fixture, mid_reply, new_folder, no_wake, wait_until};
use crate::state::{ChatId, End, Reply, Source, storage::SAVE_DELAY};

/// Every later release must open these two files as they are.
const SETTINGS_V1: &str = r#"{ "version": 1, "model": null, "chat": "first", "thinking": false }"#;
const CHAT_V1: &str = r#"{
  "version": 1,
  "messages": [
    { "role": "user", "content": [
      { "type": "image_url", "image_url": { "url": "pictures/lamp.png" } }, { "type": "text", "text": "What is it?" }
    ] },
    { "role": "assistant", "content": "A la", "reasoning": "", "model": "owner/seer", "context": 2048,
      "dropped_turns": 0, "dropped_pictures": false, "tokens": 2, "tokens_per_second": null,
      "end": { "failed": "the device was lost" } },
    { "role": "user", "content": "Go on" },
    { "role": "assistant", "content": "A lamp.", "reasoning": "It shines.", "model": "owner/repo", "context": 512,
      "dropped_turns": 1, "dropped_pictures": true, "tokens": 7, "tokens_per_second": 12.5, "end": "complete" }
  ],
  "draft": "Thanks"
}"#;

impl App {
    /// An app that starts on these files.
    fn on_files(settings: &str, chat: &str) -> Self {
        let folder = new_folder();
        let chat_folder = folder.path().join("chats/first");
        fs::create_dir_all(chat_folder.join("pictures")).unwrap();
        fs::copy(fixture(PICTURES[0]), chat_folder.join("pictures/lamp.png")).unwrap();
        fs::write(chat_folder.join("chat.json"), chat).unwrap();
        fs::write(folder.path().join("settings.json"), settings).unwrap();
        Self::start(folder, None, no_wake())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(super) fn chat_folder(&self) -> PathBuf {
        self.path("chats").join(self.state.chat.id.as_str())
    }

    fn stored_chat(&self) -> Option<Value> {
        Some(serde_json::from_slice(&fs::read(self.chat_folder().join("chat.json")).ok()?).unwrap())
    }

    /// Lets the time pass after which changes are saved.
    fn pause(&mut self) {
        let now = Instant::now();
        self.state.autosave(now);
        assert_eq!(self.state.autosave(now + SAVE_DELAY), None);
    }

    /// Leaves a chat that has only this draft, and starts a new one.
    pub(super) fn leave_draft(&mut self, text: &str) -> ChatId {
        self.state.chat.draft.text = text.into();
        let id = self.state.chat.id.clone();
        self.state.new_chat();
        id
    }

    pub(super) fn open(&mut self, id: &ChatId) {
        self.state.open_chat(id);
        self.settle();
    }

    fn wait_for_titles(&mut self, titles: &[&str]) {
        self.poll_until(|state| {
            let mut listed: Vec<_> = state.storage.chats.iter().filter_map(|chat| chat.title.as_deref().ok()).collect();
            listed.sort();
            listed == titles
        });
    }
}

#[test]
fn a_chat_goes_on_after_a_restart_as_if_there_had_been_none() {
    let mut unbroken = App::with(BABBLER);
    let first = unbroken.ask("The keeper").content;
    let second = unbroken.ask("The keeper").content;
    assert_ne!(first, second, "the history must change the reply, or this test shows nothing");

    let mut app = App::with(BABBLER);
    app.say("The keeper");
    let id = app.state.chat.id.clone();
    app.state.new_chat();
    assert_eq!(app.ask("The keeper").content, first);
    app.state.chat.draft.text = "Half a thought".into();

    let mut app = app.restart();
    assert_eq!(app.model(), Some(choice(BABBLER)));
    assert_eq!(app.state.chat.draft.text, "Half a thought");
    app.open(&id);
    assert_eq!(app.ask("The keeper").content, second);
}

#[test]
fn version_1_is_read_and_written_back_unchanged() {
    let mut app = App::on_files(SETTINGS_V1, CHAT_V1);
    assert!(!app.state.thinking);
    assert_eq!(app.state.chat.turns[0].message.pictures.len(), 1);
    assert_eq!(app.state.chat.turns[0].reply.end, Some(End::Failed("the device was lost".into())));
    assert_eq!(app.last_reply().reasoning, "It shines.");
    assert_eq!(app.state.dropped_turns(), 1);

    app.state.chat.draft.text += "!";
    let picture = app.state.chat.turns[0].message.pictures[0].file_name.clone();
    let app = app.restart();
    let expected = CHAT_V1.replace("Thanks", "Thanks!").replace("lamp.png", &picture);
    assert_eq!(app.stored_chat(), serde_json::from_str(&expected).ok());
}

#[test]
fn the_command_line_can_read_a_chat() {
    let mut app = App::with(BABBLER);
    let Reply { content, .. } = app.ask("Hi");
    app.state.close();
    let read = messages(&app.stored_chat().unwrap()["messages"], Case::Snake).unwrap();
    assert_eq!(read.iter().map(|message| message.content()).collect::<Vec<_>>(), ["Hi", &content]);
}

#[test]
fn typing_is_saved_after_a_delay_that_more_typing_does_not_extend() {
    let mut app = App::without_model();
    let start = Instant::now();
    assert_eq!(app.state.autosave(start), None);
    app.state.chat.draft.text = "a".into();
    assert_eq!(app.state.autosave(start), Some(SAVE_DELAY));
    app.state.chat.draft.text = "ab".into();
    assert_eq!(app.state.autosave(start + SAVE_DELAY / 2), Some(SAVE_DELAY / 2));
    assert_eq!(app.stored_chat(), None);
    assert_eq!(app.state.autosave(start + SAVE_DELAY), None);
    wait_until(|| app.stored_chat() == Some(json!({ "version": 1, "messages": [], "draft": "ab" })));
}

#[test]
fn a_crash_keeps_the_reply_so_far_or_else_returns_the_message() {
    let (mut app, release) = mid_reply();
    wait_until(|| app.stored_chat().is_some());
    let before_first_word = app.stored_chat().unwrap();
    let read = app.last_reply().content.clone();
    app.pause();
    wait_until(|| app.stored_chat().unwrap() != before_first_word);
    drop(release);

    let early = App::on_files(SETTINGS_V1, &before_first_word.to_string());
    assert_eq!(early.state.chat.turns, []);
    assert_eq!(early.state.chat.draft.text, "Hi");
    let late = App::on_files(SETTINGS_V1, &app.stored_chat().unwrap().to_string());
    assert_eq!(late.last_reply().content, read);
    assert_eq!(late.last_reply().end, Some(End::Interrupted));
}

#[test]
fn a_draft_keeps_its_pictures_and_what_is_erased_leaves_no_file() {
    let mut app = App::without_model();
    app.attach(&PICTURES[..1]);
    app.state.attach(vec![Source::Clipboard(ColorImage::filled([3, 2], Color32::RED).into())]);
    app.settle();
    let chat = app.state.chat.clone();
    let mut app = app.restart();
    assert_eq!(app.state.chat, chat);

    let folder = app.chat_folder();
    app.state.chat.draft.pictures.pop();
    let mut app = app.restart();
    assert_eq!(fs::read_dir(folder.join("pictures")).unwrap().count(), 1);
    app.state.chat.draft.pictures.pop();
    let app = app.restart();
    assert!(!folder.exists());
    assert_eq!(app.state.storage.notice, None);
}

#[test]
fn deleting_a_chat_leaves_the_others() {
    let mut app = App::without_model();
    let deleted = app.leave_draft("Deleted");
    app.leave_draft("Kept\nwith a second line");
    app.state.chat.draft.text = "Deleted while open".into();
    let open = app.state.chat.id.clone();
    app.state.delete_chat(&open);
    app.state.delete_chat(&deleted);
    assert!(app.state.chat.is_empty());
    let mut app = app.restart();
    app.wait_for_titles(&["Kept"]);
    assert_eq!(fs::read_dir(app.path("chats")).unwrap().count(), 1);
}

#[test]
fn a_damaged_or_newer_chat_is_reported_and_left_alone() {
    let cases = [
        (CHAT_V1[..200].into(), "is damaged"),
        (String::new(), "is damaged"),
        (r#"{ "version": 2, "turns": [] }"#.into(), "has version 2"),
        (CHAT_V1.replace("lamp.png", "../pictures/lamp.png"), "is not in the folder"),
        (CHAT_V1.replace(r#""dropped_turns": 1"#, r#""dropped_turns": 9"#), "more turns"),
        (CHAT_V1.replace(r#""role": "assistant""#, r#""role": "user""#), "in turn"),
    ];
    for (file, cause) in cases {
        let mut app = App::on_files(SETTINGS_V1, &file);
        let notice = app.state.storage.notice.clone().unwrap();
        assert!(notice.contains("chat.json") && notice.contains(cause), "{notice}");
        app.poll_until(|state| state.storage.chats.len() == 1);
        app.state.chat.draft.text = "A new chat".into();
        app.state.close();
        assert_eq!(fs::read_to_string(app.path("chats/first/chat.json")).unwrap(), file);
        assert_eq!(app.stored_chat().unwrap()["draft"], "A new chat");
    }
}

#[test]
fn newer_settings_are_reported_and_left_alone() {
    let settings = r#"{ "version": 2 }"#;
    let mut app = App::on_files(settings, CHAT_V1);
    assert!(app.state.storage.notice.as_ref().unwrap().contains("settings.json has version 2"));
    app.wait_for_titles(&["What is it?"]);
    app.state.close();
    assert_eq!(fs::read_to_string(app.path("settings.json")).unwrap(), settings);
}

#[test]
fn a_folder_that_cannot_be_written_is_reported_and_its_chats_wait() {
    let mut app = App::without_model();
    // Permissions would not stop root, but a file in the folder's place does.
    fs::write(app.path("chats"), "").unwrap();
    let id = app.leave_draft("Unsaved");
    app.poll_until(|state| state.storage.save_failure.as_ref().is_some_and(|failure| failure.contains(id.as_str())));
    app.wait_for_titles(&["Unsaved"]);
    app.open(&id);
    assert_eq!(app.state.chat.draft.text, "Unsaved");

    fs::remove_file(app.path("chats")).unwrap();
    app.state.storage.refresh();
    app.poll_until(|state| state.storage.save_failure.is_none());
    assert_eq!(app.stored_chat().unwrap()["draft"], "Unsaved");
}

#[test]
fn two_windows_share_the_folder_but_never_an_open_chat() {
    let mut first = App::on_files(SETTINGS_V1, CHAT_V1);
    let id = first.state.chat.id.clone();
    let mut second = first.second_window();
    assert_eq!(second.state.storage.notice, None);
    second.open(&id);
    assert!(second.state.storage.notice.as_ref().unwrap().contains("another window"));
    second.state.delete_chat(&id);
    second.poll_until(|state| state.storage.notice.as_ref().is_some_and(|notice| notice.contains("not deleted")));

    second.leave_draft("From the second");
    first.leave_draft("Changed by the first");
    // The first window's thread writes the chat and then releases it, at some time.
    wait_until(|| {
        second.open(&id);
        second.state.chat.id == id
    });
    assert_eq!(second.state.chat.draft.text, "Changed by the first");
    second.state.close();
    first.state.storage.refresh();
    first.wait_for_titles(&["From the second", "What is it?"]);
}

#[test]
fn a_second_window_leaves_the_open_chat_in_the_settings_until_it_has_its_own() {
    let first = App::on_files(SETTINGS_V1, CHAT_V1);
    let mut second = first.second_window();
    let mut stored_after = |draft: &str| {
        second.state.chat.draft.text = draft.into();
        second.pause();
        assert!(second.state.save_before_closing());
        let settings: Value = serde_json::from_slice(&fs::read(first.path("settings.json")).unwrap()).unwrap();
        settings["chat"].clone()
    };
    assert_eq!(stored_after(""), "first");
    assert_eq!(stored_after("Mine"), second.state.chat.id.as_str());
}

#[test]
fn closing_finds_a_chat_that_cannot_be_saved_even_if_no_write_has_failed_yet() {
    let mut app = App::without_model();
    fs::write(app.path("chats"), "").unwrap();
    assert!(app.state.save_before_closing());
    app.state.chat.draft.text = "Just typed".into();
    assert!(!app.state.save_before_closing());
    assert!(app.state.storage.save_failure.is_some());

    fs::remove_file(app.path("chats")).unwrap();
    assert!(app.state.save_before_closing());
    assert_eq!(app.stored_chat().unwrap()["draft"], "Just typed");
}

#[test]
fn damaged_settings_are_set_aside_and_new_ones_are_saved() {
    let damaged = &SETTINGS_V1[..20];
    let mut app = App::on_files(damaged, CHAT_V1);
    assert!(app.state.storage.notice.as_ref().unwrap().contains("settings.damaged.json"));
    app.state.thinking = false;
    let app = app.restart();
    assert!(!app.state.thinking);
    assert_eq!(app.state.storage.notice, None);
    assert_eq!(fs::read_to_string(app.path("settings.damaged.json")).unwrap(), damaged);
}

#[test]
fn the_list_reads_a_chat_again_only_if_its_time_has_changed() {
    let mut app = App::on_files(SETTINGS_V1, CHAT_V1);
    app.wait_for_titles(&["What is it?"]);
    let path = app.path("chats/first/chat.json");
    let listed_time = app.state.storage.chats[0].changed;
    fs::write(&path, CHAT_V1.replace("What is it?", "Edited")).unwrap();
    let mut title_at = |time| {
        File::options().write(true).open(&path).unwrap().set_modified(time).unwrap();
        app.state.storage.refresh();
        assert!(app.state.storage.flush());
        app.state.storage.chats[0].title.clone().unwrap()
    };
    assert_eq!(title_at(listed_time), "What is it?");
    assert_eq!(title_at(SystemTime::UNIX_EPOCH), "Edited");
}

#[test]
fn saving_a_chat_removes_what_a_crash_left_beside_it() {
    let mut app = App::on_files(SETTINGS_V1, CHAT_V1);
    fs::write(app.path("chats/first/.tokmill-abcdef"), "{").unwrap();
    app.state.chat.draft.text += "!";
    app.state.close();
    let mut names: Vec<_> = fs::read_dir(app.chat_folder()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["chat.json", "lock", "pictures"]);
}
