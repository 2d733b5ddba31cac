//! Wire formats for [`tokmill`], built on its public API alone. Nothing here does any I/O.
//!
//! [`openai`] reads the requests of OpenAI's API and writes its responses. [`json`] has the options, messages and
//! events that the C library, the command line and the npm package pass as JSON.
//!
//! The feature `encoders` adds embeddings and reranking, and `image` reads the images of `data:` URLs.
//!
//! ```
//! # const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3/model.gguf");
//! use tokmill::{GenerateOptions, Model, Wait};
//! use tokmill_protocols::openai::{Endpoint, Request, Response};
//!
//! let model = Model::builder(MODEL).load().wait()?;
//! let body = br#"{ "messages": [{ "role": "user", "content": "Hi" }], "max_tokens": 5 }"#;
//! let request = Request::parse(Endpoint::Chat, body, GenerateOptions::new())?;
//!
//! let mut session = model.session().wait()?;
//! let mut reply = session.start(request.prepare(&model)?)?;
//! let mut events = Vec::new();
//! while let Some(event) = reply.next_event().wait()? {
//!     events.push(event);
//! }
//! let objects = Response::new(&request, "my-model", 1).write(events, reply.usage(), reply.finish());
//! assert_eq!(objects[0]["object"], "chat.completion");
//! # Ok::<_, tokmill::Error>(())
//! ```

mod error;
pub mod json;
pub mod openai;
#[cfg(feature = "encoders")]
pub mod rerank;
#[cfg(test)]
mod tests;

pub use error::{Error, Result};
