//! Fetches models by name from the Hugging Face hub.

mod api;
mod cache;
mod download;
mod fetcher;
mod http;
mod listing;
mod remote;
mod retry;
mod settings;
#[cfg(test)]
mod tests;
mod url;

use std::path::PathBuf;

use self::{fetcher::Fetcher, settings::HubSettings};
use crate::{
    ErrorKind, Result,
    repository::FetchScope,
    source::{Location, locate},
};

/// Brings the model into the standard hub cache. Returns the snapshot folder (safetensors) or the GGUF file (first
/// shard) in it.
///
/// `progress(done_bytes, total_bytes)` covers all the files still to fetch, and is not called when there are none.
pub(crate) fn fetch(
    name: &str,
    scope: FetchScope,
    progress: &(dyn Fn(u64, u64) -> Result<()> + Sync),
) -> Result<PathBuf> {
    fetch_with(&HubSettings::from_environment()?, name, scope, progress)
}

fn fetch_with(
    settings: &HubSettings,
    name: &str,
    scope: FetchScope,
    progress: &dyn Fn(u64, u64) -> Result<()>,
) -> Result<PathBuf> {
    let fetcher = Fetcher::new(settings, name, scope)?;
    if settings.offline {
        return fetcher.cached().map_err(|cause| cause.within(format_args!("{name} (HF_HUB_OFFLINE is set)")));
    }
    let failure = match fetcher.update(progress) {
        Ok(model) => return Ok(model),
        Err(failure) => failure,
    };
    // An ambiguous name stays ambiguous, whichever of its models happens to be cached.
    let may_fall_back = !matches!(failure.kind(), ErrorKind::InvalidInput | ErrorKind::Cancelled);
    if may_fall_back && let Ok(model) = fetcher.cached() {
        log::warn!("{name}: using the cached copy, which could not be brought up to date: {failure}");
        return Ok(model);
    }
    Err(failure.within(name))
}

/// Finds the model in the cache, or else on the hub, and downloads nothing.
pub(crate) fn peek(name: &str) -> Result<Location> {
    peek_with(&HubSettings::from_environment()?, name)
}

fn peek_with(settings: &HubSettings, name: &str) -> Result<Location> {
    let fetcher = Fetcher::new(settings, name, FetchScope::Everything)?;
    let location = match fetcher.cached() {
        Ok(path) => locate(&path),
        Err(cause) if settings.offline => Err(cause),
        Err(_) => remote::locate(settings, fetcher.name),
    };
    location.map_err(|cause| cause.within(name))
}
