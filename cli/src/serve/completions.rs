//! Answers one completion request. Dropping its future or its stream, as a client that leaves does, frees its slot.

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
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    time::timeout,
};
use tokmill::{
    GenerateOptions, Usage,
    unstable::{
        Update,
        openai::{Endpoint, Request, Response},
    },
};

use super::{
    Server,
    errors::{Refusal, json_response},
    scheduler::Client,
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
    let (place, arrived) = (server.places.clone().try_acquire_owned().map_err(full)?, Instant::now());

    let (sender, updates) = unbounded_channel();
    let enqueue = move || {
        let request = Request::parse(endpoint, &body, GenerateOptions::new())?;
        let client = Client { updates: sender, place: Some(place), arrived, counted: Usage::default() };
        server.jobs.send((request.prepare(&server.model)?, client)).map_err(Refusal::internal)?;
        Ok::<_, Refusal>((request.stream, Response::new(&request, &server.name, RandomState::new().hash_one(arrived))))
    };
    let (is_streamed, response) = tokio::task::spawn_blocking(enqueue).await.map_err(Refusal::internal)??;
    let mut reply = Reply { updates, response };
    if is_streamed {
        return Ok(reply.into_stream());
    }
    loop {
        if let (objects, true) = reply.next().await? {
            return Ok(json_response(&objects[0]));
        }
    }
}

/// Any web page can make a browser post a form to loopback. JSON from another origin needs a consent that is never given.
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
async fn read_body(body: Body, most: usize) -> Result<Vec<u8>, Refusal> {
    let (mut chunks, mut kept) = (body.into_data_stream(), Some(Vec::new()));
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, None, cause))?;
        kept.take_if(|kept| kept.len() + chunk.len() > most);
        if let Some(kept) = &mut kept {
            kept.extend_from_slice(&chunk);
        }
    }
    kept.ok_or_else(|| {
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, Some("request_too_large"), format!("the body is over {most} bytes"))
    })
}

struct Reply {
    updates: UnboundedReceiver<Update>,
    response: Response,
}

impl Reply {
    /// Objects to send, and whether they are the last.
    async fn next(&mut self) -> Result<(Vec<Value>, bool), Refusal> {
        let Update { events, usage, finish } =
            self.updates.recv().await.ok_or_else(|| Refusal::internal("the reply was lost"))?;
        let finish = finish?;
        Ok((self.response.write(events, usage, finish), finish.is_some()))
    }

    fn into_stream(self) -> HttpResponse {
        let lines = stream::unfold(Some(self), |reply| async {
            let mut reply = reply?;
            // The status has gone, so an error is an event, as OpenAI's is.
            let (objects, is_last) = reply.next().await.unwrap_or_else(|refusal| (vec![refusal.body], true));
            let lines = objects.into_iter().map(|object| object.to_string()).chain(is_last.then(|| "[DONE]".into()));
            Some((stream::iter(lines), (!is_last).then_some(reply)))
        });
        let events = lines.flatten().map(|line| Ok::<_, Infallible>(Event::default().data(line)));
        // nginx would otherwise hold the events back.
        ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response()
    }
}
