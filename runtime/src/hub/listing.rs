//! The files of one revision, under names that are safe to use as paths.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Result,
    repository::{check_commit, check_hash, check_path, is_commit, missing_file},
};

pub(super) struct Listing {
    pub commit: Commit,
    pub files: BTreeMap<String, FileEntry>,
}

impl Listing {
    pub fn paths(&self) -> Vec<&str> {
        self.files.keys().map(String::as_str).collect()
    }

    /// The entry of `file`. It is refused if its path could leave a folder that it is joined to.
    pub fn entry(&self, file: &str) -> Result<&FileEntry> {
        check_path(file)?;
        self.files.get(file).ok_or_else(|| missing_file(file))
    }
}

/// One file, with the field names of `huggingface_hub`'s saved listings.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct FileEntry {
    pub size: u64,
    /// Git's SHA-1. For an LFS file it covers only the pointer.
    pub blob_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_size: Option<u64>,
}

impl FileEntry {
    /// The hash of the content, which also names its blob and its lock.
    pub fn hash(&self) -> Result<&str> {
        let hash = self.lfs_sha256.as_ref().unwrap_or(&self.blob_id);
        check_hash(hash, self.lfs_sha256.is_some())?;
        Ok(hash)
    }
}

/// A commit hash, which is safe to use in a URL and as a folder name.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Commit(String);

impl Commit {
    pub fn parse(text: &str) -> Option<Self> {
        is_commit(text).then(|| Self(text.into()))
    }

    /// Fails on what a hub gave as a commit, and is none.
    pub fn from_answer(text: String) -> Result<Self> {
        check_commit(&text)?;
        Ok(Self(text))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
