//! Prints a reply. Its answer and its tool calls are the result, and its reasoning goes to standard error.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use tokmill::{Event, Finish, Model, Reply, Usage};
use tokmill_protocols::json;

use crate::{report::say, stopwatch::Stopwatch};

/// Prints the reply as it is generated. A cut is reported unless it is at the user's own `max_tokens`.
pub async fn stream(reply: &mut Reply<'_>, model: &Model, max_tokens: Option<usize>) -> Result<()> {
    let mut printer = Printer::default();
    let mut stopwatch = Stopwatch::start();
    while reply.finish().is_none() {
        let event = reply.step().await?;
        stopwatch.note(reply.usage());
        if let Some(event) = event {
            printer.print(event)?;
        }
    }
    printer.set_thinking(false);
    if printer.is_in_line || reply.message().tool_calls().is_empty() {
        writeln!(io::stdout())?;
    }

    let Usage { prompt, cached, generated, .. } = reply.usage();
    let context = model.context();
    if reply.finish() == Some(Finish::Cancelled) {
        say("[stopped]");
    } else if reply.finish() == Some(Finish::Length) && prompt + generated == context {
        say(format_args!(
            "warning: the reply filled the context of {context} tokens; see --context and --cache-memory"
        ));
    } else if reply.finish() == Some(Finish::Length) && max_tokens.is_none() {
        say(format_args!("warning: the reply was cut off after {generated} tokens; allow more with --max-tokens"));
    }
    if let Some(rate) = stopwatch.decode().tokens_per_second()
        && io::stderr().is_terminal()
    {
        say(format_args!("[{} new prompt tokens, {generated} generated, {rate:.1} tok/s]", prompt - cached));
    }
    Ok(())
}

#[derive(Default)]
struct Printer {
    is_thinking: bool,
    /// Whether text has been printed since the last tool call, so that its line needs an end.
    is_in_line: bool,
}

impl Printer {
    fn print(&mut self, event: Event) -> io::Result<()> {
        self.set_thinking(matches!(event, Event::Reasoning(_)));
        match event {
            // A closed standard error is no reason to end the reply.
            Event::Reasoning(piece) => _ = print(io::stderr(), piece),
            Event::Text(piece) => {
                print(io::stdout(), piece)?;
                self.is_in_line = true;
            }
            Event::ToolCall(call) => {
                let line_end = if self.is_in_line { "\n" } else { "" };
                print(io::stdout(), format!("{line_end}{}\n", json::tool_call(&call)))?;
                self.is_in_line = false;
            }
            _ => {}
        }
        Ok(())
    }

    /// Marks where reasoning starts and where it ends.
    fn set_thinking(&mut self, is_thinking: bool) {
        if is_thinking != self.is_thinking {
            say(if is_thinking { "[thinking]" } else { "\n[done thinking]" });
        }
        self.is_thinking = is_thinking;
    }
}

/// Control characters are left out on a terminal, which a model's text or a document must not drive.
pub fn print(mut out: impl Write + IsTerminal, mut piece: String) -> io::Result<()> {
    if out.is_terminal() {
        piece.retain(|character| !character.is_control() || matches!(character, '\n' | '\t'));
    }
    out.write_all(piece.as_bytes())?;
    out.flush()
}
