//! Embedders and rerankers: models that take each text whole, and give a vector or a score for it.

mod embedder;
mod framing;
mod load;
mod pipeline;
mod reranker;
mod settings;

pub use embedder::{EmbedOptions, Embedder, Embedding};
pub use reranker::{Relevance, RerankOptions, Reranker};
