//! Wire formats for [`tokmill`], built on its public API alone. Nothing here does any I/O.
//!
//! A [`Request`] is read from the body that an [`Endpoint`] takes, and its [`Response`] is written in the same dialect.
//! [`json`] has the options, messages and events that the C library, the command line and the npm package pass as JSON.
//!
//! The feature `encoders` adds embeddings and reranking, and `image` reads the images of `data:` URLs. `server` adds
//! the endpoints that a browser does without.
//!
//! ```
//! # const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3/model.gguf");
//! use tokmill::{Cancel, GenerateOptions, Model, Wait};
//! use tokmill_protocols::{Endpoint, Request};
//!
//! let model = Model::builder(MODEL).load().wait()?;
//! let body = br#"{ "messages": [{ "role": "user", "content": "Hi" }], "max_tokens": 5 }"#;
//! let request = Request::parse(Endpoint::Chat, body, GenerateOptions::new())?;
//!
//! let (mut replies, mut response) = request.begin(&model, "my-model", 1, &Cancel::new())?;
//! let mut session = model.session().wait()?;
//! let mut reply = session.start(replies.remove(0))?;
//! let mut events = Vec::new();
//! while let Some(event) = reply.next_event().wait()? {
//!     events.push(event);
//! }
//! let objects = response.write(0, events, reply.usage(), reply.finish());
//! assert_eq!(objects[0]["object"], "chat.completion");
//! # Ok::<_, tokmill::Error>(())
//! ```

#[cfg(feature = "server")]
mod anthropic;
#[cfg(feature = "server")]
mod blocks;
mod endpoint;
mod error;
pub mod json;
pub mod openai;
mod parameters;
mod request;
#[cfg(feature = "encoders")]
pub mod rerank;
mod response;
mod scoring;
#[cfg(test)]
mod tests;
#[cfg(feature = "server")]
pub mod tokens;

pub use endpoint::Endpoint;
pub use error::{Error, Result};
pub use request::{Request, model_name};
pub use response::Response;
