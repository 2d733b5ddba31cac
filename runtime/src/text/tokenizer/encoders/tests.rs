use std::{fs, path::PathBuf, sync::Arc};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Framed, charsmap::Charsmap};
use crate::{
    ErrorKind, Model, Result, Wait,
    checkpoint::Files,
    metadata::Metadata,
    source::{LocalFolder, Location},
    text::{
        Tokenizer,
        fixtures::{byte_level, id, in_folder, sentencepiece, spell, with},
    },
};

fn fixture(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../tests/fixtures/tokenizers", path].iter().collect()
}

fn read_json(path: &str) -> Value {
    serde_json::from_slice(&fs::read(fixture(path)).unwrap()).unwrap()
}

fn from_folder(case: &str) -> Tokenizer {
    Tokenizer::from_folder(&LocalFolder::new(&fixture(case).join("hf"))).wait().unwrap()
}

fn gguf_metadata(case: &str) -> Metadata {
    let folder = Arc::new(LocalFolder::new(&fixture(case)));
    let files = Files::open(Location { folder, file: Some("vocabulary.gguf".into()) }).wait().unwrap();
    let Files::Gguf { metadata, .. } = files else { unreachable!() };
    metadata
}

fn frame(tokenizer: &Tokenizer, texts: &[impl AsRef<str>], limit: usize) -> Result<Framed> {
    let [first, second] = texts else { return tokenizer.frame(texts[0].as_ref(), limit) };
    let first = tokenizer.excerpt(first.as_ref(), limit)?;
    tokenizer.frame_pair(&first, &tokenizer.excerpt(second.as_ref(), limit)?, limit)
}

/// The texts and their limit, and then transformers' tokens, second segment, count of dropped tokens and decoded text.
type Case = (Vec<String>, usize, Vec<u32>, usize, usize, String);

fn cases(name: &str) -> Vec<Case> {
    serde_json::from_value(read_json(&format!("{name}/cases.json"))).unwrap()
}

