//! Loads the models that are served, of which there is at most one for each task.

use std::{
    iter,
    num::NonZero,
    path::Path,
    sync::{Arc, mpsc},
};

use anyhow::{Context, Result, bail, ensure};
use axum::{extract::Request, http::StatusCode};
use tokmill::{Backend, Embedder, GenerateOptions, Model, Reranker, Task};

use super::{
    Serve,
    body::{self, BodyLimit},
    errors::Refusal,
    queue::Queue,
    scheduler::{Job, Scheduler},
};
use crate::report::say;

const DEFAULT_PARALLEL_ON_CPU: u16 = 8;
const DEFAULT_PARALLEL_ON_GPU: u16 = 4;
/// An encoder's requests take turns a step at a time, so that a short one need not wait for the end of a long one.
const DEFAULT_PARALLEL_ENCODINGS: u16 = 4;
/// Preparing a request takes cores from the running replies, so few do it at once.
const PREPARING_THREADS: usize = 4;
/// Several times what a token takes as JSON, since escapes lengthen text, and templates leave out past reasoning.
const BODY_BYTES_PER_TOKEN: usize = 32;
const LEAST_DEFAULT_MAX_BODY: usize = 4 << 20;
/// A camera's JPEG takes 5 to 15 MiB as base64, and a chat sends all its images again at each turn.
const IMAGE_BODY_BYTES: usize = 48 << 20;
/// Room for 2048 texts of 4 kB.
const DEFAULT_MAX_ENCODING_BODY: usize = 8 << 20;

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

/// A model on the command line.
struct Given<'a> {
    path: &'a Path,
    name: String,
    task: Task,
}

impl Models {
    /// With a language model comes the scheduler that has to be started for it.
    pub async fn load(args: &Serve) -> Result<(Self, Option<Scheduler>)> {
        let defaults = args.template.apply(GenerateOptions::new())?;
        let given = identify(args).await?;
        let of_task = |task| given.iter().find(|model| model.task == task);
        // The options for loading are the language model's, if there is one.
        let encoder_builder = |model: &Given| match of_task(Task::Generate) {
            Some(_) => args.load.plain_builder_of(model.path),
            None => args.load.builder_of(model.path),
        };

        let mut models = Self::default();
        if let Some(model) = of_task(Task::Embed) {
            let embedder = encoder_builder(model).load_embedder().await?;
            let listing = model.listing(embedder.backend(), embedder.max_tokens());
            models.embedder = Some(served_encoder(embedder, listing, args));
        }
        if let Some(model) = of_task(Task::Rerank) {
            let reranker = encoder_builder(model).load_reranker().await?;
            let listing = model.listing(reranker.backend(), reranker.max_tokens());
            models.reranker = Some(served_encoder(reranker, listing, args));
        }
        // The language model comes last, since its cache's budget follows from the memory that is left.
        let Some(model) = of_task(Task::Generate) else { return Ok((models, None)) };
        let (generator, scheduler) = load_generator(model, defaults, args).await?;
        models.generator = Some(Arc::new(generator));
        Ok((models, Some(scheduler)))
    }

    /// The language model comes first, since some clients chat with the first model that is listed.
    pub fn listings(&self) -> impl Iterator<Item = &Listing> {
        let generator = self.generator.iter().map(|served| &served.listing);
        let embedder = self.embedder.iter().map(|served| &served.listing);
        let reranker = self.reranker.iter().map(|served| &served.listing);
        generator.chain(embedder).chain(reranker)
    }
}

impl Given<'_> {
    fn listing(&self, backend: Backend, max_tokens: usize) -> Listing {
        Listing { name: self.name.clone(), task: self.task, backend, max_tokens }
    }
}

/// Finds each model's task and name, before any weights are fetched.
async fn identify(args: &Serve) -> Result<Vec<Given<'_>>> {
    let paths: Vec<_> = iter::once(&args.load.model).chain(&args.more_models).collect();
    ensure!(args.name.len() <= paths.len(), "there are more --name options than models");
    let mut given: Vec<Given> = Vec::new();
    for (index, path) in paths.into_iter().enumerate() {
        let task = args.load.plain_builder_of(path).task().await?;
        if let Some(other) = given.iter().find(|other| other.task == task) {
            let both = format!("{} and {}", other.path.display(), path.display());
            bail!("{both} are each {}, and a server has at most one", noun(task));
        }
        let mut name = args.name.get(index).cloned().unwrap_or_else(|| name_of(path));
        if given.iter().any(|other| other.name == name) {
            name = format!("{name}-{}", task_name(task));
        }
        given.push(Given { path, name, task });
    }
    Ok(given)
}

/// The hub name, or the last part of a local path, since clients need not learn the server's folders.
fn name_of(model: &Path) -> String {
    let local = model.canonicalize().ok();
    local.as_deref().and_then(Path::file_name).unwrap_or(model.as_os_str()).to_string_lossy().into_owned()
}

fn served_encoder<M>(model: M, listing: Listing, args: &Serve) -> Arc<Served<M>> {
    let parallel = args.parallel_or(DEFAULT_PARALLEL_ENCODINGS);
    let queue = Queue::new(parallel + usize::from(args.queue), parallel);
    let body_limit = BodyLimit::without_images(args.max_body.map_or(DEFAULT_MAX_ENCODING_BODY, NonZero::get));
    Arc::new(Served { model, listing, queue, body_limit })
}

async fn load_generator(
    given: &Given<'_>,
    defaults: GenerateOptions,
    args: &Serve,
) -> Result<(Served<Generator>, Scheduler)> {
    let builder = args.speculation.configure(args.vision.configure(args.load.builder_of(given.path)));
    let builder = args.template.configure(builder)?;
    let model = builder.room_for_replies(args.parallel_or(DEFAULT_PARALLEL_ON_GPU)).load().await?;
    // Whoever names a projector means to use it, and should hear of a fault in it now.
    if args.vision.mmproj.is_some() {
        model.load_vision().await?;
    }
    if let Some(path) = &args.prompt_cache {
        // The state outlives its session, and every request can share it.
        model.session().await?.restore(path).await?;
    }
    if !model.has_chat_template() {
        say("warning: the model has no chat template, so chat completions will fail; give one with --chat-template");
    }
    let is_on_cpu = model.backend() == Backend::Cpu;
    let slots = args.parallel_or(if is_on_cpu { DEFAULT_PARALLEL_ON_CPU } else { DEFAULT_PARALLEL_ON_GPU });
    let batch = model.batch(slots).await;
    let batch = batch.with_context(|| format!("cannot hold {slots} replies at once; lower --parallel or --context"))?;

    let body_limit = match args.max_body {
        Some(bytes) => BodyLimit::without_images(bytes.get()),
        None => {
            let bytes = (model.context() * BODY_BYTES_PER_TOKEN).max(LEAST_DEFAULT_MAX_BODY);
            BodyLimit { bytes, image_bytes: IMAGE_BODY_BYTES }
        }
    };
    let (jobs, inbox) = mpsc::channel();
    let served = Served {
        listing: given.listing(model.backend(), model.context()),
        model: Generator { model, defaults, jobs },
        queue: Queue::new(slots + usize::from(args.queue), PREPARING_THREADS),
        body_limit,
    };
    Ok((served, Scheduler { batch, slots, jobs: inbox }))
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

fn noun(task: Task) -> &'static str {
    match task {
        Task::Generate => "a language model",
        Task::Embed => "an embedding model",
        Task::Rerank => "a reranker",
        _ => "a model of another kind",
    }
}
