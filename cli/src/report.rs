//! What the user sees besides a command's result: progress and failures.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    path::Path,
    sync::{Mutex, PoisonError},
};

use anyhow::Result;
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use tokmill::{Model, ModelBuilder, Progress, Stage};

/// Like `eprintln!`, but a closed standard error is no reason to panic.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Prints an error with its causes. The library's messages already hold theirs, which are not repeated.
pub fn failure(error: &anyhow::Error) {
    let mut line = String::from("error");
    for cause in error.chain() {
        line += &format!(": {cause}");
        if cause.is::<tokmill::Error>() || cause.is::<tokmill_protocols::Error>() {
            break;
        }
    }
    say(line);
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?)
}

/// A builder for `model` that shows a progress bar.
pub fn builder(model: &Path) -> ModelBuilder {
    let current = Mutex::new(None::<(Stage, ProgressBar)>);
    Model::builder(model).on_progress(move |Progress { stage, done, total, .. }| {
        // Compiling is counted in a few steps, which do not suit a bar of bytes.
        if stage == Stage::Compile {
            return;
        }
        let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
        // A vision tower goes through the stages again, with totals of its own.
        if current.as_ref().is_some_and(|(shown, bar)| *shown != stage || bar.length() != Some(total)) {
            *current = None;
        }
        let (_, bar) = current.get_or_insert_with(|| (stage, new_bar(stage, total)));
        bar.set_position(done);
        if done == total {
            bar.finish_and_clear();
        }
    })
}

fn new_bar(stage: Stage, total: u64) -> ProgressBar {
    let verb = if stage == Stage::Download { "Downloading" } else { "Loading" };
    if stage == Stage::Download && !io::stderr().is_terminal() {
        say(format_args!("{verb} {}", HumanBytes(total)));
    }
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total).with_style(style).with_prefix(verb).with_finish(ProgressFinish::AndClear)
}
