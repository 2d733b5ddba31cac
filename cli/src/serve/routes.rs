//! The routes, and who may use them.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, Uri, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::json;
use subtle::ConstantTimeEq;
use tokmill_protocols::Endpoint;

use super::{
    Server,
    completions::complete,
    encodings::{embeddings, ranking},
    errors::{Refusal, json_response, write_refusals},
    listings, tokens,
};

type Shared = State<Arc<Server>>;

pub(super) fn router(server: Arc<Server>) -> Router {
    let completion = |endpoint| post(move |State(server): Shared, request| complete(server, endpoint, request));
    let rerank = post(|State(server): Shared, request| ranking(server, request));
    let unknown = |status| {
        move |method: Method, uri: Uri| async move {
            Refusal::new(status, Some("unknown_url"), format!("there is no {method} {}", uri.path()))
        }
    };
    Router::new()
        .route("/v1/chat/completions", completion(Endpoint::Chat))
        .route("/v1/completions", completion(Endpoint::Text))
        .route("/v1/responses", completion(Endpoint::Responses))
        .route("/v1/messages", completion(Endpoint::Messages))
        .route("/v1/embeddings", post(|State(server): Shared, request| embeddings(server, request)))
        .route("/v1/rerank", rerank.clone())
        // Cohere's newer client asks here.
        .route("/v2/rerank", rerank)
        .merge(tokens::routes())
        .route_layer(middleware::from_fn_with_state(server.clone(), count))
        .route("/v1/models", get(listings::all))
        .route("/v1/models/{*name}", get(listings::one))
        .route("/metrics", get(metrics))
        .route_layer(middleware::from_fn_with_state(server.clone(), authorize))
        .route("/health", get(health))
        .method_not_allowed_fallback(unknown(StatusCode::METHOD_NOT_ALLOWED))
        .fallback(unknown(StatusCode::NOT_FOUND))
        .layer(middleware::from_fn(write_refusals))
        .with_state(server)
}

async fn count(State(server): Shared, request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    server.metrics.count_request(response.status());
    response
}

async fn authorize(State(server): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    // Anthropic's clients send the second, and some send both with only one of them set to the key.
    let given = [bearer_token(&request), request.headers().get("x-api-key").map(HeaderValue::as_bytes)];
    // The comparison takes constant time, so that its duration does not give the key away.
    let is_wrong = |key: &String| !given.iter().flatten().any(|given| key.as_bytes().ct_eq(given).into());
    if server.api_key.as_ref().is_some_and(is_wrong) {
        let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY` or `x-api-key: KEY`";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, Some("invalid_api_key"), message));
    }
    Ok(next.run(request).await)
}

fn bearer_token(request: &Request) -> Option<&[u8]> {
    const SCHEME: &[u8] = b"bearer ";
    let (scheme, token) = request.headers().get(header::AUTHORIZATION)?.as_bytes().split_at_checked(SCHEME.len())?;
    scheme.eq_ignore_ascii_case(SCHEME).then_some(token)
}

async fn metrics(State(server): Shared) -> Result<impl IntoResponse, Refusal> {
    Ok((
        [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        server.metrics.render(&server.models.gauges()).map_err(Refusal::internal)?,
    ))
}

async fn health(State(server): Shared) -> Result<Response, Refusal> {
    if !server.models.is_healthy() {
        return Err(Refusal::new(
            StatusCode::SERVICE_UNAVAILABLE,
            None,
            "a model has a fault, and is being tried again",
        ));
    }
    Ok(json_response(json!({ "status": "ok" })))
}
