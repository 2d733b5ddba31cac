//! The files of one revision, and the checks that make a server's names safe to use as paths.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Result,
    error::{ensure, error},
};

const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;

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
        ensure!(file.split('/').all(is_safe_name), InvalidModel, "the file name {file:?} is unsafe");
        self.files.get(file).ok_or_else(|| error!(NotFound, "{file} is part of the model, but is missing"))
    }
}

fn is_safe_name(name: &str) -> bool {
    let is_forbidden = |character: char| character.is_control() || character == '\\' || character == ':';
    // Windows drops dots and spaces from the end of a name, so `.. ` climbs just as `..` does.
    !name.is_empty() && !name.ends_with(['.', ' ']) && !name.contains(is_forbidden)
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
        let (hash, digits) = match &self.lfs_sha256 {
            Some(sha256) => (sha256, SHA256_DIGITS),
            None => (&self.blob_id, SHA1_DIGITS),
        };
        ensure!(is_hex(hash, digits), Download, "the hub gave the malformed hash {hash:?}");
        Ok(hash)
    }

    /// The hub shows asterisks for a gated file's hash to those who may not read it.
    pub fn is_masked(&self) -> bool {
        self.lfs_sha256.as_ref().is_some_and(|hash| hash.starts_with('*'))
    }
}

/// A commit hash, which is safe to use in a URL and as a folder name.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Commit(String);

impl Commit {
    pub fn parse(text: &str) -> Option<Self> {
        is_hex(text, SHA1_DIGITS).then(|| Self(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
