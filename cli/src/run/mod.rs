//! `run`: answers one prompt, or a file of them.

mod batch;
mod line;
mod prompt;
mod record;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::{Args, value_parser};
use record::Record;
use tokmill::{ContentPart, Finish, GenerateOptions, Message, Model, ModelBuilder, Reply};

use crate::{
    args::{Generation, Load},
    chat,
    prompt_cache::PromptCache,
    report::{self, say},
    show,
};

const NO_TEMPLATE: &str =
    "warning: the model has no chat template, so it continues the prompt as with --raw; see --chat-template";

#[derive(Args)]
#[command(group = clap::ArgGroup::new("prints_json").args(["json", "batch"]).multiple(true))]
pub struct Run {
    #[command(flatten)]
    load: Load,
    /// What to ask. Piped input, or else --prompt-file, goes before it
    #[arg(conflicts_with_all = ["prompt", "messages", "batch"])]
    question: Vec<String>,
    /// The whole prompt, with which standard input is not read
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Read this file in place of standard input
    #[arg(long, value_name = "FILE", alias = "file", conflicts_with = "prompt")]
    prompt_file: Option<PathBuf>,
    /// Show the model these PNG, JPEG or WebP files before the prompt; MODEL must come before this option
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["messages", "raw"])]
    image: Vec<PathBuf>,
    /// Answer a JSON list of messages in OpenAI's shape: a file, or the JSON itself
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "prompt_file", "raw"])]
    messages: Option<PathBuf>,
    /// Go on from the end of the last of --messages, which is the assistant's
    #[arg(long, requires = "messages")]
    continue_final_message: bool,
    /// Answer each line of a JSON Lines file, a string or an object with a prompt or messages, with a line of JSON
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "prompt_file", "messages", "image"])]
    batch: Option<PathBuf>,
    /// Lines of --batch that run at once [default: 4, or 8 on cpu]
    #[arg(long, value_name = "N", requires = "batch", value_parser = value_parser!(u16).range(1..=256))]
    #[arg(conflicts_with_all = ["question", "prompt", "prompt_file", "messages", "image"])]
    parallel: Option<u16>,
    /// Continue the prompt as it is, with no chat template
    #[arg(long, conflicts_with = "system")]
    raw: bool,
    /// Print one JSON object when the reply is complete, with counts of tokens and timings
    #[arg(long)]
    json: bool,
    /// With --json or --batch, give each token's log-probability, and that of the N likeliest in its place
    #[arg(long, value_name = "N", requires = "prints_json")]
    logprobs: Option<usize>,
    #[command(flatten)]
    generation: Generation,
    #[command(flatten)]
    cache: PromptCache,
}

/// A model, and how long it took to be ready.
struct Loaded {
    model: Model,
    load_time: Duration,
}

impl Loaded {
    async fn new(builder: ModelBuilder) -> Result<Self> {
        let start = Instant::now();
        let model = builder.load().await?;
        Ok(Self { model, load_time: start.elapsed() })
    }
}

pub async fn run(args: Run) -> Result<()> {
    args.cache.check()?;
    let mut options = args.generation.options()?.continue_final_message(args.continue_final_message);
    if let Some(top) = args.logprobs {
        options = options.logprobs(top);
    }
    let builder = args.generation.configure(args.load.builder())?;
    match &args.batch {
        Some(file) => batch::run(file, &args, builder, options).await,
        None => run_one(&args, builder, options).await,
    }
}

async fn run_one(args: &Run, builder: ModelBuilder, options: GenerateOptions) -> Result<()> {
    let messages = prompt::messages(args)?;
    let loaded = Loaded::new(builder).await?;
    let model = &loaded.model;
    let has_no_template = !args.raw && !model.has_chat_template() && is_one_text(&messages);
    if has_no_template {
        say(NO_TEMPLATE);
    }
    let mut save_to = args.cache.to_save();
    if let Some(path) = args.cache.to_restore() {
        // Only a chat shows the file's messages. The state outlives it, and the session shares that.
        let mut saved = model.chat().await?;
        saved.restore(path).await?;
        if chat::turns(saved.messages()) > 0 && save_to.take().is_some() {
            say(format_args!("warning: {} holds a conversation, so `run` leaves it as it is", path.display()));
        }
    }
    let mut session = model.session().await?;
    let mut reply = if args.raw || has_no_template {
        session.complete(messages[0].content(), &options)?
    } else {
        session.respond(&messages, &options)?
    };
    let shown = if args.json {
        print_whole(&mut reply, &loaded).await
    } else {
        show::stream(&mut reply, model, args.generation.sampling.max_tokens).await
    };
    let has_failed = reply.finish() == Some(Finish::Failed);
    drop(reply);
    // A reader that has gone, as with `| head`, is no reason to compute the prompt again.
    if !has_failed && let Some(path) = save_to {
        session.save(path).await?;
    }
    shown
}

fn is_one_text(messages: &[Message]) -> bool {
    matches!(messages, [only] if only.parts().iter().all(|part| matches!(part, ContentPart::Text(_))))
}

/// Generates the whole reply, and then prints it as one JSON object.
async fn print_whole(reply: &mut Reply<'_>, loaded: &Loaded) -> Result<()> {
    let mut record = Record::start();
    while reply.finish().is_none() {
        let event = reply.step().await?;
        record.add(event, reply.usage());
    }
    report::json(&record.into_json(reply.finish(), loaded))
}
