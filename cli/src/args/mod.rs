//! The commands, and the options that several of them share.

mod choices;
mod generation;
mod load;
mod sampling;

use std::path::PathBuf;

pub use choices::Optimization;
use clap::Parser;
pub use generation::Generation;
pub use load::Load;
pub use sampling::Sampling;
#[cfg(feature = "server")]
pub use {
    generation::{Speculation, Template, Vision},
    load::{LoadOptions, byte_size},
};

use crate::{bench, cache, chat, encode, inspect, logits, plan, run, serve, tune};

#[derive(Parser)]
#[command(name = "tokmill", version, about)]
pub enum Command {
    /// Answer a question, or a file of prompts
    Run(run::Run),
    /// Chat in the terminal
    Chat(chat::Chat),
    /// Turn texts into vectors
    Embed(encode::Embed),
    /// Rank documents by their relevance to a query
    Rerank(encode::Rerank),
    /// Serve OpenAI's and Anthropic's APIs over HTTP
    Serve(serve::Serve),
    /// Download models from the hub
    Pull(cache::Pull),
    /// List the models in the hub cache
    #[command(alias = "ls")]
    List(cache::List),
    /// Remove models from the hub cache
    Rm(cache::Remove),
    /// Print a script with which a shell completes commands and options
    Completions {
        /// The shell that will read the script
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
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
