//! The files of `/save` and `/load`: JSON with a version and a list of messages. Any model can go on with one.

use std::{fs, io::Write, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokmill::Message;
use tokmill_protocols::json::{self, Case};

use crate::input;

const VERSION: u64 = 1;

/// The messages of a saved conversation, or of a bare list in OpenAI's shape.
pub fn messages(json: &Value) -> Result<Vec<Message>> {
    if let Some(version) = json.get("version") {
        ensure!(version == VERSION, "it has version {version}, and this tokmill reads version {VERSION}");
        return Ok(json::messages(&json["messages"], Case::Snake)?);
    }
    Ok(json::messages(json, Case::Snake)?)
}

pub fn load(path: &Path) -> Result<Vec<Message>> {
    read(path).with_context(|| format!("cannot load {}", path.display()))
}

/// Replaces the file atomically, unless it holds something other than a conversation.
pub fn save(path: &Path, messages: &[Message]) -> Result<()> {
    write(path, messages).with_context(|| format!("cannot save {}", path.display()))
}

fn read(path: &Path) -> Result<Vec<Message>> {
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    // A relative `-` would mean standard input.
    let text = input::text(Some(&std::path::absolute(path)?))?;
    messages(&serde_json::from_str(&text).context("it is not JSON")?)
}

fn write(path: &Path, messages: &[Message]) -> Result<()> {
    ensure!(!messages.is_empty(), "the conversation is empty");
    if let Ok(old) = fs::metadata(path) {
        let is_empty_file = old.is_file() && old.len() == 0;
        ensure!(is_empty_file || read(path).is_ok(), "it exists, and is not a conversation");
        ensure!(!old.permissions().readonly(), "it is read-only");
    }
    // A link stays, and the file behind it is replaced.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let list: Value = messages.iter().map(|message| json::message(message, Case::Snake)).collect();
    let saved = json!({ "version": VERSION, "messages": list });
    let mut file = NamedTempFile::with_prefix_in(".tokmill-", target.parent().unwrap_or(&target))?;
    file.write_all(format!("{saved:#}\n").as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(&target).map_err(|failure| failure.error)?;
    Ok(())
}
