//! Tiny vocabularies and folders for tests.

use serde_json::{Value, json};

use super::tokenizer::alphabet;
use crate::{
    metadata::Metadata,
    source::{Folder, LocalFolder},
};

// GGUF's token types.
const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const BYTE: i32 = 6;

/// GGUF metadata in which a byte's id is its value. Then come one token for each merge, and a few added ones.
pub fn byte_level(split: &str, merges: &[&str]) -> Metadata {
    let mut tokens: Vec<_> = (0..=u8::MAX).map(|byte| alphabet::letter(byte).to_string()).collect();
    tokens.extend(merges.iter().map(|merge| merge.replace(' ', "")));
    let mut types = vec![NORMAL; tokens.len()];

    let bos = tokens.len();
    tokens.extend(["<s>", "<|im_start|>", "<|im_end|>", "<think>"].map(String::from));
    types.extend([CONTROL, CONTROL, CONTROL, USER_DEFINED]);
    let keys = json!({
        "model": "gpt2", "pre": split, "tokens": tokens, "token_type": types, "merges": merges, "bos_token_id": bos,
    });
    with(Metadata::default(), keys)
}

/// GGUF metadata with `<unk>`, `<s>`, `</s>`, every byte, and `pieces` from the highest score to the lowest.
pub fn sentencepiece(pieces: &[&str]) -> Metadata {
    let mut tokens = ["<unk>", "<s>", "</s>"].map(String::from).to_vec();
    let mut types = vec![UNKNOWN, CONTROL, CONTROL];
    tokens.extend((0..=u8::MAX).map(|byte| format!("<0x{byte:02X}>")));
    types.resize(tokens.len(), BYTE);
    tokens.extend(pieces.iter().map(|&piece| piece.into()));
    types.resize(tokens.len(), NORMAL);

    let scores: Vec<_> = (0..tokens.len()).map(|id| -(id as f32)).collect();
    with(Metadata::default(), json!({"model": "llama", "tokens": tokens, "token_type": types, "scores": scores}))
}

/// Sets `keys` under `tokenizer.ggml`.
pub fn with(mut metadata: Metadata, keys: Value) -> Metadata {
    for (key, value) in keys.as_object().unwrap() {
        metadata.values.insert(format!("tokenizer.ggml.{key}"), value.clone());
    }
    metadata
}

pub fn id(metadata: &Metadata, piece: &str) -> u32 {
    let tokens: Vec<&str> = metadata.require("tokenizer.ggml.tokens").unwrap();
    tokens.iter().position(|&token| token == piece).unwrap() as u32
}

/// The tokens' pieces, with a space between them.
pub fn spell(metadata: &Metadata, ids: &[u32]) -> String {
    let tokens: Vec<&str> = metadata.require("tokenizer.ggml.tokens").unwrap();
    ids.iter().map(|&id| tokens[id as usize]).collect::<Vec<_>>().join(" ")
}

/// Runs `load` on a folder of `files`. A string is written as it is, and anything else as JSON.
pub fn in_folder<T>(files: Value, load: impl AsyncFnOnce(&dyn Folder) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files.as_object().unwrap() {
        let text = match content {
            Value::String(text) => text.clone(),
            json => json.to_string(),
        };
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    pollster::block_on(load(&LocalFolder::new(folder.path())))
}
