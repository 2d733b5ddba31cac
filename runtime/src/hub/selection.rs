//! Which of a repository's files make up the model.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
};

use serde::Deserialize;

use super::{Wanted, gguf_choice, listing::Listing};
use crate::{
    Error, Result,
    error::{bail, ensure, error},
};

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const COMPANIONS: [&str; 7] = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
];

pub(super) struct Selection {
    pub files: Vec<String>,
    /// The file to open, if the model is not a folder.
    first_shard: Option<String>,
}

impl Selection {
    pub fn path_in(&self, mut snapshot: PathBuf) -> PathBuf {
        snapshot.extend(self.first_shard.iter().flat_map(|file| file.split('/')));
        snapshot
    }
}

/// `obtain` gives the local path of a file that must be read in order to choose: the safetensors index.
pub(super) fn select(
    listing: &Listing,
    tag: Option<&str>,
    wanted: Wanted,
    obtain: impl FnOnce(&str) -> Result<PathBuf>,
) -> Result<Selection> {
    let ggufs = gguf_choice::models(listing.files.keys().map(String::as_str));
    let has_safetensors = listing.has("config.json") && (listing.has(WEIGHTS) || listing.has(INDEX));
    if tag.is_some() || !(has_safetensors || ggufs.is_empty()) {
        let mut files = gguf_choice::choose(&ggufs, tag)?.shards();
        if wanted == Wanted::Tokenizer {
            files.truncate(1);
        }
        return Ok(Selection { first_shard: files.first().cloned(), files });
    }

    let mut files: Vec<_> = COMPANIONS.into_iter().filter(|file| listing.has(file)).map(String::from).collect();
    match wanted {
        Wanted::Tokenizer => ensure!(listing.has("tokenizer.json"), NotFound, "there is no tokenizer.json"),
        Wanted::Everything if !has_safetensors => return Err(no_model(listing)),
        // Transformers prefers the single file too. An index beside it is often left over from an older upload.
        Wanted::Everything if listing.has(WEIGHTS) => files.push(WEIGHTS.into()),
        Wanted::Everything => files.extend(shards_named_by(obtain(INDEX)?)?),
    }
    Ok(Selection { files, first_shard: None })
}

fn shards_named_by(path: PathBuf) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    let json = fs::read(&path).map_err(|cause| Error::io(path.display(), cause))?;
    match serde_json::from_slice::<Index>(&json) {
        Ok(index) if index.weight_map.is_empty() => bail!(InvalidModel, "{INDEX} names no shards"),
        Ok(index) => Ok(index.weight_map.into_values().collect()),
        Err(cause) => bail!(InvalidModel, "{INDEX}: {cause}"),
    }
}

fn no_model(listing: &Listing) -> Error {
    if listing.files.keys().any(|file| file.starts_with("pytorch_model") && file.ends_with(".bin")) {
        error!(Unsupported, "the weights are PyTorch .bin files: use a safetensors or GGUF version of this model")
    } else {
        error!(NotFound, "there is no model: expected a GGUF file, or config.json with {WEIGHTS} or {INDEX}")
    }
}
