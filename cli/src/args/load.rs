//! The options of every command that loads a model.

use std::{
    num::NonZero,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;
use tokmill::ModelBuilder;

use super::choices::{Backend, KvCache, Optimization, Quantization};
use crate::report;

#[derive(Args)]
pub struct Load {
    /// A GGUF file, a safetensors folder, or a hub name such as owner/repo or owner/repo:Q4_K_M
    pub model: PathBuf,
    #[command(flatten)]
    pub options: LoadOptions,
}

#[derive(Args)]
pub struct LoadOptions {
    /// Where to run; only auto falls back
    #[arg(long, default_value = "auto")]
    backend: Backend,
    /// Run the last N layers on the GPU, counting the output matrix as one [default: with auto, as many as fit]
    #[arg(long, value_name = "N", alias = "n-gpu-layers")]
    gpu_layers: Option<usize>,
    /// Run the experts of a MoE model on the CPU
    #[arg(long, alias = "cpu-moe")]
    cpu_experts: bool,
    /// CPU threads [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// The most tokens of prompt and reply together, or of a text to embed or rank [default: what the model was trained for, as far as memory allows]
    #[arg(long, value_name = "N")]
    pub context: Option<usize>,
    /// The most memory for the KV caches and recurrent state of all sequences, such as 512M or 8G [default: by what is
    /// free]
    #[arg(long, value_name = "SIZE", value_parser = byte_size)]
    pub cache_memory: Option<u64>,
    /// Quantise float weights as they load
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    quantize: Option<Quantization>,
    /// How keys and values are stored
    #[arg(long, value_name = "TYPE", default_value = "f16", ignore_case = true)]
    kv_cache: KvCache,
    /// Switch optimisations off
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub disable: Vec<Optimization>,
}

/// K, M, G and T are powers of 1024.
pub fn byte_size(text: &str) -> Result<u64> {
    parse_size::Config::new().with_binary().parse_size(text).context("give a size such as 512M or 8G")
}

impl Load {
    pub fn builder(&self) -> ModelBuilder {
        self.options.builder_of(&self.model)
    }

    /// For commands that know how many tokens they will run.
    pub fn builder_for(&self, tokens: usize) -> ModelBuilder {
        self.builder().context(self.options.context.unwrap_or(tokens.max(1)))
    }
}

impl LoadOptions {
    /// A builder with only the back end and the threads, for a model that is loaded beside the main one.
    pub fn plain_builder_of(&self, model: &Path) -> ModelBuilder {
        let builder = report::builder(model).backend(self.backend.into());
        match self.threads {
            Some(threads) => builder.threads(threads),
            None => builder,
        }
    }

    pub fn builder_of(&self, model: &Path) -> ModelBuilder {
        let mut builder = self.plain_builder_of(model).kv_cache(self.kv_cache.into()).cpu_experts(self.cpu_experts);
        if let Some(layers) = self.gpu_layers {
            builder = builder.gpu_layers(layers);
        }
        if let Some(tokens) = self.context {
            builder = builder.context(tokens);
        }
        if let Some(bytes) = self.cache_memory {
            builder = builder.cache_memory(bytes);
        }
        if let Some(quantization) = self.quantize {
            builder = builder.quantize(quantization.into());
        }
        for &optimization in &self.disable {
            builder = builder.disable(optimization.into());
        }
        builder
    }
}
