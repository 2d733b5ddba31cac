//! Branches, tags and commits other than the head of `main`.

use super::*;

#[test]
fn a_branch_has_a_ref_of_its_own_and_leaves_main_alone() {
    let fixture = Fixture::new(&[GGUF]);
    let commit = fixture.hub.commit();
    fixture.hub.branch("refs/pr/7");
    fixture.hub.push(GGUF, "new");
    let name = "acme/tiny@refs/pr/7:Q8_0";
    let path = fixture.fetch_as(name, FetchScope::Model).unwrap();
    assert!(fs::read(&path).unwrap() == content(GGUF));
    assert_eq!(fs::read_to_string(fixture.folder().join("refs/refs/pr/7")).unwrap(), commit);
    assert_eq!(fixture.fetch_offline(name).unwrap(), path);
    assert_fails(fixture.fetch_offline(REPO), ErrorKind::NotFound, "not in the cache");

    assert_eq!(fs::read(fixture.fetch().unwrap()).unwrap(), b"new");
    assert_fails(fixture.fetch_offline("acme/tiny@other"), ErrorKind::NotFound, "not in the cache");
}

#[test]
fn a_commit_moves_no_branch_and_once_cached_needs_no_request() {
    let fixture = Fixture::new(&[GGUF]);
    let name = format!("{REPO}@{}", fixture.hub.commit());
    fixture.hub.push(GGUF, "new");
    let path = fixture.fetch_as(&name, FetchScope::Model).unwrap();
    assert!(fs::read(&path).unwrap() == content(GGUF));
    assert!(!fixture.folder().join("refs/main").exists());

    let requests = fixture.hub.requests().len();
    assert_eq!(fixture.fetch_as(&name, FetchScope::Model).unwrap(), path);
    assert_eq!(fixture.hub.requests().len(), requests);
}

#[test]
fn an_unknown_revision_is_named_and_main_does_not_stand_in() {
    let fixture = Fixture::new(&[GGUF]);
    fixture.assert_fetches_gguf();
    assert_fails(
        fixture.fetch_as("acme/tiny@v9", FetchScope::Model),
        ErrorKind::NotFound,
        "no branch, tag or commit v9",
    );
}
