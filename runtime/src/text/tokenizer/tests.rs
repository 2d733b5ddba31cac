use proptest::prelude::*;
use serde_json::{Value, json};

use super::Tokenizer;
use crate::{
    ErrorKind, Result,
    metadata::Metadata,
    text::fixtures::{byte_level, id, in_folder, sentencepiece, spell, with},
};

/// The spelling of the tokens of `text`.
fn pieces(metadata: &Metadata, text: &str, add_special: bool) -> String {
    let tokenizer = Tokenizer::from_gguf(metadata).unwrap();
    spell(metadata, &tokenizer.encode(text, add_special).unwrap())
}

fn decode(tokenizer: &Tokenizer, ids: &[u32]) -> Vec<u8> {
    ids.iter().flat_map(|&id| tokenizer.bytes(id)).collect()
}

/// A `tokenizer.json` with the tokens of `metadata`. The members of `stages` are added, or replace its own.
fn json_file(metadata: &Metadata, merges: Value, stages: Value) -> Value {
    let tokens: Vec<String> = metadata.require("tokenizer.ggml.tokens").unwrap();
    let vocab: Value = tokens.into_iter().zip(0..).collect();
    let mut file = json!({
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": true},
        "added_tokens": [{"id": id(metadata, "<s>"), "content": "<s>", "special": true}],
    });
    file.as_object_mut().unwrap().extend(stages.as_object().unwrap().clone());
    file
}

fn load(file: Value, config: Value) -> Result<Tokenizer> {
    let files = json!({"tokenizer.json": file, "tokenizer_config.json": config});
    in_folder(files, async |folder| Tokenizer::from_folder(folder).await)
}

