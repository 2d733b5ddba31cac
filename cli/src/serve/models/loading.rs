//! Loads one model for its task, tries whether it works, and frees it again.

use std::{
    fmt,
    sync::{Arc, mpsc},
    thread::JoinHandle,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use axum::http::StatusCode;
use tokmill::{Backend, EmbedOptions, ErrorKind, GenerateOptions, ModelBuilder, Prompt, RerankOptions, Task};

use super::{Generator, Listing, Loaded, ModelOptions, Served, Status, catalog::Offer};
use crate::{
    batching,
    serve::{errors::Refusal, metrics::Metrics, queue::Queue, scheduler::Scheduler},
};

/// A model that is in use stays for so many times what its load took, so that swapping cannot take most of the time.
pub const TURN_IN_LOADS: u32 = 4;
/// A client that sends one request after another leaves shorter pauses than this.
const PAUSE: Duration = Duration::from_millis(250);
/// Preparing a request takes cores from the running replies, so few do it at once.
const PREPARING_THREADS: usize = 4;
/// A prompt that every model takes.
const ANY_TOKENS: &[u32] = &[0];

/// A model that is in memory.
pub struct Resident {
    pub loaded: Loaded,
    pub status: Arc<Status>,
    scheduler: Option<JoinHandle<()>>,
    ready_at: Instant,
    load_time: Duration,
}

impl Resident {
    pub fn end_of_turn(&self) -> Instant {
        self.ready_at + self.load_time * TURN_IN_LOADS
    }

    /// Whether it may give way to another model, once it is idle.
    pub fn has_had_turn(&self, now: Instant) -> bool {
        now >= self.end_of_turn().min(self.status.last_used() + PAUSE)
    }

    /// Returns when its memory is free. No request may hold it.
    pub fn free(self) {
        drop(self.loaded);
        if let Some(thread) = self.scheduler {
            _ = thread.join();
        }
    }
}

impl fmt::Display for Resident {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Listing { backend, max_tokens, .. } = self.loaded.listing();
        let backend = backend.unwrap_or_default();
        write!(formatter, "on {backend} in {:.1?}, for {max_tokens} tokens", self.load_time)
    }
}

/// Why a load failed, in a form that each request that waited for it can be given.
#[derive(Clone, PartialEq)]
pub struct Failure {
    message: String,
    pub lacks_memory: bool,
}

impl Failure {
    /// Whatever the cause, it does not lie in the request.
    pub fn refusal(&self) -> Refusal {
        if self.lacks_memory {
            return Refusal::new(StatusCode::SERVICE_UNAVAILABLE, Some("out_of_memory"), self);
        }
        Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, Some("model_load_failed"), self)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        // The library's messages already hold their causes.
        let contexts = error.chain().take_while(|cause| !cause.is::<tokmill::Error>()).count();
        let parts: Vec<_> = error.chain().take(contexts + 1).map(ToString::to_string).collect();
        let lacks_memory = error.downcast_ref().map(tokmill::Error::kind) == Some(ErrorKind::OutOfMemory);
        Self { message: parts.join(": "), lacks_memory }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

pub struct Loader {
    pub options: Arc<ModelOptions>,
    pub metrics: Arc<Metrics>,
    /// The options that a request starts from.
    defaults: GenerateOptions,
}

impl Loader {
    pub fn new(options: Arc<ModelOptions>, metrics: Arc<Metrics>) -> Result<Self> {
        let defaults = options.template.apply(options.sampling.apply(GenerateOptions::new()))?;
        Ok(Self { options, metrics, defaults })
    }

    pub async fn load(
        &self,
        offer: &Offer,
        mut builder: ModelBuilder,
        most_for_cache: Option<u64>,
    ) -> Result<Resident> {
        let status = Arc::new(Status::new());
        let started = Instant::now();
        let mut scheduler = None;
        let loaded = match offer.task {
            Task::Embed => {
                let model = builder.load_embedder().await?;
                let listing = listing(offer, model.backend(), model.max_tokens());
                Loaded::Embedder(self.served_encoder(model, listing, &status))
            }
            Task::Rerank => {
                let model = builder.load_reranker().await?;
                let listing = listing(offer, model.backend(), model.max_tokens());
                Loaded::Reranker(self.served_encoder(model, listing, &status))
            }
            _ => {
                // The context is then one that the budget can hold.
                if let Some(most) = most_for_cache {
                    builder = builder.cache_memory(most.min(self.options.load.cache_memory.unwrap_or(most)));
                }
                let (served, unstarted) = self.load_generator(offer, builder, &status).await?;
                scheduler = Some(unstarted.spawn(self.metrics.clone(), status.clone())?);
                Loaded::Generator(Arc::new(served))
            }
        };
        status.mark_used();
        Ok(Resident { loaded, status, scheduler, ready_at: Instant::now(), load_time: started.elapsed() })
    }

    fn served_encoder<M>(&self, model: M, listing: Listing, status: &Arc<Status>) -> Arc<Served<M>> {
        let parallel = self.options.parallel_encodings();
        let queue = Queue::new(parallel + usize::from(self.options.queue), parallel);
        let body_limit = self.options.body_limit(listing.task, listing.max_tokens, false);
        Arc::new(Served { model, listing, queue, body_limit, status: status.clone() })
    }

    async fn load_generator(
        &self,
        offer: &Offer,
        builder: ModelBuilder,
        status: &Arc<Status>,
    ) -> Result<(Served<Generator>, Scheduler)> {
        let options = &self.options;
        let model = builder.load().await?;
        // Otherwise every request would be blamed for them.
        let sampling = options.sampling.apply(GenerateOptions::new());
        drop(model.prepare(Prompt::Tokens(ANY_TOKENS), &sampling).context("the default sampling is faulty")?);
        // Whoever names a projector means to use it, and should hear of a fault in it now.
        if options.vision.mmproj.is_some() {
            model.load_vision().await?;
        }
        if !model.has_chat_template() {
            let name = &offer.name;
            tracing::warn!("{name} has no chat template, so chat completions will fail; give one with --chat-template");
        }
        let slots = options.parallel_replies(model.backend());
        let batch = batching::open(&model, slots, options.prompt_cache.as_deref()).await?;

        let (jobs, inbox) = mpsc::channel();
        let served = Served {
            listing: listing(offer, model.backend(), model.context()),
            body_limit: options.body_limit(Task::Generate, model.context(), model.takes_images()),
            model: Generator { model, defaults: self.defaults.clone(), jobs },
            queue: Queue::new(slots + usize::from(options.queue), PREPARING_THREADS),
            status: status.clone(),
        };
        Ok((served, Scheduler { batch, slots, jobs: inbox }))
    }
}

fn listing(offer: &Offer, backend: Backend, max_tokens: usize) -> Listing {
    Listing { name: offer.name.clone(), task: offer.task, backend: Some(backend), max_tokens }
}

/// Runs the smallest job that needs the device.
pub async fn probe(loaded: &Loaded) -> tokmill::Result<()> {
    match loaded {
        Loaded::Generator(served) => {
            let mut session = served.model.model.session().await?;
            session.complete_tokens(ANY_TOKENS, &GenerateOptions::new().max_tokens(1))?.text().await.map(drop)
        }
        Loaded::Embedder(served) => served.model.embed(&["a"], &EmbedOptions::new()).await.map(drop),
        Loaded::Reranker(served) => served.model.score("a", &["a"], &RerankOptions::new()).await.map(drop),
    }
}
