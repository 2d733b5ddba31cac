//! Answers a request for embeddings or for a ranking.

use std::{sync::Arc, time::Instant};

use axum::{extract::Request as HttpRequest, response::Response as HttpResponse};
use tokmill::{Cancel, Embedder, ErrorKind, Reranker, Task, Wait};
use tokmill_protocols::{Result, openai::EmbeddingRequest, rerank};

use super::{
    Server, body,
    errors::{Refusal, json_response},
    http::RequestLog,
    metrics::TextUsage,
    models::Served,
    passed_over,
    queue::CancelOnDrop,
};

/// A response's JSON, and what each of its texts took.
struct Answer {
    json: String,
    texts: Vec<TextUsage>,
}

/// Answers a request's body with a model, unless it is cancelled.
type Work<M> = fn(&Served<M>, &[u8], &Cancel) -> Result<Answer>;

pub(super) async fn embeddings(server: Arc<Server>, request: HttpRequest) -> Result<HttpResponse, Refusal> {
    let log = RequestLog::of(&request);
    let body = body::read(request, server.models.body_limit(Task::Embed)).await?;
    let served = server.models.embedder(body.model.as_deref()).await?;
    log.note_model(&served.listing.name);
    answer(server, served, body, embed).await
}

pub(super) async fn ranking(server: Arc<Server>, request: HttpRequest) -> Result<HttpResponse, Refusal> {
    let log = RequestLog::of(&request);
    let body = body::read(request, server.models.body_limit(Task::Rerank)).await?;
    let served = server.models.reranker(body.model.as_deref()).await?;
    log.note_model(&served.listing.name);
    answer(server, served, body, rank).await
}

async fn answer<M: Send + Sync + 'static>(
    server: Arc<Server>,
    served: Arc<Served<M>>,
    body: body::Received,
    work: Work<M>,
) -> Result<HttpResponse, Refusal> {
    let place = served.queue.admit()?;
    let arrived = Instant::now();
    let task = served.listing.task;
    let pending = server.metrics.count_pending(task);

    let cancel = Cancel::new();
    let _waiting = CancelOnDrop(cancel.clone());
    let for_thread = served.clone();
    let working = served.queue.run(move || {
        let _held = (place, pending);
        let outcome = work(&for_thread, &body, &cancel);
        for_thread.status.mark_used();
        match &outcome {
            Ok(answer) => {
                server.metrics.count_encoding(task, &answer.texts, arrived);
                for_thread.status.set_failing(false);
            }
            Err(error) if error.kind() == ErrorKind::Device => for_thread.status.set_failing(true),
            Err(_) => {}
        }
        Ok(outcome?.json)
    });
    Ok(json_response(working.await?))
}

fn embed(served: &Served<Embedder>, body: &[u8], cancel: &Cancel) -> Result<Answer> {
    let mut request = EmbeddingRequest::parse(body)?;
    passed_over::log(&request.passed_over);
    request.options = request.options.cancel_on(cancel);
    let embeddings = request.embed(&served.model).wait()?;
    let texts = embeddings.iter().map(|text| TextUsage { tokens: text.tokens, is_cut: text.dropped_tokens > 0 });
    Ok(Answer { json: request.response(&served.listing.name, &embeddings), texts: texts.collect() })
}

fn rank(served: &Served<Reranker>, body: &[u8], cancel: &Cancel) -> Result<Answer> {
    let mut request = rerank::Request::parse(body)?;
    passed_over::log(&request.passed_over);
    request.options = request.options.cancel_on(cancel);
    let scores = request.score(&served.model).wait()?;
    let texts = scores.iter().map(|pair| TextUsage { tokens: pair.tokens, is_cut: pair.dropped_tokens > 0 });
    Ok(Answer { json: request.response(&served.listing.name, &scores), texts: texts.collect() })
}
