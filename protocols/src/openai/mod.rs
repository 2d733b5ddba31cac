//! OpenAI's dialects: chat and text completions, responses, and embeddings.

pub(crate) mod chat;
mod completion;
#[cfg(feature = "encoders")]
mod embeddings;
pub(crate) mod options;
#[cfg(feature = "server")]
pub(crate) mod responses;
pub(crate) mod spellings;
#[cfg(feature = "server")]
pub(crate) mod text;
#[cfg(feature = "server")]
mod text_choice;
mod unused;

#[cfg(feature = "encoders")]
pub use embeddings::EmbeddingRequest;
#[cfg(feature = "encoders")]
pub(crate) use embeddings::MAX_INPUTS;
use serde_json::{Value, json};

pub(crate) fn error_body(status: u16, code: Option<&str>, message: &str, parameter: Option<&str>) -> Value {
    let kind = match status {
        429 => "rate_limit_error",
        500.. => "server_error",
        _ => "invalid_request_error",
    };
    json!({ "error": { "message": message, "type": kind, "param": parameter, "code": code } })
}
