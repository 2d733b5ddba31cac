//! Prints a reply. Its answer and its tool calls are the result, and its reasoning goes to standard error.

use std::{
    io::{self, IsTerminal, Write},
    time::Instant,
};

use anyhow::Result;
use serde_json::{Value, json};
use tokmill::{
    Event, Finish, Model, Reply,
    unstable::json::{self, Case},
};

use crate::report::{self, say};

pub async fn whole(reply: &mut Reply<'_>, model: &Model) -> Result<()> {
    let (text, usage) = (reply.text().await?, reply.usage());
    report::json(&json!({
        "text": text,
        "reasoning": reply.message().reasoning(),
        "tool_calls": reply.message().tool_calls().iter().map(json::tool_call).collect::<Value>(),
        "logprobs": reply.logprobs().iter().map(|entry| json::logprob(entry, Case::Snake)).collect::<Value>(),
        "finish_reason": reply.finish().map(json::finish_reason),
        "prompt_tokens": usage.prompt,
        "generated_tokens": usage.generated,
        "drafted": usage.drafted,
        "accepted": usage.accepted,
        "backend": model.backend().to_string(),
    }))
}

pub async fn stream(reply: &mut Reply<'_>, model: &Model) -> Result<()> {
    let (mut first, mut is_thinking, mut is_in_line) = (None, false, false);
    loop {
        let event = reply.next_event().await?;
        first.get_or_insert_with(|| (Instant::now(), reply.usage().generated));
        let was_thinking = std::mem::replace(&mut is_thinking, matches!(event, Some(Event::Reasoning(_))));
        if was_thinking != is_thinking {
            say(if is_thinking { "[thinking]" } else { "\n[done thinking]" });
        }
        match event {
            Some(Event::Reasoning(piece)) => _ = print(io::stderr(), piece),
            Some(Event::Text(piece)) => print(io::stdout(), piece).map(|()| is_in_line = true)?,
            Some(Event::ToolCall(call)) => {
                let start = if std::mem::take(&mut is_in_line) { "\n" } else { "" };
                print(io::stdout(), format!("{start}{}\n", json::tool_call(&call)))?;
            }
            Some(_) => {}
            None => break,
        }
    }
    if is_in_line || reply.message().tool_calls().is_empty() {
        writeln!(io::stdout())?;
    }
    let (usage, context) = (reply.usage(), model.context());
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

/// A model's text must not drive the terminal.
fn print(mut out: impl Write + IsTerminal, mut piece: String) -> io::Result<()> {
    if out.is_terminal() {
        piece.retain(|character| !character.is_control() || matches!(character, '\n' | '\t'));
    }
    out.write_all(piece.as_bytes())?;
    out.flush()
}
