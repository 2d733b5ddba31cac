//! The rules for names and for choosing files.

use super::*;
use crate::{ErrorKind, Result};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

fn chosen_for(scope: FetchScope, listed: &[&str], name: &str) -> Result<Vec<String>> {
    let index = br#"{"weight_map": {"x": "model-00000-of-00001.safetensors"}}"#;
    let wanted = Wanted::by_name(&Name::parse(name).expect(name));
    Ok(select(listed, &wanted, scope, |_| Ok(index.into()))?.paths())
}

/// The files of the model that `a/b` with this suffix means.
fn chosen(listed: &[&str], suffix: &str) -> Result<Vec<String>> {
    chosen_for(FetchScope::Model, listed, &format!("a/b{suffix}"))
}

#[test]
fn a_name_gives_its_revision_tag_and_path() {
    let pinned = format!("https://huggingface.co/a/b/commit/{COMMIT}");
    for (text, revision, tag, path) in [
        ("a/b", "main", None, ""),
        (" a/b\n", "main", None, ""),
        ("a/b:Q4_K_M", "main", Some("Q4_K_M"), ""),
        ("a/b:sub/m@2.gguf", "main", Some("sub/m@2.gguf"), ""),
        ("a/b@v1.0", "v1.0", None, ""),
        ("a/b@refs/pr/7:Q8_0", "refs/pr/7", Some("Q8_0"), ""),
        ("a/b@team/next:sub/m.gguf", "team/next", Some("sub/m.gguf"), ""),
        ("a/b:Q8_0@v1", "v1", Some("Q8_0"), ""),
        ("hf.co/a/b", "main", None, ""),
        ("hf.co/a/b:latest", "main", None, ""),
        ("hf.co/a/b@v1:Q8_0", "v1", Some("Q8_0"), ""),
        ("huggingface.co/a/b@v1", "v1", None, ""),
        ("hf://a/b@v1/sub/m.gguf", "v1", None, "sub/m.gguf"),
        ("hf://models/a/b/m.gguf", "main", None, "m.gguf"),
        ("https://www.HuggingFace.co/a/b/?library=x#usage", "main", None, ""),
        ("https://huggingface.co/a/b?show_file_info=m%231.gguf", "main", None, "m#1.gguf"),
        ("https://huggingface.co/a/b/tree/main", "main", None, ""),
        ("https://huggingface.co/a/b/tree/team%2Fnext/Q8_0/", "team/next", None, "Q8_0"),
        ("https://huggingface.co/a/b/blob/refs%2Fpr%2F7/m%20x.gguf", "refs/pr/7", None, "m x.gguf"),
        ("https://huggingface.co/a/b/resolve/refs/pr/7/sub/m.gguf?download=true", "refs/pr/7", None, "sub/m.gguf"),
        ("https://hf.co/a/b/resolve/main/sub/model.safetensors", "main", None, "sub"),
        ("http://hf.co/a/b/blob/main/README.md", "main", None, ""),
        (&pinned, COMMIT, None, ""),
    ] {
        let name = Name::parse(text).expect(text);
        assert_eq!((name.repo, &*name.revision(), name.tag, &*name.path()), ("a/b", revision, tag, path), "{text}");
    }
}

#[test]
fn paths_and_other_addresses_are_no_names() {
    let paths = ["", "a", "a/", "/a", "./a", "../a", "a/..", "a/b/c", "a/b:", "C:/a", "~/a", "a/b c", "a--b/c"];
    let files = ["models/tiny.gguf", "models/tiny.safetensors", "models/tiny@2/m.gguf", "models/tiny@2/"];
    let revisions = ["a/b@", "a/b@..", "a/b@../../x", "a/b@/x", "a/b@x\\y", "hf.co/a/b/tree/%2E%2E%2Fx", "a/b:Q8_0@"];
    let addresses = [
        "hf.co/a",
        "https://a/b",
        "https://hf.co.example.org/a/b",
        "https://huggingface.co/datasets/a/b/resolve/main/m.gguf",
        "https://huggingface.co/spaces/a",
        "https://huggingface.co/a/b/discussions/3",
        "https://huggingface.co/a/b/resolve/main/weights.bin",
    ];
    for text in [&paths[..], &files, &revisions, &addresses].concat() {
        assert!(Name::parse(text).is_none(), "{text}");
    }
}

