//! The models that are served, of which there is at most one for each task.

use std::sync::{Arc, mpsc};

use axum::{extract::Request, http::StatusCode};
use tokmill::{Backend, Embedder, GenerateOptions, Model, Reranker, Task};

use super::{
    body::{self, BodyLimit},
    errors::Refusal,
    queue::Queue,
    scheduler::Job,
};

#[derive(Default)]
pub struct Models {
    pub generator: Option<Arc<Served<Generator>>>,
    pub embedder: Option<Arc<Served<Embedder>>>,
    pub reranker: Option<Arc<Served<Reranker>>>,
}

/// A model with its requests.
pub struct Served<M> {
    pub model: M,
    pub listing: Listing,
    pub queue: Queue,
    pub body_limit: BodyLimit,
}

/// What clients and the operator are told of a model.
pub struct Listing {
    pub name: String,
    pub task: Task,
    pub backend: Backend,
    pub max_tokens: usize,
}

pub struct Generator {
    pub model: Model,
    /// The options that a request starts from.
    pub defaults: GenerateOptions,
    pub jobs: mpsc::Sender<Job>,
}

impl Models {
    /// The language model comes first, since some clients chat with the first model that is listed.
    pub fn listings(&self) -> impl Iterator<Item = &Listing> {
        let embedder = self.embedder.iter().map(|served| &served.listing);
        let encoders = embedder.chain(self.reranker.iter().map(|served| &served.listing));
        let generator = self.generator.as_ref().map(|served| &served.listing);
        // An encoder that also generates is listed once.
        let generator = generator.filter(|generator| encoders.clone().all(|encoder| encoder.name != generator.name));
        generator.into_iter().chain(encoders)
    }
}

/// Refuses a request whose route needs a model for `task`, where the server has none.
pub async fn refuse_for_lack_of(task: Task, request: Request) -> Refusal {
    let route = request.uri().path();
    let message = format!("{route} needs {}, and this server has none; name one after `tokmill serve`", noun(task));
    // A client that is cut off while it sends never sees the refusal.
    _ = body::read(request, BodyLimit::without_images(0)).await;
    Refusal::new(StatusCode::NOT_FOUND, Some("model_not_found"), message)
}

/// As metrics and `/v1/models` spell it.
pub fn task_name(task: Task) -> &'static str {
    match task {
        Task::Generate => "generate",
        Task::Embed => "embed",
        Task::Rerank => "rerank",
        _ => "other",
    }
}

pub fn noun(task: Task) -> &'static str {
    match task {
        Task::Generate => "a language model",
        Task::Embed => "an embedding model",
        Task::Rerank => "a reranker",
        _ => "a model of another kind",
    }
}
