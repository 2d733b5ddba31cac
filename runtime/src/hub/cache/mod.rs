//! One repository's folder in the cache, laid out as `huggingface_hub` does it.

mod node;
mod upkeep;

#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io, iter,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::Deserialize;

pub(super) use self::upkeep::INCOMPLETE;
use super::{
    listing::{Commit, FileEntry, Listing},
    settings::HubSettings,
};
use crate::{
    Error, Result,
    error::{ensure, error},
    repository::MAIN,
};

/// The version of `huggingface_hub`'s format for a saved listing.
const LISTING_FORMAT: u32 = 1;
const FOLDER_PREFIX: &str = "models--";

#[derive(Clone)]
pub(super) struct RepoCache {
    folder: PathBuf,
    locks: PathBuf,
    symlinks: bool,
}

impl RepoCache {
    pub fn new(settings: &HubSettings, repo: &str) -> Self {
        let name = format!("{FOLDER_PREFIX}{}", repo.replace('/', "--"));
        let root = &settings.cache;
        Self { folder: root.join(&name), locks: root.join(".locks").join(&name), symlinks: settings.symlinks }
    }

    fn blobs(&self) -> PathBuf {
        self.folder.join("blobs")
    }

    pub fn blob_path(&self, hash: &str) -> PathBuf {
        self.blobs().join(hash)
    }

    pub fn has_blob(&self, entry: &FileEntry) -> bool {
        entry.hash().is_ok_and(|hash| file_size(&self.blob_path(hash)) == Some(entry.size))
    }

    pub fn lock_path(&self, hash: &str) -> PathBuf {
        self.locks.join(format!("{hash}.lock"))
    }

    pub fn snapshot(&self, commit: &Commit) -> PathBuf {
        self.folder.join("snapshots").join(commit.as_str())
    }

    /// Where the content of `file` is, if this revision or another has brought it.
    pub fn content_path(&self, listing: &Listing, file: &str) -> Option<PathBuf> {
        let entry = listing.entry(file).ok()?;
        let blob = || Some(self.blob_path(entry.hash().ok()?)).filter(|_| self.has_blob(entry));
        self.require(listing, file).ok().or_else(blob)
    }

    /// Whether the snapshot has `file`, at its full size.
    pub fn holds(&self, listing: &Listing, file: &str) -> bool {
        self.require(listing, file).is_ok()
    }

    /// The path of `file`, if the snapshot [holds](Self::holds) it.
    pub fn require(&self, listing: &Listing, file: &str) -> Result<PathBuf> {
        let size = listing.entry(file)?.size;
        let path = self.snapshot(&listing.commit).join(file);
        ensure!(file_size(&path) == Some(size), NotFound, "the cache lacks {file}: fetch the model while online");
        Ok(path)
    }

    /// Makes a finished blob appear in the snapshot. The caller holds the blob's lock.
    pub fn link(&self, commit: &Commit, file: &str, hash: &str) -> Result<()> {
        let blob = self.blob_path(hash);
        let path = self.snapshot(commit).join(file);
        create_parent(&path)?;
        // A dangling link or a cut copy may be in the way. If it stays, the steps below replace it or say why not.
        let _ = fs::remove_file(&path);
        // Windows allows these links only in developer mode. Wine reports success, and makes none.
        if self.symlinks && symlink(relative_blob_path(file, hash), &path).is_ok() && path.is_symlink() {
            return Ok(());
        }
        if fs::hard_link(&blob, &path).is_ok() {
            return Ok(());
        }
        // Where no kind of link works, nothing else can refer to the blob, so it is free to move.
        fs::rename(&blob, &path).map_err(|cause| write_error(&path, cause))
    }

    /// The commits whose snapshots can stand for `revision`, in the order in which to try them.
    ///
    /// Its own commit comes first. For `main`, there follow from new to old those that belong to no branch or tag.
    pub fn commits(&self, revision: &str) -> Vec<Commit> {
        if revision != MAIN {
            return self.commit_of(revision).into_iter().collect();
        }
        let named: Vec<_> = self.ref_names().filter_map(|name| self.read_ref(&name)).collect();
        let mut unnamed: Vec<_> = self.snapshot_commits().filter(|commit| !named.contains(commit)).collect();
        unnamed.sort_by_cached_key(|commit| Reverse(modified_time(&self.snapshot(commit))));

        self.read_ref(MAIN).into_iter().chain(unnamed).collect()
    }

    pub fn ref_names(&self) -> impl Iterator<Item = String> {
        files_under(&self.folder.join("refs")).into_keys()
    }

    fn snapshot_commits(&self) -> impl Iterator<Item = Commit> {
        let snapshots = readable_entries(&self.folder.join("snapshots"));
        snapshots.filter_map(|folder| Commit::parse(folder.file_name().to_str()?))
    }

    /// The commit at which `revision` was last fetched.
    pub fn commit_of(&self, revision: &str) -> Option<Commit> {
        Commit::parse(revision).or_else(|| self.read_ref(revision))
    }

    pub fn set_commit_of(&self, revision: &str, commit: &Commit) -> Result<()> {
        if self.commit_of(revision).as_ref() == Some(commit) {
            return Ok(());
        }
        self.write_atomically(&self.folder.join("refs").join(revision), commit.as_str())
    }

