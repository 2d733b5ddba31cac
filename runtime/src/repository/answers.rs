//! What a hub's answers mean, and how its refusals are put to the user.

use std::fmt::Display;

use super::{MAIN, Name};
use crate::{
    Error, Result,
    error::{bail, ensure, error, native_or_npm},
};

const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;

/// One revision of a repository, as one user asks a hub for it.
#[derive(Clone, Debug)]
pub(crate) struct Inquiry {
    /// The address of the hub, or of a mirror.
    pub endpoint: String,
    pub repo: String,
    /// The branch, tag or commit that the user has named.
    pub revision: String,
    has_token: bool,
}

impl Inquiry {
    pub fn new(name: &Name, endpoint: &str, has_token: bool) -> Self {
        Self { endpoint: endpoint.into(), repo: name.repo.into(), revision: name.revision().into(), has_token }
    }

    /// Explains why one of the JSON endpoints refused a request, if it did. `error_code` is the header `X-Error-Code`.
    pub fn check_answer(&self, status: u16, error_code: Option<&str>) -> Result<()> {
        match (status, error_code) {
            (200, _) => Ok(()),
            (_, Some("GatedRepo")) => Err(self.gated()),
            (_, Some("RevisionNotFound")) => {
                bail!(NotFound, "the repository has no branch, tag or commit {}", self.revision)
            }
            (401 | 403 | 404, _) => Err(self.unknown()),
            _ => bail!(Download, "{} refused the request (HTTP {status})", self.endpoint),
        }
    }

    /// The hub shows asterisks for a gated file's hash to those who may not read it.
    pub fn check_access(&self, lfs_sha256: &str) -> Result<()> {
        if lfs_sha256.starts_with('*') { Err(self.gated()) } else { Ok(()) }
    }

    /// `is_from_hub` is false for the answer of a host that the hub redirected to, which knows nothing of gates.
    pub fn download_refusal(&self, status: u16, is_from_hub: bool) -> Error {
        match status {
            401 | 403 if is_from_hub => self.gated(),
            _ => error!(Download, "the hub refused the download (HTTP {status})"),
        }
    }

    /// The error for an answer that is not the JSON that was asked for.
    pub fn not_a_hub(&self, cause: &dyn Display) -> Error {
        let setting = native_or_npm("HF_ENDPOINT", "hubUrl");
        error!(Download, "{} does not answer like a hub ({cause}): check {setting}", self.endpoint)
    }

    /// The hub gives one answer for a repository that is private and one that does not exist.
    fn unknown(&self) -> Error {
        let advice = self.token_advice();
        let missing = if self.revision == MAIN { "model" } else { "model or revision" };
        error!(NotFound, "{} has no such {missing}: check the spelling or, if it is private, {advice}", self.endpoint)
    }

    fn gated(&self) -> Error {
        let advice = self.token_advice();
        error!(Download, "the model is gated: ask for access at {}/{} and {advice}", self.endpoint, self.repo)
    }

    fn token_advice(&self) -> String {
        if self.has_token {
            let places = native_or_npm("HF_TOKEN or the token file", "hubToken");
            format!("check that your token ({places}) is valid and may read it")
        } else {
            format!("set {} to an access token", native_or_npm("HF_TOKEN", "hubToken"))
        }
    }
}

/// The error for a revision that moves on each time that it is listed.
pub(crate) fn keeps_changing() -> Error {
    error!(Download, "the repository keeps changing: try again later")
}

/// The error for a file that an index or a shard's name calls for, and that is not listed.
pub(crate) fn missing_file(path: &str) -> Error {
    error!(NotFound, "{path} is part of the model, but is missing")
}

/// A commit hash is safe to use in a URL and as a folder name.
pub(crate) fn is_commit(text: &str) -> bool {
    is_hex(text, SHA1_DIGITS)
}

pub(crate) fn check_commit(text: &str) -> Result<()> {
    ensure!(is_commit(text), Download, "the hub gave the malformed commit {text:?}");
    Ok(())
}

/// A hash that passes is safe to use as a file name. It is SHA-256 for an LFS file, and git's SHA-1 for any other.
pub(crate) fn check_hash(hash: &str, is_lfs: bool) -> Result<()> {
    let digits = if is_lfs { SHA256_DIGITS } else { SHA1_DIGITS };
    ensure!(is_hex(hash, digits), Download, "the hub gave the malformed hash {hash:?}");
    Ok(())
}

/// Refuses a path that could leave a folder that it is joined to.
pub(crate) fn check_path(path: &str) -> Result<()> {
    ensure!(path.split('/').all(is_safe_name), InvalidModel, "the file name {path:?} is unsafe");
    Ok(())
}

fn is_safe_name(name: &str) -> bool {
    let is_forbidden = |character: char| character.is_control() || character == '\\' || character == ':';
    // Windows drops dots and spaces from the end of a name, so `.. ` climbs just as `..` does.
    !name.is_empty() && !name.ends_with(['.', ' ']) && !name.contains(is_forbidden)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
