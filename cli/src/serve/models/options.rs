//! The options of `serve` that say which models it has, and how they are loaded.

use std::{num::NonZero, path::PathBuf};

use clap::{Args, value_parser};

use crate::args::{LoadOptions, Speculation, Template, Vision};

#[derive(Args)]
pub struct ModelOptions {
    /// GGUF files, safetensors folders or hub names: at most one each to generate, to embed and to rerank
    #[arg(value_name = "MODEL", required_unless_present_any = ["embedder", "reranker"])]
    pub models: Vec<PathBuf>,
    /// A model to embed with, whatever its files say that it is for
    #[arg(long, value_name = "MODEL")]
    pub embedder: Option<PathBuf>,
    /// A model to rerank with, whatever its files say that it is for
    #[arg(long, value_name = "MODEL")]
    pub reranker: Option<PathBuf>,
    /// The most tokens of a text to embed [default: the model's own limit]
    #[arg(long, value_name = "N")]
    pub embedder_context: Option<usize>,
    /// The most tokens of a query and a document together [default: the model's own limit]
    #[arg(long, value_name = "N")]
    pub reranker_context: Option<usize>,
    #[command(flatten)]
    pub load: LoadOptions,
    #[command(flatten)]
    pub speculation: Speculation,
    #[command(flatten)]
    pub template: Template,
    #[command(flatten)]
    pub vision: Vision,
    /// What responses call the model; repeat it for each further one [default: its hub name, or its file's name]
    #[arg(long, help_heading = "Models")]
    pub name: Vec<String>,
    /// Requests that each model runs at once; replies share the KV cache [default: 4, or 8 replies on cpu]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256), help_heading = "Models")]
    pub parallel: Option<u16>,
    /// Start with the state that `run` or `chat` has saved in this file, which is never written
    #[arg(long, value_name = "FILE", help_heading = "Models")]
    pub prompt_cache: Option<PathBuf>,
    /// Requests that may wait for each model; more get 429
    #[arg(long, value_name = "N", default_value_t = 64, help_heading = "Models")]
    pub queue: u16,
    /// The largest request body; a larger one gets 413 [default: 32 for each token of the context, at least 4 MiB,
    /// and 48 MiB more for images; 8 MiB to embed or rerank]
    #[arg(long, value_name = "BYTES", help_heading = "Models")]
    pub max_body: Option<NonZero<usize>>,
}

impl ModelOptions {
    pub fn parallel_or(&self, default: u16) -> usize {
        self.parallel.unwrap_or(default).into()
    }
}
