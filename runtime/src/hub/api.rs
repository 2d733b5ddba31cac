//! The three hub endpoints in use.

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
    Result,
    error::{bail, error},
    repository::{Inquiry, MAIN, Name, keeps_changing},
};

// These two bound what a faulty server can make the client hold in memory.
const MAX_JSON_BYTES: u64 = 64 << 20;
const MAX_PAGES: usize = 200;

pub(super) struct Api {
    pub inquiry: Inquiry,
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
        let inquiry = Inquiry::new(name, &settings.endpoint, settings.token.is_some());
        Self { inquiry, client: Client::new(settings) }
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
            for hash in files.values().filter_map(|file| file.lfs_sha256.as_deref()) {
                self.inquiry.check_access(hash)?;
            }
            let latest = self.head_commit()?;
            if latest == commit {
                return Ok(Listing { commit, files });
            }
            commit = latest;
        }
        Err(keeps_changing())
    }

    /// Opens `file` at `start`, or at its beginning if the server cannot do that. Nothing from `end` on is asked for.
    pub fn open(&self, commit: &Commit, file: &str, start: u64, end: Option<u64>) -> Attempt<FileBody> {
        let url = format!(
            "{}/{}/resolve/{}/{}",
            self.inquiry.endpoint,
            self.inquiry.repo,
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
            status => {
                let is_from_hub = url::same_origin(&response.url, &self.inquiry.endpoint);
                Err(self.inquiry.download_refusal(status.as_u16(), is_from_hub).into())
            }
        }
    }

    fn ask_head_commit(&self, time_limit: Option<Duration>) -> Attempt<Commit> {
        if let Some(commit) = Commit::parse(&self.inquiry.revision) {
            return Ok(commit);
        }
        let mut url = format!("{}/api/models/{}", self.inquiry.endpoint, self.inquiry.repo);
        if self.inquiry.revision != MAIN {
            url += &format!("/revision/{}", url::escape_step(&self.inquiry.revision));
        }
        let ModelInfo { sha } = self.json_page(&url, time_limit)?.content;
        Ok(Commit::from_answer(sha)?)
    }

    fn files(&self) -> Result<BTreeMap<String, FileEntry>> {
        let mut files = BTreeMap::new();
        let revision = url::escape_step(&self.inquiry.revision);
        let mut url =
            format!("{}/api/models/{}/tree/{revision}?recursive=true", self.inquiry.endpoint, self.inquiry.repo);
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
        self.inquiry.check_answer(response.status().as_u16(), response.header("x-error-code"))?;
        let next_link = response.header("link").and_then(next_link);
        let next_url = next_link.map(|link| url::resolve(&response.url, link));

        let mut json = Vec::new();
        if let Err(cause) = response.into_body().take(MAX_JSON_BYTES).read_to_end(&mut json) {
            return Err(Failure::transient(
                error!(Download, "the hub's answer broke off ({cause})").with_source(cause),
            ));
        }
        let content =
            serde_json::from_slice(&json).map_err(|cause| self.inquiry.not_a_hub(&cause).with_source(cause))?;
        Ok(Page { content, next_url })
    }
}

/// The target of `<…>; rel="next"` in a `Link` header.
fn next_link(header: &str) -> Option<&str> {
    let mut links = header.split('<').filter_map(|link| link.split_once('>'));
    let (target, _) = links.find(|(_, parameters)| parameters.replace('"', "").contains("rel=next"))?;
    Some(target)
}
