//! Listing the cache, and removing models from it.

use std::time::{Duration, SystemTime};

use super::*;
use crate::{cached_models, hub::settings::TEST_SETTINGS, remove_cached};

const SMALL: &str = "tiny-Q4_K_M.gguf";
const SHARDS: [&str; 2] = ["big/tiny-F16-00001-of-00002.gguf", "big/tiny-F16-00002-of-00002.gguf"];
const PROJECTOR: &str = "mmproj-F16.gguf";

impl Fixture {
    fn with_cached(files: &[&str], suffixes: &[&str]) -> Self {
        let fixture = Self::new(files);
        fixture.fetch_each(suffixes);
        fixture
    }

    fn fetch_each(&self, suffixes: &[&str]) {
        TEST_SETTINGS.set(Some(self.settings.clone()));
        for suffix in suffixes {
            self.fetch_as(&format!("{REPO}{suffix}"), FetchScope::Model).unwrap();
        }
    }
}

/// What follows the repository in each name.
fn listed() -> Vec<String> {
    cached_models().unwrap().iter().map(|model| model.name.strip_prefix(REPO).unwrap().into()).collect()
}

fn remove(suffix: &str) -> Result<u64> {
    remove_cached(&format!("{REPO}{suffix}"))
}

fn size(files: &[&str]) -> u64 {
    files.iter().map(|file| content(file).len() as u64).sum()
}

#[test]
fn each_model_is_listed_once_under_a_name_that_leads_to_it() {
    let fixture = Fixture::with_cached(&[&SHARDED[..], &SHARDS, &[GGUF, SMALL, PROJECTOR]].concat(), &[]);
    assert!(listed().is_empty());
    fixture.hub.branch("v1");
    fixture.fetch_each(&["", ":q8_0", ":F16", ":mmproj-F16.gguf", "@v1:Q8_0"]);
    fixture.hub.push(GGUF, "newer");
    fixture.fetch_each(&[":Q8_0"]);
    write(&fixture.settings.cache.join("datasets--acme--rows/blobs/a"), "no model");

    assert_eq!(listed(), [":Q8_0", "@v1", "@v1:F16", "@v1:Q8_0"]);
    let models = cached_models().unwrap();
    let sizes: Vec<_> = models.iter().map(|model| model.bytes).collect();
    assert_eq!(sizes, [5, size(&SHARDED), size(&SHARDS), size(&[GGUF])]);
    for model in models {
        assert!(model.is_complete && fixture.fetch_offline(&model.name).is_ok());
    }
}

#[test]
fn a_model_goes_alone_and_the_last_takes_its_projector_along() {
    for symlinks in [true, false] {
        let mut fixture = Fixture::new(&[GGUF, SMALL, SHARDS[0], SHARDS[1], PROJECTOR]);
        fixture.settings.symlinks = symlinks;
        fixture.fetch_each(&[":Q8_0", ":Q4_K_M", ":F16", ":mmproj-F16.gguf"]);
        fixture.hub.push("README.md", "a second commit, which shares the weights");
        fixture.fetch_each(&[":Q8_0"]);

        let refusal = remove("").unwrap_err();
        assert!(refusal.kind() == ErrorKind::InvalidInput && refusal.to_string().contains("acme/tiny:Q4_K_M"));
        assert_eq!(remove(":Q2_K").unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(remove(":q8_0").unwrap(), size(&[GGUF]));
        assert_eq!(remove(":q8_0").unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(remove(":F16").unwrap(), size(&SHARDS));
        assert_eq!(listed(), [":Q4_K_M"]);
        assert!(fs::read(fixture.fetch_offline(REPO).unwrap()).unwrap() == content(SMALL));
        assert_eq!(remove(":Q4_K_M").unwrap(), size(&[SMALL, PROJECTOR]));
        assert!(!fixture.folder().exists());
        assert_eq!(remove("").unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[test]
fn a_blob_that_another_revision_uses_stays() {
    let fixture = Fixture::with_cached(&[GGUF], &[]);
    fixture.hub.branch("v1");
    fixture.hub.push("README.md", "later");
    fixture.fetch_each(&["", "@v1"]);
    assert_eq!(remove(":Q8_0").unwrap(), 0);
    assert_eq!(listed(), ["@v1:Q8_0"]);
    assert!(fs::read(fixture.fetch_offline("acme/tiny@v1").unwrap()).unwrap() == content(GGUF));
}

#[test]
fn a_second_name_for_a_commit_goes_without_its_files() {
    let fixture = Fixture::with_cached(&[GGUF], &[]);
    fixture.hub.branch("v1");
    fixture.fetch_each(&["", "@v1"]);
    assert_eq!(remove("@v1").unwrap(), 0);
    assert_eq!(listed(), [":Q8_0"]);
    assert_eq!(remove("@v1").unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_download_that_was_cut_is_listed_and_removed_but_not_while_it_runs() {
    let fixture = Fixture::with_cached(&[GGUF, SMALL], &[]);
    let give_up = |done, _| {
        if done == 0 {
            return Ok(());
        }
        assert_eq!(remove("").unwrap_err().kind(), ErrorKind::Io);
        Err(crate::Error::new(ErrorKind::Cancelled, "cut"))
    };
    fetch_with(&fixture.settings, "acme/tiny:Q8_0", FetchScope::Model, ACCEPT, &give_up).unwrap_err();
    let [partial] = &cached_models().unwrap()[..] else { panic!() };
    assert!(partial.name == REPO && !partial.is_complete && partial.bytes > 0);

    fixture.fetch_each(&[":Q4_K_M"]);
    assert_eq!(remove(":Q4_K_M").unwrap(), size(&[SMALL]));
    assert_eq!(remove(":Q8_0").unwrap(), partial.bytes);
    assert!(!fixture.folder().exists());
}

#[test]
fn what_node_has_begun_goes_unless_node_is_still_at_it() {
    let fixture = Fixture::with_cached(&[GGUF, SMALL], &[":Q4_K_M"]);
    let partial = fixture.blob(GGUF).with_extension("node.incomplete");
    let lock_name = fixture.blob(GGUF).with_extension("node.lock");
    let lock = fixture.settings.cache.join(".locks/models--acme--tiny").join(lock_name.file_name().unwrap());
    write(&partial, "start");
    write(&lock, "token");
    let touch = |time| fs::File::options().write(true).open(&lock).unwrap().set_modified(time).unwrap();
    // The clock may be ahead by a little, which gives a slow machine more time.
    let hold = || touch(SystemTime::now() + Duration::from_millis(2900));

    hold();
    assert!(remove(":Q8_0").unwrap_err().to_string().contains("is being downloaded"));
    touch(SystemTime::UNIX_EPOCH);
    assert_eq!(remove(":Q8_0").unwrap(), 5);

    write(&partial, "start");
    hold();
    fixture.fetch_each(&[":Q8_0"]);
    assert!(partial.exists());
    touch(SystemTime::UNIX_EPOCH);
    assert_eq!(remove(":Q8_0").unwrap(), size(&[GGUF]) + 5);

    write(&partial, "start");
    fixture.fetch_each(&[":Q8_0"]);
    assert!(!partial.exists());
}
