//! The public API, as a program outside the crate sees it. All of it is one binary, because linking is slow.

mod batching;
mod boundary;
mod cancellation;
mod errors;
mod loading;
mod logits;
mod released;
mod tokens;

use std::{
    num::NonZero,
    path::{Path, PathBuf},
    pin::pin,
    task::{Context, Poll, Waker},
};

use tokmill::{Backend, Error, ErrorKind, GenerateOptions, Model, ModelBuilder, Wait};

const GGUF: &str = "qwen3/model.gguf";
const FOLDER: &str = "qwen3/hf";
const CONTEXT: usize = 256;

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/models").join(path)
}

fn on_cpu(builder: ModelBuilder) -> ModelBuilder {
    builder.backend(Backend::Cpu).threads(NonZero::new(2).unwrap()).context(CONTEXT)
}

fn builder(path: &str) -> ModelBuilder {
    on_cpu(Model::builder(fixture(path)))
}

fn load(builder: ModelBuilder) -> Model {
    builder.load().wait().unwrap()
}

fn up_to(tokens: usize) -> GenerateOptions {
    GenerateOptions::new().max_tokens(tokens)
}

/// A row for each token, from a new session.
fn all_logits(model: &Model, tokens: &[u32]) -> Vec<Vec<f32>> {
    let mut session = model.session().wait().unwrap();
    read_rows(session.logits(tokens).unwrap())
}

fn read_rows(mut logits: tokmill::Logits) -> Vec<Vec<f32>> {
    let mut rows = Vec::new();
    while let Some(row) = logits.next().wait().unwrap() {
        rows.push(row.to_vec());
    }
    rows
}

/// Polls as an executor would, and drops the future if it is not ready.
fn poll_once<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

#[track_caller]
fn assert_error(error: &Error, kind: ErrorKind, named: &str) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(named), "{error}");
}
