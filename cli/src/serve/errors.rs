//! Failures, as a client is told of them.

use std::fmt::Display;

use axum::{
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use serde_json::Value;
use tokmill::ErrorKind;
use tokmill_protocols::Endpoint;

use super::paths::without_folders;

/// The same request may succeed once others have ended.
const WORTH_RETRYING: [StatusCode; 2] = [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE];

#[derive(Clone, Debug)]
pub struct Refusal {
    status: StatusCode,
    code: Option<String>,
    /// It may name the server's folders, which only the log keeps.
    message: String,
    parameter: Option<String>,
}

impl Refusal {
    pub fn new(status: StatusCode, code: Option<&str>, message: impl Display) -> Self {
        Self { status, code: code.map(String::from), message: message.to_string(), parameter: None }
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, None, cause)
    }

    /// The error in the dialect of `endpoint`, for a response or for the last event of a stream.
    pub fn body(&self, endpoint: Endpoint) -> Value {
        let message = without_folders(&self.message);
        endpoint.error_body(self.status.as_u16(), self.code(), &message, self.parameter.as_deref())
    }

    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    /// The whole message, if the fault is the server's. Any other may quote the request, so it stays out of the log.
    pub fn cause_for_log(&self) -> Option<&str> {
        self.status.is_server_error().then_some(&self.message)
    }
}

impl From<tokmill_protocols::Error> for Refusal {
    fn from(error: tokmill_protocols::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::Template | ErrorKind::Unsupported => StatusCode::BAD_REQUEST,
            ErrorKind::OutOfMemory => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { parameter: error.parameter().map(String::from), ..Self::new(status, error.code(), &error) }
    }
}

impl From<tokmill::Error> for Refusal {
    fn from(error: tokmill::Error) -> Self {
        tokmill_protocols::Error::from(error).into()
    }
}

/// The response has no body until [`write_refusals`] gives it one.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if WORTH_RETRYING.contains(&self.status) {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response.extensions_mut().insert(self);
        response
    }
}

/// A layer that writes each refusal in the dialect of its request, so that whatever refuses need not know that.
pub async fn write_refusals(request: Request, next: Next) -> Response {
    let dialect = if request.uri().path().starts_with("/v1/messages") { Endpoint::Messages } else { Endpoint::Chat };
    let mut response = next.run(request).await;
    if let Some(refusal) = response.extensions().get::<Refusal>() {
        *response.body_mut() = refusal.body(dialect).to_string().into();
    }
    response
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
        assert_eq!(refusal.body(Endpoint::Chat)["error"]["code"], "out_of_memory");
        let response = refusal.into_response();
        assert_eq!(response.status(), StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(response.headers()[header::RETRY_AFTER], "1");
    }
}
