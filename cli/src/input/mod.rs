//! Text from files and standard input.

pub mod stdin;

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use tokmill::Image;

/// A file, or standard input for `None` or `-`, as any editor may have saved it: UTF-8, or UTF-16 with a byte-order
/// mark, and with either kind of line end.
pub fn text(file: Option<&Path>) -> Result<String> {
    match file {
        Some(file) if file != Path::new("-") => {
            let name = file.display().to_string();
            let bytes = fs::read(file).with_context(|| name.clone())?;
            decode(&bytes, &name)
        }
        _ => decode(&stdin::read_all()?, "standard input"),
    }
}

fn decode(bytes: &[u8], name: &str) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 that lacks its mark can pass for UTF-8 in which every other character is NUL.
    let starts_with_nul = text.chars().take(2).any(|character| character == '\0');
    ensure!(!is_malformed && !starts_with_nul, "{name} is neither UTF-8 text, nor UTF-16 text with a byte-order mark");
    Ok(text.replace("\r\n", "\n"))
}

/// The JSON in a file, or the argument itself if that starts as an object or a list does.
pub fn json(argument: &Path) -> Result<serde_json::Value> {
    let text = match argument.to_str() {
        Some(inline) if inline.trim_start().starts_with(['{', '[']) && !argument.exists() => inline.to_owned(),
        _ => text(Some(argument))?,
    };
    serde_json::from_str(&text).with_context(|| format!("{} is not JSON", argument.display()))
}

/// The Jinja template in a file, or the argument itself if that holds a tag.
pub fn template(argument: &Path) -> Result<String> {
    match argument.to_str() {
        Some(inline) if (inline.contains("{{") || inline.contains("{%")) && !argument.exists() => Ok(inline.to_owned()),
        _ => text(Some(argument)).context("--chat-template takes a Jinja template, or a file that holds one"),
    }
}

#[cfg(feature = "image")]
pub fn image(file: &Path) -> Result<Image> {
    Ok(Image::open(file)?)
}

#[cfg(not(feature = "image"))]
pub fn image(_: &Path) -> Result<Image> {
    Err(crate::features::missing("image", "an image"))
}

/// Standard input, character for character.
pub fn exact_stdin() -> Result<String> {
    String::from_utf8(stdin::read_all()?).context("standard input is not UTF-8 text")
}
