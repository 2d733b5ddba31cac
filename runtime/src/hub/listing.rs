//! The files of one revision, and the checks that make a server's names safe to use as paths.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Result,
    error::{ensure, error},
};

pub(super) struct Listing {
    pub commit: Commit,
    pub files: BTreeMap<String, Entry>,
}

impl Listing {
    /// The entry of `file`, which is then known to stay inside any folder that it is joined to.
    pub fn entry(&self, file: &str) -> Result<&Entry> {
        // Windows drops dots and spaces from the end of a name, so `.. ` climbs just as `..` does.
        let is_plain = |part: &str| {
            !part.is_empty()
                && !part.ends_with(['.', ' '])
                && !part.contains(|c: char| c.is_control() || c == '\\' || c == ':')
        };
        ensure!(file.split('/').all(is_plain), InvalidModel, "the file name {file:?} is unsafe");
        self.files.get(file).ok_or_else(|| error!(NotFound, "{file} is part of the model, but is missing"))
    }
}

/// One file, with the field names of `huggingface_hub`'s saved listings.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Entry {
    pub size: u64,
    /// Git's SHA-1. For an LFS file it covers only the pointer.
    pub blob_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_size: Option<u64>,
}

impl Entry {
    /// The hash of the content, which also names its blob and its lock.
    pub fn hash(&self) -> Result<&str> {
        let (hash, digits) = self.lfs_sha256.as_ref().map_or((&self.blob_id, 40), |sha256| (sha256, 64));
        ensure!(is_hex(hash, digits), Download, "the hub gave the malformed hash {hash:?}");
        Ok(hash)
    }

    /// The hub shows asterisks for a gated file's hash to those who may not read it.
    pub fn is_masked(&self) -> bool {
        self.lfs_sha256.as_ref().is_some_and(|hash| hash.starts_with('*'))
    }
}

/// A commit hash, safe to use in a URL and as a folder name.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Commit(String);

impl Commit {
    pub fn parse(text: &str) -> Option<Self> {
        is_hex(text, 40).then(|| Self(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
