//! A portable LLM runtime. It runs GGUF and safetensors models on a GPU through CUDA, Metal or wgpu, or on the CPU.
//!
//! ```
//! # const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3/model.gguf");
//! use tokmill::{GenerateOptions, Model, Wait};
//!
//! // A file, a folder, or a hub name such as "HuggingFaceTB/SmolLM2-360M-Instruct".
//! let model = Model::builder(MODEL).load().wait()?;
//! let mut chat = model.chat().wait()?;
//! let mut reply = chat.send("Why is the sky blue?", &GenerateOptions::new().max_tokens(20))?;
//! while let Some(piece) = reply.next().wait()? {
//!     print!("{piece}");
//! }
//! # Ok::<_, tokmill::Error>(())
//! ```
//!
//! In async code, write `.await` for [`.wait()`](Wait). Any executor will do: the futures are `Send`, and their
//! work runs on other threads. Starting a reply is no future: it tokenizes, and compiles any grammar, at once.
//!
//! ```
//! # const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3/model.gguf");
//! # use tokmill::{GenerateOptions, Model};
//! async fn answer(model: &Model, question: &str) -> tokmill::Result<String> {
//!     let mut chat = model.chat().await?.with_system("Be brief.");
//!     chat.send(question, &GenerateOptions::new().max_tokens(20))?.text().await
//! }
//! # pollster::block_on(async { answer(&Model::builder(MODEL).load().await?, "Why?").await }).unwrap();
//! ```
//!
//! # Structured output
//!
//! A [JSON Schema](GenerateOptions::json_schema) or a [regex](GenerateOptions::regex) limits which tokens can be drawn.
//!
//! ```
//! # const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3/model.gguf");
//! # use tokmill::{GenerateOptions, Model, Wait};
//! # let mut chat = Model::builder(MODEL).load().wait()?.chat().wait()?;
//! let options = GenerateOptions::new().json_schema(r#"{ "type": "integer", "minimum": 1, "maximum": 5 }"#);
//! let stars = chat.send("Rate this from 1 to 5: The soup was cold.", &options)?.text().wait()?;
//! assert!(matches!(stars.parse(), Ok(1..=5)));
//! # Ok::<_, tokmill::Error>(())
//! ```
//!
//! # Tools
//!
//! ```
//! # const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3/model.gguf");
//! # use tokmill::{GenerateOptions, Message, Model, Tool, ToolChoice, Wait};
//! # let mut chat = Model::builder(MODEL).load().wait()?.chat().wait()?;
//! let parameters = r#"{ "properties": { "city": { "enum": ["Oslo", "Lima"] } }, "required": ["city"] }"#;
//! let options = GenerateOptions::new().max_tokens(99).tool(Tool::new("weather", "Today's weather", parameters)?);
//! chat.send("Do I need a coat in Oslo?", &options.clone().tool_choice(ToolChoice::Required))?.text().wait()?;
//!
//! let calls = chat.messages().last().map_or(&[][..], Message::tool_calls);
//! assert_eq!(calls[0].name, "weather");
//! let results: Vec<_> = calls.iter().map(|call| Message::tool(&call.id, "Sleet, 2 °C")).collect();
//! println!("{}", chat.send_messages(results, &options)?.text().wait()?);
//! # Ok::<_, tokmill::Error>(())
//! ```
//!
//! [`Reply::next_event`] streams reasoning, tool calls and log-probabilities beside the answer.
//!
//! # Tokens, logits, batches and other sources
//!
//! | To | Use |
//! | --- | --- |
//! | Tokenize and detokenize, with or without the weights | [`Tokenizer`] |
//! | Continue a list of tokens | [`Session::complete_tokens`] |
//! | See or count the tokens of a conversation | [`Model::prepare`] |
//! | Turn texts into vectors, or rank documents | [`Embedder`], [`Reranker`] |
//! | Score tokens | [`Logits`] |
//! | Generate many replies at once | [`Batch`] |
//! | Resume a long chat or system prompt at once | [`Chat::save`], [`Chat::restore`], [`Chat::prefill`] |
//! | Load from memory, or from a reader of your own | [`ModelBuilder::from_bytes`], [`ModelFiles`] |
//! | Learn about a model before it is downloaded | [`ModelBuilder::inspect`], [`ModelBuilder::dry_run`] |
//!
//! # Threads, progress and errors
//!
//! ```
//! # const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3/model.gguf");
//! use tokmill::{Cancel, ErrorKind, GenerateOptions, Model, Wait};
//!
//! let builder = Model::builder(MODEL).on_progress(|at| println!("{:?}: {} of {}", at.stage, at.done, at.total));
//! println!("It will take {} bytes", builder.estimate().wait()?.total());
//! let model = builder.load().wait()?;
//!
//! // Each chat has a history of its own, and all share the weights and the KV cache.
//! let mut chat = model.chat().wait()?;
//! let cancel = Cancel::new();
//! let options = GenerateOptions::new().cancel_on(&cancel);
//! let worker = std::thread::spawn(move || chat.send("Tell a long story.", &options)?.text().wait());
//! cancel.cancel();
//! println!("It got as far as {:?}", worker.join().unwrap()?);
//!
//! assert_eq!(Model::builder("./absent.gguf").load().wait().unwrap_err().kind(), ErrorKind::NotFound);
//! # Ok::<_, tokmill::Error>(())
//! ```
//!
//! [`Error::is_context_full`] tells a prompt that is too long from other bad input.
//!
//! Warnings go to the `log` crate. The features `cuda`, `encoders`, `grammar`, `hub`, `image` and `wgpu` are on by
//! default.

mod api;
mod backend;
mod blocks;
mod cancel;
mod checkpoint;
mod engine;
mod error;
mod families;
#[cfg(feature = "hub")]
mod hub;
mod image;
mod metadata;
mod plan;
mod progress;
mod repository;
mod scheduler;
mod sort;
mod source;
mod state;
#[cfg(test)]
mod tests;
mod text;
#[doc(hidden)]
pub mod unstable;
mod wait;
mod weights;

#[cfg(all(feature = "encoders", not(target_family = "wasm")))]
pub use api::Footprint;
#[cfg(target_family = "wasm")]
pub use api::browser;
pub use api::{
    Batch, Chat, DryRun, Event, Finish, GenerateOptions, Logits, Logprob, Model, ModelBuilder, ModelFiles, ModelInfo,
    PreparedReply, Prompt, RangeReader, Reply, ReplyId, Session, TensorInfo, Tokenizer, Update, Usage, render_template,
};
#[cfg(feature = "encoders")]
pub use api::{EmbedOptions, Embedder, Embedding, Relevance, RerankOptions, Reranker};
#[cfg(not(target_family = "wasm"))]
pub use backend::Split;
pub use backend::{Backend, DeviceInfo, devices};
pub use cancel::Cancel;
pub use engine::{Draft, MemoryEstimate};
pub use error::{Error, ErrorKind, Overflow, Result};
#[cfg(feature = "encoders")]
pub use families::Task;
#[cfg(feature = "hub")]
pub use hub::{CachedModel, cached_models, remove_cached};
pub use image::Image;
pub use plan::{KvCache, Optimization};
pub use progress::{Progress, Stage};
pub use text::{ContentPart, Message, ReasoningEffort, Tool, ToolCall, ToolChoice};
pub use wait::Wait;
pub use weights::Quantization;
/// The version of wgpu that tokmill is built on, from which an app that shares its device should take the types.
#[cfg(feature = "wgpu")]
pub use wgpu;
#[cfg(not(target_family = "wasm"))]
pub use {source::Watcher, state::Allowance};