#[track_caller]
fn assert_refused(result: Result<Tokenizer>, kind: ErrorKind, words: &str) {
    let error = result.err().unwrap();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn merges_go_by_rank_then_from_the_left_and_stay_inside_words() {
    let metadata = byte_level("gpt-2", &["c Ġ", "b c", "a b", "a a", "Ġ aa"]);
    assert_eq!(pieces(&metadata, "abc aaa", false), "a bc Ġaa a");
}

#[test]
fn only_some_splits_take_whole_words_and_add_bos() {
    let metadata = |split| with(byte_level(split, &["a b"]), json!({"merges": []}));
    assert_eq!(pieces(&metadata("llama-bpe"), "ab", true), "<s> ab");
    assert_eq!(pieces(&metadata("qwen2"), "ab", true), "a b");
}

#[test]
fn smollm_cuts_digits_before_anything_else() {
    assert_eq!(pieces(&byte_level("smollm", &["1 2", "Ġ Ġ"]), "  12", false), "ĠĠ 1 2");
}

#[test]
fn sentencepiece_goes_by_score_and_falls_back_on_bytes() {
    let metadata = sentencepiece(&["bc", "ab", "▁a", "▁", "a", "b", "c"]);
    assert_eq!(pieces(&metadata, "abc é</s>a", true), "<s> ▁a bc ▁ <0xC3> <0xA9> </s> ▁a");
    assert_eq!(pieces(&metadata, "", false), "");
    assert_eq!(pieces(&with(metadata, json!({"add_space_prefix": false})), "a a", false), "a ▁a");
}

#[test]
fn bos_is_never_doubled_and_eos_is_added_on_request() {
    let metadata = with(sentencepiece(&["▁a"]), json!({"add_eos_token": true}));
    assert_eq!(pieces(&metadata, "<s>a", true), "<s> ▁a </s>");
    assert_eq!(pieces(&with(metadata, json!({"add_bos_token": false})), "a", true), "▁a </s>");
}

#[test]
fn end_tokens_are_declared_or_known_by_name() {
    let metadata = sentencepiece(&["stop", "<end_of_turn>", "<eos>"]);
    let stop = id(&metadata, "stop");
    let metadata = with(metadata, json!({"eot_token_id": stop}));
    assert_eq!(spell(&metadata, Tokenizer::from_gguf(&metadata).unwrap().end_tokens()), "</s> stop <end_of_turn>");
    assert_eq!(pieces(&metadata, "<end_of_turn>", false), "<end_of_turn>");
}

#[test]
fn harmony_goes_on_after_the_marker_at_which_phi_ends() {
    let end_tokens = |markers: &[&str]| {
        let metadata = sentencepiece(markers);
        let declared = json!({"eot_token_id": id(&metadata, "<|end|>")});
        let metadata = with(metadata, declared);
        spell(&metadata, Tokenizer::from_gguf(&metadata).unwrap().end_tokens())
    };
    assert_eq!(end_tokens(&["<|end|>"]), "</s> <|end|>");
    assert_eq!(end_tokens(&["<|end|>", "<|return|>", "<|call|>"]), "</s> <|return|> <|call|>");
}

#[test]
fn gemma4_merges_by_its_list_in_the_files_of_both_converters() {
    // By their scores, "bc" would come first.
    let base = sentencepiece(&["bc", "ab", "▁ab", "▁", "a", "b", "c", "<turn|>", "<|tool_response>", "<|channel>"]);
    let base = with(base, json!({"merges": ["a b", "▁ ab", "b c"], "add_bos_token": false}));
    let base = with(base, json!({"bos_token_id": 1, "eos_token_id": 2}));
    for keys in [json!({"model": "gemma4"}), json!({"model": "llama", "pre": "gemma4"})] {
        let metadata = with(base.clone(), keys);
        assert_eq!(pieces(&metadata, "abc abé", true), "<s> ab c ▁ab <0xC3> <0xA9>");
        let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
        assert_eq!(spell(&metadata, tokenizer.end_tokens()), "</s> <turn|> <|tool_response>");
        assert_eq!(tokenizer.escape("<|channel>", '!'), "<!|channel>");
    }
}

/// `metadata` with a `general.architecture`.
fn of_architecture(mut metadata: Metadata, name: &str) -> Metadata {
    metadata.values.insert("general.architecture".into(), name.into());
    metadata
}

#[test]
fn the_architecture_supplies_what_a_file_leaves_out() {
    let unnamed = byte_level("default", &["a '", "1 2"]);
    assert_eq!(pieces(&of_architecture(unnamed.clone(), "gptoss"), "a's 12", false), "a' s Ġ 12");
    assert_eq!(pieces(&of_architecture(unnamed.clone(), "mistral3"), "a's 12", false), "a ' s Ġ 1 2");
    assert_refused(Tokenizer::from_gguf(&of_architecture(unnamed, "llama")), ErrorKind::Unsupported, "does not name");

    let spaced = sentencepiece(&["▁a", "▁", "a"]);
    assert_eq!(pieces(&of_architecture(spaced.clone(), "gemma3"), "a", false), "a");
    assert_eq!(pieces(&of_architecture(spaced, "phi3"), "</s>\na", false), "</s> ▁a");
}

#[test]
fn a_list_of_end_tokens_is_read_without_the_ids_that_do_not_exist() {
    let metadata = with(byte_level("gpt-2", &[]), json!({"eos_token_ids": [b'a', -1, 99_999]}));
    assert_eq!(spell(&metadata, Tokenizer::from_gguf(&metadata).unwrap().end_tokens()), "a <|im_end|>");
}

#[test]
fn deepseek_cuts_several_times_over() {
    let words = |split| pieces(&byte_level(split, &["1 2", "3 4", "Ġ Ġ", "Ċ Ċ", ". a", "Ġ ."]), "1234.a .\n\n", false);
    assert_eq!(words("deepseek-coder"), "1 2 3 4 . a Ġ. Ċ Ċ");
    assert_eq!(words("deepseek-llm"), "12 34 . a Ġ. Ċ Ċ");
    assert_eq!(words("deepseek-v3"), "12 3 4 .a Ġ. ĊĊ");
}

#[test]
fn falcon_cuts_again_after_spelling_bytes_in_both_formats() {
    let merges = ["Ġ 1", "1 2", "3 4", "Ġ +", "+ .", "Ð ¼"];
    let metadata = byte_level("falcon", &merges);
    let stages = json!({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
        {"type": "Punctuation", "behavior": "Contiguous"},
        {"type": "ByteLevel"},
        {"type": "Digits", "individual_digits": false},
        {"type": "Split", "pattern": {"Regex": "[0-9][0-9][0-9]"}, "behavior": "Isolated"},
    ]}});
    let from_json = load(json_file(&metadata, json!(merges), stages), json!({}));
    for tokenizer in [Tokenizer::from_gguf(&metadata), from_json] {
        // The second byte of "м" is spelled as a fraction, which counts as a digit.
        let ids = tokenizer.unwrap().encode(" 1234 +.м", false).unwrap();
        assert_eq!(spell(&metadata, &ids), "Ġ 12 3 4 Ġ +. Ð ¼");
    }
}

#[test]
fn a_megabyte_in_one_word_is_encoded() {
    const MEGABYTE: usize = 1 << 20;
    let metadata = byte_level("qwen2", &["a a", "Ġ Ġ"]);
    let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
    for (character, pair) in [("a", "aa"), (" ", "ĠĠ")] {
        let ids = tokenizer.encode(&character.repeat(MEGABYTE), false).unwrap();
        assert!(ids == vec![id(&metadata, pair); MEGABYTE / 2]);
    }
}

#[test]
fn unusable_gguf_vocabularies_are_named() {
    let load = |keys| Tokenizer::from_gguf(&with(byte_level("gpt-2", &[]), keys));
    assert_refused(load(json!({"pre": "novel"})), ErrorKind::Unsupported, "novel");
    assert_refused(load(json!({"model": "rwkv"})), ErrorKind::Unsupported, "rwkv");
    assert_refused(load(json!({"token_type": [1]})), ErrorKind::InvalidModel, "token_type");
    assert_refused(load(json!({"tokens": []})), ErrorKind::InvalidModel, "tokens");
    assert_refused(load(json!({"merges": 3})), ErrorKind::InvalidModel, "merges");
}

