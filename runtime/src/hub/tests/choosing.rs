//! Which files a name stands for.

use super::*;

#[test]
fn a_safetensors_model_is_its_companions_and_the_shards_of_its_index() {
    let clutter = ["consolidated.safetensors", "onnx/model.onnx", "pytorch_model.bin", "README.md", GGUF];
    let fixture = Fixture::new(&[&SHARDED[..], &clutter].concat());
    let snapshot = fixture.fetch().unwrap();
    assert_eq!(names_in(&snapshot), SHARDED);
    assert!(SHARDED.iter().all(|file| fs::read(snapshot.join(file)).unwrap() == content(file)));
}

#[test]
fn a_single_weights_file_wins_over_a_stale_index() {
    let fixture = Fixture::new(&["config.json", "model.safetensors", INDEX]);
    assert_eq!(names_in(&fixture.fetch().unwrap()), ["config.json", "model.safetensors"]);
}

#[test]
fn a_tokenizer_comes_without_weights() {
    let fixture = Fixture::new(&SHARDED);
    let files = names_in(&fixture.fetch_as(REPO, FetchScope::Tokenizer).unwrap());
    assert_eq!(files, ["chat_template.jinja", "config.json", "tokenizer.json", "tokenizer_config.json"]);
}

#[test]
fn a_tag_picks_exactly_its_model() {
    let cases = [
        ("", "m-Q4_K_M.gguf"),
        (":q4_k_m", "m-Q4_K_M.gguf"),
        (":Q4_K", "m-Q4_K.gguf"),
        (":Q2_0", "m-Q2_0.gguf"),
        (":PQ2_0", "m-PQ2_0.gguf"),
        (":F16", "m.f16.gguf"),
        (":BF16", "m-BF16.gguf"),
        (":Q6_K", "Q6_K/m #1.gguf"),
        (":m-q4_k_m-old.gguf", "m-Q4_K_M-old.gguf"),
    ];
    let mut files: Vec<_> = cases.iter().map(|&(_, file)| file).collect();
    files.extend(["mmproj-F16.gguf", "imatrix-Q4_K.gguf"]);
    let fixture = Fixture::new(&files);
    for (tag, file) in cases {
        let path = fixture.fetch_as(&format!("{REPO}{tag}"), FetchScope::Model).unwrap();
        assert!(path.ends_with(file) && fs::read(&path).unwrap() == content(file), "{tag} gave {path:?}");
    }
}

#[test]
fn the_only_model_needs_no_tag() {
    Fixture::new(&[GGUF, "mmproj-Q4_K_M.gguf", "tiny.imatrix.gguf", "config.json"]).assert_fetches_gguf();
}

#[test]
fn a_split_model_has_all_its_shards_and_its_tokenizer_the_first() {
    let shards = ["big/m-Q5_0-00001-of-00002.gguf", "big/m-Q5_0-00002-of-00002.gguf"];
    let fixture = Fixture::new(&[shards[0], shards[1], GGUF]);
    let first = fixture.fetch_as("acme/tiny:Q5_0", FetchScope::Tokenizer).unwrap();
    assert_eq!(names_in(first.parent().unwrap()), ["m-Q5_0-00001-of-00002.gguf"]);
    assert_fails(fixture.fetch_offline("acme/tiny:Q5_0"), ErrorKind::NotFound, shards[1]);

    assert_eq!(fixture.fetch_as("acme/tiny:m-Q5_0-00002-of-00002.gguf", FetchScope::Model).unwrap(), first);
    assert!(fs::read(first.with_file_name("m-Q5_0-00002-of-00002.gguf")).unwrap() == content(shards[1]));
}

#[test]
fn an_unclear_name_lists_the_choices() {
    let fixture = Fixture::new(&["a-F16.gguf", "a-Q8_0.gguf", "b-Q8_0.gguf"]);
    let fetch = |name| fixture.fetch_as(name, FetchScope::Model);
    assert_fails(fetch(REPO), ErrorKind::InvalidInput, "add :TAG, one of F16, a-Q8_0.gguf, b-Q8_0.gguf");
    assert_fails(fetch("acme/tiny:Q8_0"), ErrorKind::InvalidInput, "one of a-Q8_0.gguf, b-Q8_0.gguf");
    assert_fails(fetch("acme/tiny:Q8"), ErrorKind::NotFound, "one of F16, a-Q8_0.gguf, b-Q8_0.gguf");
}

#[test]
fn a_repository_without_a_usable_model_says_why_before_any_download() {
    #[track_caller]
    fn assert_refused(files: &[&str], name: &str, kind: ErrorKind, words: &str) {
        let fixture = Fixture::new(files);
        assert_fails(fixture.fetch_as(name, FetchScope::Model), kind, words);
        assert!(fixture.hub.download_offsets().is_empty());
    }

    assert_refused(&["config.json", "pytorch_model.bin"], REPO, ErrorKind::Unsupported, "PyTorch .bin");
    assert_refused(&["README.md"], REPO, ErrorKind::NotFound, "no model");
    assert_refused(&SHARDED, "acme/tiny:Q8_0", ErrorKind::NotFound, "leave the tag out");
    assert_refused(&["m-00001-of-00002.gguf"], REPO, ErrorKind::NotFound, "m-00002-of-00002.gguf");
}
