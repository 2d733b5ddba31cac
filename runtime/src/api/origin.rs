//! Where a model's files are found: on this machine, on the hub, or with the caller.

use std::path::{Path, PathBuf};

use crate::{
    Result,
    source::{Location, locate},
};

#[derive(Clone)]
pub(crate) enum Origin {
    Named(PathBuf),
    /// Files that the caller has found, as a browser does.
    Given(Location),
}

/// How much of a model will be read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Tokenizer,
    /// Nothing is downloaded for these: they are read where they lie.
    Headers,
    Weights,
}

/// Finds a model on this machine, or else on the hub. `progress` gets the bytes downloaded and their total, and may
/// end the download by failing.
#[cfg_attr(not(feature = "hub"), allow(unused_variables))]
pub(super) fn find(name: &Path, need: Need, progress: &(dyn Fn(u64, u64) -> Result<()> + Sync)) -> Result<Location> {
    #[cfg(feature = "hub")]
    {
        use crate::{
            hub::{fetch, peek},
            repository::{FetchScope, Name},
        };

        let is_on_hub = |text: &&str| !name.exists() && Name::parse(text).is_some_and(|name| !name.is_path());
        if let Some(name) = name.to_str().filter(is_on_hub) {
            return match need {
                Need::Tokenizer => locate(&fetch(name, FetchScope::Tokenizer, progress)?),
                Need::Weights => locate(&fetch(name, FetchScope::Everything, progress)?),
                Need::Headers => peek(name),
            };
        }
    }
    locate(name)
}