    /// Gives a commit that was asked for by its hash a ref of that name, so that it never stands in for `main`.
    /// One that already has a snapshot has been `main`, or has a ref.
    pub fn pin(&self, revision: &str) -> Result<()> {
        match Commit::parse(revision) {
            Some(commit) if !self.snapshot(&commit).exists() => {
                self.write_atomically(&self.folder.join("refs").join(revision), revision)
            }
            _ => Ok(()),
        }
    }

    fn read_ref(&self, name: &str) -> Option<Commit> {
        let text = fs::read_to_string(self.folder.join("refs").join(name)).ok()?;
        Commit::parse(text.trim())
    }

    pub fn saved_listing(&self, commit: &Commit) -> Option<Listing> {
        #[derive(Deserialize)]
        struct Saved {
            format_version: u32,
            files: BTreeMap<String, FileEntry>,
        }

        let json = fs::read(self.listing_path(commit)).ok()?;
        let Saved { format_version, files } = serde_json::from_slice(&json).ok()?;
        let is_usable = format_version == LISTING_FORMAT && files.values().all(|entry| entry.hash().is_ok());
        is_usable.then(|| Listing { commit: commit.clone(), files })
    }

    pub fn save_listing(&self, listing: &Listing) -> Result<()> {
        if self.saved_listing(&listing.commit).is_some() {
            return Ok(());
        }
        let json = serde_json::json!({ "format_version": LISTING_FORMAT, "files": listing.files });
        self.write_atomically(&self.listing_path(&listing.commit), &json.to_string())
    }

    pub fn listing(&self, commit: &Commit) -> Listing {
        self.saved_listing(commit).unwrap_or_else(|| self.guessed_listing(commit))
    }

    /// A listing for a snapshot whose maker saved none. It has the files that are there, and those of a tokenizer.
    fn guessed_listing(&self, commit: &Commit) -> Listing {
        let mut sizes = files_under(&self.snapshot(commit));
        for file in ["tokenizer.json", "tokenizer_config.json"] {
            sizes.entry(file.into()).or_default();
        }
        let files = sizes.into_iter().map(|(file, size)| (file, FileEntry { size, ..FileEntry::default() })).collect();
        Listing { commit: commit.clone(), files }
    }

    fn listing_path(&self, commit: &Commit) -> PathBuf {
        self.folder.join("trees").join(format!("{}.json", commit.as_str()))
    }

    fn write_atomically(&self, path: &Path, text: &str) -> Result<()> {
        create_parent(path)?;
        // Process ids repeat across containers, so the name is random.
        let random = RandomState::new().hash_one(std::process::id());
        // The file does not go beside `path`, where Python would take it for a branch.
        let temporary = self.folder.join(format!("{random:016x}.tmp"));
        let written = fs::write(&temporary, text).and_then(|()| fs::rename(&temporary, path));
        if let Err(cause) = written {
            let _ = fs::remove_file(&temporary);
            return Err(write_error(path, cause));
        }
        Ok(())
    }
}

/// The way from `snapshots/COMMIT/FILE` to its blob. A link holds a relative path, so that the cache can be moved.
fn relative_blob_path(file: &str, hash: &str) -> PathBuf {
    const SNAPSHOT_DEPTH: usize = 2;
    let depth = SNAPSHOT_DEPTH + file.matches('/').count();
    iter::repeat_n("..", depth).chain(["blobs", hash]).collect()
}

/// The size of the file that `path` leads to.
pub(super) fn file_size(path: &Path) -> Option<u64> {
    let metadata = path.metadata().ok()?;
    metadata.is_file().then_some(metadata.len())
}

pub(super) fn modified_time(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

/// Opens a file to read and write, and keeps its content. The file and its folder are made if they do not exist.
pub(super) fn open_for_update(path: &Path) -> Result<File> {
    create_parent(path)?;
    let opened = File::options().read(true).write(true).create(true).truncate(false).open(path);
    opened.map_err(|cause| write_error(path, cause))
}

pub(super) fn write_error(path: &Path, cause: io::Error) -> Error {
    let path = path.display();
    let error = match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            error!(Io, "the disk is full at {path}: free some space and run again to resume, or set HF_HUB_CACHE")
        }
        _ => error!(Io, "cannot write {path} ({cause}): set HF_HUB_CACHE to keep models elsewhere"),
    };
    error.with_source(cause)
}

fn create_parent(path: &Path) -> Result<()> {
    let Some(folder) = path.parent() else { return Ok(()) };
    fs::create_dir_all(folder).map_err(|cause| write_error(folder, cause))
}

/// The entries of `folder`. A folder or an entry that cannot be read counts as absent.
fn readable_entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// The size of each file, by its `/`-separated path from `folder`.
fn files_under(folder: &Path) -> BTreeMap<String, u64> {
    let mut files = BTreeMap::new();
    for item in readable_entries(folder) {
        let Ok(name) = item.file_name().into_string() else { continue };
        if item.file_type().is_ok_and(|kind| kind.is_dir()) {
            for (file, size) in files_under(&item.path()) {
                files.insert(format!("{name}/{file}"), size);
            }
        } else if let Some(size) = file_size(&item.path()) {
            files.insert(name, size);
        }
    }
    files
}
