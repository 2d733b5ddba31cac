//! The tokens that a model's files name by their role, such as `bos_token`.

use std::collections::BTreeMap;

use crate::{Result, metadata::Metadata, source::Folder};

/// Each role as transformers names it, and as a GGUF key does. The misspelling of "separator" is GGUF's own.
const ROLES: [(&str, &str); 6] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("pad_token", "padding"),
    ("sep_token", "seperator"),
    ("mask_token", "mask"),
];

/// The tokens to which SentencePiece gives the first ids, unless a file says otherwise.
const SENTENCEPIECE_DEFAULTS: [&str; 3] = ["unknown", "bos", "eos"];

/// Each token's text, under transformers' name for it.
pub(super) type SpecialTokens = BTreeMap<&'static str, String>;

/// `config` is `tokenizer_config.json`. Older models have some names only in `special_tokens_map.json`.
pub(super) async fn from_folder(folder: &dyn Folder, config: &Metadata) -> Result<SpecialTokens> {
    let map = Metadata::read_json(folder, "special_tokens_map.json").await?.unwrap_or_default();
    let mut tokens = SpecialTokens::new();
    for (name, _) in ROLES {
        if let Some(text) = json_text(config, name).or_else(|| json_text(&map, name)) {
            tokens.insert(name, text.to_owned());
        }
    }
    Ok(tokens)
}

/// A file gives a token either as its text, or as an object that has the text as its `content`.
fn json_text<'a>(file: &'a Metadata, name: &str) -> Option<&'a str> {
    let token = file.values.get(name)?;
    token.get("content").unwrap_or(token).as_str()
}

pub(super) fn from_gguf(metadata: &Metadata) -> SpecialTokens {
    let mut tokens = SpecialTokens::new();
    for (name, role) in ROLES {
        if let Some(text) = gguf_text(metadata, role) {
            tokens.insert(name, text.to_owned());
        }
    }
    tokens
}

fn gguf_text<'a>(metadata: &'a Metadata, role: &str) -> Option<&'a str> {
    let id = gguf_id(metadata, role)?;
    metadata.values.get("tokenizer.ggml.tokens")?.get(id as usize)?.as_str()
}

/// Converters write -1 for a token that a model lacks, so an id outside the vocabulary counts as absent.
pub(super) fn gguf_id(metadata: &Metadata, role: &str) -> Option<u32> {
    let id = match metadata.values.get(&format!("tokenizer.ggml.{role}_token_id")) {
        Some(id) => id.as_u64()?,
        None if metadata.values.get("tokenizer.ggml.model")? == "llama" => {
            SENTENCEPIECE_DEFAULTS.iter().position(|&default| default == role)? as u64
        }
        None => return None,
    };
    let vocabulary_size = metadata.values.get("tokenizer.ggml.tokens")?.as_array()?.len() as u64;
    (id < vocabulary_size).then_some(id as u32)
}
