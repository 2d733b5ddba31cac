//! Requests and responses in the shapes of OpenAI's API, for the server and for the browser.

#[cfg(feature = "encoders")]
mod embeddings;
mod request;
mod response;

#[cfg(feature = "encoders")]
pub use embeddings::EmbeddingRequest;
pub use request::{Endpoint, Request};
pub use response::Response;
use tokmill::ErrorKind;
#[cfg(feature = "encoders")]
pub(crate) use {embeddings::MAX_INPUTS, request::refuse_unsupported};

use crate::Error;

/// OpenAI's `code` for an error, if it has one.
pub fn error_code(error: &Error) -> Option<&'static str> {
    if error.is_context_full() {
        Some("context_length_exceeded")
    } else if error.kind() == ErrorKind::Unsupported {
        Some("unsupported_parameter")
    } else if error.kind() == ErrorKind::OutOfMemory {
        Some("out_of_memory")
    } else {
        None
    }
}
