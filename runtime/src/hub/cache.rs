//! One repository's folder in the cache, laid out as `huggingface_hub` does it.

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
};

use serde::Deserialize;

use super::{
    listing::{Commit, Entry, Listing},
    settings::Settings,
};
use crate::{
    Error, Result,
    error::{ensure, error},
};

const LISTING_FORMAT: u32 = 1;

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
    symlinks: bool,
}

impl Cache {
    pub fn new(settings: &Settings, repo: &str) -> Self {
        let name = format!("models--{}", repo.replace('/', "--"));
        let root = &settings.cache;
        Self { folder: root.join(&name), locks: root.join(".locks").join(&name), symlinks: settings.symlinks }
    }

    pub fn blob(&self, hash: &str) -> PathBuf {
        self.folder.join("blobs").join(hash)
    }

    pub fn has_blob(&self, entry: &Entry) -> bool {
        entry.hash().is_ok_and(|hash| file_size(&self.blob(hash)) == Some(entry.size))
    }

    pub fn lock(&self, hash: &str) -> PathBuf {
        self.locks.join(format!("{hash}.lock"))
    }

    pub fn snapshot(&self, commit: &Commit) -> PathBuf {
        self.folder.join("snapshots").join(commit.as_str())
    }

    /// Whether the snapshot has `file`, at its full size.
    pub fn holds(&self, listing: &Listing, file: &str) -> bool {
        self.require(listing, file).is_ok()
    }

    /// The path of `file`, if the snapshot [holds](Self::holds) it.
    pub fn require(&self, listing: &Listing, file: &str) -> Result<PathBuf> {
        let (size, path) = (listing.entry(file)?.size, self.snapshot(&listing.commit).join(file));
        ensure!(file_size(&path) == Some(size), NotFound, "the cache lacks {file}: fetch the model while online");
        Ok(path)
    }

    /// Makes a finished blob appear in the snapshot. The caller holds the blob's lock.
    pub fn link(&self, commit: &Commit, file: &str, hash: &str) -> Result<()> {
        let (blob, path) = (self.blob(hash), self.snapshot(commit).join(file));
        create_parent(&path)?;
        // A dangling link or a cut copy may be in the way. If it stays, the steps below replace it or say why not.
        let _ = fs::remove_file(&path);
        // Relative, so that the cache can be moved.
        let target: PathBuf = iter::repeat_n("..", file.split('/').count() + 1).chain(["blobs", hash]).collect();
        if self.symlinks && symlink(target, &path).is_ok() {
            return Ok(());
        }
        // Where no kind of link works, nothing else can refer to the blob, so it is free to move.
        fs::hard_link(&blob, &path).or_else(|_| fs::rename(&blob, &path)).map_err(|cause| write_error(&path, cause))
    }

    /// The snapshots that can stand for `main`: its own, then from new to old those of no other branch or tag.
    pub fn commits(&self) -> Vec<Commit> {
        let refs = files_under(&self.folder.join("refs")).into_keys().filter_map(|name| self.read_ref(&name));
        let named: Vec<_> = refs.collect();
        let snapshots = fs::read_dir(self.folder.join("snapshots")).into_iter().flatten().flatten();
        let mut unnamed: Vec<_> = snapshots.filter_map(|folder| Commit::parse(folder.file_name().to_str()?)).collect();
        unnamed.retain(|commit| !named.contains(commit));
        unnamed.sort_by_cached_key(|commit| Reverse(self.snapshot(commit).metadata().and_then(|m| m.modified()).ok()));
        self.read_ref("main").into_iter().chain(unnamed).collect()
    }

    pub fn set_main(&self, commit: &Commit) -> Result<()> {
        if self.read_ref("main").as_ref() == Some(commit) {
            return Ok(());
        }
        self.write_atomically(&self.folder.join("refs").join("main"), commit.as_str())
    }

    fn read_ref(&self, name: &str) -> Option<Commit> {
        Commit::parse(fs::read_to_string(self.folder.join("refs").join(name)).ok()?.trim())
    }

    pub fn saved_listing(&self, commit: &Commit) -> Option<Listing> {
        #[derive(Deserialize)]
        struct Saved {
            format_version: u32,
            files: BTreeMap<String, Entry>,
        }

        let Saved { format_version, files } =
            serde_json::from_slice(&fs::read(self.listing_path(commit)).ok()?).ok()?;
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

    /// For a snapshot whose maker saved no listing: what is there, and the tokenizer files that must have been.
    pub fn guessed_listing(&self, commit: &Commit) -> Listing {
        let mut sizes = files_under(&self.snapshot(commit));
        for file in ["tokenizer.json", "tokenizer_config.json"] {
            sizes.entry(file.into()).or_default();
        }
        let files = sizes.into_iter().map(|(file, size)| (file, Entry { size, ..Entry::default() })).collect();
        Listing { commit: commit.clone(), files }
    }

    fn listing_path(&self, commit: &Commit) -> PathBuf {
        self.folder.join("trees").join(format!("{}.json", commit.as_str()))
    }

    fn write_atomically(&self, path: &Path, text: &str) -> Result<()> {
        create_parent(path)?;
        // Not beside `path`, where Python would take it for a branch. Process ids repeat across containers.
        let temporary = self.folder.join(format!("{:016x}.tmp", RandomState::new().hash_one(std::process::id())));
        fs::write(&temporary, text).and_then(|()| fs::rename(&temporary, path)).map_err(|cause| {
            let _ = fs::remove_file(&temporary);
            write_error(path, cause)
        })
    }
}

/// The size of the file that `path` leads to.
pub(super) fn file_size(path: &Path) -> Option<u64> {
    path.metadata().ok().filter(fs::Metadata::is_file).map(|metadata| metadata.len())
}

/// Opens a file to read and write, keeping its content. Makes it and its folder if need be.
pub(super) fn open_for_update(path: &Path) -> Result<File> {
    create_parent(path)?;
    File::options().read(true).write(true).create(true).truncate(false).open(path).map_err(|e| write_error(path, e))
}

pub(super) fn write_error(path: &Path, cause: io::Error) -> Error {
    let path = path.display();
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            error!(Io, "the disk is full at {path}: free some space and run again to resume, or set HF_HUB_CACHE")
        }
        _ => error!(Io, "cannot write {path} ({cause}): set HF_HUB_CACHE to keep models elsewhere"),
    }
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |folder| fs::create_dir_all(folder).map_err(|cause| write_error(folder, cause)))
}

/// The size of each file, by its `/`-separated path from `folder`.
fn files_under(folder: &Path) -> BTreeMap<String, u64> {
    let mut files = BTreeMap::new();
    for item in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(name) = item.file_name().into_string() else { continue };
        if item.file_type().is_ok_and(|kind| kind.is_dir()) {
            files.extend(files_under(&item.path()).into_iter().map(|(file, size)| (format!("{name}/{file}"), size)));
        } else if let Some(size) = file_size(&item.path()) {
            files.insert(name, size);
        }
    }
    files
}
