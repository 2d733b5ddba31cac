//! `serve`: OpenAI's API over HTTP. One thread runs the model's steps, and another serves all connections.

mod completions;
mod errors;
mod metrics;
mod routes;
mod scheduler;

use std::{
    net::TcpListener,
    num::NonZero,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail};
use axum::serve::ListenerExt;
use clap::{Args, builder::NonEmptyStringValueParser, value_parser};
use metrics::Metrics;
use tokio::sync::{Semaphore, oneshot};
use tokmill::{Backend, Batch, GenerateOptions, Model};

use crate::{
    args::{Load, Speculation, Template},
    prompt_cache,
    report::say,
};

const DEFAULT_PARALLEL_ON_CPU: u16 = 8;
const DEFAULT_PARALLEL_ON_GPU: u16 = 4;
/// Preparing a request takes cores from the running replies, so few do it at once.
const PREPARING_THREADS: usize = 4;
/// Several times what a token takes as JSON, since escapes lengthen text, and templates leave out past reasoning.
const BODY_BYTES_PER_TOKEN: usize = 32;
const LEAST_DEFAULT_MAX_BODY: usize = 4 << 20;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    load: Load,
    #[command(flatten)]
    speculation: Speculation,
    #[command(flatten)]
    template: Template,
    /// The address to listen on; 0.0.0.0 lets other machines in
    #[arg(long, default_value = "127.0.0.1", help_heading = "Server")]
    host: String,
    /// 0 takes any free port
    #[arg(long, default_value_t = 8080, help_heading = "Server")]
    port: u16,
    /// Require this key, as a bearer token, everywhere but at /health
    #[arg(long, value_name = "KEY", env = "TOKMILL_API_KEY", hide_env_values = true, help_heading = "Server")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    api_key: Option<String>,
    /// What responses call the model [default: its hub name, or its file's name]
    #[arg(long, help_heading = "Server")]
    name: Option<String>,
    /// Replies generated at once; they share the KV cache [default: 8 on cpu, 4 on a GPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256), help_heading = "Server")]
    parallel: Option<u16>,
    /// Start with the state that `run` or `chat` has saved in this file, which is never written
    #[arg(long, value_name = "FILE", help_heading = "Server")]
    prompt_cache: Option<PathBuf>,
    /// Requests that may wait for their turn; more get 429
    #[arg(long, value_name = "N", default_value_t = 64, help_heading = "Server")]
    queue: u16,
    /// The largest request body; a larger one gets 413 [default: 32 for each token of the context, and 4 MiB at least]
    #[arg(long, value_name = "BYTES", help_heading = "Server")]
    max_body: Option<NonZero<usize>>,
    /// How long to go on with accepted requests after SIGTERM or Ctrl-C
    #[arg(long, value_name = "SECONDS", default_value_t = 300, help_heading = "Server")]
    drain_timeout: u32,
}

/// What all requests share.
struct Server {
    model: Model,
    /// The options that a request starts from.
    defaults: GenerateOptions,
    name: String,
    started: SystemTime,
    api_key: Option<String>,
    max_body: usize,
    /// There is a permit for each request that may be running or waiting.
    places: Arc<Semaphore>,
    jobs: mpsc::Sender<scheduler::Job>,
    metrics: Arc<Metrics>,
}

impl Serve {
    fn bind(&self) -> Result<TcpListener> {
        // An IPv6 address may be given in the brackets that it has in a URL.
        let host = self.host.trim_matches(['[', ']']);
        TcpListener::bind((host, self.port)).with_context(|| format!("cannot listen on {}:{}", self.host, self.port))
    }

    fn parallel_or(&self, default: u16) -> usize {
        self.parallel.unwrap_or(default).into()
    }
}

