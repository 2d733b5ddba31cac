//! Anthropic's `/v1/messages`.

mod messages;
mod request;
mod response;

pub(crate) use request::read;
use serde_json::{Value, json};

/// The body of a refusal with this HTTP status. `code` is OpenAI's for the same error.
pub(crate) fn error_body(status: u16, code: Option<&str>, message: &str) -> Value {
    let kind = match status {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        408 | 504 => "timeout_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        503 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    // This shape has no code, so clients know by these words that they should shorten the conversation.
    let opening = if code == Some("context_length_exceeded") { "prompt is too long: " } else { "" };
    json!({ "type": "error", "error": { "type": kind, "message": format!("{opening}{message}") }, "request_id": null })
}
