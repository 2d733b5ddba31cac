//! `--prompt-cache`: a file that keeps a computed prompt from one command to the next.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "Prompt cache")]
pub struct PromptCache {
    /// Start from the state that this file holds, if it exists, and save the new state to it at the end
    #[arg(long, value_name = "FILE")]
    prompt_cache: Option<PathBuf>,
    /// Read the prompt cache, which must exist, and leave it as it is
    #[arg(long, requires = "prompt_cache")]
    prompt_cache_ro: bool,
}

impl PromptCache {
    /// The file to restore. An empty one, as `mktemp` leaves it, counts as missing.
    pub fn to_restore(&self) -> Option<&Path> {
        let path = self.prompt_cache.as_deref()?;
        let is_new = match fs::metadata(path) {
            Ok(metadata) => metadata.is_file() && metadata.len() == 0,
            Err(cause) => cause.kind() == io::ErrorKind::NotFound,
        };
        (self.prompt_cache_ro || !is_new).then_some(path)
    }

    pub fn to_save(&self) -> Option<&Path> {
        self.prompt_cache.as_deref().filter(|_| !self.prompt_cache_ro)
    }

    /// Finds a file that cannot be read or written before any model is downloaded, and any prompt is computed.
    pub fn check(&self) -> Result<()> {
        if let Some(path) = self.to_restore() {
            check_readable(path)?;
        }
        let Some(path) = self.to_save() else { return Ok(()) };
        check_writable(path).with_context(|| format!("cannot save {}", path.display()))
    }
}

pub fn check_readable(path: &Path) -> Result<()> {
    let open = || {
        ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
        Ok(fs::File::open(path)?)
    };
    open().map(drop).with_context(|| format!("cannot restore {}", path.display()))
}

/// A save makes a new file in the folder of the one that it replaces.
fn check_writable(path: &Path) -> Result<()> {
    let is_read_only = fs::metadata(path).is_ok_and(|metadata| metadata.permissions().readonly());
    ensure!(!is_read_only, "it is read-only; add --prompt-cache-ro to use it as it is");
    let names_a_folder = path.to_string_lossy().ends_with(std::path::is_separator);
    ensure!(!names_a_folder, "it is not a regular file");
    // The file behind a link need not exist yet. A longer chain of links is found faulty only by the save.
    let target = fs::read_link(path).map_or_else(|_| path.to_owned(), |target| path.with_file_name(target));
    let target = std::path::absolute(target)?;
    tempfile::tempfile_in(target.parent().unwrap_or(&target))?;
    Ok(())
}
