//! Tests the client against a mock hub on loopback.

mod caching;
mod choosing;
mod environment;
mod inventory;
mod loading;
mod mock;
mod network;
#[cfg(feature = "encoders")]
mod projectors;
mod revisions;
mod transfers;

use std::{
    cell::RefCell,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use self::mock::{Hub, Request, Response};
use super::{Check, FetchScope, fetch_with, settings::HubSettings};
use crate::{ErrorKind, Result};

const REPO: &str = "acme/tiny";
/// Most tests fetch files that are no models.
const ACCEPT: &Check = &|_| Ok(());
const GGUF: &str = "tiny-Q8_0.gguf";
const INDEX: &str = "model.safetensors.index.json";
const SHARDED: [&str; 7] = [
    "a.safetensors",
    "b.safetensors",
    "chat_template.jinja",
    "config.json",
    INDEX,
    "tokenizer.json",
    "tokenizer_config.json",
];

/// A hub with one repository, and an empty cache.
struct Fixture {
    hub: Hub,
    settings: HubSettings,
    home: tempfile::TempDir,
}

impl Fixture {
    fn new(files: &[&str]) -> Self {
        Self::with_hub(Hub::start(files))
    }

    fn with_hub(hub: Hub) -> Self {
        let home = tempfile::tempdir().unwrap();
        let settings = HubSettings {
            endpoint: hub.url.clone(),
            first_backoff: Duration::from_millis(1),
            ..HubSettings::from_variables(|_| None, Some(home.path().into())).unwrap()
        };
        Self { hub, settings, home }
    }

    fn fetch(&self) -> Result<PathBuf> {
        self.fetch_as(REPO, FetchScope::Model)
    }

    fn fetch_as(&self, name: &str, scope: FetchScope) -> Result<PathBuf> {
        fetch_with(&self.settings, name, scope, ACCEPT, &|_, _| Ok(()))
    }

    fn fetch_offline(&self, name: &str) -> Result<PathBuf> {
        let settings = HubSettings { offline: true, ..self.settings.clone() };
        fetch_with(&settings, name, FetchScope::Model, ACCEPT, &|_, _| Ok(()))
    }

    /// Fetches the model, and returns each report of the bytes done and their total.
    fn progress_of_fetch(&self) -> Vec<(u64, u64)> {
        let reports = RefCell::new(Vec::new());
        let progress = |done, total| {
            reports.borrow_mut().push((done, total));
            Ok(())
        };
        fetch_with(&self.settings, REPO, FetchScope::Model, ACCEPT, &progress).unwrap();
        reports.into_inner()
    }

    #[track_caller]
    fn assert_fetches_gguf(&self) {
        assert!(fs::read(self.fetch().unwrap()).unwrap() == content(GGUF));
    }

    fn folder(&self) -> PathBuf {
        self.settings.cache.join("models--acme--tiny")
    }

    fn blob(&self, file: &str) -> PathBuf {
        self.folder().join("blobs").join(mock::hash(file, &content(file)))
    }
}

/// What the mock hub first holds in `file`.
fn content(file: &str) -> Vec<u8> {
    match file {
        INDEX => br#"{"weight_map": {"x": "a.safetensors", "y": "b.safetensors", "z": "a.safetensors"}}"#.into(),
        _ if mock::is_lfs(file) => (0..10_000).flat_map(|line| format!("{file} {line}\n").into_bytes()).collect(),
        _ => file.into(),
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn write(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

#[track_caller]
fn assert_fails(outcome: Result<PathBuf>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
