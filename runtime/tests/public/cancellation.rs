//! Cancelling work and dropping futures, which an async app relies on.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
};

use tokmill::{Cancel, Finish};

use super::*;

/// With one loading thread, no second report can be under way when the first ends the load.
fn on_one_thread() -> ModelBuilder {
    builder(FOLDER).threads(NonZero::<usize>::MIN)
}

#[test]
fn a_load_can_be_cancelled() {
    let cancel = Cancel::new();
    let reports = Arc::new(AtomicUsize::new(0));
    let counted = reports.clone();
    let loading = on_one_thread().cancel_on(&cancel).on_progress(move |_| {
        counted.fetch_add(1, Relaxed);
        cancel.cancel();
    });
    assert_eq!(loading.load().wait().unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(reports.load(Relaxed), 1);
}

#[test]
fn an_awaited_load_runs_elsewhere_and_ends_when_it_is_dropped() {
    let (report, reports) = mpsc::channel();
    let gate = Arc::new(Mutex::new(()));
    let passage = gate.clone();
    let closed = gate.lock().unwrap();
    let waiting_at_the_gate = on_one_thread().on_progress(move |_| {
        report.send(thread::current().id()).unwrap();
        drop(passage.lock());
    });

    let mut loading = Box::pin(waiting_at_the_gate.load());
    assert!(poll_once(&mut loading).is_none());
    assert_ne!(reports.recv().unwrap(), thread::current().id());
    drop(loading);
    drop(closed);
    assert_eq!(reports.iter().count(), 0);
}

#[test]
fn dropping_a_pending_read_loses_nothing() {
    let mut session = load(builder("qwen35/model.gguf")).session().wait().unwrap();
    let prompt = "the lamp ".repeat(30);
    let mut reply = session.complete(&prompt, &up_to(20)).unwrap();
    let mut dropped = 0;
    while reply.finish().is_none() {
        if poll_once(reply.next()).is_none() {
            dropped += 1;
        }
    }
    assert!(dropped > 0);

    let text = reply.text().wait().unwrap();
    drop(reply);
    assert_eq!(session.complete(&prompt, &up_to(20)).unwrap().text().wait().unwrap(), text);
}

#[test]
fn another_thread_stops_a_reply_in_its_prompt() {
    let mut session = load(builder(FOLDER).context(3000)).session().wait().unwrap();
    let prompt = "7".repeat(2500);
    let cancel = Cancel::new();
    let mut reply = session.complete(&prompt, &GenerateOptions::new().cancel_on(&cancel)).unwrap();
    assert_eq!(reply.step().wait().unwrap(), None);
    thread::spawn(move || cancel.cancel()).join().unwrap();
    assert_eq!(reply.next().wait().unwrap(), None);
    assert_eq!(reply.finish(), Some(Finish::Cancelled));
    drop(reply);

    // Only the one step's tokens were computed.
    let mut again = session.complete(&prompt, &up_to(0)).unwrap();
    again.text().wait().unwrap();
    assert!((1..500).contains(&again.usage().cached), "{:?}", again.usage());
}

#[test]
fn a_step_after_the_end_changes_nothing() {
    let mut session = load(builder("bonsai2/ptq1_0.gguf")).session().wait().unwrap();
    let mut reply = session.complete("The keeper climbs", &up_to(99).stop(" at dusk")).unwrap();
    assert_eq!(reply.text().wait().unwrap(), " the tower");
    let usage = reply.usage();
    assert_eq!(reply.step().wait().unwrap(), None);
    assert_eq!(reply.finish(), Some(Finish::Stop));
    assert_eq!(reply.usage(), usage);
}

#[test]
fn every_future_can_move_to_another_thread() {
    let everything = async {
        let builder = builder(GGUF);
        builder.inspect().await?;
        builder.dry_run().await?.backend?;
        let tokens = builder.load_tokenizer().await?.encode("the lamp", true)?;
        let model = builder.load().await?;
        model.session().await?.logits(&tokens)?.next().await?;
        let mut batch = model.batch(2).await?;
        batch.add(model.prepare(tokmill::Prompt::Tokens(&tokens), &up_to(1))?)?;
        batch.step().await
    };
    assert!(thread::spawn(|| pollster::block_on(everything)).join().unwrap().unwrap());
}
