//! Requests and responses in the shapes of OpenAI's API, for the server and for the browser.

mod request;
mod response;

pub use request::{Endpoint, Request};
pub use response::Response;

use crate::Error;

/// The parameter that `error` is about, and OpenAI's code for it.
pub fn classify(error: &Error) -> (Option<&str>, Option<&'static str>) {
    match error.subject.as_deref() {
        _ if error.is_context_full() => (None, Some("context_length_exceeded")),
        subject if error.kind() == crate::ErrorKind::Unsupported => (subject, Some("unsupported_parameter")),
        subject => (subject, None),
    }
}
