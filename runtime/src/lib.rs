//! A portable LLM runtime. It runs GGUF and safetensors models on a GPU through CUDA, Metal or wgpu, or on the CPU.
//!
//! ```
//! # const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3/model.gguf");
//! use tokmill::{GenerateOptions, Model};
//!
//! # pollster::block_on(async {
//! // A file, a folder, or a hub name such as "HuggingFaceTB/SmolLM2-360M-Instruct".
//! let model = Model::builder(MODEL).load().await?;
//! let mut chat = model.chat().await?;
//! let mut reply = chat.send("Why is the sky blue?", &GenerateOptions::new().max_tokens(20))?;
//! while let Some(piece) = reply.next().await? {
//!     print!("{piece}");
//! }
//! # Ok::<_, tokmill::Error>(())
//! # }).unwrap();
//! ```
//!
//! The futures need no particular executor. Natively they block while a step runs, so give them a thread that
//! may block, for example with `pollster::block_on`. Warnings go to the `log` crate.

mod backend;
mod chat;
mod checkpoint;
mod engine;
mod error;
#[cfg(feature = "hub")]
mod hub;
mod model;
mod models;
mod plan;
#[cfg(any(feature = "hub", target_family = "wasm"))]
mod repository;
mod session;
mod source;
#[cfg(test)]
mod tests;
mod text;
#[doc(hidden)]
pub mod unstable;
mod weights;

pub use backend::{Backend, DeviceInfo, devices};
pub use chat::{Cancel, Chat, Finish, GenerateOptions, Reply, Session, Usage};
pub use error::{Error, ErrorKind, Result};
pub use model::{Model, ModelBuilder, Progress, Stage};
pub use plan::{KvCache, Optimization};
pub use session::Draft;
pub use text::Message;
pub use weights::Quantization;
