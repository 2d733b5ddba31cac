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
    /// `/v1/responses`
    #[cfg(feature = "server")]
    Responses,
    /// Anthropic's `/v1/messages`
    #[cfg(feature = "server")]
    Messages,
}

impl Endpoint {
    /// The name of the server-sent event that carries `object`, if this dialect names its events.
    pub fn event_name(self, object: &Value) -> Option<&str> {
        object["type"].as_str().filter(|_| self.names_events())
    }

    /// The data of the event that ends a stream, if this dialect has one that is not an object.
    pub fn last_line(self) -> Option<&'static str> {
        (!self.names_events()).then_some("[DONE]")
    }

    /// The body of a refusal with this HTTP status. `code` is one of [OpenAI's](crate::Error::code).
    pub fn error_body(self, status: u16, code: Option<&str>, message: &str, parameter: Option<&str>) -> Value {
        match self {
            #[cfg(feature = "server")]
            Self::Messages => crate::anthropic::error_body(status, code, message),
            _ => openai::error_body(status, code, message, parameter),
        }
    }

    /// Whether each event of a stream has a type, by which a client also knows the last.
    fn names_events(self) -> bool {
        match self {
            #[cfg(feature = "server")]
            Self::Responses | Self::Messages => true,
            _ => false,
        }
    }
}