#[test]
fn what_is_neither_a_file_nor_plainly_a_path_gets_the_form_of_a_name() {
    for text in ["smollm2", " Qwen2.5 ", "qwen3:4b", "a/b c", "ollama.com/library/qwen3"] {
        assert!(explain_absence(text).unwrap().to_string().contains("is named owner/repo"), "{text}");
    }
    for text in ["m.gguf", "a/b/model.safetensors", "models/x/", "./a", "/a", "C:\\a", "https://example.org/a"] {
        assert!(explain_absence(text).is_none(), "{text}");
    }
}

#[test]
fn a_url_of_files_is_told_from_that_of_a_page() {
    for (text, is_download, is_plain) in [
        ("https://hf.co/a/b/resolve/main/m.gguf?download=true", true, false),
        ("hf.co/a/b/resolve/main/m.gguf", false, false),
        ("https://hf.co/a/b/", false, false),
        ("http://mirror/a/b", false, false),
        ("http://mirror/a/b/blob/main/m.gguf", false, false),
        ("http://mirror/a/b/", false, true),
        ("http://mirror/a/b/m.gguf?signature=1", false, true),
    ] {
        assert_eq!(is_download_url(text), is_download, "{text}");
        assert_eq!(is_plain_url(text), is_plain, "{text}");
    }
}

#[test]
fn what_lies_beside_a_model_is_never_taken_for_it() {
    let others = [
        "mtp-m-Q8_0.gguf",
        "MTP/m-Q8_0-MTP.gguf",
        "m-Q8_0-MTP.gguf",
        "eagle3-m-Q8_0.gguf",
        "m-EAGLE3-Q8_0.gguf",
        "dflash-m-Q8_0.gguf",
        "m-DFlash2-Q8_0.gguf",
        "dspark-m-Q8_0.gguf",
        "m-draft-Q8_0.gguf",
        "draft/m-Q8_0.gguf",
        "m-assistant-Q8_0.gguf",
        "m-vision-encoder-Q8_0.gguf",
        "mmproj-Q8_0.gguf",
        "m.mmproj-Q8_0.gguf",
        "mmproj/m-Q8_0.gguf",
        "imatrix_unsloth.gguf",
        "m-imatrix.gguf",
    ];
    for other in others {
        assert_eq!(chosen(&["m-Q5_0.gguf", other], "").unwrap(), ["m-Q5_0.gguf"], "{other}");
        assert_eq!(chosen(&["m-Q8_0.gguf", other], ":Q8_0").unwrap(), ["m-Q8_0.gguf"], "{other}");
        let error = chosen(&["m-Q5_0.gguf", other], ":Q8_0").unwrap_err();
        assert!(error.to_string().contains("use one of Q5_0, or"), "{other}: {error}");
        assert_eq!(chosen(&["m-Q5_0.gguf", other], &format!(":{other}")).unwrap(), [other]);
        assert_eq!(likeliest_ggufs(&["m-Q5_0.gguf", other]), ["m-Q5_0.gguf"]);
    }
    let error = chosen(&["mtp-m.gguf", "mmproj-F16.gguf"], "").unwrap_err();
    assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains("only draft heads"), "{error}");
}

#[test]
fn a_model_may_have_such_a_word_in_its_own_name() {
    for stem in ["m-MTP", "m-imatrix", "m-Assistant", "Eagle-7B", "smtp-helper"] {
        let models = [format!("{stem}-Q4_K_M.gguf"), format!("{stem}-Q8_0.gguf")];
        let listed = [&*models[0], &models[1], "mtp-m-Q8_0.gguf", "mmproj-Q8_0.gguf", "m.imatrix.gguf"];
        assert_eq!(chosen(&listed, "").unwrap(), models[..1]);
        assert_eq!(chosen(&listed, ":Q8_0").unwrap(), models[1..]);
    }
    let both = ["m-Q4_K_M.gguf", "m-MTP-Q4_K_M.gguf"];
    assert_eq!(chosen(&both, "").unwrap(), both[..1]);
    assert_eq!(chosen(&both, ":MTP-Q4_K_M").unwrap(), both[1..]);
    let other_types = ["m-Q8_0.gguf", "m-MTP-Q4_K_M.gguf"];
    assert_eq!(chosen(&other_types, ":Q4_K_M").unwrap(), other_types[1..]);
    assert_eq!(chosen(&other_types, "").unwrap(), other_types[..1]);
}

