//! `serve`: OpenAI's API over HTTP. One thread serves all connections, and another runs the language model's steps.
//! A few more read requests, and wait for the embedder and the reranker.

mod body;
mod completions;
mod encodings;
mod errors;
mod loading;
mod metrics;
mod models;
mod queue;
mod routes;
mod scheduler;

use std::{
    future,
    net::TcpListener,
    num::NonZero,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail};
use axum::serve::ListenerExt;
use clap::{Args, builder::NonEmptyStringValueParser, value_parser};
use metrics::Metrics;
use models::Models;
use tokio::sync::oneshot;

use crate::{
    args::{LoadOptions, Speculation, Template, Vision},
    prompt_cache,
    report::say,
};

#[derive(Args)]
pub struct Serve {
    /// GGUF files, safetensors folders or hub names: at most one each to generate, to embed and to rerank
    #[arg(value_name = "MODEL", required_unless_present_any = ["embedder", "reranker"])]
    models: Vec<PathBuf>,
    /// A model to embed with, whatever its files say that it is for
    #[arg(long, value_name = "MODEL")]
    embedder: Option<PathBuf>,
    /// A model to rerank with, whatever its files say that it is for
    #[arg(long, value_name = "MODEL")]
    reranker: Option<PathBuf>,
    /// The most tokens of a text to embed [default: the model's own limit]
    #[arg(long, value_name = "N")]
    embedder_context: Option<usize>,
    /// The most tokens of a query and a document together [default: the model's own limit]
    #[arg(long, value_name = "N")]
    reranker_context: Option<usize>,
    #[command(flatten)]
    load: LoadOptions,
    #[command(flatten)]
    speculation: Speculation,
    #[command(flatten)]
    template: Template,
    #[command(flatten)]
    vision: Vision,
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
    /// What responses call the model; repeat it for each further one [default: its hub name, or its file's name]
    #[arg(long, help_heading = "Server")]
    name: Vec<String>,
    /// Requests that each model runs at once; replies share the KV cache [default: 4, or 8 replies on cpu]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256), help_heading = "Server")]
    parallel: Option<u16>,
    /// Start with the state that `run` or `chat` has saved in this file, which is never written
    #[arg(long, value_name = "FILE", help_heading = "Server")]
    prompt_cache: Option<PathBuf>,
    /// Requests that may wait for each model; more get 429
    #[arg(long, value_name = "N", default_value_t = 64, help_heading = "Server")]
    queue: u16,
    /// The largest request body; a larger one gets 413 [default: 32 for each token of the context, at least 4 MiB,
    /// and 48 MiB more for images; 8 MiB to embed or rerank]
    #[arg(long, value_name = "BYTES", help_heading = "Server")]
    max_body: Option<NonZero<usize>>,
    /// How long to go on with accepted requests after SIGTERM or Ctrl-C
    #[arg(long, value_name = "SECONDS", default_value_t = 300, help_heading = "Server")]
    drain_timeout: u32,
}

/// What all requests share.
struct Server {
    models: Models,
    started: SystemTime,
    api_key: Option<String>,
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
    let (models, scheduler) = loading::load(&args).await?;

    let listener = args.bind()?;
    if args.api_key.is_none() && !listener.local_addr()?.ip().is_loopback() {
        say("warning: anyone who can reach this address can use the model; set --api-key to prevent that");
    }
    let metrics = Arc::new(Metrics::new(scheduler.as_ref().map_or(0, |scheduler| scheduler.slots))?);
    let scheduler_ended = scheduler.map(|scheduler| scheduler.spawn(metrics.clone())).transpose()?;
    let server = Server { models, started: SystemTime::now(), api_key: args.api_key, metrics };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(listen(listener, server.into(), scheduler_ended, args.drain_timeout));
    runtime.shutdown_background();
    outcome
}

async fn listen(
    listener: TcpListener,
    server: Arc<Server>,
    scheduler_ended: Option<oneshot::Receiver<()>>,
    drain_seconds: u32,
) -> Result<()> {
    let mut signalled = signals()?;
    listener.set_nonblocking(true)?;
    let served: Vec<_> = server.models.listings().map(|model| format!("{} on {}", model.name, model.backend)).collect();
    say(format_args!("Serving {} at http://{}/v1", served.join(", "), listener.local_addr()?));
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
    let scheduler_ended = async {
        match scheduler_ended {
            Some(ended) => _ = ended.await,
            None => future::pending().await,
        }
    };
    tokio::select! {
        drained = serving => Ok(drained?),
        () = giving_up => bail!("stopped with connections still open"),
        () = scheduler_ended => Err(anyhow!("the model's thread failed; this is a bug in tokmill")),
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
