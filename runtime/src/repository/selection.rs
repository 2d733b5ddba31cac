//! Which of a repository's files make up the model.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::gguf_choice;
use crate::{
    Error, Result,
    error::{bail, ensure, error},
};

pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
/// The files that go with safetensors weights. Each is fetched if the repository has it.
pub(crate) const COMPANIONS: [&str; 7] = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
];

/// How much of a model to fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FetchScope {
    Everything,
    /// This leaves out safetensors weights, and all but the first shard of a split GGUF.
    Tokenizer,
}

pub(crate) struct Selection {
    pub files: Vec<String>,
    /// The file to open, if the model is not a folder.
    pub first_shard: Option<String>,
}

/// Chooses the model's files among those `listed`. `read` gives the safetensors index, if that is needed.
pub(crate) fn select(
    listed: &[&str],
    tag: Option<&str>,
    scope: FetchScope,
    read: impl FnOnce(&str) -> Result<Vec<u8>>,
) -> Result<Selection> {
    let has = |file| listed.contains(&file);
    let ggufs = gguf_choice::models(listed.iter().copied());
    let has_safetensors = has("config.json") && (has(WEIGHTS) || has(INDEX));
    let has_only_gguf = !ggufs.is_empty() && !has_safetensors;
    if tag.is_some() || has_only_gguf {
        let mut files = gguf_choice::choose(&ggufs, tag)?.shards();
        if scope == FetchScope::Tokenizer {
            files.truncate(1);
        }
        return Ok(Selection { first_shard: files.first().cloned(), files });
    }

    let mut files: Vec<_> = COMPANIONS.into_iter().filter(|&file| has(file)).map(String::from).collect();
    match scope {
        FetchScope::Tokenizer => ensure!(has("tokenizer.json"), NotFound, "there is no tokenizer.json"),
        FetchScope::Everything if !has_safetensors => return Err(no_model(listed)),
        // Transformers prefers the single file too. An index beside it is often left over from an older upload.
        FetchScope::Everything if has(WEIGHTS) => files.push(WEIGHTS.into()),
        FetchScope::Everything => files.extend(shards_named_by(&read(INDEX)?)?),
    }
    Ok(Selection { files, first_shard: None })
}

fn shards_named_by(json: &[u8]) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    match serde_json::from_slice::<Index>(json) {
        Ok(index) if index.weight_map.is_empty() => bail!(InvalidModel, "{INDEX} names no shards"),
        Ok(index) => Ok(index.weight_map.into_values().collect()),
        Err(cause) => Err(error!(InvalidModel, "{INDEX}: {cause}").with_source(cause)),
    }
}

fn no_model(listed: &[&str]) -> Error {
    if listed.iter().any(|file| file.starts_with("pytorch_model") && file.ends_with(".bin")) {
        error!(Unsupported, "the weights are PyTorch .bin files: use a safetensors or GGUF version of this model")
    } else {
        error!(NotFound, "there is no model: expected a GGUF file, or config.json with {WEIGHTS} or {INDEX}")
    }
}
