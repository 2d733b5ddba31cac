//! The name of a model on the hub: `owner/repo`, with any `@revision` and `:TAG`, or an address of one of its pages.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::gguf_file::is_gguf;
use crate::{Error, Result, error::error};

pub(crate) const MAIN: &str = "main";
const MAX_PART_BYTES: usize = 96;
const HOSTS: [&str; 4] = ["huggingface.co", "hf.co", "www.huggingface.co", "www.hf.co"];
/// These begin the addresses of things that are no models.
const OTHER_SECTIONS: [&str; 3] = ["datasets", "spaces", "collections"];
/// Ollama's tag for a repository's default model.
const DEFAULT_TAG: &str = "latest";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Name<'a> {
    /// `owner/repo`, which is safe to use in a URL and in a folder name.
    pub repo: &'a str,
    /// What follows a colon, which picks one of the repository's GGUF models.
    pub tag: Option<&'a str>,
    /// This and `path` may have percent escapes.
    revision: &'a str,
    /// The GGUF file or the folder that an address points to. It is empty for the whole repository.
    path: &'a str,
}

impl<'a> Name<'a> {
    /// Gives `None` for any other text, and for what is meant as a path, as `models/tiny.gguf` is.
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim();
        match address_on_hub(text) {
            Some(address) => Self::parse_address(address),
            None => Self::parse_plain(text).filter(|name| !name.is_local_path()),
        }
    }

    /// As [`Self::parse`], where `endpoint` is the hub. A mirror's addresses are names as the hub's own are.
    pub fn parse_for(endpoint: &str, text: &'a str) -> Result<Self> {
        let text = text.trim();
        let on_endpoint = text.strip_prefix(endpoint).and_then(|address| address.strip_prefix('/'));
        let name = on_endpoint.map_or_else(|| Self::parse(text), Self::parse_address);
        let advice =
            "write owner/repo, with any @revision and :TAG, or the address of a model's page or file on the hub";
        name.ok_or_else(|| error!(InvalidInput, "`{text}` is not a hub name: {advice}"))
    }

    fn parse_plain(text: &'a str) -> Option<Self> {
        let (repo, suffixes) = text.split_at(text.find(['@', ':']).unwrap_or(text.len()));
        let (revision, tag) = match suffixes.split_once(':') {
            // The revision may also follow the tag, unless the `@` is part of a file's name.
            Some(("", tag)) if !is_gguf(tag) && tag.contains('@') => {
                tag.rsplit_once('@').map(|(tag, revision)| (revision, Some(tag)))?
            }
            Some((revision, tag)) => (revision.strip_prefix('@').unwrap_or(MAIN), Some(tag)),
            None => (suffixes.strip_prefix('@').unwrap_or(MAIN), None),
        };
        Self { repo, tag: tag.filter(|&tag| tag != DEFAULT_TAG), revision, path: "" }.if_valid()
    }

    /// `address` is what follows the hub's host and a slash.
    fn parse_address(address: &'a str) -> Option<Self> {
        let address = address.split('#').next()?;
        let (address, query) = address.split_once('?').unwrap_or((address, ""));
        let name = Self::parse_page(address)?;
        // A model's page shows one of its files in this way.
        let shown_file = query.split('&').find_map(|parameter| parameter.strip_prefix("show_file_info="));
        Some(Self { path: shown_file.filter(|file| is_gguf(file)).unwrap_or(name.path), ..name })
    }

    fn parse_page(address: &'a str) -> Option<Self> {
        let (owner, after_owner) = address.split_once('/')?;
        if OTHER_SECTIONS.contains(&owner) {
            return None;
        }
        let repo_end = after_owner.find(['/', '@', ':']).map_or(address.len(), |at| owner.len() + 1 + at);
        let (repo, rest) = address.split_at(repo_end);
        if rest.contains(':') || rest.trim_end_matches('/').is_empty() {
            return Self::parse_plain(address.trim_end_matches('/'));
        }
        let (revision, path) = match rest.strip_prefix('@') {
            Some(rest) => split_revision(rest),
            None => split_route(&rest[1..])?,
        };
        let path = if is_folder_file(path) { parent(path) } else { path.trim_end_matches('/') };
        Self { repo, tag: None, revision, path }.if_valid()
    }

    /// A branch, a tag or a commit. It is safe to use as a relative path.
    pub fn revision(&self) -> Cow<'a, str> {
        percent_decode_str(self.revision).decode_utf8_lossy()
    }

    /// Whether it names the repository, and no revision or model in it.
    pub fn is_plain(&self) -> bool {
        self.tag.is_none() && self.path.is_empty() && self.revision == MAIN
    }

    pub(super) fn path(&self) -> Cow<'a, str> {
        percent_decode_str(self.path).decode_utf8_lossy()
    }

    fn if_valid(self) -> Option<Self> {
        let (owner, model) = self.repo.split_once('/')?;
        let is_valid_repo = is_valid_part(owner) && is_valid_part(model);
        (is_valid_repo && self.tag != Some("") && is_valid_revision(&self.revision())).then_some(self)
    }

    fn is_local_path(&self) -> bool {
        let is_weights = |text: &str| is_gguf(text) || text.to_ascii_lowercase().ends_with(".safetensors");
        self.tag.is_none() && (is_weights(self.repo) || is_gguf(self.revision) || is_folder_file(self.revision))
    }
}

