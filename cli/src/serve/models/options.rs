//! The options of `serve` that say which models it has, and how they are loaded.

use std::{
    num::NonZero,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use tokmill::{Backend, ModelBuilder, Task};

use crate::{
    args::{LoadOptions, Sampling, Speculation, Template, Vision, byte_size},
    batching::{DEFAULT_PARALLEL_ON_GPU, default_parallel},
    serve::body::BodyLimit,
};

/// An encoder's requests take turns a step at a time, so that one text need not wait for the end of a thousand.
const DEFAULT_PARALLEL_ENCODINGS: u16 = 4;
/// Several times what a token takes as JSON, since escapes lengthen text, and templates leave out past reasoning.
const BODY_BYTES_PER_TOKEN: usize = 32;
const LEAST_DEFAULT_MAX_BODY: usize = 4 << 20;
/// A camera's JPEG takes 5 to 15 MiB as base64, and a chat sends all its images again at each turn.
const IMAGE_BODY_BYTES: usize = 48 << 20;
/// Room for 2048 texts of 4 kB.
const DEFAULT_MAX_ENCODING_BODY: usize = 8 << 20;

#[derive(Args)]
pub struct ModelOptions {
    /// GGUF files, safetensors folders or hub names [default: every model in the hub cache]
    #[arg(value_name = "MODEL")]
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
    /// The most memory for all models with their KV caches, such as 20G; the one used longest ago makes room [default:
    /// 80% of what is free]
    #[arg(long, value_name = "SIZE", value_parser = byte_size, help_heading = "Models")]
    pub memory: Option<u64>,
    /// How long a request waits for room for its model, before the busy models in its way take no new requests
    #[arg(long, value_name = "SECONDS", default_value_t = 30, help_heading = "Models")]
    pub swap_after: u32,
    #[command(flatten, next_help_heading = "Defaults for requests")]
    pub sampling: Sampling,
}

impl ModelOptions {
    /// Whether no model is named, so that those in the hub cache are served.
    pub fn offers_cache(&self) -> bool {
        self.models.is_empty() && self.embedder.is_none() && self.reranker.is_none()
    }

    /// For a server that may have several language models.
    pub fn refuse_files_of_one_model(&self) -> Result<()> {
        for (flag, file) in [
            ("--mmproj", &self.vision.mmproj),
            ("--draft-model", &self.speculation.draft_model),
            ("--prompt-cache", &self.prompt_cache),
        ] {
            ensure!(file.is_none(), "{flag} suits only one model, so name exactly one language model with it");
        }
        Ok(())
    }

    /// The options for loading are the language models', if the server has any.
    pub fn builder(&self, model: &Path, task: Task, has_generator: bool) -> Result<ModelBuilder> {
        if task == Task::Generate {
            let builder = self.speculation.configure(self.vision.configure(self.load.builder_of(model))?);
            return self.template.configure(builder.room_for_replies(self.parallel_or(DEFAULT_PARALLEL_ON_GPU)));
        }
        let builder = if has_generator { self.load.plain_builder_of(model) } else { self.load.builder_of(model) };
        let context = if task == Task::Embed { self.embedder_context } else { self.reranker_context };
        Ok(match context {
            Some(tokens) => builder.context(tokens),
            None => builder,
        })
    }

    pub fn parallel_replies(&self, backend: Backend) -> usize {
        self.parallel_or(default_parallel(backend))
    }

    pub fn parallel_encodings(&self) -> usize {
        self.parallel_or(DEFAULT_PARALLEL_ENCODINGS)
    }

    /// No more than any model's queue has places for, once it is loaded.
    pub fn most_waiting_for_load(&self) -> usize {
        self.parallel_or(DEFAULT_PARALLEL_ON_GPU.min(DEFAULT_PARALLEL_ENCODINGS)) + usize::from(self.queue)
    }

    pub fn body_limit(&self, task: Task, context: usize, takes_images: bool) -> BodyLimit {
        match (self.max_body, task) {
            (Some(bytes), _) => BodyLimit::without_images(bytes.get()),
            (None, Task::Generate) => BodyLimit {
                bytes: (context * BODY_BYTES_PER_TOKEN).max(LEAST_DEFAULT_MAX_BODY),
                image_bytes: if takes_images { IMAGE_BODY_BYTES } else { 0 },
            },
            (None, _) => BodyLimit::without_images(DEFAULT_MAX_ENCODING_BODY),
        }
    }

    fn parallel_or(&self, default: u16) -> usize {
        self.parallel.unwrap_or(default).into()
    }
}
