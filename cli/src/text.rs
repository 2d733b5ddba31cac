//! `tokenize` and `template`, which need no weights.

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{input, report};

pub async fn tokenize(model: &Path, add_special: bool) -> Result<()> {
    let text = input::exact_stdin()?;
    let tokenizer = report::builder(model).load_tokenizer().await?;
    report::json(&tokenizer.encode(&text, add_special)?)
}

pub fn template(file: &Path) -> Result<()> {
    let variables = input::text(None)?;
    // The library would refuse it too, but could not say where it came from.
    serde_json::from_str::<Value>(&variables).context("standard input is not JSON")?;
    let rendered = tokmill::render_template(&input::text(Some(file))?, variables)?;
    Ok(write!(io::stdout(), "{rendered}")?)
}
