//! Finds one model in the cache, and brings it up to date.

use std::{fs, path::PathBuf};

use super::{api::Api, cache::RepoCache, download::download, listing::Listing, settings::HubSettings};
use crate::{
    Error, Result,
    error::error,
    repository::{FetchScope, Name, Selection, select},
};

pub(super) struct Fetcher<'a> {
    settings: &'a HubSettings,
    pub name: Name<'a>,
    scope: FetchScope,
    cache: RepoCache,
}

impl<'a> Fetcher<'a> {
    pub fn new(settings: &'a HubSettings, name: &'a str, scope: FetchScope) -> Result<Self> {
        let name = Name::parse(name)
            .ok_or_else(|| error!(InvalidInput, "`{name}` is not a hub name: write owner/repo or owner/repo:TAG"))?;
        Ok(Self { settings, name, scope, cache: RepoCache::new(settings, name.repo) })
    }

    /// The model's path in the most recent snapshot that holds all of it.
    pub fn cached(&self) -> Result<PathBuf> {
        let mut first_failure = None;
        for commit in self.cache.commits() {
            let listing = self.cache.saved_listing(&commit).unwrap_or_else(|| self.cache.guessed_listing(&commit));
            match self.whole_model(&listing) {
                Ok(model) => return Ok(model),
                Err(cause) if first_failure.is_none() => first_failure = Some(cause),
                Err(_) => {}
            }
        }
        Err(first_failure.unwrap_or_else(|| error!(NotFound, "not in the cache: fetch it once while online")))
    }

    /// Fetches whatever the cache lacks of the hub's current revision, and returns the model's path.
    pub fn update(&self, progress: &dyn Fn(u64, u64) -> Result<()>) -> Result<PathBuf> {
        let api = Api::new(self.settings, self.name.repo);
        let listing = self.current_listing(&api)?;

        // Only the index can say which shards count, so it arrives before the total is known.
        let mut done_bytes = 0;
        let selection = self.select(&listing, |index| {
            if let Some(size) = self.link_or_measure(&api, &listing, index)? {
                self.fetch_file(&api, &listing, index, &|_| Ok(()))?;
                done_bytes = size;
            }
            self.cache.require(&listing, index)
        })?;

        let mut missing = Vec::new();
        let mut total_bytes = done_bytes;
        for file in &selection.files {
            if let Some(size) = self.link_or_measure(&api, &listing, file)? {
                missing.push((file, size));
                total_bytes = total_bytes.saturating_add(size);
            }
        }
        for (file, size) in missing {
            let file_progress = |bytes| progress(done_bytes.saturating_add(bytes), total_bytes);
            self.fetch_file(&api, &listing, file, &file_progress)?;
            done_bytes = done_bytes.saturating_add(size);
        }
        self.cache.save_listing(&listing)?;
        self.cache.set_main(&listing.commit)?;
        Ok(self.model_path(&listing, &selection))
    }

    /// The files at the head of `main`.
    fn current_listing(&self, api: &Api) -> Result<Listing> {
        // With a copy to fall back on, a slow or absent hub is not worth waiting for.
        let commit = if self.cached().is_ok() { api.head_commit_quickly()? } else { api.head_commit()? };
        match self.cache.saved_listing(&commit) {
            Some(listing) => Ok(listing),
            None => api.listing(commit),
        }
    }

    /// Returns the size of `file` if it must be downloaded. One that an earlier revision shares is linked at once.
    fn link_or_measure(&self, api: &Api, listing: &Listing, file: &str) -> Result<Option<u64>> {
        let entry = listing.entry(file)?;
        if !self.cache.holds(listing, file) && self.cache.has_blob(entry) {
            self.fetch_file(api, listing, file, &|_| Ok(()))?;
        }
        if self.cache.holds(listing, file) { Ok(None) } else { Ok(Some(entry.size)) }
    }

    fn fetch_file(&self, api: &Api, listing: &Listing, file: &str, progress: &dyn Fn(u64) -> Result<()>) -> Result<()> {
        // The listing is saved first, because it is how a later run can tell that the snapshot is incomplete.
        self.cache.save_listing(listing)?;
        download(api, &self.cache, listing, file, progress).map_err(|cause| cause.within(file))
    }

    /// The model's path in the snapshot of `listing`, if that holds every file of it.
    fn whole_model(&self, listing: &Listing) -> Result<PathBuf> {
        let selection = self.select(listing, |index| self.cache.require(listing, index))?;
        for file in &selection.files {
            self.cache.require(listing, file)?;
        }
        Ok(self.model_path(listing, &selection))
    }

    /// Chooses the model's files. `obtain_index` gives the local path of the safetensors index, if that is needed.
    fn select(&self, listing: &Listing, obtain_index: impl FnOnce(&str) -> Result<PathBuf>) -> Result<Selection> {
        select(&listing.paths(), self.name.tag, self.scope, |index| {
            let path = obtain_index(index)?;
            fs::read(&path).map_err(|cause| Error::io(path.display(), cause))
        })
    }

    /// The path to open, which is the first shard of a GGUF model, or else the snapshot's folder.
    fn model_path(&self, listing: &Listing, selection: &Selection) -> PathBuf {
        let mut path = self.cache.snapshot(&listing.commit);
        if let Some(first_shard) = &selection.first_shard {
            path.extend(first_shard.split('/'));
        }
        path
    }
}
