//! `serve`: OpenAI's and Anthropic's APIs over HTTP, for any number of [`models`]. One thread serves all connections,
//! one loads and unloads models, and each loaded language model has one for its steps. A few more read requests, and
//! wait for embedders and rerankers.

mod body;
mod body_memory;
mod completions;
mod encodings;
mod errors;
mod http;
mod listings;
mod metrics;
mod models;
mod passed_over;
mod paths;
mod queue;
mod routes;
mod scheduler;
mod tokens;

use std::{sync::Arc, time::SystemTime};

use anyhow::Result;
use clap::{Args, builder::NonEmptyStringValueParser};
use http::HttpOptions;
use metrics::Metrics;
use models::{ModelOptions, Models};
use tracing::warn;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    models: ModelOptions,
    /// Require this key, as a bearer token or in x-api-key, everywhere but at /health
    #[arg(long, value_name = "KEY", env = "TOKMILL_API_KEY", hide_env_values = true, help_heading = "Server")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    api_key: Option<String>,
    #[command(flatten)]
    http: HttpOptions,
}

/// What all requests share.
struct Server {
    models: Models,
    started: SystemTime,
    api_key: Option<String>,
    metrics: Arc<Metrics>,
}

pub async fn serve(args: Serve) -> Result<()> {
    // A port that is taken should fail before any download. It is then closed again, so that a load balancer's
    // connections are refused until the model is ready.
    drop(args.http.bind()?);
    let metrics = Arc::new(Metrics::new()?);
    let models = Models::start(args.models, metrics.clone()).await?;
    paths::note_folders(models.names());

    let listener = args.http.bind()?;
    if args.api_key.is_none() && !listener.local_addr()?.ip().is_loopback() {
        warn!("anyone who can reach this address can use the model; set --api-key to prevent that");
    } else if args.api_key.is_none() && args.http.allows_any_origin() {
        warn!("any page that a browser here opens can use the model; set --api-key to prevent that");
    }
    let summary = models.summary();
    let server = Arc::new(Server { models, started: SystemTime::now(), api_key: args.api_key, metrics });
    let router = routes::router(server.clone());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(args.http.listen(listener, router, &server.metrics, &summary));
    runtime.shutdown_background();
    outcome
}
