//! The three hub endpoints in use, and what their refusals mean.

use std::{collections::BTreeMap, io::Read, time::Duration};

use serde::{Deserialize, de::DeserializeOwned};
use ureq::http::StatusCode;

use super::{
    http::{Client, HttpResponse, RequestOptions},
    listing::{Commit, FileEntry, Listing},
    retry::{Attempt, Failure, MAX_ATTEMPTS, retry},
    settings::HubSettings,
    url,
};
use crate::{
    Error, Result,
    error::{bail, error},
    repository::{MAIN, Name},
};

// These two bound what a faulty server can make the client hold in memory.
const MAX_JSON_BYTES: u64 = 64 << 20;
const MAX_PAGES: usize = 200;

pub(super) struct Api {
    pub repo: String,
    /// The branch, tag or commit that the user has named.
    revision: String,
    client: Client,
}

/// The content of a file, from byte `start` on.
pub(super) struct FileBody {
    pub start: u64,
    pub response: HttpResponse,
}

/// One response of an endpoint that may have several.
struct Page<T> {
    content: T,
    next_url: Option<String>,
}

#[derive(Deserialize)]
struct ModelInfo {
    sha: String,
}

#[derive(Deserialize)]
struct TreeItem {
    r#type: String,
    path: String,
    #[serde(default)]
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<LfsObject>,
}

#[derive(Deserialize)]
struct LfsObject {
    oid: String,
    size: u64,
}

impl Api {
    pub fn new(settings: &HubSettings, name: &Name) -> Self {
        Self { repo: name.repo.into(), revision: name.revision().into(), client: Client::new(settings) }
    }

    pub fn settings(&self) -> &HubSettings {
        &self.client.settings
    }

    /// The commit that the revision points to.
    pub fn head_commit(&self) -> Result<Commit> {
        retry(self.settings(), || self.ask_head_commit(None))
    }

    /// As [`Self::head_commit`], in one short attempt.
    pub fn head_commit_quickly(&self) -> Result<Commit> {
        self.ask_head_commit(Some(self.settings().update_check_timeout)).map_err(Failure::into_error)
    }

    /// The files of the revision, which was last seen at `commit`.
    pub fn listing(&self, mut commit: Commit) -> Result<Listing> {
        // Mirrors may list `main` only, so a second look at the commit shows which revision the list belongs to.
        for _ in 0..MAX_ATTEMPTS {
            let files = self.files()?;
            if files.values().any(FileEntry::is_masked) {
                return Err(self.gated());
            }
            let latest = self.head_commit()?;
            if latest == commit {
                return Ok(Listing { commit, files });
            }
            commit = latest;
        }
        bail!(Download, "the repository keeps changing: try again later")
    }

    /// Opens `file` at `start`, or at its beginning if the server cannot do that. Nothing from `end` on is asked for.
    pub fn open(&self, commit: &Commit, file: &str, start: u64, end: Option<u64>) -> Attempt<FileBody> {
        let url = format!(
            "{}/{}/resolve/{}/{}",
            self.settings().endpoint,
            self.repo,
            commit.as_str(),
            url::escape_path(file)
        );
        // Even a whole file is asked for as a range, since the hub's storage refuses a very large one otherwise.
        let last = end.map_or(String::new(), |end| (end - 1).to_string());
        let range = format!("bytes={start}-{last}");
        let mut response = self.client.get(&url, RequestOptions { range: Some(&range), time_limit: None })?;
        if matches!(response.status(), StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE) {
            if response.header("content-range").is_some_and(|sent| sent.starts_with(&format!("bytes {start}-"))) {
                return Ok(FileBody { start, response });
            }
            response = self.client.get(&url, RequestOptions::default())?;
        }
        match response.status() {
            StatusCode::OK => Ok(FileBody { start: 0, response }),
            _ if self.client.is_denied_by_hub(&response) => Err(self.gated().into()),
            status => Err(error!(Download, "the hub refused the download (HTTP {})", status.as_u16()).into()),
        }
    }

