//! The commands, and the options that several of them share.

use std::{
    num::NonZero,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, ValueEnum, builder::BoolishValueParser};
use tokmill::{GenerateOptions, ModelBuilder, ToolChoice};
use tokmill_protocols::json;

use crate::{bench, encode, generate, input, inspect, logits, plan, report, serve, tune};

#[derive(Parser)]
#[command(name = "tokmill", version, about)]
pub enum Command {
    /// Answer one prompt
    Run(generate::Run),
    /// Chat in the terminal; Ctrl-C stops a reply and Ctrl-D leaves
    Chat(generate::Chat),
    /// Turn texts into vectors
    Embed(encode::Embed),
    /// Rank documents by their relevance to a query
    Rerank(encode::Rerank),
    /// Serve OpenAI's API over HTTP
    Serve(serve::Serve),
    /// List the back ends, and why any is unavailable
    Devices,
    /// Describe a model from its headers
    Inspect(inspect::Inspect),
    /// Measure prefill and decode speed
    Bench(bench::Bench),
    /// Measure how well a model predicts a text
    Perplexity(logits::Perplexity),
    /// Write the logits of a list of tokens to a .npy file
    Logits(logits::Logits),
    /// Print the token ids of standard input
    Tokenize {
        /// A GGUF file, a safetensors folder or a hub name
        model: PathBuf,
        /// Add no BOS or EOS token
        #[arg(long)]
        no_special: bool,
    },
    /// Render a chat template with a JSON object of variables from standard input
    Template {
        /// The Jinja template
        #[arg(long)]
        file: PathBuf,
    },
    /// List the dispatches of one step
    Plan(plan::Plan),
    /// Check and time every variant of a model's GPU kernels, and keep the fastest
    Tune(tune::Tune),
}