#[test]
fn a_draft_model_is_the_head_if_there_is_one() {
    let head = |listed, name| chosen_for(FetchScope::DraftHead, listed, name).unwrap();
    let listed = ["m-Q4_K_M.gguf", "m-Q8_0.gguf", "MTP/mtp-m-Q8_0.gguf", "eagle3-m-Q8_0.gguf"];
    assert_eq!(head(&listed, "a/b"), ["MTP/mtp-m-Q8_0.gguf"]);
    assert_eq!(head(&listed, "a/b:Q8_0"), ["MTP/mtp-m-Q8_0.gguf"]);
    assert_eq!(head(&listed, "a/b:Q4_K_M"), ["m-Q4_K_M.gguf"]);
    assert_eq!(head(&["m-Q8_0.gguf", "m-Q8_0-MTP.gguf"], "a/b:Q8_0"), ["m-Q8_0-MTP.gguf"]);
}

#[test]
fn a_model_that_is_stored_whole_and_split_is_one_choice() {
    for folder in ["", "Q4_K_M/"] {
        let shards = [1, 2].map(|number| format!("{folder}m-q4_k_m-0000{number}-of-00002.gguf"));
        let mut listed = vec![&*shards[0], &shards[1], "m-q4_k_m.gguf"];
        assert_eq!(likeliest_ggufs(&listed), ["m-q4_k_m.gguf"]);
        assert_eq!(chosen(&listed, "").unwrap(), ["m-q4_k_m.gguf"]);
        listed.push("m-q8_0.gguf");
        assert_eq!(chosen(&listed, "").unwrap(), ["m-q4_k_m.gguf"]);
        assert_eq!(chosen(&listed, ":Q4_K_M").unwrap(), ["m-q4_k_m.gguf"]);
        assert_eq!(chosen(&listed, &format!(":{}", shards[1])).unwrap(), shards);
        assert!(chosen(&listed, ":Q2_K").unwrap_err().to_string().contains("one of q4_k_m, q8_0, or"));
    }
}

#[test]
fn other_copies_of_the_weights_stay_behind() {
    let model = ["config.json", "tokenizer.json", "model-00000-of-00001.safetensors"];
    let others = [
        "model.safetensors.index.json",
        "consolidated.safetensors",
        "consolidated.safetensors.index.json",
        "params.json",
        "tekken.json",
        "metal/model.bin",
        "original/config.json",
        "original/model.safetensors",
    ];
    assert_eq!(chosen(&[&model[..], &others].concat(), "").unwrap(), model);
    assert!(chosen(&others[1..], "").unwrap_err().to_string().contains("Mistral's own layout"));
}

#[test]
fn an_address_picks_its_file_or_folder() {
    let listed = ["m.gguf", "Q8_0/m.gguf", "hf/config.json", "hf/model.safetensors"];
    let at = |page| chosen_for(FetchScope::Model, &listed, &format!("hf.co/a/b/{page}"));
    assert_eq!(at("blob/main/m.gguf").unwrap(), ["m.gguf"]);
    assert_eq!(at("resolve/main/Q8_0/m.gguf").unwrap(), ["Q8_0/m.gguf"]);
    assert_eq!(at("tree/main/Q8_0").unwrap(), ["Q8_0/m.gguf"]);
    assert_eq!(at("blob/main/hf/config.json").unwrap(), listed[2..]);
    assert!(at("tree/main/Q8").unwrap_err().to_string().contains("no folder Q8/"));
}

#[cfg(feature = "encoders")]
#[test]
fn an_embedder_brings_the_subfolders_that_its_modules_name() {
    let modules = br#"[{"path": "", "type": "T"}, {"path": "pool", "type": "P"}, {"path": "2_Dense", "type": "D"},
        {"path": "3_Normalize", "type": "N"}]"#;
    let model = [
        "config.json",
        "vocab.txt",
        "model.safetensors",
        "modules.json",
        "sentence_bert_config.json",
        "pool/config.json",
        "2_Dense/config.json",
        "2_Dense/model.safetensors",
    ];
    let others = ["2_Dense/pytorch_model.bin", "2_Dense_256/config.json", "onnx/config.json", "openvino/m.bin"];
    let listed = [&model[..], &others].concat();
    let chosen = |scope| select(&listed, &Wanted::by_tag(None), scope, |_| Ok(modules.into())).unwrap().paths();
    assert_eq!(chosen(FetchScope::Model), model);
    assert_eq!(chosen(FetchScope::Tokenizer), model[..2]);

    let error = modules::module_files(br#"[{"path": "../other", "type": "D"}]"#).unwrap_err();
    assert!(error.to_string().contains("outside the model's folder"), "{error}");
}
