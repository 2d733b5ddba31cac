//! Models by name from the Hugging Face hub.

mod api;
mod cache;
mod download;
mod http;
mod listing;
mod remote;
mod retry;
mod settings;
#[cfg(test)]
mod tests;
mod url;

use std::{fs, path::PathBuf};

use self::{api::Api, cache::Cache, download::download, listing::Listing, settings::Settings};
use crate::{
    Error, ErrorKind, Result,
    error::error,
    repository::{FetchScope, Name, select},
    source::{Location, locate},
};

/// Brings the model into the standard hub cache. Returns the snapshot folder (safetensors) or the GGUF file (first
/// shard) in it.
///
/// `progress(done_bytes, total_bytes)` covers all the files still to fetch, and is not called when there are none.
pub(crate) fn fetch(
    name: &str,
    wanted: FetchScope,
    progress: &(dyn Fn(u64, u64) -> Result<()> + Sync),
) -> Result<PathBuf> {
    fetch_with(&Settings::from_environment()?, name, wanted, progress)
}

fn fetch_with(
    settings: &Settings,
    name: &str,
    wanted: FetchScope,
    progress: &dyn Fn(u64, u64) -> Result<()>,
) -> Result<PathBuf> {
    let job = Job::new(settings, name, wanted)?;
    if settings.offline {
        return job.cached().map_err(|cause| cause.within(format_args!("{name} (HF_HUB_OFFLINE is set)")));
    }
    match job.update(progress) {
        // An ambiguous name stays ambiguous, whichever of its models happens to be cached.
        Err(cause) if !matches!(cause.kind(), ErrorKind::InvalidInput | ErrorKind::Cancelled) => {
            let model = job.cached().map_err(|_| cause.clone().within(name))?;
            log::warn!("{name}: using the cached copy, which could not be brought up to date: {cause}");
            Ok(model)
        }
        outcome => outcome.map_err(|cause| cause.within(name)),
    }
}

/// Finds the model in the cache, or else on the hub, and downloads nothing.
pub(crate) fn peek(name: &str) -> Result<Location> {
    peek_with(&Settings::from_environment()?, name)
}

fn peek_with(settings: &Settings, name: &str) -> Result<Location> {
    let job = Job::new(settings, name, FetchScope::Everything)?;
    match job.cached() {
        Err(_) if !settings.offline => remote::locate(settings, job.name),
        cached => cached.and_then(|path| locate(&path)),
    }
    .map_err(|cause| cause.within(name))
}

struct Job<'a> {
    settings: &'a Settings,
    name: Name<'a>,
    wanted: FetchScope,
    cache: Cache,
}

impl<'a> Job<'a> {
    fn new(settings: &'a Settings, name: &'a str, wanted: FetchScope) -> Result<Self> {
        let name = Name::parse(name)
            .ok_or_else(|| error!(InvalidInput, "`{name}` is not a hub name: write owner/repo or owner/repo:TAG"))?;
        Ok(Self { settings, name, wanted, cache: Cache::new(settings, name.repo) })
    }

    /// The model in the most recent snapshot that holds all of it.
    fn cached(&self) -> Result<PathBuf> {
        let mut first_failure = None;
        for commit in self.cache.commits() {
            let listing = self.cache.saved_listing(&commit).unwrap_or_else(|| self.cache.guessed_listing(&commit));
            match self.whole_model(&listing) {
                Ok(model) => return Ok(model),
                Err(cause) => first_failure.get_or_insert(cause),
            };
        }
        Err(first_failure.unwrap_or_else(|| error!(NotFound, "not in the cache: fetch it once while online")))
    }

    /// The model's files, and the path to open. `obtain` gives the path of a file that must be read to choose.
    fn select(
        &self,
        listing: &Listing,
        obtain: impl FnOnce(&str) -> Result<PathBuf>,
    ) -> Result<(Vec<String>, PathBuf)> {
        let listed: Vec<_> = listing.files.keys().map(String::as_str).collect();
        let selection = select(&listed, self.name.tag, self.wanted, |file| {
            let path = obtain(file)?;
            fs::read(&path).map_err(|cause| Error::io(path.display(), cause))
        })?;
        let mut model = self.cache.snapshot(&listing.commit);
        model.extend(selection.first_shard.iter().flat_map(|file| file.split('/')));
        Ok((selection.files, model))
    }

    fn whole_model(&self, listing: &Listing) -> Result<PathBuf> {
        let (files, model) = self.select(listing, |index| self.cache.require(listing, index))?;
        for file in &files {
            self.cache.require(listing, file)?;
        }
        Ok(model)
    }

    /// Fetches whatever the cache lacks of the hub's current revision.
    fn update(&self, progress: &dyn Fn(u64, u64) -> Result<()>) -> Result<PathBuf> {
        let api = Api::new(self.settings, self.name.repo);
        // With a copy to fall back on, a slow or absent hub is not worth waiting for.
        let commit = if self.cached().is_ok() { api.head_commit_in_haste()? } else { api.head_commit()? };
        let listing = match self.cache.saved_listing(&commit) {
            Some(listing) => listing,
            None => api.listing(commit)?,
        };
        let fetch_file = |file: &str, progress: &dyn Fn(u64) -> Result<()>| {
            // The listing goes in first, because it is what shows a half-filled snapshot to be so.
            self.cache.save_listing(&listing)?;
            download(&api, &self.cache, &listing, file, progress).map_err(|cause| cause.within(file))
        };
        // A file that an earlier revision shares needs only a link, which it gets here.
        let bytes_to_fetch = |file: &str| -> Result<Option<u64>> {
            let entry = listing.entry(file)?;
            if !self.cache.holds(&listing, file) && self.cache.has_blob(entry) {
                fetch_file(file, &|_| Ok(()))?;
            }
            Ok((!self.cache.holds(&listing, file)).then_some(entry.size))
        };

        // Only the index can say which shards count, so it arrives before the total is known.
        let mut done = 0;
        let (files, model) = self.select(&listing, |index| {
            if let Some(size) = bytes_to_fetch(index)? {
                fetch_file(index, &|_| Ok(()))?;
                done = size;
            }
            self.cache.require(&listing, index)
        })?;

        let mut missing = Vec::new();
        for file in &files {
            missing.extend(bytes_to_fetch(file)?.map(|size| (file, size)));
        }
        let total = missing.iter().fold(done, |sum, (_, size)| sum.saturating_add(*size));
        for (file, size) in missing {
            fetch_file(file, &|bytes| progress(done.saturating_add(bytes), total))?;
            done = done.saturating_add(size);
        }
        self.cache.save_listing(&listing)?;
        self.cache.set_main(&listing.commit)?;
        Ok(model)
    }
}
