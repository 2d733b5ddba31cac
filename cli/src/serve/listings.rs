//! Answers `/v1/models`.

use std::{sync::Arc, time::UNIX_EPOCH};

use axum::{
    extract::{Path, State},
    response::Response,
};
use serde_json::{Value, json};

use super::{
    Server,
    errors::{Refusal, json_response},
    models::{Listing, task_name},
};

type Shared = State<Arc<Server>>;

fn describe(server: &Server, model: &Listing) -> Value {
    json!({
        "id": model.name,
        "object": "model",
        "created": server.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        "owned_by": "tokmill",
        "max_model_len": model.max_tokens,
        "task": task_name(model.task),
        "loaded": model.backend.is_some(),
    })
}

pub(super) async fn all(State(server): Shared) -> Response {
    let models: Value = server.models.listings().await.iter().map(|model| describe(&server, model)).collect();
    json_response(json!({ "object": "list", "data": models }))
}

pub(super) async fn one(
    State(server): Shared,
    name: Result<Path<String>, axum::extract::rejection::PathRejection>,
) -> Result<Response, Refusal> {
    let name = name.map(|Path(name)| name).unwrap_or_default();
    Ok(json_response(describe(&server, &server.models.listing(&name).await?)))
}
