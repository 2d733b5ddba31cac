//! The three hub endpoints in use, and what their refusals mean.

use std::{collections::BTreeMap, io::Read, time::Duration};

use serde::{Deserialize, de::DeserializeOwned};

use super::{
    http::{Client, Reply},
    listing::{Commit, Entry, Listing},
    retry::{ATTEMPTS, Attempt, Failure, retry},
    settings::Settings,
    url,
};
use crate::{
    Error, Result,
    error::{bail, error},
};

// These two bound what a faulty server can make us hold in memory.
const MOST_JSON_BYTES: u64 = 64 << 20;
const MOST_PAGES: usize = 200;

pub(super) struct Api<'a> {
    pub settings: &'a Settings,
    repo: &'a str,
    client: Client<'a>,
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

impl<'a> Api<'a> {
    pub fn new(settings: &'a Settings, repo: &'a str) -> Self {
        Self { settings, repo, client: Client::new(settings) }
    }

    /// The commit that `main` points to.
    pub fn head_commit(&self) -> Result<Commit> {
        retry(self.settings.first_backoff, || self.ask_head_commit(None))
    }

    /// As [`Self::head_commit`], in one short attempt.
    pub fn head_commit_in_haste(&self) -> Result<Commit> {
        self.ask_head_commit(Some(self.settings.haste_timeout)).map_err(Failure::into_error)
    }

    /// The files of `main`, which was last seen at `commit`.
    pub fn listing(&self, mut commit: Commit) -> Result<Listing> {
        // Mirrors may list `main` only, so a second look at the commit shows which revision the list belongs to.
        for _ in 0..ATTEMPTS {
            let files = self.files_of_main()?;
            if files.values().any(Entry::is_masked) {
                return Err(self.gated());
            }
            match self.head_commit()? {
                now if now == commit => return Ok(Listing { commit, files }),
                now => commit = now,
            }
        }
        bail!(Download, "the repository keeps changing: try again later")
    }

    /// Opens `file`, and says where the body starts: at `offset`, or at 0 if the server cannot resume there.
    pub fn open(&self, commit: &Commit, file: &str, offset: u64) -> Attempt<(u64, Reply)> {
        let endpoint = &self.settings.endpoint;
        let url = format!("{endpoint}/{}/resolve/{}/{}", self.repo, commit.as_str(), url::escape(file));
        let reply = self.client.get(&url, offset, None)?;
        let resumes = reply.header("content-range").is_some_and(|range| range.starts_with(&format!("bytes {offset}-")));
        match reply.status() {
            200 => Ok((0, reply)),
            206 if resumes => Ok((offset, reply)),
            206 | 416 if offset > 0 => self.open(commit, file, 0),
            401 | 403 if url::same_origin(&reply.url, endpoint) => Err(self.gated().into()),
            status => Err(error!(Download, "the hub refused the download (HTTP {status})").into()),
        }
    }

    fn ask_head_commit(&self, time_limit: Option<Duration>) -> Attempt<Commit> {
        let url = format!("{}/api/models/{}", self.settings.endpoint, self.repo);
        let (ModelInfo { sha }, _) = self.json_page(&url, time_limit)?;
        Ok(Commit::parse(&sha).ok_or_else(|| error!(Download, "the hub gave the malformed commit {sha:?}"))?)
    }

    fn files_of_main(&self) -> Result<BTreeMap<String, Entry>> {
        let mut files = BTreeMap::new();
        let mut url = format!("{}/api/models/{}/tree/main?recursive=true", self.settings.endpoint, self.repo);
        for _ in 0..MOST_PAGES {
            let (items, next): (Vec<TreeItem>, _) = retry(self.settings.first_backoff, || self.json_page(&url, None))?;
            for item in items.into_iter().filter(|item| item.r#type == "file") {
                let (lfs_sha256, lfs_size) = item.lfs.map(|lfs| (lfs.oid, lfs.size)).unzip();
                let size = lfs_size.unwrap_or(item.size);
                files.insert(item.path, Entry { size, blob_id: item.oid, lfs_sha256, lfs_size });
            }
            let Some(next) = next else { return Ok(files) };
            url = next;
        }
        bail!(Download, "the list of files is longer than {MOST_PAGES} pages")
    }

    /// The JSON at `url`, and the address of the next page.
    fn json_page<T: DeserializeOwned>(&self, url: &str, time_limit: Option<Duration>) -> Attempt<(T, Option<String>)> {
        let endpoint = &self.settings.endpoint;
        let reply = self.client.get(url, 0, time_limit)?;
        match reply.status() {
            200 => {}
            _ if reply.header("x-error-code") == Some("GatedRepo") => return Err(self.gated().into()),
            401 | 403 | 404 => return Err(self.unknown().into()),
            status => return Err(error!(Download, "{endpoint} refused the request (HTTP {status})").into()),
        }
        let next = reply.header("link").and_then(next_page).map(|next| url::resolve(&reply.url, next));
        let mut json = Vec::new();
        if let Err(cause) = reply.into_body().take(MOST_JSON_BYTES).read_to_end(&mut json) {
            return Err(Failure::Transient(error!(Download, "the hub's answer broke off ({cause})"), None));
        }
        let value = serde_json::from_slice(&json)
            .map_err(|cause| error!(Download, "{endpoint} does not answer like a hub ({cause}): check HF_ENDPOINT"))?;
        Ok((value, next))
    }

    /// The hub gives one answer for a repository that is private and one that does not exist.
    fn unknown(&self) -> Error {
        let (endpoint, advice) = (&self.settings.endpoint, self.token_advice());
        error!(NotFound, "{endpoint} has no such model: check the spelling or, if it is private, {advice}")
    }

    fn gated(&self) -> Error {
        let (endpoint, advice) = (&self.settings.endpoint, self.token_advice());
        error!(Download, "the model is gated: ask for access at {endpoint}/{} and {advice}", self.repo)
    }

    fn token_advice(&self) -> &'static str {
        match self.settings.token {
            Some(_) => "check that your token (HF_TOKEN or the token file) is valid and may read it",
            None => "set HF_TOKEN to an access token",
        }
    }
}

/// The target of `<…>; rel="next"` in a `Link` header.
fn next_page(links: &str) -> Option<&str> {
    let mut links = links.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.replace('"', "").contains("rel=next")).map(|(target, _)| target)
}
