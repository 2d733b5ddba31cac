//! `chat`: how it starts and ends.

mod console;
mod dialogue;
mod editor;
mod entry;
pub mod transcript;

use std::path::Path;

use self::console::Console;
use anyhow::{Result, ensure};
use clap::Args;
use dialogue::{Dialogue, Next};
use tokmill::{GenerateOptions, Message};

use crate::{
    args::{Generation, Load},
    prompt_cache::PromptCache,
    report::say,
};

#[derive(Args)]
pub struct Chat {
    #[command(flatten)]
    load: Load,
    #[command(flatten)]
    generation: Generation,
    #[command(flatten)]
    cache: PromptCache,
    /// Go on with the conversation that the prompt cache holds
    #[arg(long, requires = "prompt_cache")]
    resume: bool,
}

pub async fn chat(args: Chat) -> Result<()> {
    args.cache.check()?;
    let options = args.generation.options()?;
    let model = args.generation.configure(args.load.builder())?.load().await?;
    ensure!(
        model.has_chat_template(),
        "the model has no chat template; give one with --chat-template, or use `tokmill run --raw`"
    );
    if let Some(advice) = model.sampling_advice(&options) {
        say(format_args!("warning: {advice}"));
    }
    let mut chat = model.chat().await?;
    if let Some(path) = args.cache.to_restore() {
        chat.restore(path).await?;
    }
    let saved_turns = turns(chat.messages());
    if !args.resume {
        chat = chat.with_messages([]);
    }
    if let Some(system) = &args.generation.system {
        chat = chat.with_system(system);
    }
    let sets_saved_turns_aside = saved_turns > 0 && !args.resume;
    if args.resume {
        say(format_args!("Going on after {saved_turns} saved turn{}.", if saved_turns == 1 { "" } else { "s" }));
    } else if sets_saved_turns_aside && args.cache.to_save().is_some() {
        say("warning: a new conversation will replace the one in the prompt cache; --resume goes on with that one");
    }
    let console = Console::open(args.cache.to_save().is_some())?;
    say(format_args!(
        "{} on {}. /help lists the commands, Ctrl-C stops a reply, Ctrl-D leaves.",
        model.backend(),
        model.device()
    ));

    let max_tokens = args.generation.sampling.max_tokens;
    let mut dialogue = Dialogue::new(&model, &console, &options, max_tokens);
    let outcome = loop {
        match dialogue.take_entry(&mut chat).await {
            Ok(Next::GoOn) => {}
            Ok(Next::GoOnWith(history)) => chat = chat.with_messages(history),
            Ok(Next::Leave) => break Ok(()),
            Err(error) => break Err(error),
        }
    };
    // Whoever leaves at the warning loses nothing.
    let keeps_saved_turns = sets_saved_turns_aside && turns(chat.messages()) == 0;
    let saved = match args.cache.to_save() {
        Some(path) if !keeps_saved_turns => save(&mut chat, path, options, &console).await,
        _ => Ok(()),
    };
    saved.and(outcome)?;
    ensure!(!console.is_terminated(), "a signal ended the chat");
    Ok(())
}

pub fn turns(messages: &[Message]) -> usize {
    messages.iter().filter(|message| message.role() == "user").count()
}

/// Saves the state that the next turn will start from, which before the first turn is that of the system message.
///
/// The messages are worth keeping even if that state cannot be computed, or if there is no time for it.
async fn save(chat: &mut tokmill::Chat, path: &Path, options: GenerateOptions, console: &Console) -> Result<()> {
    if !console.is_terminated() {
        match chat.prefill(&options.cancel_on(&console.next_work())).await {
            // A full context is no fault, since the next turn will drop old ones.
            Err(error) if !error.is_context_full() => {
                say(format_args!("warning: the next turn cannot be computed ahead: {error}"));
            }
            _ => {}
        }
    }
    Ok(chat.save(path).await?)
}
