//! The command line's rules for hub names and for a hub's answers. The host makes the requests.

use super::files::{Role, choose};
use crate::{
    Error, Result,
    repository::{self, Inquiry, Name, Wanted},
};

/// A model's name on a hub. Its errors begin with that name.
pub struct HubName {
    text: String,
    inquiry: Inquiry,
    wanted: Wanted,
    is_download_url: bool,
}

impl HubName {
    /// Gives `None` for a path, or for a URL of any other files. It fails for any other page of the hub.
    ///
    /// `endpoint` is the address of the hub or of a mirror, with no slash at its end.
    pub fn parse(text: &str, endpoint: &str, has_token: bool) -> Result<Option<Self>> {
        let text = text.trim();
        let is_download_url = repository::is_download_url(text);
        let name = match Name::parse_for(endpoint, text) {
            Ok(_) if repository::is_plain_url(text) => return Ok(None),
            Ok(name) => name,
            Err(refusal) if repository::is_hub_address(text) && !is_download_url => return Err(refusal),
            Err(_) => return Ok(None),
        };
        let inquiry = Inquiry::new(&name, endpoint, has_token);
        Ok(Some(Self { text: text.into(), inquiry, wanted: Wanted::by_name(&name), is_download_url }))
    }

    /// The error for `text` if it has led to no file, and may have been meant as a hub name.
    pub fn explain_absence(text: &str) -> Option<Error> {
        repository::explain_absence(text)
    }

    /// `owner/repo`, which is safe to use in a URL.
    pub fn repo(&self) -> &str {
        &self.inquiry.repo
    }

    /// The branch, tag or commit, which is `main` unless the name has another.
    pub fn revision(&self) -> &str {
        &self.inquiry.revision
    }

    /// Whether the revision is a commit hash, and so needs no looking up.
    pub fn is_pinned(&self) -> bool {
        repository::is_commit(self.revision())
    }

    /// The folder of the repository that it points to. It is empty, or ends in a slash.
    pub fn folder(&self) -> &str {
        &self.wanted.folder
    }

    /// Whether it is also a URL from which the model may be fetched as from any server.
    pub fn is_download_url(&self) -> bool {
        self.is_download_url
    }

    /// Of the `listed` files, those that it means. `read` gives the content of one that names others.
    pub fn choose_files(
        &self,
        listed: &[&str],
        role: Role,
        read: &mut dyn FnMut(&str) -> Result<Vec<u8>>,
    ) -> Result<Vec<String>> {
        choose(listed, &self.wanted, role, read).map_err(|cause| self.named(cause))
    }

    /// Judges the status and the header `X-Error-Code` with which a JSON endpoint has answered.
    pub fn check_answer(&self, status: u16, error_code: Option<&str>) -> Result<()> {
        self.check(self.inquiry.check_answer(status, error_code))
    }

    /// Judges the commit that the hub gives for the revision.
    pub fn check_commit(&self, commit: &str) -> Result<()> {
        self.check(repository::check_commit(commit))
    }

    /// Fails if the hash of a listed LFS file shows that the user may not read it.
    pub fn check_access(&self, lfs_sha256: &str) -> Result<()> {
        self.check(self.inquiry.check_access(lfs_sha256))
    }

    /// Judges one of the model's files, which has no `hash` if it is not listed. Both are then safe to use in paths.
    pub fn check_file(&self, path: &str, hash: Option<&str>, is_lfs: bool) -> Result<()> {
        self.check(repository::check_path(path))?;
        let hash = hash.ok_or_else(|| self.named(repository::missing_file(path)))?;
        self.check(repository::check_hash(hash, is_lfs))
    }

    /// The error for a file that is refused by the hub, or else by a host that it redirected to.
    pub fn download_refusal(&self, status: u16, is_from_hub: bool) -> Error {
        self.named(self.inquiry.download_refusal(status, is_from_hub))
    }

    /// The error for an answer that is not the JSON that was asked for.
    pub fn not_a_hub(&self, cause: &str) -> Error {
        self.named(self.inquiry.not_a_hub(&cause))
    }

    /// The error for a revision that moves on each time that it is listed.
    pub fn keeps_changing(&self) -> Error {
        self.named(repository::keeps_changing())
    }

    fn check(&self, outcome: Result<()>) -> Result<()> {
        outcome.map_err(|cause| self.named(cause))
    }

    fn named(&self, error: Error) -> Error {
        error.within(&self.text)
    }
}
