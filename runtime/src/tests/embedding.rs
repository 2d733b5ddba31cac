//! What an app that embeds the library relies on: cancellation, async calls and the estimate of memory.

use std::{
    pin::pin,
    sync::{Arc, Mutex, mpsc},
    task::{Context, Waker},
    thread,
};

use super::*;
use crate::{Cancel, ErrorKind, Finish, GenerateOptions, KvCache, Progress, Stage};

fn poll_once<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        std::task::Poll::Ready(output) => Some(output),
        std::task::Poll::Pending => None,
    }
}

#[test]
fn a_load_can_be_cancelled() {
    let (cancel, reports) = (Cancel::new(), Arc::new(Mutex::new(0)));
    let (signal, count) = (cancel.clone(), reports.clone());
    let on_progress = move |_| {
        *count.lock().unwrap() += 1;
        signal.cancel();
    };
    let loading =
        builder("qwen3/hf", Backend::Cpu).threads(NonZero::<usize>::MIN).on_progress(on_progress).cancel_on(&cancel);
    assert_eq!((loading.load().wait().unwrap_err().kind(), *reports.lock().unwrap()), (ErrorKind::Cancelled, 1));
}

#[test]
fn an_awaited_load_runs_elsewhere_and_ends_when_it_is_dropped() {
    let ((report, reports), gate) = (mpsc::channel(), Arc::new(Mutex::new(())));
    let (closed, passage) = (gate.lock().unwrap(), gate.clone());
    let on_progress = move |_| {
        report.send(thread::current().id()).unwrap();
        drop(passage.lock());
    };
    let mut loading =
        Box::pin(builder("qwen3/hf", Backend::Cpu).threads(NonZero::<usize>::MIN).on_progress(on_progress).load());
    assert!(poll_once(&mut loading).is_none());
    assert_ne!(reports.recv().unwrap(), thread::current().id());
    drop((loading, closed));
    assert_eq!(reports.iter().count(), 0);
}

#[test]
fn dropping_a_pending_read_loses_nothing() {
    let mut session = load(builder("qwen35/model.gguf", Backend::Cpu)).session().wait().unwrap();
    let (prompt, options) = ("the lamp ".repeat(30), GenerateOptions::new().max_tokens(20));
    let (mut reply, mut dropped) = (session.complete(&prompt, &options).unwrap(), 0);
    while reply.finish().is_none() {
        dropped += usize::from(poll_once(reply.next()).is_none());
    }
    let text = reply.text().wait().unwrap();
    drop(reply);
    assert!(dropped > 0 && session.complete(&prompt, &options).unwrap().text().wait().unwrap() == text);
}

#[test]
fn another_thread_stops_a_reply_in_its_prompt() {
    let mut session = load(builder("qwen3/hf", Backend::Cpu).context(3000)).session().wait().unwrap();
    let (prompt, cancel) = ("7".repeat(2500), Cancel::new());
    let mut reply = session.complete(&prompt, &GenerateOptions::new().cancel_on(&cancel)).unwrap();
    assert_eq!(reply.step().wait().unwrap(), None);
    thread::spawn(move || cancel.cancel()).join().unwrap();
    assert_eq!((reply.next().wait().unwrap(), reply.finish()), (None, Some(Finish::Cancelled)));
    drop(reply);
    let mut again = session.complete(&prompt, &GenerateOptions::new().max_tokens(0)).unwrap();
    again.text().wait().unwrap();
    assert!((1..500).contains(&again.usage().cached), "{:?}", again.usage());
}

#[test]
fn the_estimate_is_what_is_uploaded_and_what_a_cache_holds() {
    let (report, reports) = mpsc::channel();
    let model = builder("qwen3/hf", Backend::Cpu).on_progress(move |progress| report.send(progress).unwrap());
    let estimate = |model: ModelBuilder| model.estimate().wait().unwrap();
    let (short, long) = (estimate(model.clone()), estimate(model.clone().context(1256)));
    assert!(reports.try_recv().is_err() && estimate(model.clone().kv_cache(KvCache::Q8_0)).session < short.session);

    let config: Value = serde_json::from_slice(&fs::read(fixture("qwen3/hf/config.json")).unwrap()).unwrap();
    let [layers, heads, width] =
        ["num_hidden_layers", "num_key_value_heads", "head_dim"].map(|key| config[key].as_u64().unwrap());
    assert_eq!(long.total() - short.total(), 1000 * 2 * 2 * layers * heads * width.next_multiple_of(32));
    load(model);
    let Progress { stage, total, .. } = reports.recv().unwrap();
    assert_eq!((stage, total, short.context), (Stage::Upload, short.weights, 256));
}
