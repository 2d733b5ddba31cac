//! The line of log for each request. It holds nothing of the request's body, headers or query.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    ops::Add,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use axum::{
    http::{Method, Request},
    response::Response,
};
use tokmill::Usage;

use crate::serve::errors::Refusal;

/// Stands for the status where the connection closed before there was one, as it does in nginx's log.
const NO_RESPONSE: u16 = 499;
/// The client chooses the method and the path, so only this many characters of each are written.
const MOST_CHARACTERS: usize = 200;

/// Takes what only a route knows for its request's line.
#[derive(Clone, Default)]
pub struct RequestLog(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    model: Option<String>,
    usage_by_choice: HashMap<usize, Usage>,
    error: Option<String>,
    cause: Option<String>,
}

impl RequestLog {
    pub fn of<B>(request: &Request<B>) -> Self {
        request.extensions().get().cloned().unwrap_or_default()
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `name` is the server's own name for the model, and never the client's.
    pub fn note_model(&self, name: &str) {
        self.notes().model = Some(name.into());
    }

    pub fn note_usage(&self, choice: usize, usage: Usage) {
        self.notes().usage_by_choice.insert(choice, usage);
    }

    pub fn note_refusal(&self, refusal: &Refusal) {
        let mut notes = self.notes();
        notes.error = refusal.code().map(String::from);
        notes.cause = refusal.cause_for_log().map(String::from);
    }
}

/// Writes the line when it is dropped, so that a request whose client has left gets one too.
pub struct PendingLine {
    pub log: RequestLog,
    method: Method,
    path: String,
    client: IpAddr,
    arrived: Instant,
    status: u16,
    is_whole: bool,
    is_wanted: bool,
}

impl PendingLine {
    pub fn new<B>(request: &Request<B>, client: SocketAddr, is_wanted: bool) -> Self {
        Self {
            log: RequestLog::default(),
            method: request.method().clone(),
            path: request.uri().path().escape_debug().take(MOST_CHARACTERS).collect(),
            client: client.ip().to_canonical(),
            arrived: Instant::now(),
            status: NO_RESPONSE,
            is_whole: false,
            is_wanted,
        }
    }

    pub fn note_response(&mut self, response: &Response) {
        self.status = response.status().as_u16();
        if let Some(refusal) = response.extensions().get() {
            self.log.note_refusal(refusal);
        }
    }

    /// `is_whole` says that all of the response has been sent.
    pub fn finish(mut self, is_whole: bool) {
        self.is_whole = is_whole;
    }
}

impl Drop for PendingLine {
    fn drop(&mut self) {
        let notes = self.log.notes();
        // The client is not told the whole cause of the server's own failure, so that line is never left out.
        if !self.is_wanted && notes.cause.is_none() {
            return;
        }
        let total = |tokens: fn(&Usage) -> usize| notes.usage_by_choice.values().map(tokens).reduce(Add::add);
        tracing::info!(
            seconds = %format_args!("{:.3}", self.arrived.elapsed().as_secs_f64()),
            client = %self.client,
            model = notes.model,
            prompt_tokens = total(|usage| usage.prompt),
            cached_tokens = total(|usage| usage.cached),
            generated_tokens = total(|usage| usage.generated),
            error = notes.error.as_deref().or((!self.is_whole).then_some("connection_closed")),
            cause = notes.cause,
            "{:.MOST_CHARACTERS$} {} {}",
            self.method.as_str(),
            self.path,
            self.status,
        );
    }
}
