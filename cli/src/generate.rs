//! `run` and `chat`.

use std::{
    io::{self, IsTerminal},
    mem,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use clap::Args;
use tokmill::{ContentPart, ErrorKind, Finish, GenerateOptions, Image, Message, Model, ToolCall};
use tokmill_protocols::json::{self, Case};

use crate::{
    args::{Generation, Load},
    console::Console,
    input,
    prompt_cache::PromptCache,
    report::{self, say},
    show,
};

const IMAGE_COMMAND: &str = "/image";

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
    /// Show the model these PNG, JPEG or WebP files before the prompt; MODEL must come before this option
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["messages", "raw"])]
    image: Vec<PathBuf>,
    /// Answer a JSON list of messages in OpenAI's shape: a file, or the JSON itself
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "prompt_file", "raw"])]
    messages: Option<PathBuf>,
    /// Go on from the end of the last of --messages, which is the assistant's
    #[arg(long, requires = "messages")]
    continue_final_message: bool,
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
    #[command(flatten)]
    cache: PromptCache,
}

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

pub async fn run(args: Run) -> Result<()> {
    args.cache.check()?;
    let mut options = args.generation.options()?.continue_final_message(args.continue_final_message);
    if let Some(top) = args.logprobs {
        options = options.logprobs(top);
    }
    let mut messages = Vec::from_iter(args.generation.system.as_ref().map(Message::system));
    match &args.messages {
        Some(file) => messages.extend(json::messages(&input::json(file)?, Case::Snake)?),
        None => {
            let images = args.image.iter().map(Image::open).collect::<Result<Vec<_>, _>>()?;
            messages.push(Message::user(prompt(&args)?).with_images(images));
        }
    }
    let model = args.generation.configure(args.load.builder())?.load().await?;
    let has_no_template = !args.raw && !model.has_chat_template() && is_one_text(&messages);
    if has_no_template {
        say("warning: the model has no chat template, so it continues the prompt as with --raw; see --chat-template");
    }
    let mut save_to = args.cache.to_save();
    if let Some(path) = args.cache.to_restore() {
        // Only a chat shows the file's messages. The state outlives it, and the session shares that.
        let mut saved = model.chat().await?;
        saved.restore(path).await?;
        if turns(&saved) > 0 && save_to.take().is_some() {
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
        show::whole(&mut reply, &model).await
    } else {
        show::stream(&mut reply, &model, args.generation.sampling.max_tokens).await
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
    let saved_turns = turns(&chat);
    if !args.resume {
        chat = chat.with_messages([]);
    }
    if let Some(system) = &args.generation.system {
        chat = chat.with_system(system);
    }
    let sets_saved_turns_aside = saved_turns > 0 && !args.resume;
    if args.resume {
        say(format_args!("Going on after {saved_turns} saved turns."));
    } else if sets_saved_turns_aside && args.cache.to_save().is_some() {
        say("warning: a new conversation will replace the one in the prompt cache; --resume goes on with that one");
    }
    let console = Console::open(args.cache.to_save().is_some())?;
    let image_help = if model.takes_images() { " /image FILE shows a picture," } else { "" };
    say(format_args!(
        "{} on {}. Ctrl-C stops a reply,{image_help} /clear starts again, Ctrl-D leaves.",
        model.backend(),
        model.device()
    ));

    let outcome = converse(&mut chat, &model, &options, args.generation.sampling.max_tokens, &console).await;
    // Whoever leaves at the warning loses nothing.
    let keeps_saved_turns = sets_saved_turns_aside && turns(&chat) == 0;
    let saved = match args.cache.to_save() {
        Some(path) if !keeps_saved_turns => save(&mut chat, path, options, &console).await,
        _ => Ok(()),
    };
    saved.and(outcome)?;
    ensure!(!console.is_terminated(), "a signal ended the chat");
    Ok(())
}

fn turns(chat: &tokmill::Chat) -> usize {
    chat.messages().iter().filter(|message| message.role() == "user").count()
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

/// Answers messages until the user leaves.
async fn converse(
    chat: &mut tokmill::Chat,
    model: &Model,
    options: &GenerateOptions,
    max_tokens: Option<usize>,
    console: &Console,
) -> Result<()> {
    while let Some(messages) = read_turn(console, chat, model)? {
        let options = options.clone().cancel_on(&console.next_work());
        match chat.send_messages(messages, &options) {
            // Ctrl-C came while the vision tower loaded.
            Err(error) if error.kind() == ErrorKind::Cancelled => say("[stopped]"),
            // The conversation is intact. A shorter message may do, or a second try at fetching the vision tower.
            Err(error) if io::stdin().is_terminal() => say(format_args!("error: {error}")),
            reply => show::stream(&mut reply?, model, max_tokens).await?,
        }
    }
    Ok(())
}

/// Reads the user's next message, or after a reply that calls tools a line with the result of each call.
///
/// It carries out commands on the way, and gives `None` when the user leaves.
fn read_turn(console: &Console, chat: &mut tokmill::Chat, model: &Model) -> Result<Option<Vec<Message>>> {
    let mut open_calls = chat.messages().last().map(|reply| reply.tool_calls().to_vec()).unwrap_or_default();
    let mut results = Vec::new();
    let mut images = Vec::new();
    loop {
        let call = open_calls.get(results.len());
        let Some(line) = console.read_line(prompt_for(call))? else { return Ok(None) };
        match line.trim() {
            "" => {}
            "/exit" | "/quit" => return Ok(None),
            "/clear" => {
                chat.clear();
                open_calls.clear();
                results.clear();
                images.clear();
            }
            command if command.split_whitespace().next() == Some(IMAGE_COMMAND) => {
                match open_image(&command[IMAGE_COMMAND.len()..], model) {
                    Ok(image) => images.push(image),
                    Err(error) if io::stdin().is_terminal() => report::failure(&error),
                    Err(error) => return Err(error),
                }
            }
            text => {
                let images = mem::take(&mut images);
                let Some(call) = call else { return Ok(Some(vec![Message::user(text).with_images(images)])) };
                results.push(Message::tool(&call.id, text).with_images(images));
                if results.len() == open_calls.len() {
                    return Ok(Some(results));
                }
            }
        }
    }
}

fn open_image(argument: &str, model: &Model) -> Result<Image> {
    ensure!(model.takes_images(), "the model takes no images");
    // A terminal quotes the name of a file that is dropped on it.
    let path = argument.trim().trim_matches(['\'', '"']);
    ensure!(!path.is_empty(), "give the name of a file after {IMAGE_COMMAND}");
    let image = Image::open(path)?;
    say(format_args!("[an image of {} × {} goes with the next message]", image.width(), image.height()));
    Ok(image)
}

/// What asks for a message, or for the result of `call`.
fn prompt_for(call: Option<&ToolCall>) -> String {
    match call {
        _ if !io::stdin().is_terminal() => String::new(),
        Some(call) => format!("result of {}> ", call.name),
        None => "> ".into(),
    }
}
