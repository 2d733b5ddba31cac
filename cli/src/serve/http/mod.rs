//! The server's side of HTTP, whatever the route: its port, its connections and their limits, and its log.

mod activity;
mod body_end;
mod connections;
mod cors;
mod exchange;
mod request_log;
mod signals;

use std::{net::TcpListener, num::NonZero, time::Duration};

use anyhow::{Context, Result, bail};
use axum::Router;
use clap::Args;
use connections::Connections;
use cors::Origin;
use exchange::Exchanges;
pub use request_log::RequestLog;
use socket2::SockRef;

use super::{body::Uploads, metrics::Metrics};
use crate::{args::byte_size, logger, report::say};

/// The connections that the system holds until they are accepted. Past that, a client waits a second to try again.
const BACKLOG: i32 = 2048;
/// The longest that a drain waits for a client that owes the rest of a request, or does not read its response.
const DRAIN_PATIENCE: Duration = Duration::from_secs(3);
/// A day, which keeps every deadline within what a clock can hold.
const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct HttpOptions {
    /// The address to listen on; 0.0.0.0 lets other machines in
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// 0 takes any free port
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Let web pages from this origin, such as http://localhost:5173, call the server; repeat it, or give * for all
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    allow_origin: Vec<Origin>,
    /// How long a client may stay idle, take over its headers, stall its upload or leave its response unread
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = parse_timeout)]
    client_timeout: Duration,
    /// The most open connections; past it, the one that has been idle the longest is closed
    #[arg(long, value_name = "N", default_value = "2048")]
    max_connections: NonZero<usize>,
    /// The memory for all request bodies together; past it, uploads wait
    #[arg(long, value_name = "SIZE", default_value = "48MiB", value_parser = parse_bytes)]
    body_memory: NonZero<usize>,
    /// How long to go on with accepted requests after SIGTERM or Ctrl-C
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    drain_timeout: u32,
    /// Write no line of log for each request
    #[arg(long)]
    no_request_log: bool,
}

fn parse_timeout(text: &str) -> Result<Duration> {
    match text.parse() {
        Ok(seconds) if seconds > 0.0 && seconds <= MAX_TIMEOUT_SECONDS => Ok(Duration::from_secs_f64(seconds)),
        _ => bail!("it must be a number over 0 and up to {MAX_TIMEOUT_SECONDS}"),
    }
}

fn parse_bytes(text: &str) -> Result<NonZero<usize>> {
    NonZero::new(byte_size(text)?.try_into()?).context("it must be over 0")
}

impl HttpOptions {
    pub fn bind(&self) -> Result<TcpListener> {
        // An IPv6 address may be given in the brackets that it has in a URL.
        let host = self.host.trim_matches(['[', ']']);
        let listener = TcpListener::bind((host, self.port));
        let listener = listener.with_context(|| format!("cannot listen on {}:{}", self.host, self.port))?;
        // The standard library's backlog is short, but it will do where the system refuses another.
        _ = SockRef::from(&listener).listen(BACKLOG);
        listener.set_nonblocking(true)?;
        Ok(listener)
    }

    pub fn allows_any_origin(&self) -> bool {
        self.allow_origin.contains(&Origin::Any)
    }

    /// Serves `router` until a signal has come and the accepted requests are done. `summary` names the models.
    pub async fn listen(&self, listener: TcpListener, router: Router, metrics: &Metrics, summary: &str) -> Result<()> {
        let mut signalled = signals::signals()?;
        let exchanges = Exchanges {
            router: cors::allow(router, &self.allow_origin),
            uploads: Uploads::new(self.body_memory.get(), self.client_timeout, metrics.body_bytes.clone()),
            client_timeout: self.client_timeout,
            is_logged: !self.no_request_log,
        };
        let mut connections = Connections::new(exchanges, self.max_connections.get(), metrics.connections.clone());
        let listener = tokio::net::TcpListener::from_std(listener)?;
        say(format_args!("Serving {summary} at http://{}/v1", listener.local_addr()?));
        let _flush = logger::move_to_background()?;
        tokio::select! {
            () = connections.accept_from(listener) => {}
            () = signalled() => {}
        }

        tracing::info!("Finishing the accepted requests. A second signal stops at once.");
        let drain_timeout = Duration::from_secs(self.drain_timeout.into());
        // One client may be waited for twice: for its upload, and then to read the refusal.
        let patience = DRAIN_PATIENCE.min(drain_timeout / 4);
        tokio::select! {
            biased;
            () = connections.drain(patience) => Ok(()),
            _ = tokio::time::timeout(drain_timeout, signalled()) => bail!("stopped with connections still open"),
        }
    }
}
