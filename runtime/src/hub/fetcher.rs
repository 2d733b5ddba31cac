//! Finds one model in the cache, and brings it up to date.

use std::{fs, path::PathBuf, sync::Arc};

use super::{
    Check, Progress,
    api::Api,
    cache::RepoCache,
    download::download,
    listing::{Commit, Listing},
    remote::Revision,
    settings::HubSettings,
};
use crate::{
    Error, Result,
    error::error,
    repository::{FetchScope, Name, Selection, Wanted, select, serves_only_images},
    source::Location,
};

pub(super) struct Fetcher<'a> {
    settings: &'a HubSettings,
    name: Name<'a>,
    scope: FetchScope,
    cache: RepoCache,
}

/// The model as the hub has it now.
pub(super) struct Latest {
    revision: Arc<Revision>,
    selection: Selection,
    /// The paths of its files, with the index that named its shards.
    files: Vec<String>,
}

impl Latest {
    /// The files as they can be read with no download.
    pub fn location(&self) -> Location {
        self.revision.locate(&self.selection)
    }
}

/// The model as the cache has it.
pub(super) struct CachedCopy {
    /// The path to open.
    pub path: PathBuf,
    pub files: Vec<PathBuf>,
}

impl<'a> Fetcher<'a> {
    pub fn new(settings: &'a HubSettings, name: Name<'a>, scope: FetchScope) -> Self {
        Self { settings, name, scope, cache: RepoCache::new(settings, name.repo) }
    }

    /// The model's path in the most recent snapshot that holds all of it.
    pub fn cached(&self) -> Result<PathBuf> {
        Ok(self.cached_copy()?.path)
    }

    pub fn cached_copy(&self) -> Result<CachedCopy> {
        let mut first_failure = None;
        for commit in self.cache.commits(&self.name.revision()) {
            match self.whole_model(&commit, self.scope) {
                Ok(model) => return Ok(model),
                Err(cause) if first_failure.is_none() => first_failure = Some(cause),
                Err(_) => {}
            }
        }
        Err(first_failure.unwrap_or_else(|| error!(NotFound, "not in the cache: fetch it once while online")))
    }

    /// Asks the hub which files make up the model. Nothing is stored.
    pub fn latest(&self) -> Result<Latest> {
        let api = Api::new(self.settings, &self.name);
        // With a copy to fall back on, a slow or absent hub is not worth waiting for.
        let commit = if self.cached().is_ok() { api.head_commit_quickly()? } else { api.head_commit()? };
        let listing = match self.cache.saved_listing(&commit) {
            Some(listing) => listing,
            None => api.listing(commit)?,
        };
        let revision = Revision::new(api, listing, self.cache.clone());

        let (selection, files) = self.choose(&revision.listing, self.scope, &|index| revision.read_index(index))?;
        for file in &files {
            revision.listing.entry(file)?.hash()?;
        }
        Ok(Latest { revision, selection, files })
    }

    /// The model, and the paths of its files with the index that named its shards. `read` gives such an index.
    fn choose(
        &self,
        listing: &Listing,
        scope: FetchScope,
        read: &dyn Fn(&str) -> Result<Vec<u8>>,
    ) -> Result<(Selection, Vec<String>)> {
        let mut files = Vec::new();
        let selection = select(&listing.paths(), &Wanted::by_name(&self.name), scope, |index| {
            files.push(index.to_owned());
            read(index)
        })?;
        let paths = selection.paths();
        files.retain(|index| !paths.contains(index));
        files.extend(paths);
        Ok((selection, files))
    }

    /// Fetches whatever the cache lacks of `latest`, if it passes `check`, and returns the model's path.
    pub fn update(&self, latest: &Latest, check: &Check, progress: &Progress) -> Result<PathBuf> {
        let listing = &latest.revision.listing;
        let revision_name = self.name.revision();
        let cached_commit = self.cache.commit_of(&revision_name);
        let absent: Vec<_> = latest.files.iter().filter(|file| !self.cache.holds(listing, file)).collect();
        if !absent.is_empty() || cached_commit.as_ref() != Some(&listing.commit) {
            check(latest.location())?;
        }

        self.cache.pin(&revision_name)?;
        // The listing is saved first, because it is how a later run can tell that the snapshot is incomplete.
        self.cache.save_listing(listing)?;
        self.download_all(&latest.revision, &absent, progress)?;

        // A tokenizer that can be read does not show that its model loads, so it displaces no model.
        let holds_model = |commit| self.whole_model(&commit, FetchScope::Model).is_ok();
        let keeps_cached = self.scope == FetchScope::Tokenizer && cached_commit.is_some_and(holds_model);
        if !keeps_cached {
            self.cache.set_commit_of(&revision_name, &listing.commit)?;
        }
        Ok(self.model_path(&listing.commit, &latest.selection))
    }

    fn download_all(&self, revision: &Revision, files: &[&String], progress: &Progress) -> Result<()> {
        let Revision { api, listing, .. } = revision;
        let fetch = |file: &str, progress: &dyn Fn(u64) -> Result<()>| {
            let head = revision.take_head(file);
            download(api, &self.cache, listing, file, &head, progress).map_err(|cause| cause.within(file))
        };

        let mut missing = Vec::new();
        let mut total_bytes = 0_u64;
        for &file in files {
            let entry = listing.entry(file)?;
            if self.cache.has_blob(entry) {
                // An earlier revision shares it, so it only needs a link.
                fetch(file, &|_| Ok(()))?;
            } else {
                missing.push((file, entry.size));
                total_bytes = total_bytes.saturating_add(entry.size);
            }
        }
        let mut done_bytes = 0_u64;
        for (file, size) in missing {
            fetch(file, &|bytes| progress(done_bytes.saturating_add(bytes), total_bytes))?;
            done_bytes = done_bytes.saturating_add(size);
        }
        Ok(())
    }

    /// The model in the snapshot of `commit`, if that holds every file of `scope`.
    fn whole_model(&self, commit: &Commit, scope: FetchScope) -> Result<CachedCopy> {
        let listing = self.cache.listing(commit);
        let (selection, files) = self.choose(&listing, scope, &|index| self.read_cached(&listing, index))?;
        let needed = files.iter().filter(|file| !serves_only_images(file));
        let files = needed.map(|file| self.cache.require(&listing, file)).collect::<Result<_>>()?;
        Ok(CachedCopy { path: self.model_path(commit, &selection), files })
    }

    /// The model's files in `commit`, whether the cache has them or not. Each is safe to join to a folder.
    pub fn files_in(&self, commit: &Commit) -> Result<Vec<String>> {
        let listing = self.cache.listing(commit);
        let (_, mut files) = self.choose(&listing, self.scope, &|index| self.read_cached(&listing, index))?;
        files.retain(|file| listing.entry(file).is_ok());
        Ok(files)
    }

    fn read_cached(&self, listing: &Listing, file: &str) -> Result<Vec<u8>> {
        let path = self.cache.require(listing, file)?;
        fs::read(&path).map_err(|cause| Error::io(path.display(), cause))
    }

    /// The path to open, which is the first shard of a GGUF model, or else the model's folder.
    fn model_path(&self, commit: &Commit, selection: &Selection) -> PathBuf {
        let mut path = self.cache.snapshot(commit);
        path.extend(selection.folder.split_terminator('/'));
        if let Some(first_shard) = &selection.first_shard {
            path.extend(first_shard.split('/'));
        }
        path
    }
}
