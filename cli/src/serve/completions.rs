//! Answers one completion request. Dropping its future or its stream, as a client that leaves does, ends its replies.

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
use tokio::{sync::mpsc::UnboundedReceiver, task::spawn_blocking};
use tokmill::{Cancel, Error, ErrorKind, Image, Task};
use tokmill_protocols::{Endpoint, Request, Response, json::images};

use super::{
    Server,
    body::{self, BodyLimit},
    errors::{Refusal, json_response},
    http::RequestLog,
    models::{Generator, Served},
    passed_over,
    queue::CancelOnDrop,
    scheduler::ChoiceUpdate,
};

/// An update with more events than this, as the scores of a prompt have, is not written on an I/O thread.
const MAX_EVENTS_IN_PLACE: usize = 64;

pub(super) async fn complete(
    server: Arc<Server>,
    endpoint: Endpoint,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    let limit_here = move |limit: BodyLimit| match endpoint {
        Endpoint::Text => BodyLimit::without_images(limit.bytes),
        _ => limit,
    };
    let log = RequestLog::of(&request);
    let body = body::read(request, limit_here(server.models.body_limit(Task::Generate))).await?;
    let arrived = Instant::now();
    let served = server.models.generator(body.model.as_deref()).await?;
    log.note_model(&served.listing.name);
    let place = served.queue.admit()?;

    let cancel = Cancel::new();
    let waiting = CancelOnDrop(cancel.clone());
    let for_thread = served.clone();
    let enqueuing = served.queue.prepare(body.len(), move || {
        limit_here(for_thread.body_limit).check_text(&body)?;
        let read_image = |url: &str| read_image(url, &for_thread, &cancel);
        let defaults = for_thread.model.defaults.clone();
        let request = Request::parse_with_images(endpoint, &body, defaults, &read_image)?;
        drop(body);
        passed_over::log(&request.passed_over);
        let nonce = RandomState::new().hash_one(arrived);
        let (replies, response) = request.begin(&for_thread.model.model, &for_thread.listing.name, nonce, &cancel)?;
        Ok((for_thread.submit(replies, place, arrived)?, response, request.stream))
    });
    let (updates, response, is_streamed) = enqueuing.await?;
    let pending = PendingResponse { endpoint, updates, response, log, _waiting: waiting };
    if is_streamed { Ok(pending.into_stream()) } else { pending.into_whole().await }
}

/// Decoding takes long, so it is not begun for an image that nobody will see.
pub(super) fn read_image(url: &str, served: &Served<Generator>, cancel: &Cancel) -> tokmill::Result<Image> {
    if !served.model.model.takes_images() {
        return Err(Error::new(ErrorKind::InvalidInput, format!("the model {} takes no images", served.listing.name)));
    }
    if cancel.is_cancelled() {
        return Err(Error::new(ErrorKind::Cancelled, "the client has left"));
    }
    images::from_data_url(url)
}

/// A response whose replies are still being generated.
struct PendingResponse {
    endpoint: Endpoint,
    updates: UnboundedReceiver<ChoiceUpdate>,
    response: Response,
    log: RequestLog,
    _waiting: CancelOnDrop,
}

impl PendingResponse {
    async fn next_update(&mut self) -> Result<ChoiceUpdate, Refusal> {
        let mut next = self.updates.recv().await.ok_or_else(|| Refusal::internal("the reply was lost"))?;
        self.log.note_usage(next.choice, next.update.usage);
        match next.update.error.take() {
            Some(error) => Err(error.into()),
            None => Ok(next),
        }
    }

    /// Gives what `serialize` makes of each object that an update makes due.
    ///
    /// That may take long at the end of a reply, where a dialect may write all of it.
    async fn write<T: Send + 'static>(
        mut self,
        ChoiceUpdate { choice, update }: ChoiceUpdate,
        serialize: fn(Endpoint, &Value) -> T,
    ) -> Result<(Self, Vec<T>), Refusal> {
        let may_be_large = update.finish.is_some() || update.events.len() > MAX_EVENTS_IN_PLACE;
        let write = move || {
            let objects = self.response.write(choice, update.events, update.usage, update.finish);
            let serialized = objects.iter().map(|object| serialize(self.endpoint, object)).collect();
            (self, serialized)
        };
        if may_be_large { spawn_blocking(write).await.map_err(Refusal::internal) } else { Ok(write()) }
    }

    async fn into_whole(mut self) -> Result<HttpResponse, Refusal> {
        loop {
            let update = self.next_update().await?;
            let (pending, mut whole) = self.write(update, |_, object| json_response(object)).await?;
            if let Some(response) = whole.pop() {
                return Ok(response);
            }
            self = pending;
        }
    }

    /// The next events of a stream, or `None` once it has ended.
    async fn next_events(mut self) -> Option<(Vec<Event>, Self)> {
        if self.response.is_over() {
            return None;
        }
        let (pending, mut events) = match self.next_update().await {
            Ok(update) => self.write(update, event).await.ok()?,
            // The status has already been sent, so an error becomes the last event, as it does at OpenAI.
            Err(refusal) => {
                self.updates.close();
                self.log.note_refusal(&refusal);
                let objects = self.response.fail(refusal.body(self.endpoint));
                let events = objects.iter().map(|object| event(self.endpoint, object)).collect();
                (self, events)
            }
        };
        if pending.response.is_over() {
            events.extend(pending.endpoint.last_line().map(|line| Event::default().data(line)));
        }
        Some((events, pending))
    }

    fn into_stream(self) -> HttpResponse {
        let events = stream::unfold(self, Self::next_events).flat_map(stream::iter).map(Ok::<_, Infallible>);
        // nginx would otherwise hold the events back.
        ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response()
    }
}

fn event(endpoint: Endpoint, object: &Value) -> Event {
    let named = endpoint.event_name(object).map_or_else(Event::default, |name| Event::default().event(name));
    named.data(object.to_string())
}
