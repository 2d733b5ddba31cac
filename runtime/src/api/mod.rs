//! What a program uses: models and their loading, chats, sessions, batches and replies. It knows no wire format.

mod advice;
mod batch;
#[cfg(target_family = "wasm")]
pub mod browser;
mod builder;
mod chat;
mod count;
mod download;
mod dry_run;
#[cfg(feature = "encoders")]
mod encoders;
mod event;
mod files;
mod generation;
mod guides;
#[cfg(all(feature = "encoders", not(target_family = "wasm")))]
mod hosting;
mod inspect;
mod language;
mod load;
mod logits;
mod model;
mod options;
mod origin;
mod prefill;
mod prepare;
mod reply;
mod sampling;
mod saved;
mod session;
mod spans;
mod template;
mod tokenizer;
mod trim;
mod vision;

pub use batch::{Batch, ReplyId, Update};
pub use builder::ModelBuilder;
pub use chat::Chat;
pub use dry_run::DryRun;
#[cfg(feature = "encoders")]
pub use encoders::{EmbedOptions, Embedder, Embedding, Relevance, RerankOptions, Reranker};
pub use event::{Event, Finish, Logprob, Usage};
pub use files::{ModelFiles, RangeReader};
use generation::Generation;
#[cfg(all(feature = "encoders", not(target_family = "wasm")))]
pub use hosting::Footprint;
pub use inspect::{ModelInfo, TensorInfo};
use language::Language;
pub use logits::Logits;
pub use model::Model;
pub use options::GenerateOptions;
pub(crate) use origin::{Need, Origin};
pub use prepare::{PreparedReply, Prompt};
pub use reply::Reply;
pub use session::Session;
pub use template::render_template;
pub use tokenizer::Tokenizer;
