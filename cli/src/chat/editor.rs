//! The line editor, and the history of entries that it keeps from one chat to the next.

use std::{
    env, fs,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustyline::{Behavior, Cmd, Config, DefaultEditor, KeyCode, KeyEvent, Modifiers, error::ReadlineError};

use super::entry::Draft;
use crate::report::say;

const HISTORY_ENTRIES: usize = 1000;
const CONTINUATION_PROMPT: &str = ". ";
const BYTE_ORDER_MARK: char = '\u{feff}';

pub struct Editor {
    lines: DefaultEditor,
    /// Whether a person types the input. A pipe gets no prompts, and leaves no history.
    is_typed: bool,
    history_file: Option<PathBuf>,
}

impl Editor {
    pub fn open() -> Result<Self> {
        let is_typed = io::stdin().is_terminal();
        // Where the replies go to a file, what is typed must still show on the terminal.
        let behavior = if is_typed && !io::stdout().is_terminal() { Behavior::PreferTerm } else { Behavior::Stdio };
        let config = Config::builder().behavior(behavior).max_history_size(HISTORY_ENTRIES)?.history_ignore_space(true);
        let mut lines = DefaultEditor::with_config(config.build())?;
        // Only some terminals tell Shift-Enter from Enter, and Windows Terminal keeps Alt-Enter for itself.
        for modifier in [Modifiers::ALT, Modifiers::SHIFT] {
            lines.bind_sequence(KeyEvent(KeyCode::Enter, modifier), Cmd::Newline);
        }
        let mut editor = Self { lines, is_typed, history_file: history_file().filter(|_| is_typed) };
        editor.use_history_file(|lines, path| {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            if path.exists() { lines.load_history(path) } else { Ok(()) }
        });
        Ok(editor)
    }

    /// Reads lines until they make a whole entry. It is empty after Ctrl-C, and `None` at the end of the input.
    pub fn read_entry(&mut self, first_prompt: &str) -> Result<Option<String>> {
        let mut draft = Draft::new(self.is_typed);
        loop {
            let prompt = if draft.is_empty() { first_prompt } else { CONTINUATION_PROMPT };
            let line = match self.lines.readline(if self.is_typed { prompt } else { "" }) {
                Ok(line) => line,
                Err(ReadlineError::Interrupted) => return Ok(Some(String::new())),
                Err(ReadlineError::Eof) if draft.is_empty() => return Ok(None),
                Err(ReadlineError::Eof) => break,
                Err(ReadlineError::Io(cause)) => return Err(cause).context("standard input"),
                Err(error) => return Err(error.into()),
            };
            // A file that a Windows editor has saved may start with one.
            let is_whole = draft.push(line.trim_start_matches(BYTE_ORDER_MARK));
            if is_whole {
                break;
            }
        }
        let entry = draft.into_text();
        self.lines.add_history_entry(&entry)?;
        // Each entry is added at once, so a crash loses none, and chats that run side by side keep each other's.
        self.use_history_file(|lines, path| lines.append_history(path));
        Ok(Some(entry))
    }

    /// After a failure, the chat goes on without the file.
    fn use_history_file(&mut self, action: impl FnOnce(&mut DefaultEditor, &Path) -> rustyline::Result<()>) {
        let Some(path) = &self.history_file else { return };
        if let Err(error) = action(&mut self.lines, path) {
            say(format_args!("warning: cannot keep the history in {}: {error}", path.display()));
            self.history_file = None;
        }
    }
}

/// `TOKMILL_HISTORY` names the file, or if it is empty asks for none.
fn history_file() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if env::var_os("TOKMILL_HISTORY").is_some() {
        return variable("TOKMILL_HISTORY");
    }
    let folder = if cfg!(windows) {
        variable("LOCALAPPDATA")
    } else {
        variable("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state")))
    };
    Some(folder?.join("tokmill").join("history"))
}
