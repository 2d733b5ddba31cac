//! Which of a repository's files make up the model.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

#[cfg(feature = "encoders")]
use super::modules::{ADDED_TOKENS, ENCODER_COMPANIONS, MODULES, VOCABULARY, module_files};
use super::{
    Name,
    gguf_choice::{choose_head, choose_model, gguf_files},
    gguf_file::{GgufFile, is_gguf},
};
use crate::{
    Error, Result,
    error::{bail, ensure, error},
};

pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
/// The files that go with safetensors weights. Each is fetched if the repository has it.
pub(crate) const COMPANIONS: [&str; 9] = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
];

/// Whether a model takes text without this file, so that a snapshot which lacks it is still of use.
pub(crate) fn serves_only_images(path: &str) -> bool {
    path.ends_with("processor_config.json")
}

/// What to fetch of a repository.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FetchScope {
    Model,
    /// This leaves out safetensors weights, and all but the first shard of a split GGUF.
    Tokenizer,
    /// An MTP head, which is never taken for the model.
    DraftHead,
    /// A vision projector. A name that means a GGUF model stands for the one beside it.
    #[cfg(feature = "encoders")]
    Projector,
}

/// Which of a repository's models a name means.
pub(crate) struct Wanted {
    /// Only the files under this folder count. It is empty, or ends in a slash.
    pub folder: String,
    tag: Option<String>,
}

impl Wanted {
    pub fn by_name(name: &Name) -> Self {
        let path = name.path();
        if path.is_empty() {
            Self::by_tag(name.tag)
        } else if is_gguf(&path) {
            Self::by_tag(Some(&path))
        } else {
            Self { folder: format!("{path}/"), tag: None }
        }
    }

    pub fn by_tag(tag: Option<&str>) -> Self {
        Self { folder: String::new(), tag: tag.map(String::from) }
    }
}

pub(crate) struct Selection {
    /// The folder that holds the model. It is empty, or ends in a slash.
    pub folder: String,
    /// The names of the model's files in that folder.
    pub names: Vec<String>,
    /// The name of the file to open, if the model is not the folder.
    pub first_shard: Option<String>,
}

impl Selection {
    /// The paths of the model's files in the repository.
    pub fn paths(&self) -> Vec<String> {
        self.names.iter().map(|name| format!("{}{name}", self.folder)).collect()
    }
}

/// Chooses the model's files among those `listed`. `read` gives a file that names others, such as an index.
pub(crate) fn select(
    listed: &[&str],
    wanted: &Wanted,
    scope: FetchScope,
    mut read: impl FnMut(&str) -> Result<Vec<u8>>,
) -> Result<Selection> {
    let Wanted { folder, tag } = wanted;
    let listed: Vec<_> = listed.iter().filter_map(|path| path.strip_prefix(folder)).collect();
    ensure!(folder.is_empty() || !listed.is_empty(), NotFound, "there is no folder {folder}");
    let has = |file| listed.contains(&file);
    let ggufs = gguf_files(&listed);
    #[cfg(feature = "encoders")]
    if scope == FetchScope::Projector {
        let names = super::projector::choose_projector(&ggufs, tag.as_deref())?.shards();
        return Ok(Selection { folder: folder.clone(), first_shard: names.first().cloned(), names });
    }
    let has_safetensors = has("config.json") && (has(WEIGHTS) || has(INDEX));
    // Only a GGUF file can hold a draft head by itself.
    let takes_gguf = !ggufs.is_empty() && (!has_safetensors || scope == FetchScope::DraftHead);
    if tag.is_some() || takes_gguf {
        return select_gguf(&ggufs, wanted, scope);
    }

    let mut names: Vec<_> = COMPANIONS.into_iter().filter(|&file| has(file)).map(String::from).collect();
    #[cfg(feature = "encoders")]
    if !has("tokenizer.json") && has(VOCABULARY) {
        names.extend([VOCABULARY, ADDED_TOKENS].into_iter().filter(|&file| has(file)).map(String::from));
        if scope == FetchScope::Tokenizer {
            return Ok(Selection { folder: folder.clone(), names, first_shard: None });
        }
    }
    match scope {
        FetchScope::Tokenizer => ensure!(has("tokenizer.json"), NotFound, "there is no tokenizer.json"),
        _ if !has_safetensors => return Err(no_model(&listed)),
        // Transformers prefers the single file too. An index beside it is often left over from an older upload.
        _ if has(WEIGHTS) => names.push(WEIGHTS.into()),
        _ => names.extend(shards_named_by(&read(&format!("{folder}{INDEX}"))?)?),
    }
    #[cfg(feature = "encoders")]
    if scope == FetchScope::Model && has(MODULES) {
        // A damaged list is for the load of an embedder to report. A model that generates does without it.
        let in_subfolders = module_files(&read(&format!("{folder}{MODULES}"))?).unwrap_or_default();
        let candidates = ENCODER_COMPANIONS.into_iter().map(String::from).chain(in_subfolders);
        names.extend(candidates.filter(|file| listed.contains(&file.as_str())));
    }
    Ok(Selection { folder: folder.clone(), names, first_shard: None })
}

fn select_gguf(ggufs: &[GgufFile], wanted: &Wanted, scope: FetchScope) -> Result<Selection> {
    let choose = if scope == FetchScope::DraftHead { choose_head } else { choose_model };
    let mut names = choose(ggufs, wanted.tag.as_deref())?.shards();
    if scope == FetchScope::Tokenizer {
        names.truncate(1);
    }
    Ok(Selection { folder: wanted.folder.clone(), first_shard: names.first().cloned(), names })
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
    let has = |start, end| listed.iter().any(|file| file.starts_with(start) && file.ends_with(end));
    let advice = "use a GGUF version of this model, or one in the safetensors layout of transformers";
    if has("pytorch_model", ".bin") {
        error!(Unsupported, "the weights are PyTorch .bin files: {advice}")
    } else if has("consolidated", ".safetensors") {
        error!(Unsupported, "the weights are only in Mistral's own layout (consolidated.safetensors): {advice}")
    } else if has("adapter_config", ".json") {
        error!(Unsupported, "this is an adapter without its base model: use a version in which the two are merged")
    } else if has("", ".onnx") {
        error!(Unsupported, "the weights are ONNX files: {advice}")
    } else {
        error!(NotFound, "there is no model: expected a GGUF file, or config.json with {WEIGHTS} or {INDEX}")
    }
}