/// Declares the command line's spelling of one of the library's enums.
macro_rules! choices {
    ($name:ident { $($variant:ident = $spelling:literal),+ }) => {
        #[derive(Clone, Copy, PartialEq, ValueEnum)]
        pub enum $name {
            $(#[value(name = $spelling)] $variant),+
        }

        impl From<$name> for tokmill::$name {
            fn from(choice: $name) -> Self {
                match choice {
                    $($name::$variant => Self::$variant),+
                }
            }
        }
    };
}

choices!(Backend { Auto = "auto", Cuda = "cuda", Metal = "metal", Wgpu = "wgpu", Cpu = "cpu" });
choices!(Quantization { Q8_0 = "q8_0", Q4_0 = "q4_0" });
choices!(KvCache { F16 = "f16", Q8_0 = "q8_0", Q4_0 = "q4_0" });
choices!(Optimization { Merge = "merge", SwiGlu = "swiglu", F16 = "f16" });
choices!(ReasoningEffort {
    None = "none",
    Minimal = "minimal",
    Low = "low",
    Medium = "medium",
    High = "high",
    XHigh = "xhigh",
    Max = "max"
});
choices!(Draft { None = "none", Mtp = "mtp", Ngram = "ngram" });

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
    cache_memory: Option<u64>,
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
fn byte_size(text: &str) -> Result<u64> {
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

#[derive(Args)]
#[command(next_help_heading = "Generation")]
pub struct Generation {
    /// The system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub system: Option<String>,
    /// The most tokens in a reply [default: 32768, or with --context all that it has room for]
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<usize>,
    /// End a reply before this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// 0 takes the most likely token [default: the model's own, or else 0]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Keep this many of the most likely tokens; 0 keeps all
    #[arg(long, value_name = "K")]
    top_k: Option<u32>,
    /// Keep the most likely tokens that together have this probability
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Keep the tokens that have at least this share of the top probability
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    min_p: Option<f32>,
    /// Above 1, makes tokens that have occurred less likely
    #[arg(long, value_name = "X", alias = "repeat-penalty", allow_negative_numbers = true)]
    repetition_penalty: Option<f32>,
    /// Make sampling repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Make the answer JSON that follows this JSON Schema: a file, or the JSON itself
    #[arg(long, value_name = "FILE", alias = "json-schema")]
    schema: Option<PathBuf>,
    /// Make the whole answer match this regular expression
    #[arg(long, value_name = "PATTERN", conflicts_with = "schema", allow_hyphen_values = true)]
    regex: Option<String>,
    /// A JSON list of functions that the model may call: a file, or the JSON itself
    #[arg(long, value_name = "FILE")]
    tools: Option<PathBuf>,
    /// auto, none, required, or the name of the tool to call [default: auto]
    #[arg(long, value_name = "CHOICE", requires = "tools")]
    tool_choice: Option<String>,
    /// Whether a model that can reason before it answers does so [default: its template's choice]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    thinking: Option<bool>,
    /// How much the model reasons [default: its template's choice]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    reasoning_effort: Option<ReasoningEffort>,
    #[command(flatten)]
    template: Template,
    #[command(flatten)]
    speculation: Speculation,
    #[command(flatten)]
    vision: Vision,
}

/// The chat template, and what it is given beside the messages.
#[derive(Args)]
pub struct Template {
    /// A Jinja chat template to use in place of the model's: a file, or the template itself
    #[arg(long, value_name = "FILE", alias = "chat-template-file")]
    chat_template: Option<PathBuf>,
    /// A JSON object of further variables for the chat template: a file, or the JSON itself
    #[arg(long, value_name = "FILE", alias = "chat-template-kwargs")]
    template_variables: Option<PathBuf>,
}

impl Template {
    pub fn configure(&self, builder: ModelBuilder) -> Result<ModelBuilder> {
        Ok(match &self.chat_template {
            Some(argument) => builder.chat_template(input::template(argument)?),
            None => builder,
        })
    }

    pub fn apply(&self, options: GenerateOptions) -> Result<GenerateOptions> {
        let Some(argument) = &self.template_variables else { return Ok(options) };
        let variables = input::json(argument)?;
        ensure!(variables.is_object(), "--template-variables must be a JSON object");
        Ok(options.template_variables(variables))
    }
}

#[derive(Args)]
pub struct Speculation {
    /// Decode speculatively, with drafts from here [default: none]
    #[arg(long, value_name = "SOURCE")]
    draft: Option<Draft>,
    /// Drafts that a step verifies, from 1 to 3 [default: 2]
    #[arg(long, value_name = "N")]
    draft_tokens: Option<usize>,
    /// A second GGUF file with the MTP head; implies --draft mtp
    #[arg(long, value_name = "MODEL")]
    draft_model: Option<PathBuf>,
}

impl Speculation {
    pub fn configure(&self, mut builder: ModelBuilder) -> ModelBuilder {
        if let Some(name) = &self.draft_model {
            builder = builder.draft_model(name);
        }
        if let Some(draft) = self.draft {
            builder = builder.draft(draft.into());
        }
        if let Some(tokens) = self.draft_tokens {
            builder = builder.draft_tokens(tokens);
        }
        builder
    }
}

#[derive(Args)]
pub struct Vision {
    /// The GGUF file with the vision tower and its projector [default: the one beside the model]
    #[arg(long, value_name = "FILE", alias = "projector")]
    pub mmproj: Option<PathBuf>,
    /// The most tokens that an image takes; fewer are faster, and show less [default: the model's own]
    #[arg(long, value_name = "N", alias = "image-max-tokens")]
    max_image_tokens: Option<usize>,
}

impl Vision {
    pub fn configure(&self, mut builder: ModelBuilder) -> ModelBuilder {
        if let Some(name) = &self.mmproj {
            builder = builder.projector(name);
        }
        if let Some(tokens) = self.max_image_tokens {
            builder = builder.max_image_tokens(tokens);
        }
        builder
    }
}

impl Generation {
    pub fn configure(&self, builder: ModelBuilder) -> Result<ModelBuilder> {
        self.template.configure(self.speculation.configure(self.vision.configure(builder)))
    }

    pub fn options(&self) -> Result<GenerateOptions> {
        let mut options = self.sampling_options();
        if let Some(schema) = &self.schema {
            options = options.json_schema(input::json(schema)?);
        }
        if let Some(pattern) = &self.regex {
            options = options.regex(pattern);
        }
        if let Some(list) = &self.tools {
            for tool in json::tools(&input::json(list)?)? {
                options = options.tool(tool);
            }
        }
        if let Some(choice) = &self.tool_choice {
            options = options.tool_choice(tool_choice(choice));
        }
        if let Some(thinks) = self.thinking {
            options = options.thinking(thinks);
        }
        if let Some(effort) = self.reasoning_effort {
            options = options.reasoning_effort(effort.into());
        }
        self.template.apply(options)
    }

    /// How tokens are drawn, and where a reply ends.
    fn sampling_options(&self) -> GenerateOptions {
        let mut options = GenerateOptions::new();
        if let Some(temperature) = self.temperature {
            options = options.temperature(temperature);
        }
        if let Some(count) = self.top_k {
            options = options.top_k(count);
        }
        if let Some(probability) = self.top_p {
            options = options.top_p(probability);
        }
        if let Some(share) = self.min_p {
            options = options.min_p(share);
        }
        if let Some(penalty) = self.repetition_penalty {
            options = options.repetition_penalty(penalty);
        }
        if let Some(seed) = self.seed {
            options = options.seed(seed);
        }
        if let Some(tokens) = self.max_tokens {
            options = options.max_tokens(tokens);
        }
        for text in &self.stop {
            options = options.stop(text);
        }
        options
    }
}

fn tool_choice(argument: &str) -> ToolChoice {
    match argument {
        "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "required" => ToolChoice::Required,
        name => ToolChoice::Named(name.into()),
    }
}
