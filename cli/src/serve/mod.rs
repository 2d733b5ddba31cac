//! `serve`: OpenAI's API over HTTP. One thread serves all connections, and another runs the language model's steps.
//! A few more read requests, and wait for the embedder and the reranker.

mod body;
mod completions;
mod encodings;
mod errors;
mod listings;
mod metrics;
mod models;
mod passed_over;
mod queue;
mod routes;
mod scheduler;

use std::{
    net::TcpListener,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use axum::serve::ListenerExt;
use clap::{Args, builder::NonEmptyStringValueParser};
use metrics::Metrics;
use models::{ModelOptions, Models};
use tokio::sync::oneshot;

use crate::report::say;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    models: ModelOptions,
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

fn bind(host: &str, port: u16) -> Result<TcpListener> {
    // An IPv6 address may be given in the brackets that it has in a URL.
    let address = (host.trim_matches(['[', ']']), port);
    TcpListener::bind(address).with_context(|| format!("cannot listen on {host}:{port}"))
}

pub async fn serve(args: Serve) -> Result<()> {
    // A port that is taken should fail before any download. It is then closed again, so that a load balancer's
    // connections are refused until the model is ready.
    drop(bind(&args.host, args.port)?);
    let metrics = Arc::new(Metrics::new()?);
    let models = Models::start(args.models, metrics.clone()).await?;

    let listener = bind(&args.host, args.port)?;
    if args.api_key.is_none() && !listener.local_addr()?.ip().is_loopback() {
        say("warning: anyone who can reach this address can use the model; set --api-key to prevent that");
    }
    let server = Server { models, started: SystemTime::now(), api_key: args.api_key, metrics };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(listen(listener, server.into(), args.drain_timeout));
    runtime.shutdown_background();
    outcome
}

async fn listen(listener: TcpListener, server: Arc<Server>, drain_seconds: u32) -> Result<()> {
    let mut signalled = signals()?;
    listener.set_nonblocking(true)?;
    say(format_args!("Serving {} at http://{}/v1", server.models.summary(), listener.local_addr()?));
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
