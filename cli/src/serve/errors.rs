//! Failures, in OpenAI's shape.

use std::fmt::Display;

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use tokmill::ErrorKind;

/// These are sent with the request's body unread. The connection then ends, so the client must be told not to reuse it.
const BEFORE_THE_BODY: [StatusCode; 4] =
    [StatusCode::UNAUTHORIZED, StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED, StatusCode::REQUEST_TIMEOUT];

/// The same request may succeed once others have ended.
const WORTH_RETRYING: [StatusCode; 2] = [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE];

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

impl From<tokmill_protocols::Error> for Refusal {
    fn from(error: tokmill_protocols::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::Template | ErrorKind::Unsupported => StatusCode::BAD_REQUEST,
            ErrorKind::OutOfMemory => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let mut refusal = Self::new(status, error.code(), &error);
        refusal.body["error"]["param"] = error.parameter().into();
        refusal
    }
}

impl From<tokmill::Error> for Refusal {
    fn from(error: tokmill::Error) -> Self {
        tokmill_protocols::Error::from(error).into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, json_response(&self.body)).into_response();
        let headers = response.headers_mut();
        if WORTH_RETRYING.contains(&self.status) {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if BEFORE_THE_BODY.contains(&self.status) {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

pub fn json_response(body: impl ToString) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_memory_is_typed_and_may_be_retried() {
        let refusal = Refusal::from(tokmill::Error::new(ErrorKind::OutOfMemory, "the KV cache is full"));
        assert_eq!(refusal.body["error"]["code"], "out_of_memory");
        let response = refusal.into_response();
        assert_eq!(response.status(), StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(response.headers()[header::RETRY_AFTER], "1");
    }
}
