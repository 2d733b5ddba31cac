//! The tokens that a model's files name by their job, such as `bos_token`.

use std::collections::BTreeMap;

use crate::{Result, metadata::Metadata, source::Folder};

/// Each name as transformers spells it, and as a GGUF key does.
const NAMES: [(&str, &str); 6] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("pad_token", "padding"),
    ("sep_token", "seperator"),
    ("mask_token", "mask"),
];

/// Each token's text, under transformers' name for it.
pub(super) type SpecialTokens = BTreeMap<&'static str, String>;

/// `config` is `tokenizer_config.json`. Older models have some names only in `special_tokens_map.json`.
pub(super) async fn from_folder(folder: &dyn Folder, config: &Metadata) -> Result<SpecialTokens> {
    let map = Metadata::read_json(folder, "special_tokens_map.json").await?.unwrap_or_default();
    let text = |file: &Metadata, name| {
        let token = file.values.get(name)?;
        token.get("content").unwrap_or(token).as_str().map(str::to_owned)
    };
    Ok(NAMES.iter().filter_map(|&(name, _)| Some((name, text(config, name).or_else(|| text(&map, name))?))).collect())
}

pub(super) fn from_gguf(metadata: &Metadata) -> SpecialTokens {
    let text = |job| {
        let token = metadata.values.get("tokenizer.ggml.tokens")?.get(gguf_id(metadata, job)? as usize)?;
        token.as_str().map(str::to_owned)
    };
    NAMES.iter().filter_map(|&(name, job)| Some((name, text(job)?))).collect()
}

/// Converters write -1 for a token that a model lacks, so an id outside the vocabulary counts as absent.
pub(super) fn gguf_id(metadata: &Metadata, job: &str) -> Option<u32> {
    let id = match metadata.values.get(&format!("tokenizer.ggml.{job}_token_id")) {
        Some(id) => id.as_u64()?,
        // SentencePiece's own defaults.
        None if metadata.values.get("tokenizer.ggml.model")? == "llama" => {
            ["unknown", "bos", "eos"].iter().position(|&default| default == job)? as u64
        }
        None => return None,
    };
    (id < metadata.values.get("tokenizer.ggml.tokens")?.as_array()?.len() as u64).then_some(id as u32)
}
