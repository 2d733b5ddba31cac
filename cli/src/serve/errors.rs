//! Failures, in OpenAI's shape.

use std::fmt::Display;

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use tokmill::{ErrorKind, unstable::openai};

/// These are sent with the request's body unread. The connection then ends, so the client must be told not to reuse it.
const BEFORE_THE_BODY: [StatusCode; 4] =
    [StatusCode::UNAUTHORIZED, StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED, StatusCode::REQUEST_TIMEOUT];

pub struct Refusal {
    status: StatusCode,
    pub body: Value,
}

impl Refusal {
    pub fn new(status: StatusCode, code: Option<&str>, message: impl Display) -> Self {
        let kind = match status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            _ if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        Self {
            status,
            body: json!({ "error": { "message": message.to_string(), "type": kind, "param": null, "code": code } }),
        }
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, None, cause)
    }
}

impl From<tokmill::Error> for Refusal {
    fn from(error: tokmill::Error) -> Self {
        let is_clients = matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Template | ErrorKind::Unsupported);
        let (status, (parameter, code)) = (
            if is_clients { StatusCode::BAD_REQUEST } else { StatusCode::INTERNAL_SERVER_ERROR },
            openai::classify(&error),
        );
        let mut refusal = Self::new(status, code, &error);
        refusal.body["error"]["param"] = parameter.into();
        refusal
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, json_response(&self.body)).into_response();
        let advice = match self.status {
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        if BEFORE_THE_BODY.contains(&self.status) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

pub fn json_response(body: &Value) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
