//! The routes, and who may use them.

use std::{sync::Arc, time::UNIX_EPOCH};

use axum::{
    Router,
    extract::{Path, Request, State},
    http::{Method, StatusCode, Uri, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokmill_protocols::openai::Endpoint;

use super::{
    Server,
    completions::complete,
    errors::{Refusal, json_response},
};

type Shared = State<Arc<Server>>;

pub(super) fn router(server: Arc<Server>) -> Router {
    let completion = |endpoint| post(move |State(server): Shared, request| complete(server, endpoint, request));
    let unknown = |status| {
        move |method: Method, uri: Uri| async move {
            Refusal::new(status, Some("unknown_url"), format!("there is no {method} {}", uri.path()))
        }
    };
    Router::new()
        .route("/v1/chat/completions", completion(Endpoint::Chat))
        .route("/v1/completions", completion(Endpoint::Text))
        .route("/v1/models", get(models))
        .route("/v1/models/{*name}", get(model))
        .route("/metrics", get(metrics))
        .route_layer(middleware::from_fn_with_state(server.clone(), authorize))
        .route("/health", get(health))
        .method_not_allowed_fallback(unknown(StatusCode::METHOD_NOT_ALLOWED))
        .fallback(unknown(StatusCode::NOT_FOUND))
        .with_state(server)
}

async fn authorize(State(server): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    let given = bearer_token(&request).unwrap_or_default();
    // The comparison takes constant time, so that its duration does not give the key away.
    let is_wrong = |key: &String| !bool::from(key.as_bytes().ct_eq(given));
    if server.api_key.as_ref().is_some_and(is_wrong) {
        let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, Some("invalid_api_key"), message));
    }
    Ok(next.run(request).await)
}

fn bearer_token(request: &Request) -> Option<&[u8]> {
    const SCHEME: &[u8] = b"bearer ";
    let (scheme, token) = request.headers().get(header::AUTHORIZATION)?.as_bytes().split_at_checked(SCHEME.len())?;
    scheme.eq_ignore_ascii_case(SCHEME).then_some(token)
}

fn describe(server: &Server) -> Value {
    let created = server.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    json!({ "id": server.name, "object": "model", "created": created, "owned_by": "tokmill", "max_model_len": server.model.context() })
}

async fn models(State(server): Shared) -> Response {
    json_response(&json!({ "object": "list", "data": [describe(&server)] }))
}

async fn model(
    State(server): Shared,
    name: Result<Path<String>, axum::extract::rejection::PathRejection>,
) -> Result<Response, Refusal> {
    if !name.is_ok_and(|Path(name)| name == server.name) {
        return Err(Refusal::new(
            StatusCode::NOT_FOUND,
            Some("model_not_found"),
            format!("the only model is {}", server.name),
        ));
    }
    Ok(json_response(&describe(&server)))
}

async fn metrics(State(server): Shared) -> Result<impl IntoResponse, Refusal> {
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], server.metrics.render().map_err(Refusal::internal)?))
}

async fn health(State(server): Shared) -> Result<Response, Refusal> {
    if !server.metrics.is_healthy() {
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, None, "the device failed in its last step"));
    }
    Ok(json_response(&json!({ "status": "ok" })))
}
