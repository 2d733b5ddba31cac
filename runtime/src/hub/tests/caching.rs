//! The cache's layout, and what it serves without the hub.

use std::time::Instant;

use super::*;

#[test]
fn the_layout_is_that_of_huggingface_hub() {
    let fixture = Fixture::new(&["model.safetensors"]);
    fixture.hub.push("config.json", "hello\n");
    let snapshot = fixture.fetch().unwrap();
    let commit = fixture.hub.commit();
    // This is the output of `echo hello | git hash-object --stdin`.
    let hash = "ce013625030ba8dba906f756967f9e9ca394464a";

    assert_eq!(snapshot, fixture.folder().join("snapshots").join(&commit));
    assert_eq!(names_in(&fixture.folder()), ["blobs", "refs", "snapshots", "trees"]);
    assert_eq!(fs::read_to_string(fixture.folder().join("refs/main")).unwrap(), commit);
    assert!(fixture.blob("model.safetensors").is_file());
    assert!(fixture.settings.cache.join(format!(".locks/models--acme--tiny/{hash}.lock")).is_file());
    #[cfg(unix)]
    assert_eq!(fs::read_link(snapshot.join("config.json")).unwrap(), Path::new("../../blobs").join(hash));
}

#[test]
fn the_cache_works_without_symlinks() {
    let mut fixture = Fixture::new(&[GGUF]);
    fixture.settings.symlinks = false;
    fixture.assert_fetches_gguf();
    assert!(!fixture.fetch_offline(REPO).unwrap().is_symlink());
}

#[test]
fn progress_spans_the_missing_files_only() {
    let fixture = Fixture::new(&SHARDED);
    let total = SHARDED.iter().map(|file| content(file).len() as u64).sum();
    let reports = fixture.progress_of_fetch();
    assert!(reports.is_sorted());
    assert!(reports.iter().all(|&(_, reported_total)| reported_total == total));
    assert_eq!(reports.last(), Some(&(total, total)));

    let requests = fixture.hub.requests().len();
    assert_eq!(fixture.progress_of_fetch(), []);
    assert_eq!(fixture.hub.requests().len(), requests + 1);

    fixture.hub.push("config.json", "new");
    assert_eq!(fixture.progress_of_fetch().last(), Some(&(3, 3)));
    assert_eq!(fixture.hub.download_offsets().len(), SHARDED.len() + 1);
}

#[test]
fn offline_makes_no_request() {
    let fixture = Fixture::new(&SHARDED);
    assert_fails(fixture.fetch_offline(REPO), ErrorKind::NotFound, "HF_HUB_OFFLINE");
    assert!(fixture.hub.requests().is_empty());
    let snapshot = fixture.fetch().unwrap();
    let requests = fixture.hub.requests().len();
    assert_eq!(fixture.fetch_offline(REPO).unwrap(), snapshot);
    assert_eq!(fixture.hub.requests().len(), requests);
}

#[test]
fn a_cached_model_does_not_wait_for_a_failing_hub() {
    let mut fixture = Fixture::new(&[GGUF]);
    fixture.assert_fetches_gguf();
    fixture.settings.update_check_timeout = Duration::from_millis(100);
    fixture.settings.first_backoff = Duration::from_secs(20);
    let start = Instant::now();
    for (status, stall) in [(503, false), (401, false), (200, false), (200, true)] {
        let cut_response = move || Response { cut: Some(0), stall, ..Response::new(status, "x") };
        fixture.hub.tamper(move |_, response| *response = cut_response());
        fixture.assert_fetches_gguf();
    }
    assert!(start.elapsed() < Duration::from_secs(15));
}

#[test]
fn a_half_cached_model_is_refused_offline_and_mended_online() {
    let fixture = Fixture::new(&SHARDED);
    for file in SHARDED {
        fs::remove_file(fixture.fetch().unwrap().join(file)).unwrap();
        assert_fails(fixture.fetch_offline(REPO), ErrorKind::NotFound, file);
    }
    fs::write(fixture.fetch().unwrap().join("b.safetensors"), "cut").unwrap();
    assert_fails(fixture.fetch_offline(REPO), ErrorKind::NotFound, "b.safetensors");
    assert!(fs::read(fixture.fetch().unwrap().join("b.safetensors")).unwrap() == content("b.safetensors"));
}

#[test]
fn an_older_snapshot_serves_until_the_new_one_is_whole() {
    let fixture = Fixture::new(&SHARDED);
    let old = fixture.fetch().unwrap();
    fixture.hub.push("b.safetensors", "new");
    let new = fixture.fetch_as(REPO, FetchScope::Tokenizer).unwrap();
    fixture.hub.tamper_with_downloads(usize::MAX, |response| response.status = 500);
    assert_ne!(old, new);
    assert_eq!(fixture.fetch().unwrap(), old);

    // Another tool moves `main` as soon as it has fetched one file.
    write(&fixture.folder().join("refs/main"), fixture.hub.commit());
    assert_eq!(fixture.fetch().unwrap(), old);

    write(&fixture.folder().join("refs/other-branch"), old.file_name().unwrap().as_encoded_bytes());
    assert_fails(fixture.fetch_offline(REPO), ErrorKind::NotFound, "b.safetensors");
}

#[test]
fn a_snapshot_without_a_listing_is_checked_by_its_own_files() {
    let fixture = Fixture::new(&SHARDED);
    let snapshot = fixture.fetch().unwrap();
    fs::remove_dir_all(fixture.folder().join("trees")).unwrap();
    assert_eq!(fixture.fetch_offline(REPO).unwrap(), snapshot);
    for file in ["b.safetensors", "tokenizer.json"] {
        fs::remove_file(snapshot.join(file)).unwrap();
        assert_fails(fixture.fetch_offline(REPO), ErrorKind::NotFound, file);
    }
}

#[test]
fn names_from_the_server_cannot_leave_the_cache() {
    for file in ["../../../../../out.gguf", "a/../../out.gguf", "..\\out.gguf", "C:out.gguf", ".. /out.gguf"] {
        let fixture = Fixture::new(&[file]);
        assert_fails(fixture.fetch(), ErrorKind::InvalidModel, "unsafe");
        assert!(names_in(fixture.home.path()).is_empty());
    }
    let fixture = Fixture::new(&["config.json"]);
    let outside = fixture.home.path().join("out");
    fixture.hub.push(INDEX, serde_json::json!({ "weight_map": { "x": outside } }).to_string());
    assert_fails(fixture.fetch(), ErrorKind::InvalidModel, "unsafe");
}

#[test]
fn hashes_from_the_server_cannot_leave_the_cache() {
    let fixture = Fixture::new(&[GGUF]);
    for hash in [fixture.hub.commit(), mock::hash(GGUF, &content(GGUF))] {
        // The false hash keeps the true one's length.
        let climb = "../../../";
        let climbing_hash = format!("{climb}{}", &hash[climb.len()..]);
        fixture.hub.tamper(move |_, response| response.replace(&hash, &climbing_hash));
        assert_fails(fixture.fetch(), ErrorKind::Download, "malformed");
        assert!(fixture.hub.download_offsets().is_empty());
    }
}
