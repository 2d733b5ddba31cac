//! Answers `/v1/models`.

use std::{sync::Arc, time::UNIX_EPOCH};

use axum::{
    extract::{Path, State},
    http::StatusCode,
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
    })
}

pub(super) async fn all(State(server): Shared) -> Response {
    let models: Value = server.models.listings().map(|model| describe(&server, model)).collect();
    json_response(json!({ "object": "list", "data": models }))
}

pub(super) async fn one(
    State(server): Shared,
    name: Result<Path<String>, axum::extract::rejection::PathRejection>,
) -> Result<Response, Refusal> {
    let named = name.ok().and_then(|Path(name)| server.models.listings().find(|model| model.name == name));
    let Some(model) = named else {
        let names: Vec<_> = server.models.listings().map(|model| model.name.as_str()).collect();
        let message = format!("the server has only {}", names.join(" and "));
        return Err(Refusal::new(StatusCode::NOT_FOUND, Some("model_not_found"), message));
    };
    Ok(json_response(describe(&server, model)))
}
