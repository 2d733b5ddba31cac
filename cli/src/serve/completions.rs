//! Answers one completion request. Dropping its future or its stream, as a client that leaves does, ends its reply.

use std::{
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Instant,
};

use axum::{
    extract::Request as HttpRequest,
    response::{
        IntoResponse, Response as HttpResponse, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::mpsc::UnboundedReceiver;
use tokmill::{Cancel, Error, ErrorKind, Image, Task};
use tokmill_protocols::{
    json::images,
    openai::{Endpoint, Request, Response},
};

use super::{
    Server,
    body::{self, BodyLimit},
    errors::{Refusal, json_response},
    models::{Generator, Served},
    queue::CancelOnDrop,
    scheduler::ChoiceUpdate,
};

pub(super) async fn complete(
    server: Arc<Server>,
    endpoint: Endpoint,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    let limit_here = move |limit: BodyLimit| match endpoint {
        Endpoint::Chat => limit,
        _ => BodyLimit::without_images(limit.bytes),
    };
    let body = body::read(request, limit_here(server.models.body_limit(Task::Generate))).await?;
    let arrived = Instant::now();
    let served = server.models.generator(None).await?;
    let place = served.queue.admit()?;

    let cancel = Cancel::new();
    let waiting = CancelOnDrop(cancel.clone());
    let for_thread = served.clone();
    let enqueuing = served.queue.run(move || {
        limit_here(for_thread.body_limit).check_text(&body)?;
        let read_image = |url: &str| read_image(url, &for_thread, &cancel);
        let defaults = for_thread.model.defaults.clone().cancel_on(&cancel);
        let request = Request::parse_with_images(endpoint, &body, defaults, &read_image)?;
        let updates = for_thread.submit(vec![request.prepare(&for_thread.model.model)?], place, arrived)?;
        let response = Response::new(&request, &for_thread.listing.name, RandomState::new().hash_one(arrived));
        Ok((updates, response, request.stream))
    });
    let (updates, response, is_streamed) = enqueuing.await?;
    let mut pending = PendingResponse { updates, response, _waiting: waiting };
    if is_streamed {
        return Ok(pending.into_stream());
    }
    loop {
        let due = pending.next().await?;
        if due.is_last {
            return Ok(json_response(&due.objects[0]));
        }
    }
}

/// Decoding takes long, so it is not begun for an image that nobody will see.
fn read_image(url: &str, served: &Served<Generator>, cancel: &Cancel) -> tokmill::Result<Image> {
    if !served.model.model.takes_images() {
        return Err(Error::new(ErrorKind::InvalidInput, format!("the model {} takes no images", served.listing.name)));
    }
    if cancel.is_cancelled() {
        return Err(Error::new(ErrorKind::Cancelled, "the client has left"));
    }
    images::from_data_url(url)
}

/// A response whose reply is still being generated.
struct PendingResponse {
    updates: UnboundedReceiver<ChoiceUpdate>,
    response: Response,
    _waiting: CancelOnDrop,
}

/// The objects that one update of a reply has made ready to send.
struct Due {
    objects: Vec<Value>,
    is_last: bool,
}

impl PendingResponse {
    async fn next(&mut self) -> Result<Due, Refusal> {
        let update = self.updates.recv().await.ok_or_else(|| Refusal::internal("the reply was lost"))?.update;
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
