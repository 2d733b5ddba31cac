//! Finds the task of each model on the command line, and loads it for that.

use std::{
    num::NonZero,
    path::Path,
    sync::{Arc, mpsc},
};

use anyhow::{Context, Result, bail, ensure};
use tokmill::{Backend, ErrorKind, GenerateOptions, ModelBuilder, Task};

use super::{Generator, Listing, ModelOptions, Models, Served, noun, task_name};
use crate::{
    report::say,
    serve::{body::BodyLimit, queue::Queue, scheduler::Scheduler},
};

const DEFAULT_PARALLEL_ON_CPU: u16 = 8;
const DEFAULT_PARALLEL_ON_GPU: u16 = 4;
/// An encoder's requests take turns a step at a time, so that one text need not wait for the end of a thousand.
const DEFAULT_PARALLEL_ENCODINGS: u16 = 4;
/// Preparing a request takes cores from the running replies, so few do it at once.
const PREPARING_THREADS: usize = 4;
/// Several times what a token takes as JSON, since escapes lengthen text, and templates leave out past reasoning.
const BODY_BYTES_PER_TOKEN: usize = 32;
const LEAST_DEFAULT_MAX_BODY: usize = 4 << 20;
/// A camera's JPEG takes 5 to 15 MiB as base64, and a chat sends all its images again at each turn.
const IMAGE_BODY_BYTES: usize = 48 << 20;
/// Room for 2048 texts of 4 kB.
pub const DEFAULT_MAX_ENCODING_BODY: usize = 8 << 20;

/// A model on the command line.
struct Given<'a> {
    path: &'a Path,
    name: String,
    task: Task,
}

impl Given<'_> {
    fn listing(&self, backend: Backend, max_tokens: usize) -> Listing {
        Listing { name: self.name.clone(), task: self.task, backend, max_tokens }
    }

    fn failure(&self) -> String {
        format!("cannot load {} as {}", self.name, noun(self.task))
    }
}

/// With a language model comes the scheduler that has to be started for it.
pub async fn load(args: &ModelOptions, mut models: Models) -> Result<(Models, Option<Scheduler>)> {
    let defaults = args.template.apply(GenerateOptions::new())?;
    let given = identify(args).await?;
    let of_task = |task| given.iter().find(|model| model.task == task);
    let generator = of_task(Task::Generate);
    // The options for loading are the language model's, if there is one.
    let encoder_builder = |model: &Given, context: Option<usize>| -> ModelBuilder {
        let builder = match generator {
            Some(_) => args.load.plain_builder_of(model.path),
            None => args.load.builder_of(model.path),
        };
        match context {
            Some(tokens) => builder.context(tokens),
            None => builder,
        }
    };

    if let Some(model) = of_task(Task::Embed) {
        let loaded = encoder_builder(model, args.embedder_context).load_embedder().await;
        let embedder = loaded.with_context(|| model.failure())?;
        let listing = model.listing(embedder.backend(), embedder.max_tokens());
        models.embedder = Some(served_encoder(embedder, listing, args));
    }
    if let Some(model) = of_task(Task::Rerank) {
        let loaded = encoder_builder(model, args.reranker_context).load_reranker().await;
        let reranker = loaded.with_context(|| model.failure())?;
        let listing = model.listing(reranker.backend(), reranker.max_tokens());
        models.reranker = Some(served_encoder(reranker, listing, args));
    }
    // The language model comes last, since its cache's budget follows from the memory that is left.
    let generating = match (generator, &given[..]) {
        (Some(model), _) => Some(load_generator(model, defaults, args).await.with_context(|| model.failure())?),
        (None, [only]) if !args.models.is_empty() => try_as_generator(only, defaults, args).await,
        (None, _) => None,
    };
    let (generator, scheduler) = generating.unzip();
    models.generator = generator.map(Arc::new);
    Ok((models, scheduler))
}

/// Finds each model's task and name, before any weights are fetched.
async fn identify(args: &ModelOptions) -> Result<Vec<Given<'_>>> {
    let mut tasks = Vec::new();
    for path in &args.models {
        tasks.push((path, args.load.plain_builder_of(path).task().await?));
    }
    tasks.extend(args.embedder.iter().map(|path| (path, Task::Embed)));
    tasks.extend(args.reranker.iter().map(|path| (path, Task::Rerank)));
    ensure!(args.name.len() <= tasks.len(), "there are more --name options than models");

    let mut given: Vec<Given> = Vec::new();
    for (index, (path, task)) in tasks.into_iter().enumerate() {
        if let Some(other) = given.iter().find(|other| other.task == task) {
            let both = format!("{} and {}", other.path.display(), path.display());
            bail!("{both} are each {}, and a server has at most one; see --embedder and --reranker", noun(task));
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

fn served_encoder<M>(model: M, listing: Listing, args: &ModelOptions) -> Arc<Served<M>> {
    let parallel = args.parallel_or(DEFAULT_PARALLEL_ENCODINGS);
    let queue = Queue::new(parallel + usize::from(args.queue), parallel);
    let body_limit = BodyLimit::without_images(args.max_body.map_or(DEFAULT_MAX_ENCODING_BODY, NonZero::get));
    Arc::new(Served { model, listing, queue, body_limit })
}

async fn load_generator(
    given: &Given<'_>,
    defaults: GenerateOptions,
    args: &ModelOptions,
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
            BodyLimit { bytes, image_bytes: if model.takes_images() { IMAGE_BODY_BYTES } else { 0 } }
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

/// A lone embedder or reranker that can also generate serves completions too, since clients score with Qwen3-Reranker
/// by the log-probabilities of its reply.
async fn try_as_generator(
    encoder: &Given<'_>,
    defaults: GenerateOptions,
    args: &ModelOptions,
) -> Option<(Served<Generator>, Scheduler)> {
    let given = Given { path: encoder.path, name: encoder.name.clone(), task: Task::Generate };
    let loaded = load_generator(&given, defaults, args).await;
    match &loaded {
        Ok(_) => say("The model is loaded a second time, for completions. With --embedder or --reranker it is not."),
        // This is how the library refuses a model that cannot generate.
        Err(error) if error.downcast_ref().map(tokmill::Error::kind) == Some(ErrorKind::InvalidInput) => {}
        Err(error) => say(format_args!("warning: {}: {error}", given.failure())),
    }
    loaded.ok()
}