/// Whether `text` points into the hub, whether or not to a model.
pub(crate) fn is_hub_address(text: &str) -> bool {
    address_on_hub(text).is_some()
}

/// Whether `text` is a URL with which a hub sends a file, and not a page about it.
#[cfg(any(target_family = "wasm", test))]
pub(crate) fn is_download_url(text: &str) -> bool {
    without_web_scheme(text).is_some_and(|url| url.contains("/resolve/") || url.contains("/raw/"))
}

/// Whether `text` is the URL of a model's file or folder by none of a hub's routes. A mirror may serve those too.
#[cfg(any(target_family = "wasm", test))]
pub(crate) fn is_plain_url(text: &str) -> bool {
    let Some(url) = without_web_scheme(text).and_then(|url| url.split(['?', '#']).next()) else { return false };
    let is_of_hub = is_hub_address(text) || is_download_url(text) || url.contains("/blob/") || url.contains("/tree/");
    !is_of_hub && names_files(url)
}

/// The error for `text` if it has led to no file, and may have been meant as a hub name, as Ollama's `qwen3:4b` is.
pub(crate) fn explain_absence(text: &str) -> Option<Error> {
    let text = text.trim();
    let is_place = text.starts_with(['.', '/', '~']) || text.contains(":/") || text.contains('\\');
    let form = "a model on the hub is named owner/repo, such as HuggingFaceTB/SmolLM2-135M-Instruct";
    (!is_place && !names_files(text)).then(|| error!(NotFound, "{text} is no file, and {form}"))
}

/// What follows the hub's host and a slash, in any spelling of its address.
fn address_on_hub(text: &str) -> Option<&str> {
    if let Some(uri) = text.strip_prefix("hf://") {
        return Some(uri.strip_prefix("models/").unwrap_or(uri));
    }
    let address = without_web_scheme(text).unwrap_or(text);
    let (host, rest) = address.split_once('/').unwrap_or((address, ""));
    HOSTS.iter().any(|known| known.eq_ignore_ascii_case(host)).then_some(rest)
}

fn without_web_scheme(text: &str) -> Option<&str> {
    text.strip_prefix("https://").or(text.strip_prefix("http://"))
}

/// The revision and the path of a page or a download, such as `blob/main/model.gguf`.
fn split_route(page: &str) -> Option<(&str, &str)> {
    let (route, rest) = page.split_once('/').unwrap_or((page, ""));
    let (revision, path) = split_revision(rest);
    let is_of_model = path.is_empty() || names_files(path);
    match route {
        "tree" | "commit" => Some((revision, path)),
        "blob" | "resolve" | "raw" if is_of_model => Some((revision, path)),
        // The page of a README or a licence stands for the model beside it.
        "blob" => Some((revision, parent(path))),
        _ if is_gguf(page) || is_folder_file(page) => Some((MAIN, page)),
        _ => None,
    }
}

/// Splits `REVISION/PATH`. The hub escapes the slashes of a revision, but for those of `refs/pr/N`.
fn split_revision(text: &str) -> (&str, &str) {
    let own_slashes = if text.starts_with("refs/pr/") || text.starts_with("refs/convert/") { 2 } else { 0 };
    match text.match_indices('/').nth(own_slashes) {
        Some((at, _)) => (&text[..at], &text[at + 1..]),
        None => (text, ""),
    }
}

/// Whether this is a model's file, or any folder.
fn names_files(path: &str) -> bool {
    is_gguf(path) || is_folder_file(path) || path.ends_with('/')
}

/// Whether this is a file of a safetensors model, which stands for its folder.
fn is_folder_file(path: &str) -> bool {
    path.ends_with(".safetensors") || path.ends_with(".json")
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// This is the hub's own rule, which also keeps out `./model`. A part cannot hold `--`, which is the cache's slash.
fn is_valid_part(part: &str) -> bool {
    (1..=MAX_PART_BYTES).contains(&part.len())
        && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && !part.starts_with(['-', '.'])
        && !part.ends_with(['-', '.'])
        && !part.contains("--")
        && !part.contains("..")
}

/// These are git's rules for the name of a branch, as far as they keep its file inside the cache.
fn is_valid_revision(revision: &str) -> bool {
    let is_forbidden = |byte: u8| byte.is_ascii_control() || b" ~^:?*[\\".contains(&byte);
    let is_valid_step = |step: &str| !step.is_empty() && !step.starts_with('.') && !step.ends_with('.');
    !revision.bytes().any(is_forbidden) && revision.split('/').all(is_valid_step)
}
