//! `pull`, `list` and `rm`, which look after the hub cache.

use std::{
    io::{self, Write},
    path::PathBuf,
    time::UNIX_EPOCH,
};

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::{HumanBytes, HumanDuration};
use serde_json::{Value, json};
use tokmill::CachedModel;

use crate::report::{self, say};

#[derive(Args)]
pub struct Pull {
    /// Hub names, such as owner/repo or owner/repo:Q4_K_M
    #[arg(value_name = "MODEL", required = true)]
    models: Vec<PathBuf>,
}

#[derive(Args)]
pub struct List {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Remove {
    /// Names as `tokmill list` gives them
    #[arg(value_name = "MODEL", required = true)]
    models: Vec<String>,
}

pub async fn pull(args: Pull) -> Result<()> {
    for model in &args.models {
        ensure!(!model.exists(), "{} is on this machine, so there is nothing to fetch", model.display());
        report::builder(model).download().await?;
        say(format_args!("{} is in the cache.", model.display()));
    }
    Ok(())
}

pub fn list(args: &List) -> Result<()> {
    let models = tokmill::cached_models()?;
    if args.json {
        return report::json(&models.iter().map(to_json).collect::<Value>());
    }
    if models.is_empty() {
        say("The cache has no models. `tokmill pull OWNER/REPO` fetches one.");
        return Ok(());
    }
    let width = models.iter().map(|model| model.name.len()).max().unwrap_or(0);
    let mut output = io::stdout().lock();
    writeln!(output, "{:width$}  {:>11}  FETCHED", "NAME", "SIZE")?;
    for model in &models {
        let size = HumanBytes(model.bytes).to_string();
        let age = HumanDuration(model.modified.elapsed().unwrap_or_default());
        let remark = if model.is_complete { "" } else { " (no whole model)" };
        writeln!(output, "{:width$}  {size:>11}  {age} ago{remark}", model.name)?;
    }
    Ok(())
}

fn to_json(model: &CachedModel) -> Value {
    json!({
        "name": model.name,
        "bytes": model.bytes,
        "modified": model.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        "complete": model.is_complete,
    })
}

pub fn remove(args: &Remove) -> Result<()> {
    for name in &args.models {
        let freed = tokmill::remove_cached(name)?;
        say(format_args!("Removed {name}, which freed {}.", HumanBytes(freed)));
    }
    Ok(())
}
