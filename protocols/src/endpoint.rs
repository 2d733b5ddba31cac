//! The routes that generate, and how each frames its events and its errors.

use serde_json::Value;

use crate::openai;

/// What a request asks for, and in which dialect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Endpoint {
    /// `/v1/chat/completions`
    Chat,
    /// `/v1/completions`
    #[cfg(feature = "server")]
    Text,
}

impl Endpoint {
    /// The name of the server-sent event that carries `object`, if this dialect names its events.
    pub fn event_name(self, _object: &Value) -> Option<&str> {
        None
    }

    /// The data of the event that ends a stream, if this dialect has one that is not an object.
    pub fn last_line(self) -> Option<&'static str> {
        Some("[DONE]")
    }

    /// The body of a refusal with this HTTP status. `code` is one of [OpenAI's](crate::Error::code).
    pub fn error_body(self, status: u16, code: Option<&str>, message: &str, parameter: Option<&str>) -> Value {
        openai::error_body(status, code, message, parameter)
    }
}