#[test]
fn json_byte_level_normalises_splits_and_adds_bos() {
    let metadata = byte_level("", &["Ġ a", "a a", "Ã ©"]);
    let stages = json!({
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
            {"type": "Split", "pattern": {"Regex": super::patterns::QWEN2}, "behavior": "Isolated"},
            {"type": "ByteLevel", "use_regex": false},
        ]},
        "post_processor": {"type": "Sequence", "processors": [{"type": "ByteLevel"}, {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
            "special_tokens": {"<s>": {"ids": [id(&metadata, "<s>")]}},
        }]},
    });
    let think = json!({"content": "<think>", "lstrip": true, "rstrip": true});
    let config = json!({"added_tokens_decoder": {id(&metadata, "<think>").to_string(): think}});
    let file = json_file(&metadata, json!(["Ġ a", ["a", "a"], "Ã ©"]), stages);
    let tokenizer = load(file, config).unwrap();
    let ids = tokenizer.encode("aa a <think> e\u{301}", true).unwrap();
    assert_eq!(spell(&metadata, &ids), "<s> aa Ġa <think> Ã©");

    // Space that a token strips does not count against the context, however long it is.
    let spaces = " ".repeat(300_000);
    assert!(tokenizer.refuse_overflow(&format!("a{spaces}<think>{spaces}a"), None, 3).is_ok());
    assert!(tokenizer.refuse_overflow(&format!("<think>a{spaces}a"), None, 3).is_err());
}

#[test]
fn json_sentencepiece_puts_its_space_where_the_files_say() {
    let metadata = sentencepiece(&["▁a", "▁", "a"]);
    let replace = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    let prepend = json!({"type": "Prepend", "prepend": "▁"});
    let legacy = json!({"normalizer": {"type": "Sequence", "normalizers": [prepend, replace]}});
    let metaspace =
        |scheme| json!({"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme}});
    for (stages, config, expected) in [
        (legacy.clone(), json!({}), "▁a <s> ▁a <s> ▁ ▁a"),
        (legacy, json!({"tokenizer_class": "LlamaTokenizer"}), "▁a <s> a <s> ▁a"),
        (metaspace("first"), json!({}), "▁a <s> a <s> ▁a"),
        (metaspace("always"), json!({}), "▁a <s> ▁a <s> ▁a"),
        (json!({"normalizer": replace}), json!({}), "a <s> a <s> ▁a"),
    ] {
        let tokenizer = load(json_file(&metadata, json!(["▁ a"]), stages), config).unwrap();
        assert_eq!(spell(&metadata, &tokenizer.encode("a<s>a<s> a", true).unwrap()), expected);
    }
}

#[test]
fn unusable_json_tokenizers_are_named() {
    let load = |stages| load(json_file(&sentencepiece(&[]), json!([]), stages), json!({}));
    let look_behind = json!({"type": "Split", "pattern": {"Regex": "(?<=a)b"}, "behavior": "Isolated"});
    assert_refused(load(json!({"pre_tokenizer": look_behind})), ErrorKind::Unsupported, "(?<=a)b");
    assert_refused(load(json!({"normalizer": {"type": "Novel"}})), ErrorKind::Unsupported, "Novel");
    assert_refused(load(json!({"model": {"type": "WordLevel", "vocab": {}}})), ErrorKind::Unsupported, "WordLevel");
    assert_refused(load(json!({"added_tokens": [{"id": u32::MAX}]})), ErrorKind::InvalidModel, "too large");
    assert_refused(load(json!({"model": {"type": "BPE"}})), ErrorKind::InvalidModel, "tokenizer.json");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn any_text_survives_a_round_trip(text in "([ab \n]|[^<▁]){0,40}") {
        let spaced = with(sentencepiece(&["ab", "▁a", "▁"]), json!({"add_space_prefix": false}));
        for metadata in [byte_level("qwen35", &["a b", "Ġ a", "ab ab"]), spaced] {
            let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
            prop_assert_eq!(decode(&tokenizer, &tokenizer.encode(&text, true).unwrap()), text.as_bytes());
        }
    }

    #[test]
    fn a_damaged_vocabulary_gives_ids_inside_it(
        model in "llama|gpt2",
        tokens in prop::collection::vec(("[aé ▁Ġ]{0,3}", -1..8), 1..12),
        merges in prop::collection::vec("[aé ]{0,4}", 0..6),
        bos in -2..20,
        text in "[aéb ]{0,20}",
    ) {
        let (tokens, types): (Vec<_>, Vec<_>) = tokens.into_iter().unzip();
        let keys = json!({
            "model": model, "pre": "llama3", "tokens": tokens, "token_type": types,
            "merges": merges, "bos_token_id": bos,
        });
        let tokenizer = Tokenizer::from_gguf(&with(Metadata::default(), keys)).unwrap();
        let ids = tokenizer.encode(&text, true).unwrap();
        decode(&tokenizer, &ids);
        prop_assert!(ids.iter().all(|&id| (id as usize) < tokens.len()));
    }
}
