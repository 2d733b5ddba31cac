//! What a model's files say that it is for.

use super::{
    decoders::BARE_EMBEDDING,
    modules::read_modules,
    registry::{self, POOLING_KEY},
};
use crate::{
    Error, Result,
    checkpoint::Files,
    error::{error, native_or_npm},
    families::registry::can_generate,
    metadata::Metadata,
    repository::MODEL_SETTINGS,
};

/// What a model is for, and so how it is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Task {
    /// It continues text, and is loaded by [`ModelBuilder::load`](crate::ModelBuilder::load).
    Generate,
    /// It turns texts into vectors, and is loaded by [`ModelBuilder::load_embedder`](crate::ModelBuilder::load_embedder).
    Embed,
    /// It scores documents against a query, and is loaded by
    /// [`ModelBuilder::load_reranker`](crate::ModelBuilder::load_reranker).
    Rerank,
}

/// The stored names of a classifier's last matrix: in GGUF, BERT, RoBERTa and a decoder.
const CLASSIFIERS: [&str; 4] = ["cls.output.weight", "classifier.weight", "classifier.out_proj.weight", "score.weight"];

/// The values of GGUF's key for pooling.
pub(super) mod gguf_pooling {
    pub const NONE: u32 = 0;
    pub const MEAN: u32 = 1;
    pub const FIRST: u32 = 2;
    pub const LAST: u32 = 3;
    pub const RANK: u32 = 4;
}

impl Task {
    /// A model that we can only generate with counts as one that generates, whatever its files say.
    pub(crate) async fn of(files: &Files) -> Result<Self> {
        if can_generate(files) && !registry::is_known(files) {
            return Ok(Self::Generate);
        }
        Self::declared_by(files).await
    }

    /// The task, unless it is to generate.
    pub(crate) async fn of_encoder(files: &Files) -> Result<Option<Self>> {
        Ok(Some(Self::of(files).await?).filter(|&task| task != Self::Generate))
    }

    pub(super) async fn declared_by(files: &Files) -> Result<Self> {
        let declared = match files {
            Files::Gguf { metadata, .. } => Self::of_gguf(files, metadata).await?,
            Files::Safetensors { config, .. } => Self::of_folder(files, config).await?,
        };
        if let Some(task) = declared {
            return Ok(task);
        }
        if !registry::is_known(files) {
            return Ok(Self::Generate);
        }
        if !can_generate(files) {
            return Ok(Self::Embed);
        }
        Ok(Self::in_name_of(files)?.unwrap_or(Self::Generate))
    }

    pub(crate) fn in_name_of(files: &Files) -> Result<Option<Self>> {
        let names = match files {
            Files::Gguf { metadata, file, .. } => [file.as_str(), metadata.get("general.name")?.unwrap_or("")],
            Files::Safetensors { folder, config, .. } => [folder.name(), config.get("_name_or_path")?.unwrap_or("")],
        };
        Ok(names.into_iter().find_map(Self::suggested_by))
    }

    async fn of_gguf(files: &Files, metadata: &Metadata) -> Result<Option<Self>> {
        let pooling = metadata.get(&format!("{}.{POOLING_KEY}", registry::architecture(files)?))?;
        if pooling == Some(gguf_pooling::RANK) || has_tensor(files, &CLASSIFIERS).await? {
            return Ok(Some(Self::Rerank));
        }
        Ok(pooling.filter(|&pooling| pooling != gguf_pooling::NONE).map(|_| Self::Embed))
    }

    async fn of_folder(files: &Files, config: &Metadata) -> Result<Option<Self>> {
        if let Files::Safetensors { folder, .. } = files
            && read_modules(files).await?.is_some()
        {
            let settings = Metadata::read_json(&**folder, MODEL_SETTINGS).await?.unwrap_or_default();
            let is_cross_encoder = settings.get("model_type")? == Some("CrossEncoder");
            return Ok(Some(if is_cross_encoder { Self::Rerank } else { Self::Embed }));
        }
        let is_unnamed = !config.has("architectures") && registry::is_known(files);
        if has_class(config, "ForSequenceClassification")? || is_unnamed && has_tensor(files, &CLASSIFIERS).await? {
            return Ok(Some(Self::Rerank));
        }
        let is_bidirectional = config.get("use_bidirectional_attention")? == Some(true);
        let is_trunk = is_bidirectional || registry::is_known(files) && has_tensor(files, &[BARE_EMBEDDING]).await?;
        Ok(is_trunk.then_some(Self::Embed))
    }

    /// Early copies of Qwen's embedders and rerankers differ from its chat models in nothing but their names.
    fn suggested_by(name: &str) -> Option<Self> {
        // In the hub's cache, the repository's name stands before this.
        let name = name.split("/snapshots/").next()?.trim_end_matches(['/', '\\']);
        let name = name.rsplit(['/', '\\']).next()?.to_ascii_lowercase().replace([' ', '_'], "-");
        let hints = [("qwen3-embedding", Self::Embed), ("qwen3-reranker", Self::Rerank)];
        hints.into_iter().find(|(hint, _)| name.contains(hint)).map(|(_, task)| task)
    }

    /// The error for `files`, which are for this task and have been given for another.
    pub(crate) fn refusal(self, files: &Files) -> Error {
        let model = match self {
            Self::Generate => "a model that generates text",
            Self::Embed => "an embedding model",
            Self::Rerank => "a reranker",
        };
        let loader = match self {
            Self::Generate => native_or_npm("`tokmill run`, or `load` in a program", "`load`"),
            Self::Embed => native_or_npm("`tokmill embed`, or `load_embedder` in a program", "`loadEmbedder`"),
            Self::Rerank => native_or_npm("`tokmill rerank`, or `load_reranker` in a program", "`loadReranker`"),
        };
        error!(InvalidInput, "{} is {model}; use {loader}", files.origin())
    }
}

/// Whether the class that saved the checkpoint has a name with this ending.
pub(super) fn has_class(config: &Metadata, ending: &str) -> Result<bool> {
    let classes: Vec<&str> = config.get("architectures")?.unwrap_or_default();
    Ok(classes.iter().any(|class| class.ends_with(ending)))
}

async fn has_tensor(files: &Files, any_of: &[&str]) -> Result<bool> {
    Ok(files.tensors().await?.iter().any(|tensor| any_of.contains(&tensor.name.as_str())))
}
