//! Fetches models by name from the Hugging Face hub.

mod api;
mod cache;
mod download;
mod fetcher;
mod http;
mod inventory;
mod listing;
#[cfg(feature = "encoders")]
mod projector;
mod remote;
mod retry;
mod settings;
#[cfg(test)]
mod tests;
mod url;

use std::path::PathBuf;

pub use self::inventory::{CachedModel, cached_models, remove_cached};
#[cfg(feature = "encoders")]
pub(crate) use self::projector::projectors_beside;
use self::{fetcher::Fetcher, settings::HubSettings};
use crate::{
    Cancel, Error, ErrorKind, Result,
    repository::{FetchScope, Name, is_hub_address},
    source::{Location, locate},
};

/// Judges a model's files, which it reads where they lie. If it fails, nothing is downloaded or replaced.
type Check<'a> = dyn Fn(Location) -> Result<()> + 'a;
/// Takes the bytes done and their total, over all the files still to fetch. It is not called when there are none.
type Progress<'a> = dyn Fn(u64, u64) -> Result<()> + 'a;

/// Whether `text` is a hub name or a URL, and so is not meant as a path.
pub(crate) fn is_remote(text: &str) -> bool {
    let text = text.trim();
    Name::parse(text).is_some() || is_hub_address(text) || text.starts_with("https://") || text.starts_with("http://")
}

/// Brings the model into the standard hub cache. Returns its folder (safetensors) or its GGUF file (first shard).
pub(crate) fn fetch(
    name: &str,
    scope: FetchScope,
    check: &Check,
    progress: &Progress,
    cancels: &[Cancel],
) -> Result<PathBuf> {
    let settings = HubSettings { cancels: cancels.to_vec(), ..HubSettings::from_environment()? };
    fetch_with(&settings, name, scope, check, progress)
}

fn fetch_with(
    settings: &HubSettings,
    name: &str,
    scope: FetchScope,
    check: &Check,
    progress: &Progress,
) -> Result<PathBuf> {
    let fetcher = Fetcher::new(settings, parse(settings, name)?, scope);
    if settings.offline {
        return fetcher.cached().map_err(|cause| while_offline(name, cause));
    }
    let updated = match fetcher.latest() {
        // An ambiguous name stays ambiguous, whichever of its models happens to be cached.
        Err(failure) if failure.kind() == ErrorKind::InvalidInput => return Err(failure.within(name)),
        latest => latest.and_then(|latest| fetcher.update(&latest, check, progress)),
    };
    let Err(failure) = updated else { return updated };
    if failure.kind() != ErrorKind::Cancelled
        && let Ok(model) = fetcher.cached()
    {
        log::warn!("{name}: using the cached copy, which could not be brought up to date: {failure}");
        return Ok(model);
    }
    // What the check says of a folder begins with the repository's name already.
    Err(if failure.to_string().starts_with(name) { failure } else { failure.within(name) })
}

/// The path that [`fetch`] gave when it last succeeded.
pub(crate) fn cached(name: &str, scope: FetchScope) -> Result<PathBuf> {
    let settings = HubSettings::from_environment()?;
    Fetcher::new(&settings, parse(&settings, name)?, scope).cached().map_err(|cause| cause.within(name))
}

/// Finds the model in the cache, or else on the hub, and downloads nothing.
pub(crate) fn peek(name: &str, scope: FetchScope) -> Result<Location> {
    peek_with(&HubSettings::from_environment()?, name, scope)
}

fn peek_with(settings: &HubSettings, name: &str, scope: FetchScope) -> Result<Location> {
    let fetcher = Fetcher::new(settings, parse(settings, name)?, scope);
    match fetcher.cached() {
        Ok(path) => locate(&path),
        Err(cause) if settings.offline => Err(while_offline(name, cause)),
        Err(_) => Ok(fetcher.latest().map_err(|cause| cause.within(name))?.location()),
    }
}

fn parse<'a>(settings: &HubSettings, text: &'a str) -> Result<Name<'a>> {
    Name::parse_for(&settings.endpoint, text)
}

fn while_offline(name: &str, cause: Error) -> Error {
    cause.within(format_args!("{name} (HF_HUB_OFFLINE is set)"))
}
