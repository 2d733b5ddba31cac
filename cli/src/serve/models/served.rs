//! A loaded model, as its requests see it.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    time::Instant,
};

use tokmill::{Backend, Embedder, GenerateOptions, Model, Reranker, Task};

use crate::serve::{body::BodyLimit, queue::Queue, scheduler::Job};

/// A model with its requests.
pub struct Served<M> {
    pub model: M,
    pub listing: Listing,
    pub queue: Queue,
    pub body_limit: BodyLimit,
    pub status: Arc<Status>,
}

/// What clients and the operator are told of a model.
#[derive(Clone)]
pub struct Listing {
    pub name: String,
    pub task: Task,
    /// It is `None` while the model is not loaded.
    pub backend: Option<Backend>,
    pub max_tokens: usize,
}

pub struct Generator {
    pub model: Model,
    /// The options that a request starts from.
    pub defaults: GenerateOptions,
    pub jobs: mpsc::Sender<Vec<Job>>,
}

/// A hold on a model of any task.
#[derive(Clone)]
pub enum Loaded {
    Generator(Arc<Served<Generator>>),
    Embedder(Arc<Served<Embedder>>),
    Reranker(Arc<Served<Reranker>>),
}

impl Loaded {
    pub fn listing(&self) -> &Listing {
        match self {
            Self::Generator(served) => &served.listing,
            Self::Embedder(served) => &served.listing,
            Self::Reranker(served) => &served.listing,
        }
    }

    /// Whether there is a hold on it beside this one.
    pub fn is_shared(&self) -> bool {
        let holds = match self {
            Self::Generator(served) => Arc::strong_count(served),
            Self::Embedder(served) => Arc::strong_count(served),
            Self::Reranker(served) => Arc::strong_count(served),
        };
        holds > 1
    }
}

/// What those who use a loaded model report of it.
#[derive(Debug)]
pub struct Status {
    last_used: Mutex<Instant>,
    /// Its last step failed. The next may well succeed.
    is_failing: AtomicBool,
    /// Only another load can mend it.
    is_broken: AtomicBool,
}

impl Status {
    pub(super) fn new() -> Self {
        Self { last_used: Instant::now().into(), is_failing: false.into(), is_broken: false.into() }
    }

    /// A request has begun or ended.
    pub fn mark_used(&self) {
        *self.last_used.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    pub fn set_failing(&self, is_failing: bool) {
        self.is_failing.store(is_failing, Relaxed);
    }

    pub fn mark_broken(&self) {
        self.is_broken.store(true, Relaxed);
    }

    pub(super) fn last_used(&self) -> Instant {
        *self.last_used.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    pub(super) fn is_broken(&self) -> bool {
        self.is_broken.load(Relaxed)
    }
}
