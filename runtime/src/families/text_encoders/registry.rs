//! From the name that a file gives its architecture to the trunk that reads it.

use super::{Trunk, bert, decoders};
use crate::{
    Result,
    checkpoint::{Files, Tensors},
    error::error,
    families::shared::{Config, Gguf},
};

type GgufReader = fn(&mut Gguf) -> Result<Box<dyn Trunk>>;
type ConfigReader = fn(&mut Config) -> Result<Box<dyn Trunk>>;

/// GGUF says here how rows are pooled, after the architecture's name.
pub(super) const POOLING_KEY: &str = "pooling_type";

/// Both formats have this name for the architecture of Qwen3-Embedding and Qwen3-Reranker.
pub(crate) const QWEN3: &str = "qwen3";
/// GGUF's name for that of EmbeddingGemma.
pub(crate) const EMBEDDING_GEMMA: &str = "gemma-embedding";

/// By `general.architecture`.
const GGUF_READERS: &[(&str, GgufReader)] =
    &[("bert", bert::from_gguf), (EMBEDDING_GEMMA, decoders::gemma_from_gguf), (QWEN3, decoders::qwen3_from_gguf)];

/// By `model_type`.
const CONFIG_READERS: &[(&str, ConfigReader)] = &[
    ("bert", bert::bert_from_config),
    ("camembert", bert::roberta_from_config),
    ("gemma3_text", decoders::gemma_from_config),
    (QWEN3, decoders::qwen3_from_config),
    ("roberta", bert::roberta_from_config),
    ("xlm-roberta", bert::roberta_from_config),
];

/// A trunk's settings, and its tensors by its own names.
pub(super) struct Recognized {
    /// The architecture's name in the file's format.
    pub name: &'static str,
    pub trunk: Box<dyn Trunk>,
    pub tensors: Tensors,
}

/// The architecture's name as the files give it.
pub(super) fn architecture(files: &Files) -> Result<&str> {
    match files {
        Files::Gguf { metadata, .. } => metadata.require("general.architecture"),
        Files::Safetensors { config, .. } => config.require("model_type"),
    }
}

pub(super) fn is_known(files: &Files) -> bool {
    match files {
        Files::Gguf { .. } => find(GGUF_READERS, files).is_ok(),
        Files::Safetensors { .. } => find(CONFIG_READERS, files).is_ok(),
    }
}

pub(super) async fn recognize(files: &Files) -> Result<Recognized> {
    match files {
        Files::Gguf { metadata, .. } => {
            let (name, read) = find(GGUF_READERS, files)?;
            let mut tensors = Tensors::read_headers(files).await?;
            let mut file = Gguf::new(metadata, name, &mut tensors);
            let trunk = read(&mut file)?;
            file.keys.remove(POOLING_KEY);
            file.refuse_unknown_maths()?;
            Ok(Recognized { name, trunk, tensors })
        }
        Files::Safetensors { config, .. } => {
            let (name, read) = find(CONFIG_READERS, files)?;
            Config::refuse_packed_weights(config)?;
            let mut tensors = Tensors::read_headers(files).await?;
            let mut config = Config::new(config, &mut tensors)?;
            let trunk = read(&mut config)?;
            config.refuse_unknown_maths()?;
            Ok(Recognized { name, trunk, tensors })
        }
    }
}

fn find<Reader: Copy>(readers: &[(&'static str, Reader)], files: &Files) -> Result<(&'static str, Reader)> {
    let wanted = architecture(files)?;
    readers.iter().copied().find(|(name, _)| *name == wanted).ok_or_else(|| {
        let origin = files.origin();
        let known = readers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        error!(
            Unsupported,
            "{origin}: the architecture {wanted} is not supported for embedding or reranking; the known ones are {known}"
        )
    })
}