#[track_caller]
fn assert_frames_as_transformers(tokenizer: &Tokenizer, name: &str) {
    for (texts, limit, tokens, second_segment, dropped, _) in cases(name) {
        let framed = frame(tokenizer, &texts, limit).unwrap();
        let found = (framed.tokens, framed.second_segment, framed.dropped);
        assert_eq!(found, (tokens, second_segment, dropped), "{name}: {texts:?} in {limit} tokens");
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.err().unwrap();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn folders_give_the_tokens_of_transformers() {
    for name in ["uncased", "cased", "overridden", "generic-wordpiece", "unigram", "generic-unigram", "roberta"] {
        assert_frames_as_transformers(&from_folder(name), name);
    }
}

#[test]
fn gguf_files_give_the_tokens_of_their_originals() {
    for name in ["uncased", "cased", "unigram", "roberta"] {
        assert_frames_as_transformers(&Tokenizer::from_gguf(&gguf_metadata(name)).unwrap(), name);
    }
}

#[test]
fn gguf_files_need_no_keys_that_their_vocabulary_implies() {
    const NEEDED: [&str; 5] = ["model", "tokens", "token_type", "scores", "precompiled_charsmap"];
    for name in ["uncased", "unigram"] {
        let mut metadata = gguf_metadata(name);
        metadata.values.retain(|key, _| NEEDED.contains(&key.trim_start_matches("tokenizer.ggml.")));
        // The converter writes these for an XLM-RoBERTa that has only a tokenizer.json.
        let metadata = with(metadata, json!({"add_space_prefix": false, "remove_extra_whitespaces": false}));
        assert_frames_as_transformers(&Tokenizer::from_gguf(&metadata).unwrap(), name);
    }
}

#[test]
fn tokens_are_decoded_as_transformers_decodes_them() {
    for name in ["uncased", "cased", "unigram", "roberta"] {
        let tokenizer = Model::builder(fixture(name).join("hf")).load_tokenizer().wait().unwrap();
        for (_, _, tokens, _, _, text) in cases(name) {
            assert_eq!(tokenizer.decode(&tokens), text, "{name}");
        }
    }
}

#[test]
fn files_that_do_not_name_their_model_are_known_by_its_fields() {
    for name in ["uncased", "unigram"] {
        let mut file = read_json(&format!("{name}/hf/tokenizer.json"));
        file["model"].as_object_mut().unwrap().remove("type");
        assert_frames_as_transformers(&load(file).unwrap(), name);
    }
}

#[test]
fn the_bpe_of_a_decoder_keeps_its_end_token_when_a_text_is_cut() {
    let qwen = byte_level("qwen2", &[]);
    let qwen = with(qwen.clone(), json!({"add_eos_token": true, "eos_token_id": id(&qwen, "<|im_end|>")}));
    let gemma = with(sentencepiece(&["a", "b", "c"]), json!({"add_eos_token": true, "add_space_prefix": false}));
    for (metadata, expected) in [(qwen, "<s> a b <|im_end|>"), (gemma, "<s> <s> a </s>")] {
        let framed = Tokenizer::from_gguf(&metadata).unwrap().frame("<s>abc", 4).unwrap();
        assert_eq!(spell(&metadata, &framed.tokens), expected);
    }
}

#[test]
fn given_tokens_get_only_the_special_tokens_that_they_lack() {
    let tokenizer = from_folder("uncased");
    let cls = tokenizer.token_id("[CLS]").unwrap();
    let sep = tokenizer.token_id("[SEP]").unwrap();
    for tokens in [&[7, 8, 9][..], &[cls, 7, 8, 9], &[7, 8, 9, sep], &[cls, 7, 8, 9, sep]] {
        let framed = tokenizer.frame_tokens(tokens, 4).unwrap();
        assert_eq!((framed.tokens, framed.dropped), (vec![cls, 7, 8, sep], 1));
    }
    assert_refused(tokenizer.frame_tokens(&[], 1), ErrorKind::InvalidInput, "2 special");
    assert_refused(frame(&tokenizer, &["a", "b"], 2), ErrorKind::InvalidInput, "3 special");
}

#[test]
fn lowercasing_comes_after_the_control_tokens_are_found() {
    let mut tokenizer = from_folder("cased");
    let expected = tokenizer.encode("the [MASK]", true).unwrap();
    tokenizer.lower_case().unwrap();
    assert_eq!(tokenizer.encode("THE [MASK]", true).unwrap(), expected);
}

#[test]
fn only_the_kept_end_of_a_long_text_is_read() {
    const WORDS: usize = 1 << 20;
    let text = format!("a {}b", "keeper ".repeat(WORDS));
    for (name, short) in [("uncased", "a keeper"), ("overridden", "keeper b")] {
        let tokenizer = from_folder(name);
        assert!(tokenizer.excerpt(&text, 4).unwrap().tokens.len() < WORDS / 10);
        let framed = tokenizer.frame(&text, 4).unwrap();
        assert_eq!(framed.tokens, tokenizer.encode(short, true).unwrap());
        assert!(framed.dropped.abs_diff(WORDS) < WORDS / 1000, "{}", framed.dropped);
    }
}

#[test]
fn a_long_text_is_read_until_it_has_given_enough_tokens() {
    let tokenizer = from_folder("uncased");
    let framed = tokenizer.frame(&format!("a{}b c", " ".repeat(300_000)), 4).unwrap();
    assert_eq!((framed.tokens, framed.dropped), (tokenizer.encode("a b", true).unwrap(), 1));
}

fn load(file: Value) -> Result<Tokenizer> {
    in_folder(json!({"tokenizer.json": file}), async |folder| Tokenizer::from_folder(folder).await)
}

#[test]
fn unusable_files_are_named() {
    let load_with = |name: &str, pointer: &str, value: Value| {
        let mut file = read_json(&format!("{name}/hf/tokenizer.json"));
        *file.pointer_mut(pointer).unwrap() = value;
        load(file)
    };
    for (name, pointer, value, words) in [
        ("uncased", "/model/unk_token", json!("[NONE]"), "[NONE]"),
        ("uncased", "/model/vocab", json!(3), "expected a map"),
        ("unigram", "/model/unk_id", json!(9999), "9999"),
        ("unigram", "/model/vocab/9/0", json!("a".repeat(9999)), "too long"),
        ("unigram", "/normalizer/precompiled_charsmap", json!("?"), "base64"),
        ("unigram", "/normalizer/precompiled_charsmap", json!("/////w=="), "cut short"),
        ("roberta", "/post_processor/sep/1", json!(9999), "9999"),
    ] {
        assert_refused(load_with(name, pointer, value), ErrorKind::InvalidModel, words);
    }
    let twice = json!({"type": "Sequence", "normalizers": [{"type": "NFKD"}, {"type": "NFKD"}]});
    assert_refused(load_with("uncased", "/normalizer", twice), ErrorKind::Unsupported, "twice");

    let files = json!({"vocab.txt": "[UNK]", "tokenizer_config.json": {"tokenizer_class": "BertJapaneseTokenizer"}});
    let japanese = in_folder(files, async |folder| Tokenizer::from_folder(folder).await);
    assert_refused(japanese, ErrorKind::Unsupported, "BertJapaneseTokenizer");
}

fn charsmap_bytes() -> Vec<u8> {
    gguf_metadata("unigram").require("tokenizer.ggml.precompiled_charsmap").unwrap()
}

#[test]
fn a_charsmap_that_is_cut_short_anywhere_is_refused() {
    let map = charsmap_bytes();
    assert_eq!(Charsmap::parse(&map).unwrap().apply("ﬁe\u{301}\u{85}"), "fié");
    for length in 0..map.len() {
        assert_refused(Charsmap::parse(&map[..length]), ErrorKind::InvalidModel, "damaged");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn a_damaged_charsmap_never_panics(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
        let mut map = charsmap_bytes();
        for (place, byte) in changes {
            *place.get_mut(&mut map) = byte;
        }
        if let Ok(charsmap) = Charsmap::parse(&map) {
            charsmap.apply(&('\0'..'\u{400}').chain("ﬁＦｏｇe\u{301}\u{200b}".chars()).collect::<String>());
        }
    }
}
