//! The tokmill command line. Results go to standard output, and everything else to standard error.

mod args;
mod batching;
mod bench;
mod cache;
mod chat;
mod drivers;
#[cfg(feature = "encoders")]
mod encode;
mod features;
mod help;
mod input;
mod inspect;
mod logger;
mod logits;
mod plan;
mod prompt_cache;
mod report;
mod run;
#[cfg(feature = "server")]
mod serve;
mod show;
mod statistics;
mod stopwatch;
mod text;
mod tune;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use args::Command;
#[cfg(not(feature = "encoders"))]
use features::encode;
#[cfg(not(feature = "server"))]
use features::serve;
use tokmill::Wait;

fn main() -> ExitCode {
    // SAFETY: no other thread has been started.
    unsafe { drivers::quieten() };
    let command = help::parse_arguments();
    logger::start();
    match run(command).wait() {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has all that it wants, as with `| head`.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            report::failure(&error);
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Run(args) => run::run(args).await?,
        Command::Chat(args) => chat::chat(args).await?,
        Command::Embed(args) => encode::embed(args).await?,
        Command::Rerank(args) => encode::rerank(args).await?,
        Command::Serve(args) => serve::serve(args).await?,
        Command::Pull(args) => cache::pull(args).await?,
        Command::List(args) => cache::list(&args)?,
        Command::Rm(args) => cache::remove(&args)?,
        Command::Devices => inspect::devices().await?,
        Command::Completions { shell } => help::print_completions(shell)?,
        Command::Inspect(args) => inspect::inspect(args).await?,
        Command::Plan(args) => plan::plan(args).await?,
        Command::Tune(args) => tune::tune(args).await?,
        Command::Bench(args) => bench::bench(args).await?,
        Command::Perplexity(args) => logits::perplexity(args).await?,
        Command::Logits(args) => logits::logits(args).await?,
        Command::Tokenize { model, no_special } => text::tokenize(&model, !no_special).await?,
        Command::Template { file } => text::template(&file)?,
    }
    Ok(io::stdout().flush()?)
}
