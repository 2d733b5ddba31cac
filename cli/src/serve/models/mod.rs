//! The models that are served, of which there is at most one for each task.

mod loading;
mod options;

use std::sync::{Arc, mpsc};

use axum::http::StatusCode;
pub use options::ModelOptions;
use tokmill::{Backend, Embedder, GenerateOptions, Model, Reranker, Task};

use super::{body::BodyLimit, errors::Refusal, metrics::Metrics, queue::Queue, scheduler::Job};
use crate::prompt_cache;

pub struct Models {
    generator: Option<Arc<Served<Generator>>>,
    embedder: Option<Arc<Served<Embedder>>>,
    reranker: Option<Arc<Served<Reranker>>>,
    metrics: Arc<Metrics>,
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
    pub jobs: mpsc::Sender<Vec<Job>>,
}

impl Models {
    pub async fn start(options: ModelOptions, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        if let Some(path) = &options.prompt_cache {
            prompt_cache::check_readable(path)?;
        }
        let empty = Self { generator: None, embedder: None, reranker: None, metrics: metrics.clone() };
        let (models, scheduler) = loading::load(&options, empty).await?;
        if let Some(scheduler) = scheduler {
            metrics.set_slots(scheduler.slots);
            scheduler.spawn(metrics)?;
        }
        Ok(models)
    }

    /// The language model that a request names. It stays loaded for as long as it is held.
    pub async fn generator(&self, _name: Option<&str>) -> Result<Arc<Served<Generator>>, Refusal> {
        self.generator.clone().ok_or_else(|| lack_of(Task::Generate))
    }

    pub async fn embedder(&self, _name: Option<&str>) -> Result<Arc<Served<Embedder>>, Refusal> {
        self.embedder.clone().ok_or_else(|| lack_of(Task::Embed))
    }

    pub async fn reranker(&self, _name: Option<&str>) -> Result<Arc<Served<Reranker>>, Refusal> {
        self.reranker.clone().ok_or_else(|| lack_of(Task::Rerank))
    }

    /// The largest body that any model for `task` takes, since the body has to be read to learn which is meant.
    pub fn body_limit(&self, task: Task) -> BodyLimit {
        let limit = match task {
            Task::Generate => self.generator.as_ref().map(|served| served.body_limit),
            Task::Embed => self.embedder.as_ref().map(|served| served.body_limit),
            _ => self.reranker.as_ref().map(|served| served.body_limit),
        };
        limit.unwrap_or(BodyLimit::without_images(loading::DEFAULT_MAX_ENCODING_BODY))
    }

    pub fn is_healthy(&self) -> bool {
        self.metrics.is_healthy()
    }

    /// What the server has, for the line that it prints when it is ready.
    pub fn summary(&self) -> String {
        let served: Vec<_> = self.listings().map(|model| format!("{} on {}", model.name, model.backend)).collect();
        served.join(", ")
    }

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
fn lack_of(task: Task) -> Refusal {
    let message = format!("this route needs {}, and the server has none; name one after `tokmill serve`", noun(task));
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
