//! What the cache holds on the disk, and its removal.

use std::{
    collections::HashSet,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{Commit, FOLDER_PREFIX, HubSettings, RepoCache, files_under, modified_time, node, readable_entries};
use crate::{Error, Result, repository::Name};

/// The extension of a blob that has not been checked yet.
pub(in crate::hub) const INCOMPLETE: &str = "incomplete";

impl RepoCache {
    /// The `owner/repo` of each model's folder in the cache.
    pub fn repositories(settings: &HubSettings) -> Result<Vec<String>> {
        let entries = match fs::read_dir(&settings.cache) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|cause| Error::io(settings.cache.display(), cause))?,
        };
        let repo_of = |entry: fs::DirEntry| {
            let repo = entry.file_name().to_str()?.strip_prefix(FOLDER_PREFIX)?.replace("--", "/");
            Name::parse(&repo).is_some().then_some(repo)
        };
        Ok(entries.flatten().filter_map(repo_of).collect())
    }

    pub fn exists(&self) -> bool {
        self.folder.is_dir()
    }

    pub fn modified(&self) -> Option<SystemTime> {
        modified_time(&self.blobs()).or_else(|| modified_time(&self.folder))
    }

    pub fn is_downloading(&self) -> bool {
        let is_held = |lock: File| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock));
        let mut locks = readable_entries(&self.locks).map(|entry| entry.path());
        locks.any(|path| node::is_held_lock(&path) || File::open(path).is_ok_and(is_held))
    }

    pub fn has_partial_blob(&self) -> bool {
        readable_entries(&self.blobs()).any(|entry| entry.path().extension().is_some_and(|end| end == INCOMPLETE))
    }

    /// Each file of each snapshot.
    pub fn snapshot_files(&self) -> impl Iterator<Item = (Commit, String)> {
        self.snapshot_commits().flat_map(|commit| {
            let files = files_under(&self.snapshot(&commit)).into_keys();
            files.map(move |file| (commit.clone(), file))
        })
    }

    /// The commits whose download was cut before its first file was whole.
    pub fn commits_without_snapshot(&self) -> impl Iterator<Item = Commit> {
        let listings = readable_entries(&self.folder.join("trees"));
        let listed = listings.filter_map(|entry| Commit::parse(entry.path().file_stem()?.to_str()?));
        listed.filter(|commit| !self.snapshot(commit).exists())
    }

    /// The bytes in the repository's own folder, with those of each file counted once.
    pub fn stored_bytes(&self) -> u64 {
        let blobs = readable_entries(&self.blobs()).map(|entry| entry.path());
        let has_no_blob =
            |(commit, file): &(Commit, String)| self.blob_of(commit, file).is_none_or(|blob| !blob.exists());
        let moved = self.snapshot_files().filter(has_no_blob).map(|(commit, file)| self.snapshot(&commit).join(file));
        let kinds = blobs.chain(moved).filter_map(|path| path.symlink_metadata().ok());
        kinds.filter(fs::Metadata::is_file).map(|metadata| metadata.len()).sum()
    }

    pub fn remove_all(&self) -> Result<()> {
        warn_of_shared_blobs(readable_entries(&self.blobs()).map(|entry| entry.path()));
        fs::remove_dir_all(&self.folder).map_err(|cause| removal_error(&self.folder, cause))
    }

    /// Removes the ref `name` if another has the same commit, and says whether it did.
    pub fn remove_ref_if_shared(&self, name: &str) -> Result<bool> {
        let commit = self.read_ref(name);
        let is_shared =
            commit.is_some() && self.ref_names().any(|other| other != name && self.read_ref(&other) == commit);
        Ok(is_shared && remove_if_present(&self.folder.join("refs").join(name))?)
    }

    /// Takes `files` out of a snapshot, with the blobs that nothing else uses. It gives `false` if none was there.
    pub fn remove_files(&self, commit: &Commit, files: &[String]) -> Result<bool> {
        let mut blobs: HashSet<_> = files.iter().filter_map(|file| self.blob_of(commit, file)).collect();
        let mut has_removed = false;
        // The links go first, since `huggingface_hub` takes a repository with a dangling one for damaged.
        for file in files {
            has_removed |= remove_if_present(&self.snapshot(commit).join(file))?;
        }
        for in_use in self.snapshot_files().filter_map(|(commit, file)| self.blob_of(&commit, &file)) {
            blobs.remove(&in_use);
        }
        warn_of_shared_blobs(blobs.iter().cloned());
        for blob in blobs {
            has_removed |= remove_if_present(&blob)?;
            has_removed |= remove_if_present(&blob.with_extension(INCOMPLETE))?;
            has_removed |= remove_if_present(&node::partial_of(&blob))?;
        }
        Ok(has_removed)
    }

    /// The blob that a snapshot's file stands for, whether it exists or not.
    fn blob_of(&self, commit: &Commit, file: &str) -> Option<PathBuf> {
        match fs::read_link(self.snapshot(commit).join(file)) {
            Ok(target) => Some(self.blobs().join(target.file_name()?)),
            Err(_) => Some(self.blob_path(self.saved_listing(commit)?.entry(file).ok()?.hash().ok()?)),
        }
    }
}

/// `huggingface_hub` links a blob to a store of its own that all repositories share, and keeps the books of that.
fn warn_of_shared_blobs(mut blobs: impl Iterator<Item = PathBuf>) {
    if blobs.any(|blob| blob.is_symlink()) {
        log::warn!("some of the files lie in the shared store of huggingface_hub; `hf cache prune` frees their space");
    }
}

fn remove_if_present(path: &Path) -> Result<bool> {
    match fs::remove_file(path) {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(cause) => Err(removal_error(path, cause)),
    }
}

fn removal_error(path: &Path, cause: io::Error) -> Error {
    Error::io(format_args!("cannot remove {}", path.display()), cause)
}
