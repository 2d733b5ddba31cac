//! Text from files and standard input.

use std::{
    fs,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};

/// A file, or standard input for `None` or `-`, as any editor may have saved it: UTF-8 or UTF-16, with a
/// byte-order mark or without, and with either kind of line end.
pub fn text(file: Option<&Path>) -> Result<String> {
    match file {
        Some(file) if file != Path::new("-") => {
            let name = file.display().to_string();
            let bytes = fs::read(file).with_context(|| name.clone())?;
            normalized(bytes, &name)
        }
        _ => normalized(stdin()?, "standard input"),
    }
}

fn normalized(bytes: Vec<u8>, name: &str) -> Result<String> {
    let text = decode(bytes).with_context(|| format!("{name} is neither UTF-8 nor UTF-16 text"))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).replace("\r\n", "\n"))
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

/// Standard input, character for character.
pub fn exact_stdin() -> Result<String> {
    String::from_utf8(stdin()?).context("standard input is not UTF-8 text")
}

fn stdin() -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).context("standard input")?;
    Ok(bytes)
}

/// UTF-16 is known by its byte-order mark, or by the zero byte in a first character that is Latin-1.
fn decode(bytes: Vec<u8>) -> Result<String> {
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => u16::from_be_bytes,
        _ => return Ok(String::from_utf8(bytes)?),
    };
    let (units, rest) = bytes.as_chunks();
    ensure!(rest.is_empty(), "it ends in the middle of a character");
    Ok(char::decode_utf16(units.iter().copied().map(unit)).collect::<Result<_, _>>()?)
}
