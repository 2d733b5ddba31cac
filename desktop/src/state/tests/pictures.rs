use std::fs;

use egui::{Color32, ColorImage};
use tokmill::GenerateOptions;

use super::{App, BABBLER, PICTURES, SEER, fixture};
use crate::state::Source;

#[test]
fn pictures_keep_their_order_and_a_file_that_is_none_is_named() {
    let pasted = ColorImage::filled([1000, 2], Color32::TRANSPARENT);
    let files = ["../vision/pictures/files/turned.jpg", "qwen3/hf/config.json"].map(fixture).map(Source::File);
    let mut app = App::without_model();
    app.state.attach(files.into_iter().chain([Source::Clipboard(pasted.into())]).collect());
    app.settle();
    let failures = &app.state.picture_reader.failures;
    let [upright, wide] = &app.state.chat.draft.pictures[..] else { panic!("{failures:?}") };
    let [upright, wide] = [upright, wide].map(|picture| picture.decoded.as_ref().unwrap());
    assert_eq!(upright.thumbnail.size, [14, 23]);
    assert_eq!(wide.thumbnail.size, [334, 1]);
    assert_eq!(wide.thumbnail.pixels[0], Color32::WHITE);
    assert!(failures[0].contains("config.json"));
}

#[test]
fn a_picture_for_a_text_model_is_refused_and_the_draft_is_kept() {
    let mut app = App::with(BABBLER);
    app.attach(&PICTURES[..1]);
    assert!(app.state.refuses_pictures());
    assert!(!app.send("What is it?", GenerateOptions::new()));
    assert_eq!(app.state.chat.draft.text, "What is it?");
    app.state.chat.draft.pictures.remove(0);
    assert!(app.state.send(GenerateOptions::new()));
    assert!(app.state.chat.draft.text.is_empty());
}

#[test]
fn a_model_sees_the_pictures_or_its_reply_says_that_it_did_not() {
    let mut app = App::with(SEER);
    app.attach(&PICTURES);
    let reply = app.ask("The keeper climbs the tower");
    // This is transformers' reply, from the case.json beside the model.
    assert_eq!(reply.content, "I] andI");
    assert!(!reply.dropped_pictures);
    assert!(app.state.chat.draft.pictures.is_empty());

    let chat = app.state.chat.clone();
    let mut app = app.restart();
    assert_eq!(app.state.chat.turns[0].message, chat.turns[0].message);
    app.load(BABBLER);
    assert!(app.ask("And then?").dropped_pictures);
    assert_eq!(app.state.chat.turns[0].message.pictures.len(), 2);
}

#[test]
fn a_chat_goes_on_without_pictures_whose_files_are_lost_and_keeps_their_places() {
    let mut app = App::with(SEER);
    app.attach(&PICTURES);
    app.say("The keeper");
    app.state.close();
    let message = app.state.chat.turns[0].message.clone();
    let [missing, cut_short] =
        [0, 1].map(|index| app.chat_folder().join("pictures").join(&message.pictures[index].file_name));
    fs::remove_file(&missing).unwrap();
    fs::write(&cut_short, "").unwrap();

    let mut app = app.restart();
    let pictures = &app.state.chat.turns[0].message.pictures;
    assert_eq!(pictures.iter().filter(|picture| picture.decoded.is_err()).count(), 2);
    assert!(app.ask("And then?").dropped_pictures);

    // One comes back from a backup, and the other is added again.
    fs::copy(fixture(PICTURES[0]), missing).unwrap();
    app.attach(&PICTURES[1..]);
    assert_eq!(app.restart().state.chat.turns[0].message, message);
}