pub async fn serve(args: Serve) -> Result<()> {
    // A port that is taken should fail before any download. It is then closed again, so that a load balancer's
    // connections are refused until the model is ready.
    drop(args.bind()?);
    if let Some(path) = &args.prompt_cache {
        prompt_cache::check_readable(path)?;
    }
    let defaults = args.template.apply(GenerateOptions::new())?;
    let builder = args.template.configure(args.speculation.configure(args.load.builder()))?;
    let model = builder.room_for_replies(args.parallel_or(DEFAULT_PARALLEL_ON_GPU)).load().await?;
    if let Some(path) = &args.prompt_cache {
        // The state outlives its session, and every request can share it.
        model.session().await?.restore(path).await?;
    }
    let is_on_cpu = model.backend() == Backend::Cpu;
    let parallel = args.parallel_or(if is_on_cpu { DEFAULT_PARALLEL_ON_CPU } else { DEFAULT_PARALLEL_ON_GPU });
    let batch = model.batch(parallel).await;
    let batch =
        batch.with_context(|| format!("cannot hold {parallel} replies at once; lower --parallel or --context"))?;

    let listener = args.bind()?;
    let (jobs, queue) = mpsc::channel();
    let metrics = Arc::new(Metrics::new(parallel)?);
    if args.api_key.is_none() && !listener.local_addr()?.ip().is_loopback() {
        say("warning: anyone who can reach this address can use the model; set --api-key to prevent that");
    }
    if !model.has_chat_template() {
        say("warning: the model has no chat template, so chat completions will fail; give one with --chat-template");
    }
    let default_max_body = (model.context() * BODY_BYTES_PER_TOKEN).max(LEAST_DEFAULT_MAX_BODY);
    let server = Server {
        name: args.name.unwrap_or_else(|| name_of(&args.load.model)),
        model,
        defaults,
        started: SystemTime::now(),
        api_key: args.api_key,
        max_body: args.max_body.map_or(default_max_body, NonZero::get),
        places: Arc::new(Semaphore::new(parallel + usize::from(args.queue))),
        jobs,
        metrics: metrics.clone(),
    };
    let scheduler_ended = spawn_scheduler(batch, queue, metrics)?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(PREPARING_THREADS).build()?;
    let outcome = runtime.block_on(listen(listener, server.into(), scheduler_ended, args.drain_timeout));
    runtime.shutdown_background();
    outcome
}

/// Starts the thread that runs the model. The receiver wakes when that thread ends, by a panic too.
fn spawn_scheduler(
    batch: Batch,
    queue: mpsc::Receiver<scheduler::Job>,
    metrics: Arc<Metrics>,
) -> Result<oneshot::Receiver<()>> {
    let (alive, ended) = oneshot::channel();
    thread::Builder::new().name("scheduler".into()).spawn(move || {
        scheduler::run(batch, &queue, &metrics);
        drop(alive);
    })?;
    Ok(ended)
}

/// The hub name, or the last part of a local path, since clients need not learn the server's folders.
fn name_of(model: &Path) -> String {
    let local = model.canonicalize().ok();
    local.as_deref().and_then(Path::file_name).unwrap_or(model.as_os_str()).to_string_lossy().into_owned()
}

async fn listen(
    listener: TcpListener,
    server: Arc<Server>,
    scheduler_ended: oneshot::Receiver<()>,
    drain_seconds: u32,
) -> Result<()> {
    let mut signalled = signals()?;
    listener.set_nonblocking(true)?;
    let Server { name, model, .. } = &*server;
    say(format_args!("Serving {name} on {} at http://{}/v1", model.backend(), listener.local_addr()?));
    // A token should not wait for the next to fill a packet.
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| _ = stream.set_nodelay(true));
    let (drain, draining) = oneshot::channel();
    let serving =
        axum::serve(listener, routes::router(server.clone())).with_graceful_shutdown(async { _ = draining.await });
    let giving_up = async {
        signalled().await;
        say("Finishing the accepted requests. A second signal stops at once.");
        _ = drain.send(());
        _ = tokio::time::timeout(Duration::from_secs(drain_seconds.into()), signalled()).await;
    };
    tokio::select! {
        drained = serving => Ok(drained?),
        () = giving_up => bail!("stopped with connections still open"),
        _ = scheduler_ended => Err(anyhow!("the model's thread failed; this is a bug in tokmill")),
    }
}

/// Each call waits for one more request to stop.
#[cfg(unix)]
fn signals() -> Result<impl AsyncFnMut()> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn signals() -> Result<impl AsyncFnMut()> {
    Ok(async || _ = tokio::signal::ctrl_c().await)
}
