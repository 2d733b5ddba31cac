//! The syntax of what a user enters in a chat: a message or a command, on one line or on several.

use anyhow::{Result, bail, ensure};

/// Text between a pair of these may have several lines, keeps its spaces, and is never a command.
const QUOTES: &str = r#"""""#;
/// Qwen3 reads this in a message as a switch. Its opposite, `/no_think`, does not look like a command.
const THINK_SWITCH: &str = "/think";

pub const HELP: &str = r#"/system TEXT  Set the system message; without TEXT, show it
/image FILE   Show the model a picture with the next message
/save FILE    Write the conversation to a file, as JSON
/load FILE    Go on with the conversation in a file
/clear        Forget all but the system message
/help         Show this list
/exit         Leave, as Ctrl-D does

For several lines, put """ before and after them, end a line with \, or press Alt-Enter.
Ctrl-C stops a reply. Up and Ctrl-R bring back earlier entries."#;

pub enum Entry<'a> {
    Blank,
    Message(&'a str),
    Help,
    Exit,
    Clear,
    ShowSystem,
    SetSystem(&'a str),
    Image(&'a str),
    Save(&'a str),
    Load(&'a str),
    Unknown { command: &'a str, message: &'a str },
}

impl<'a> Entry<'a> {
    pub fn parse(entered: &'a str) -> Result<Self> {
        let Some((command, argument)) = split_command(entered) else {
            let text = unquote(entered.trim());
            return Ok(if text.trim().is_empty() { Self::Blank } else { Self::Message(text) });
        };
        let alone = |entry| {
            ensure!(argument.is_empty(), "{command} takes nothing after it");
            Ok(entry)
        };
        match command {
            "/help" | "/?" => Ok(Self::Help),
            "/exit" | "/quit" | "/bye" => alone(Self::Exit),
            "/clear" => alone(Self::Clear),
            "/system" if argument.is_empty() => Ok(Self::ShowSystem),
            "/system" => Ok(Self::SetSystem(unquote(argument))),
            "/image" | "/save" | "/load" if argument.is_empty() => bail!("give the name of a file after {command}"),
            "/image" => Ok(Self::Image(argument)),
            "/save" => Ok(Self::Save(argument)),
            "/load" => Ok(Self::Load(argument)),
            _ => Ok(Self::Unknown { command, message: entered.trim() }),
        }
    }
}

/// A command is a slash and a word, so a message may start with a path such as `/etc/hosts`.
fn split_command(entered: &str) -> Option<(&str, &str)> {
    let entered = entered.trim();
    let (command, argument) = entered.split_once(char::is_whitespace).unwrap_or((entered, ""));
    let name = command.strip_prefix('/')?;
    let is_word = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_command = (is_word || name == "?") && command != THINK_SWITCH;
    is_command.then_some((command, argument.trim_start()))
}

/// Takes off any quotes, with the line ends that set them apart. The end of the input may stand for the closing ones.
fn unquote(text: &str) -> &str {
    let Some(inner) = text.strip_prefix(QUOTES) else { return text };
    let inner = match inner.strip_suffix(QUOTES) {
        Some(closed) => closed,
        None if opens_quotes(text) => inner,
        None => return text,
    };
    let inner = inner.strip_prefix('\n').unwrap_or(inner);
    inner.strip_suffix('\n').unwrap_or(inner)
}

/// `"""Docstring""" is Python` opens none, since they close on their line.
fn opens_quotes(text: &str) -> bool {
    let first_line = text.lines().next().unwrap_or_default();
    first_line.strip_prefix(QUOTES).is_some_and(|rest| !rest.contains(QUOTES))
}

/// Gathers lines until they make a whole entry.
pub struct Draft {
    text: String,
    /// How often the quotes occur. Counting lets a quoted text hold pairs of its own, as Python's source does.
    quotes: usize,
    /// A script's lines are sent as they are, so a backslash continues only a typed one.
    is_typed: bool,
}

impl Draft {
    pub fn new(is_typed: bool) -> Self {
        Self { text: String::new(), quotes: 0, is_typed }
    }

    /// Adds a line, and says whether the entry is whole.
    pub fn push(&mut self, line: &str) -> bool {
        self.text += line;
        self.quotes += line.matches(QUOTES).count();
        let body = split_command(&self.text).map_or(self.text.trim_start(), |(_, argument)| argument);
        if opens_quotes(body) {
            if self.quotes.is_multiple_of(2) && line.trim_end().ends_with(QUOTES) {
                return true;
            }
        } else if self.is_typed && line.ends_with('\\') {
            self.text.pop();
        } else {
            return true;
        }
        self.text.push('\n');
        false
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn into_text(self) -> String {
        self.text
    }
}
