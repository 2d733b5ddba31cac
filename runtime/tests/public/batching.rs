//! Replies that join and leave a batch between its steps.

use std::collections::HashMap;

use tokmill::{Batch, Cancel, Event, Finish, Message, PreparedReply, Prompt, ReplyId, Usage};

use super::*;

/// All that a reply has given.
#[derive(Debug, Default, PartialEq)]
struct Transcript {
    events: Vec<Event>,
    generated: usize,
    finish: Option<Finish>,
}

type Transcripts = HashMap<ReplyId, Transcript>;

/// Each number has a prompt, a length and a seed of its own.
fn numbered(model: &Model, number: usize) -> PreparedReply {
    let messages = [Message::user(format!("{number} {}", "lamp ".repeat(number * 4)))];
    let options = up_to(10 + number).temperature(1.0).seed(number as u64).logprobs(1);
    model.prepare(Prompt::Messages(&messages), &options).unwrap()
}

fn alone(model: &Model, prepared: PreparedReply) -> Transcript {
    let mut session = model.session().wait().unwrap();
    let mut reply = session.start(prepared).unwrap();
    let events = std::iter::from_fn(|| reply.next_event().wait().unwrap()).collect();
    Transcript { events, generated: reply.usage().generated, finish: reply.finish() }
}

fn record(batch: &mut Batch, transcripts: &mut Transcripts) {
    for update in batch.take_updates() {
        assert!(update.error.is_none(), "{update:?}");
        let transcript = transcripts.entry(update.id).or_default();
        assert_eq!(transcript.finish, None, "an update followed the last");
        transcript.events.extend(update.events);
        transcript.generated = update.usage.generated;
        transcript.finish = update.finish;
    }
}

/// Gives the number of steps that the model ran.
fn run_to_end(batch: &mut Batch, transcripts: &mut Transcripts) -> usize {
    let mut steps = 0;
    while !batch.is_empty() {
        steps += usize::from(batch.step().wait().unwrap());
        record(batch, transcripts);
    }
    steps
}

#[test]
fn replies_that_wait_or_join_late_say_what_they_say_alone() {
    for path in [GGUF, "qwen35/model.gguf"] {
        let model = load(builder(path));
        let mut batch = model.batch(3).wait().unwrap();
        let mut transcripts = Transcripts::new();
        let mut ids: Vec<_> = (0..4).map(|number| batch.add(numbered(&model, number)).unwrap()).collect();
        assert_eq!(batch.running(), 3);
        assert_eq!(batch.waiting(), 1);
        for _ in 0..6 {
            assert!(batch.step().wait().unwrap());
        }
        ids.push(batch.add(numbered(&model, 4)).unwrap());
        run_to_end(&mut batch, &mut transcripts);

        for (number, id) in ids.iter().enumerate() {
            assert_eq!(transcripts[id], alone(&model, numbered(&model, number)), "{path}, reply {number}");
        }
        assert!(!batch.step().wait().unwrap());
    }
}

#[test]
fn replies_share_their_steps() {
    let model = load(builder("bonsai2/ptq1_0.gguf"));
    let mut batch = model.batch(4).wait().unwrap();
    for _ in 0..4 {
        batch.add(model.prepare(Prompt::Text("The keeper climbs"), &up_to(20)).unwrap()).unwrap();
    }
    let mut transcripts = Transcripts::new();
    // Each prompt may take a step of its own, which also gives its first token.
    assert!(run_to_end(&mut batch, &mut transcripts) <= 4 + 19);
    assert_eq!(transcripts.values().map(|transcript| transcript.generated).collect::<Vec<_>>(), [20; 4]);
}

#[test]
fn a_removed_reply_gives_no_more_updates_and_makes_room() {
    let model = load(builder("qwen35/model.gguf"));
    let mut batch = model.batch(2).wait().unwrap();
    let [leaves, stays, never_runs, follows] = [0, 1, 2, 3].map(|number| batch.add(numbered(&model, number)).unwrap());
    for _ in 0..4 {
        batch.step().wait().unwrap();
    }
    batch.remove(never_runs);
    batch.remove(leaves);
    assert_eq!(batch.running(), 2);
    assert_eq!(batch.waiting(), 0);

    let mut transcripts = Transcripts::new();
    run_to_end(&mut batch, &mut transcripts);
    let expected = [(stays, alone(&model, numbered(&model, 1))), (follows, alone(&model, numbered(&model, 3)))];
    assert_eq!(transcripts, expected.into());
}

