//! Where a model's files are found: on this machine, on the hub, or with the caller.

use std::path::{Path, PathBuf};

use crate::{
    Result,
    source::{Location, locate},
};
#[cfg(feature = "hub")]
use crate::{
    hub,
    repository::{FetchScope, Name},
};

/// A model as the caller has pointed it out.
#[derive(Clone)]
pub(crate) enum Origin {
    /// A path, or a name on the hub.
    Named(PathBuf),
    /// Files that the caller supplies.
    Given(Location),
}

/// How much of a model will be read, which decides how much of it is downloaded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Tokenizer,
    /// Nothing is downloaded for these: they are read where they lie.
    Headers,
    Weights,
}

/// Takes the bytes downloaded and their total, and may end the download by failing.
type DownloadProgress<'a> = dyn Fn(u64, u64) -> Result<()> + Sync + 'a;

impl Origin {
    pub(super) fn name(&self) -> &Path {
        match self {
            Self::Named(name) => name,
            Self::Given(location) => Path::new(location.folder.name()),
        }
    }

    /// Finds the files, and downloads those that are needed.
    pub(super) fn find(&self, need: Need, progress: &DownloadProgress) -> Result<Location> {
        match self {
            Self::Named(name) => find_by_name(name, need, progress),
            Self::Given(location) => Ok(location.clone()),
        }
    }
}

/// A local path wins over a hub name that is spelled the same.
#[cfg(feature = "hub")]
fn find_by_name(name: &Path, need: Need, progress: &DownloadProgress) -> Result<Location> {
    let text = name.to_str().unwrap_or_default();
    let is_hub_name = Name::parse(text).is_some_and(|parsed| !parsed.is_path());
    if name.exists() || !is_hub_name {
        return locate(name);
    }
    match need {
        Need::Tokenizer => locate(&hub::fetch(text, FetchScope::Tokenizer, progress)?),
        Need::Headers => hub::peek(text),
        Need::Weights => locate(&hub::fetch(text, FetchScope::Everything, progress)?),
    }
}

#[cfg(not(feature = "hub"))]
fn find_by_name(name: &Path, _: Need, _: &DownloadProgress) -> Result<Location> {
    locate(name)
}