    fn ask_head_commit(&self, time_limit: Option<Duration>) -> Attempt<Commit> {
        if let Some(commit) = Commit::parse(&self.revision) {
            return Ok(commit);
        }
        let mut url = format!("{}/api/models/{}", self.settings().endpoint, self.repo);
        if self.revision != MAIN {
            url += &format!("/revision/{}", url::escape_step(&self.revision));
        }
        let ModelInfo { sha } = self.json_page(&url, time_limit)?.content;
        Commit::parse(&sha).ok_or_else(|| error!(Download, "the hub gave the malformed commit {sha:?}").into())
    }

    fn files(&self) -> Result<BTreeMap<String, FileEntry>> {
        let mut files = BTreeMap::new();
        let revision = url::escape_step(&self.revision);
        let mut url = format!("{}/api/models/{}/tree/{revision}?recursive=true", self.settings().endpoint, self.repo);
        for _ in 0..MAX_PAGES {
            let page: Page<Vec<TreeItem>> = retry(self.settings(), || self.json_page(&url, None))?;
            for item in page.content.into_iter().filter(|item| item.r#type == "file") {
                let mut entry = FileEntry { size: item.size, blob_id: item.oid, lfs_sha256: None, lfs_size: None };
                if let Some(lfs) = item.lfs {
                    entry.size = lfs.size;
                    entry.lfs_size = Some(lfs.size);
                    entry.lfs_sha256 = Some(lfs.oid);
                }
                files.insert(item.path, entry);
            }
            let Some(next_url) = page.next_url else { return Ok(files) };
            url = next_url;
        }
        bail!(Download, "the list of files is longer than {MAX_PAGES} pages")
    }

    fn json_page<T: DeserializeOwned>(&self, url: &str, time_limit: Option<Duration>) -> Attempt<Page<T>> {
        let response = self.client.get(url, RequestOptions { range: None, time_limit })?;
        self.check_status(&response)?;
        let next_link = response.header("link").and_then(next_link);
        let next_url = next_link.map(|link| url::resolve(&response.url, link));

        let mut json = Vec::new();
        if let Err(cause) = response.into_body().take(MAX_JSON_BYTES).read_to_end(&mut json) {
            return Err(Failure::transient(
                error!(Download, "the hub's answer broke off ({cause})").with_source(cause),
            ));
        }
        let endpoint = &self.settings().endpoint;
        let content = serde_json::from_slice(&json).map_err(|cause| {
            error!(Download, "{endpoint} does not answer like a hub ({cause}): check HF_ENDPOINT").with_source(cause)
        })?;
        Ok(Page { content, next_url })
    }

    /// Explains why one of the JSON endpoints refused a request, if it did.
    fn check_status(&self, response: &HttpResponse) -> Result<()> {
        let endpoint = &self.settings().endpoint;
        match response.status() {
            StatusCode::OK => Ok(()),
            _ if response.header("x-error-code") == Some("GatedRepo") => Err(self.gated()),
            _ if response.header("x-error-code") == Some("RevisionNotFound") => {
                bail!(NotFound, "the repository has no branch, tag or commit {}", self.revision)
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => Err(self.unknown()),
            status => bail!(Download, "{endpoint} refused the request (HTTP {})", status.as_u16()),
        }
    }

    /// The hub gives one answer for a repository that is private and one that does not exist.
    fn unknown(&self) -> Error {
        let endpoint = &self.settings().endpoint;
        let advice = self.token_advice();
        let missing = if self.revision == MAIN { "model" } else { "model or revision" };
        error!(NotFound, "{endpoint} has no such {missing}: check the spelling or, if it is private, {advice}")
    }

    fn gated(&self) -> Error {
        let endpoint = &self.settings().endpoint;
        let advice = self.token_advice();
        error!(Download, "the model is gated: ask for access at {endpoint}/{} and {advice}", self.repo)
    }

    fn token_advice(&self) -> &'static str {
        match self.settings().token {
            Some(_) => "check that your token (HF_TOKEN or the token file) is valid and may read it",
            None => "set HF_TOKEN to an access token",
        }
    }
}

/// The target of `<…>; rel="next"` in a `Link` header.
fn next_link(header: &str) -> Option<&str> {
    let mut links = header.split('<').filter_map(|link| link.split_once('>'));
    let (target, _) = links.find(|(_, parameters)| parameters.replace('"', "").contains("rel=next"))?;
    Some(target)
}
