//! `run` and `chat`.

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Instant,
};

use anyhow::{Result, bail, ensure};
use clap::Args;
use rustyline::{DefaultEditor, error::ReadlineError};
use serde_json::json;
use tokmill::{Cancel, ErrorKind, Finish, Message, Reply};

use crate::{
    args::{Generation, Load, set},
    input,
    report::{self, say},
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
    /// Continue the prompt as it is, with no chat template
    #[arg(long, conflicts_with = "system")]
    raw: bool,
    /// Print one JSON object when the reply is complete
    #[arg(long)]
    json: bool,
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
    let prompt = match args.prompt {
        Some(prompt) => prompt,
        None if args.prompt_file.is_none() && io::stdin().is_terminal() => {
            bail!("give a prompt with --prompt, --prompt-file or a pipe, or use `tokmill chat`")
        }
        None => {
            // The last line's end belongs to the file, not to the prompt.
            let text = input::text(args.prompt_file.as_deref())?;
            text.strip_suffix('\n').unwrap_or(&text).to_owned()
        }
    };
    let model = args.generation.configure(args.load.builder()).load().await?;
    let (mut session, options, system) = (model.session().await?, args.generation.options(), args.generation.system);
    let has_no_template = !args.raw && !model.has_chat_template() && system.is_none();
    if has_no_template {
        say("warning: the model has no chat template, so it continues the prompt as with --raw");
    }
    let mut reply = match args.raw || has_no_template {
        true => session.complete(&prompt, &options)?,
        false => {
            let messages: Vec<_> = system.map(Message::system).into_iter().chain([Message::user(prompt)]).collect();
            session.respond(&messages, &options)?
        }
    };
    if !args.json {
        return stream(&mut reply, model.context()).await;
    }
    let (text, usage) = (reply.text().await?, reply.usage());
    report::json(&json!({
        "text": text,
        "finish_reason": if reply.finish() == Some(Finish::Stop) { "stop" } else { "length" },
        "prompt_tokens": usage.prompt,
        "generated_tokens": usage.generated,
        "drafted": usage.drafted,
        "accepted": usage.accepted,
        "backend": model.backend().to_string(),
    }))
}

pub async fn chat(args: Chat) -> Result<()> {
    let model = args.generation.configure(args.load.builder()).load().await?;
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
    let mut editor = DefaultEditor::new()?;
    loop {
        let line = match editor.readline(if io::stdin().is_terminal() { "> " } else { "" }) {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            line => line?,
        };
        editor.add_history_entry(&line)?;
        match line.trim() {
            "" => {}
            "/exit" | "/quit" => return Ok(()),
            "/clear" => chat.clear(),
            text => {
                let cancel = Cancel::new();
                *current.lock().unwrap_or_else(PoisonError::into_inner) = cancel.clone();
                match chat.send(text, &args.generation.options().cancel_on(&cancel)) {
                    // The conversation is intact, and a shorter message may do.
                    Err(error) if error.kind() == ErrorKind::InvalidInput && io::stdin().is_terminal() => {
                        say(format_args!("error: {error}"));
                    }
                    reply => stream(&mut reply?, model.context()).await?,
                }
            }
        }
    }
}

async fn stream(reply: &mut Reply<'_>, context: usize) -> Result<()> {
    let (mut out, mut first) = (io::stdout(), None);
    let on_terminal = out.is_terminal();
    while let Some(mut piece) = reply.next().await? {
        first.get_or_insert_with(|| (Instant::now(), reply.usage().generated));
        // A model's text must not drive the terminal.
        piece.retain(|character| !on_terminal || !character.is_control() || matches!(character, '\n' | '\t'));
        out.write_all(piece.as_bytes())?;
        out.flush()?;
    }
    writeln!(out)?;
    let usage = reply.usage();
    if reply.finish() == Some(Finish::Cancelled) {
        say("[stopped]");
    } else if reply.finish() == Some(Finish::Length) && usage.prompt + usage.generated == context {
        say(format_args!("warning: the reply filled the context of {context} tokens; raise it with --context"));
    }
    if let Some((start, before)) = first.filter(|&(_, before)| usage.generated > before && io::stderr().is_terminal()) {
        let rate = (usage.generated - before) as f64 / start.elapsed().as_secs_f64();
        say(format_args!(
            "[{} new prompt tokens, {} generated, {rate:.1} tok/s]",
            usage.prompt - usage.cached,
            usage.generated
        ));
    }
    Ok(())
}
