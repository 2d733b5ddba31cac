//! Answers the requests that need only a language model's tokenizer and template.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, Request as HttpRequest, State},
    http::StatusCode,
    response::Response as HttpResponse,
    routing::{get, post},
};
use tokmill::{Cancel, Task};
use tokmill_protocols::{
    Endpoint, Result,
    tokens::{self, Answer},
};

use super::{
    Server, body,
    completions::read_image,
    errors::{Refusal, json_response},
    http::RequestLog,
    models::{Generator, Served},
    passed_over,
    queue::CancelOnDrop,
};

/// Answers a request's body with a model, unless it is cancelled.
type Work = fn(&Served<Generator>, &[u8], &Cancel) -> Result<Answer>;

/// Whether a request must name its model, on a server that has several.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    Optional,
    /// One model's token ids mean nothing to another, and a client would not notice.
    Required,
}

pub(super) fn routes() -> Router<Arc<Server>> {
    let route = |work: Work| post(move |State(server), request| answer(server, request, work, Naming::Optional));
    let with_ids = |work: Work| post(move |State(server), request| answer(server, request, work, Naming::Required));
    Router::new()
        .route("/tokenize", with_ids(tokenize))
        .route("/detokenize", with_ids(|served, body, _| tokens::detokenize(body, &served.model.model)))
        .route("/tokenizer_info", get(tokenizer_info))
        .route("/tokenizer_info/{*name}", get(tokenizer_info))
        .route(
            "/v1/messages/count_tokens",
            route(|served, body, cancel| count(Endpoint::Messages, served, body, cancel)),
        )
        .route(
            "/v1/responses/input_tokens",
            route(|served, body, cancel| count(Endpoint::Responses, served, body, cancel)),
        )
}

async fn generator(server: &Server, name: Option<&str>, naming: Naming) -> Result<Arc<Served<Generator>>, Refusal> {
    if naming == Naming::Required && name.is_none_or(str::is_empty) {
        let listings = server.models.listings().await;
        if listings.iter().filter(|listing| listing.task == Task::Generate).count() > 1 {
            let message = "the server has several language models, each with tokens of its own, so name one: \
                as `model` in a JSON body, or as /tokenizer_info/NAME";
            return Err(Refusal::new(StatusCode::BAD_REQUEST, None, message));
        }
    }
    server.models.generator(name).await
}

async fn answer(
    server: Arc<Server>,
    request: HttpRequest,
    work: Work,
    naming: Naming,
) -> Result<HttpResponse, Refusal> {
    let log = RequestLog::of(&request);
    let body = body::read(request, server.models.body_limit(Task::Generate)).await?;
    let served = generator(&server, body.model.as_deref(), naming).await?;
    log.note_model(&served.listing.name);
    let place = served.queue.admit()?;

    let cancel = Cancel::new();
    let _waiting = CancelOnDrop(cancel.clone());
    let for_thread = served.clone();
    let working = served.queue.prepare(body.len(), move || {
        let _place = place;
        for_thread.body_limit.check_text(&body)?;
        let answer = work(&for_thread, &body, &cancel)?;
        passed_over::log(&answer.passed_over);
        Ok(json_response(answer.json))
    });
    working.await
}

fn tokenize(served: &Served<Generator>, body: &[u8], cancel: &Cancel) -> Result<Answer> {
    let Generator { model, defaults, .. } = &served.model;
    tokens::tokenize(body, model, defaults.clone(), &|url| read_image(url, served, cancel), cancel)
}

fn count(endpoint: Endpoint, served: &Served<Generator>, body: &[u8], cancel: &Cancel) -> Result<Answer> {
    let Generator { model, defaults, .. } = &served.model;
    tokens::count(endpoint, body, model, defaults.clone(), &|url| read_image(url, served, cancel), cancel)
}

async fn tokenizer_info(
    State(server): State<Arc<Server>>,
    name: Option<Path<String>>,
) -> Result<HttpResponse, Refusal> {
    let served = generator(&server, name.as_deref().map(String::as_str), Naming::Required).await?;
    Ok(json_response(tokens::tokenizer_info(&served.model.model)?))
}
