//! Answers one completion request. Dropping its future or its stream, as a client that leaves does, ends its reply.

use std::{
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::Body,
    extract::Request as HttpRequest,
    http::{HeaderMap, StatusCode, header},
    response::{
        IntoResponse, Response as HttpResponse, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::{
    sync::{
        OwnedSemaphorePermit,
        mpsc::{UnboundedReceiver, unbounded_channel},
    },
    time::timeout,
};
use tokmill::{Update, Usage};
use tokmill_protocols::openai::{Endpoint, Request, Response};

use super::{
    Server,
    errors::{Refusal, json_response},
    scheduler::{Client, Job},
};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn complete(server: Arc<Server>, endpoint: Endpoint, request: HttpRequest) -> HttpResponse {
    let response = answer(server.clone(), endpoint, request).await.into_response();
    server.metrics.count_request(response.status());
    response
}

async fn answer(server: Arc<Server>, endpoint: Endpoint, request: HttpRequest) -> Result<HttpResponse, Refusal> {
    refuse_forms(request.headers())?;
    let late = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, None, "the request's body did not arrive in time");
    let body = timeout(BODY_TIMEOUT, read_body(request.into_body(), server.max_body)).await.map_err(late)??;
    let full = |_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, Some("queue_full"), "the queue is full; try again soon");
    let place = server.places.clone().try_acquire_owned().map_err(full)?;
    let arrived = Instant::now();

    let enqueuing = tokio::task::spawn_blocking(move || enqueue(&server, endpoint, &body, place, arrived));
    let mut pending = enqueuing.await.map_err(Refusal::internal)??;
    if pending.is_streamed {
        return Ok(pending.into_stream());
    }
    loop {
        let due = pending.next().await?;
        if due.is_last {
            return Ok(json_response(&due.objects[0]));
        }
    }
}

/// Reads and prepares a request, which may take long, and hands it to the thread that runs the model.
fn enqueue(
    server: &Server,
    endpoint: Endpoint,
    body: &[u8],
    place: OwnedSemaphorePermit,
    arrived: Instant,
) -> Result<PendingResponse, Refusal> {
    let request = Request::parse(endpoint, body, server.defaults.clone())?;
    let reply = request.prepare(&server.model)?;
    let (sender, updates) = unbounded_channel();
    let client = Client { updates: sender, place, arrived, counted: Usage::default() };
    server.jobs.send(Job { reply, client }).map_err(Refusal::internal)?;
    let response = Response::new(&request, &server.name, RandomState::new().hash_one(arrived));
    Ok(PendingResponse { updates, response, is_streamed: request.stream })
}

/// Any web page can make a browser post a form to loopback. JSON from another origin needs a consent that is never
/// given.
fn refuse_forms(headers: &HeaderMap) -> Result<(), Refusal> {
    let is_json =
        headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    if headers.contains_key(header::ORIGIN) && !is_json {
        return Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            None,
            "a web page must send `Content-Type: application/json`",
        ));
    }
    Ok(())
}

/// A body that is too large is read to its end but not kept, since a client that is cut off never sees the refusal.
async fn read_body(body: Body, max_bytes: usize) -> Result<Vec<u8>, Refusal> {
    let mut chunks = body.into_data_stream();
    let mut kept = Vec::new();
    let mut is_too_large = false;
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, None, cause))?;
        is_too_large |= kept.len() + chunk.len() > max_bytes;
        if is_too_large {
            kept = Vec::new();
        } else {
            kept.extend_from_slice(&chunk);
        }
    }
    if is_too_large {
        let message = format!("the body is over {max_bytes} bytes");
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, Some("request_too_large"), message));
    }
    Ok(kept)
}

/// A response whose reply is still being generated.
struct PendingResponse {
    updates: UnboundedReceiver<Update>,
    response: Response,
    is_streamed: bool,
}

/// The objects that one update of a reply has made ready to send.
struct Due {
    objects: Vec<Value>,
    is_last: bool,
}

impl PendingResponse {
    async fn next(&mut self) -> Result<Due, Refusal> {
        let update = self.updates.recv().await.ok_or_else(|| Refusal::internal("the reply was lost"))?;
        if let Some(error) = update.error {
            return Err(error.into());
        }
        let objects = self.response.write(update.events, update.usage, update.finish);
        Ok(Due { objects, is_last: update.finish.is_some() })
    }

    fn into_stream(self) -> HttpResponse {
        let lines = stream::unfold(Some(self), |unfinished| async {
            let mut pending = unfinished?;
            // The status has already been sent, so an error becomes the last event, as it does at OpenAI.
            let due = pending.next().await.unwrap_or_else(|refusal| Due { objects: vec![refusal.body], is_last: true });
            let mut lines: Vec<_> = due.objects.iter().map(Value::to_string).collect();
            if due.is_last {
                lines.push("[DONE]".into());
                return Some((stream::iter(lines), None));
            }
            Some((stream::iter(lines), Some(pending)))
        });
        let events = lines.flatten().map(|line| Ok::<_, Infallible>(Event::default().data(line)));
        // nginx would otherwise hold the events back.
        ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response()
    }
}
