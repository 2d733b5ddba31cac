//! Answers the messages of a chat, and carries out its commands.

use std::{
    env,
    io::{self, IsTerminal},
    mem,
    path::PathBuf,
};

use anyhow::{Result, ensure};
use tokmill::{Chat, ContentPart, ErrorKind, GenerateOptions, Image, Message, Model, ToolCall};

use super::{
    console::Console,
    entry::{self, Entry},
    transcript, turns,
};
use crate::{
    features::IMAGE,
    input,
    report::{self, say},
    show,
};

/// What follows an entry.
pub enum Next {
    GoOn,
    /// These messages replace the chat's.
    GoOnWith(Vec<Message>),
    Leave,
}

pub struct Dialogue<'a> {
    model: &'a Model,
    console: &'a Console,
    options: &'a GenerateOptions,
    max_tokens: Option<usize>,
    unsent: Unsent,
}

/// What has been entered for the next turn.
#[derive(Default)]
struct Unsent {
    images: Vec<Image>,
    /// After a reply that calls tools, the turn is a result for each call.
    messages: Vec<Message>,
}

impl<'a> Dialogue<'a> {
    pub fn new(
        model: &'a Model,
        console: &'a Console,
        options: &'a GenerateOptions,
        max_tokens: Option<usize>,
    ) -> Self {
        Self { model, console, options, max_tokens, unsent: Unsent::default() }
    }

    /// Reads one entry, and acts on it.
    pub async fn take_entry(&mut self, chat: &mut Chat) -> Result<Next> {
        let prompt = match self.open_call(chat) {
            Some(call) => format!("result of {}> ", call.name),
            None => "> ".into(),
        };
        let Some(entered) = self.console.read_entry(prompt)? else { return Ok(Next::Leave) };
        let next = Entry::parse(&entered).and_then(|entry| self.carry_out(entry, chat)).or_else(go_on_if_typed)?;
        let is_turn_whole = !self.unsent.messages.is_empty() && self.open_call(chat).is_none();
        if is_turn_whole {
            return self.answer(chat).await;
        }
        Ok(next)
    }

    /// The call whose result comes next.
    fn open_call<'c>(&self, chat: &'c Chat) -> Option<&'c ToolCall> {
        chat.messages().last()?.tool_calls().get(self.unsent.messages.len())
    }

    async fn answer(&mut self, chat: &mut Chat) -> Result<Next> {
        let options = self.options.clone().cancel_on(&self.console.next_work());
        match chat.send_messages(mem::take(&mut self.unsent.messages), &options) {
            Ok(mut reply) => show::stream(&mut reply, self.model, self.max_tokens).await?,
            // Ctrl-C came while the vision tower loaded.
            Err(error) if error.kind() == ErrorKind::Cancelled => say("[stopped]"),
            // The conversation is intact. A shorter message may do, or a second try at fetching the vision tower.
            Err(error) => return go_on_if_typed(error.into()),
        }
        Ok(Next::GoOn)
    }

    fn carry_out(&mut self, entry: Entry, chat: &mut Chat) -> Result<Next> {
        match entry {
            Entry::Blank => {}
            Entry::Message(text) => self.add_message(text, chat),
            Entry::Help => say(entry::HELP),
            Entry::Exit => return Ok(Next::Leave),
            Entry::Clear => {
                chat.clear();
                self.unsent = Unsent::default();
            }
            Entry::ShowSystem => show_system(chat.messages()),
            Entry::SetSystem(text) => return Ok(Next::GoOnWith(with_system(chat.messages(), text))),
            Entry::Image(name) => self.add_image(name)?,
            Entry::Save(name) => {
                transcript::save(&path_of(name), chat.messages())?;
                say(format_args!("[saved {}]", count_turns(chat.messages())));
            }
            Entry::Load(name) => return self.load(name).map(Next::GoOnWith),
            Entry::Unknown { command, .. } if io::stdin().is_terminal() => say(format_args!(
                r#"warning: {command} is no command, so nothing was sent; see /help, or put the message between """"#
            )),
            // A script cannot try again, and its reader expects a reply to each message.
            Entry::Unknown { command, message } => {
                say(format_args!("warning: {command} is no command, so it goes to the model; see /help"));
                self.add_message(message, chat);
            }
        }
        Ok(Next::GoOn)
    }

    fn add_message(&mut self, text: &str, chat: &Chat) {
        let message = match self.open_call(chat) {
            Some(call) => Message::tool(&call.id, text),
            None => Message::user(text),
        };
        self.unsent.messages.push(message.with_images(mem::take(&mut self.unsent.images)));
    }

    fn add_image(&mut self, name: &str) -> Result<()> {
        IMAGE.require("/image")?;
        ensure!(self.model.takes_images(), "the model takes no images");
        let image = input::image(&path_of(name))?;
        say(format_args!("[an image of {} × {} goes with the next message]", image.width(), image.height()));
        self.unsent.images.push(image);
        Ok(())
    }

    fn load(&mut self, name: &str) -> Result<Vec<Message>> {
        let messages = transcript::load(&path_of(name))?;
        let has_images = messages.iter().flat_map(Message::parts).any(|part| matches!(part, ContentPart::Image(_)));
        ensure!(!has_images || self.model.takes_images(), "the conversation has images, but the model takes none");
        say(format_args!("[loaded {}]", count_turns(&messages)));
        self.unsent = Unsent::default();
        Ok(messages)
    }
}

/// A person can try again, but the later lines of a script rest on the one that failed.
fn go_on_if_typed(error: anyhow::Error) -> Result<Next> {
    if !io::stdin().is_terminal() {
        return Err(error);
    }
    report::failure(&error);
    Ok(Next::GoOn)
}

fn count_turns(messages: &[Message]) -> String {
    match turns(messages) {
        1 => "1 turn".into(),
        count => format!("{count} turns"),
    }
}

fn is_system(message: &&Message) -> bool {
    message.role() == "system"
}

fn show_system(messages: &[Message]) {
    let texts: Vec<_> = messages.iter().take_while(is_system).map(Message::content).collect();
    let shown = if texts.is_empty() { "[there is no system message]".into() } else { texts.join("\n") };
    // A closed standard error is no reason to end the chat.
    _ = show::print(io::stderr(), shown + "\n");
}

/// The turns stay. An empty text leaves no system message, so that a template's own applies.
fn with_system(messages: &[Message], text: &str) -> Vec<Message> {
    say(if text.is_empty() { "[the system message is removed]" } else { "[the system message is set]" });
    let system = (!text.is_empty()).then(|| Message::system(text));
    system.into_iter().chain(messages.iter().skip_while(is_system).cloned()).collect()
}

/// No shell has seen the name. A terminal quotes that of a file that is dropped on it, and people write `~/`.
fn path_of(name: &str) -> PathBuf {
    let path = PathBuf::from(name.trim_matches(['\'', '"']));
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}