#[test]
fn a_cancelled_reply_ends_in_the_next_step_even_while_it_waits() {
    let model = load(builder(GGUF));
    let mut batch = model.batch(1).wait().unwrap();
    let running = batch.add(numbered(&model, 0)).unwrap();
    let cancel = Cancel::new();
    let waiting = batch.add(model.prepare(Prompt::Text("fog"), &up_to(9).cancel_on(&cancel)).unwrap()).unwrap();
    cancel.cancel();

    let mut transcripts = Transcripts::new();
    batch.step().wait().unwrap();
    record(&mut batch, &mut transcripts);
    assert_eq!(transcripts[&waiting].finish, Some(Finish::Cancelled));
    assert_eq!(transcripts[&running].finish, None);
}

#[test]
fn replies_that_need_no_step_do_not_hold_up_those_behind_them() {
    let model = load(builder(GGUF));
    let mut batch = model.batch(1).wait().unwrap();
    for max_tokens in [0, 0, 2] {
        batch.add(model.prepare(Prompt::Tokens(&[5, 6]), &up_to(max_tokens)).unwrap()).unwrap();
    }
    while batch.step().wait().unwrap() {}
    assert!(batch.is_empty());
    assert_eq!(batch.take_updates().last().unwrap().usage.generated, 2);
}

#[test]
fn a_later_reply_reuses_the_cached_start_of_its_prompt() {
    let model = load(builder(GGUF));
    let mut batch = model.batch(3).wait().unwrap();
    let mut usage_of = |tokens: &[u32]| -> Usage {
        batch.add(model.prepare(Prompt::Tokens(tokens), &up_to(1)).unwrap()).unwrap();
        while batch.step().wait().unwrap() {}
        batch.take_updates().last().unwrap().usage
    };
    assert_eq!(usage_of(&[5; 30]).cached, 0);
    assert_eq!(usage_of(&[6; 30]).cached, 0);
    assert_eq!(usage_of(&[[5; 20], [7; 20]].concat()).cached, 20);
}

#[test]
fn dropping_a_pending_step_loses_nothing() {
    let model = load(builder("qwen35/model.gguf"));
    let mut batch = model.batch(2).wait().unwrap();
    let mut to_add = 0..3;
    let mut ids = vec![];
    let mut transcripts = Transcripts::new();
    let mut dropped = 0;
    while ids.is_empty() || !batch.is_empty() {
        // The later replies join while a step may be under way on another thread.
        if let Some(number) = to_add.next() {
            ids.push(batch.add(numbered(&model, number)).unwrap());
        }
        match poll_once(batch.step()) {
            Some(outcome) => _ = outcome.unwrap(),
            None => dropped += 1,
        }
        record(&mut batch, &mut transcripts);
    }
    assert!(dropped > 0);
    for (number, id) in ids.iter().enumerate() {
        assert_eq!(transcripts[id], alone(&model, numbered(&model, number)));
    }
}

#[test]
fn a_reply_that_fails_ends_with_its_error() {
    // The second half of the file is all weights, and these bits are a NaN in every float type.
    let mut file = std::fs::read(fixture(GGUF)).unwrap();
    let half = file.len() / 2;
    file[half..].fill(0xff);
    let model = load(on_cpu(ModelBuilder::from_bytes(file)));
    let mut batch = model.batch(2).wait().unwrap();
    batch.add(numbered(&model, 0)).unwrap();
    while batch.step().wait().unwrap() {}

    let last = batch.take_updates().pop().unwrap();
    assert_eq!(last.finish, Some(Finish::Failed));
    assert_error(&last.error.unwrap(), ErrorKind::Device, "not finite");
    assert!(batch.is_empty());
}
