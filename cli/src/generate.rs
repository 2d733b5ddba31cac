//! `run` and `chat`.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Result, ensure};
use clap::Args;
use rustyline::{DefaultEditor, error::ReadlineError};
use tokmill::{
    Cancel, ErrorKind, GenerateOptions, Message,
    unstable::json::{self, Case, set},
};

use crate::{
    args::{Generation, Load},
    input,
    report::say,
    show,
};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    load: Load,
    /// The prompt [default: standard input]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Read the prompt from a file
    #[arg(long, value_name = "FILE", alias = "file", conflicts_with = "prompt")]
    prompt_file: Option<PathBuf>,
    /// Answer a JSON list of messages in OpenAI's shape: a file, or the JSON itself
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "prompt_file", "raw"])]
    messages: Option<PathBuf>,
    /// Continue the prompt as it is, with no chat template
    #[arg(long, conflicts_with = "system")]
    raw: bool,
    /// Print one JSON object when the reply is complete
    #[arg(long)]
    json: bool,
    /// With --json, give each token's log-probability, and that of the N likeliest in its place
    #[arg(long, value_name = "N", requires = "json")]
    logprobs: Option<usize>,
    #[command(flatten)]
    generation: Generation,
}

#[derive(Args)]
pub struct Chat {
    #[command(flatten)]
    load: Load,
    #[command(flatten)]
    generation: Generation,
}

pub async fn run(args: Run) -> Result<()> {
    let options = set(args.generation.options()?, args.logprobs, GenerateOptions::logprobs);
    let mut messages = Vec::from_iter(args.generation.system.as_ref().map(Message::system));
    match &args.messages {
        Some(file) => messages.extend(json::messages(&input::json(file)?, Case::Snake)?),
        None => messages.push(Message::user(prompt(&args)?)),
    }
    let model = args.generation.speculation.configure(args.load.builder()).load().await?;
    let has_no_template = !args.raw && !model.has_chat_template() && messages.len() == 1;
    if has_no_template {
        say("warning: the model has no chat template, so it continues the prompt as with --raw");
    }
    let mut session = model.session().await?;
    let mut reply = match args.raw || has_no_template {
        true => session.complete(messages[0].content(), &options)?,
        false => session.respond(&messages, &options)?,
    };
    if args.json { show::whole(&mut reply, &model).await } else { show::stream(&mut reply, &model).await }
}

fn prompt(args: &Run) -> Result<String> {
    if let Some(prompt) = &args.prompt {
        return Ok(prompt.clone());
    }
    let is_given = args.prompt_file.is_some() || !io::stdin().is_terminal();
    ensure!(is_given, "give a prompt with --prompt, --prompt-file or a pipe, or use `tokmill chat`");
    // The last line's end belongs to the file, not to the prompt.
    let text = input::text(args.prompt_file.as_deref())?;
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}

pub async fn chat(args: Chat) -> Result<()> {
    let options = args.generation.options()?;
    let model = args.generation.speculation.configure(args.load.builder()).load().await?;
    ensure!(model.has_chat_template(), "the model has no chat template; use `tokmill run --raw`");
    let mut chat = set(model.chat().await?, &args.generation.system, tokmill::Chat::with_system);
    say(format_args!(
        "{} on {}. Ctrl-C stops a reply, /clear starts again, Ctrl-D leaves.",
        model.backend(),
        model.device()
    ));

    let current = Arc::new(Mutex::new(Cancel::new()));
    let interrupted = current.clone();
    ctrlc::set_handler(move || interrupted.lock().unwrap_or_else(PoisonError::into_inner).cancel())?;
    let (mut editor, mut unsent) = (DefaultEditor::new()?, Vec::new());
    loop {
        // After a reply that calls tools, the user gives a line for the result of each.
        let calls = chat.messages().last().map_or(&[][..], Message::tool_calls);
        let (call, call_count) = (calls.get(unsent.len()).cloned(), calls.len());
        let asking = call.as_ref().map_or("> ".into(), |call| format!("result of {}> ", call.name));
        let line = match editor.readline(if io::stdin().is_terminal() { asking.as_str() } else { "" }) {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            line => line?,
        };
        editor.add_history_entry(&line)?;
        match line.trim() {
            "" => {}
            "/exit" | "/quit" => return Ok(()),
            "/clear" => {
                chat.clear();
                unsent.clear();
            }
            text => unsent.push(call.map_or_else(|| Message::user(text), |call| Message::tool(call.id, text))),
        }
        if unsent.len() < call_count.max(1) {
            continue;
        }
        let cancel = Cancel::new();
        *current.lock().unwrap_or_else(PoisonError::into_inner) = cancel.clone();
        match chat.send_messages(unsent.drain(..), &options.clone().cancel_on(&cancel)) {
            // The conversation is intact, and a shorter message may do.
            Err(error) if error.kind() == ErrorKind::InvalidInput && io::stdin().is_terminal() => {
                say(format_args!("error: {error}"));
            }
            reply => show::stream(&mut reply?, &model).await?,
        }
    }
}
