//! The messages of a single `run`, from its arguments, its files and standard input.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use tokmill::Message;

use super::Run;
use crate::{
    chat::transcript,
    input::{self, stdin::warn_if_unread},
};

pub fn messages(args: &Run) -> Result<Vec<Message>> {
    let mut messages = Vec::from_iter(args.generation.system.as_ref().map(Message::system));
    if let Some(file) = &args.messages {
        messages.extend(transcript::messages(&input::json(file)?)?);
        warn_if_unread("--messages gives the whole conversation");
        return Ok(messages);
    }
    let (files, question) = images_and_question(args);
    let images = files.iter().map(|file| input::image(file)).collect::<Result<Vec<_>>>()?;
    messages.push(Message::user(text(args, question)?).with_images(images));
    Ok(messages)
}

/// `--image` takes every argument after it, so in `--image a.png "What is this?"` it has taken the question.
fn images_and_question(args: &Run) -> (&[PathBuf], Option<String>) {
    if !args.question.is_empty() {
        return (&args.image, Some(args.question.join(" ")));
    }
    match args.image.split_last() {
        Some((last, files)) if args.prompt.is_none() && !files.is_empty() && !may_name_file(last) => {
            (files, Some(last.to_string_lossy().into_owned()))
        }
        _ => (&args.image, None),
    }
}

/// A name with an extension counts though no file has it, so that a slip in it is an error and not a question.
fn may_name_file(argument: &Path) -> bool {
    let extension = argument.extension().unwrap_or_default().as_encoded_bytes();
    let has_extension = !extension.is_empty() && extension.iter().all(u8::is_ascii_alphanumeric);
    has_extension || argument.exists()
}

fn text(args: &Run, question: Option<String>) -> Result<String> {
    if let Some(prompt) = &args.prompt {
        warn_if_unread("--prompt is the whole prompt; to join the two, give the question without --prompt");
        return Ok(prompt.clone());
    }
    let has_document = args.prompt_file.is_some() || !io::stdin().is_terminal();
    ensure!(has_document || question.is_some(), "give a question after MODEL, or a pipe, or use `tokmill chat`");
    let document = if has_document { input::text(args.prompt_file.as_deref())? } else { String::new() };
    if args.prompt_file.is_some() {
        warn_if_unread("--prompt-file takes its place");
    }
    // The last line's end belongs to the file, not to the prompt.
    let document = document.strip_suffix('\n').unwrap_or(&document);
    Ok(match question {
        None => document.to_owned(),
        Some(question) if document.is_empty() => question,
        // With the document first, a prompt cache serves every question about it.
        Some(question) => format!("{document}\n\n{question}"),
    })
}
