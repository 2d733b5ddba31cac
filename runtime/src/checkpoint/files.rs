//! Finding a model's files, and telling a download that went wrong from a model.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use super::{Stored, gguf, safetensors};
use crate::{
    Result,
    error::{bail, ensure, error},
    metadata::Metadata,
    repository::likeliest_ggufs,
    source::{Folder, Location, Source},
};

const SOLE_SAFETENSORS: &str = "model.safetensors";
const SAFETENSORS_INDEX: &str = "model.safetensors.index.json";
/// Enough of a file to recognise a Git LFS pointer or a web page.
const SNIFFED_BYTES: u64 = 64;

/// A model's settings, and the way to its tensors. Opening it needs no weights.
pub(crate) enum Files {
    Gguf { folder: Arc<dyn Folder>, file: String, metadata: Metadata, first_shard: Vec<Stored>, listed: Listed },
    Safetensors { folder: Arc<dyn Folder>, config: Metadata, listed: Listed },
}

/// The tensors of all shards, once they have been asked for, so that each shard is opened only once.
type Listed = OnceLock<Vec<Stored>>;

impl Files {
    pub async fn open(Location { folder, file }: Location) -> Result<Self> {
        let gguf_file = match file {
            None => sole_gguf(&*folder)?,
            Some(file) if file.ends_with(".safetensors") || file.ends_with(".json") => None,
            Some(file) => Some(file),
        };
        match gguf_file {
            Some(file) => Self::open_gguf(folder, file).await,
            None => Self::open_safetensors(folder).await,
        }
    }

    async fn open_gguf(folder: Arc<dyn Folder>, file: String) -> Result<Self> {
        let mut header = read_gguf(&*folder, &file).await?;
        // A later shard holds no settings, so start from the first. A lone file may be named like a shard.
        let shards_before: u32 = header.metadata.get("split.no")?.unwrap_or(0);
        if shards_before > 0 {
            header = read_gguf(&*folder, &shard_name(&file, 1)?).await?;
        }
        Ok(Self::Gguf { folder, file, metadata: header.metadata, first_shard: header.tensors, listed: Listed::new() })
    }

    async fn open_safetensors(folder: Arc<dyn Folder>) -> Result<Self> {
        let config = Metadata::read_json(&*folder, "config.json").await?;
        let config = config.ok_or_else(|| error!(NotFound, "{} has no GGUF file or config.json", folder.name()))?;
        Ok(Self::Safetensors { folder, config, listed: Listed::new() })
    }

    /// The file or folder that error messages name.
    #[cfg(feature = "encoders")]
    pub fn origin(&self) -> &str {
        match self {
            Self::Gguf { metadata, .. } => &metadata.origin,
            Self::Safetensors { folder, .. } => folder.name(),
        }
    }

    /// Every tensor of every shard.
    pub async fn tensors(&self) -> Result<Vec<Stored>> {
        let (Self::Gguf { listed, .. } | Self::Safetensors { listed, .. }) = self;
        if let Some(tensors) = listed.get() {
            return Ok(tensors.clone());
        }
        let tensors = self.read_shards().await?;
        Ok(listed.get_or_init(|| tensors).clone())
    }

    async fn read_shards(&self) -> Result<Vec<Stored>> {
        let mut tensors = Vec::new();
        match self {
            Self::Gguf { folder, file, metadata, first_shard, .. } => {
                tensors.clone_from(first_shard);
                let shards = metadata.get("split.count")?.unwrap_or(1);
                for number in 2..=shards {
                    let header = read_gguf(&**folder, &shard_name(file, number)?).await?;
                    tensors.extend(header.tensors);
                }
            }
            Self::Safetensors { folder, .. } => {
                for file in safetensors_shards(&**folder).await? {
                    tensors.extend(read_safetensors(&**folder, &file).await?);
                }
            }
        }
        Ok(tensors)
    }
}

/// The one GGUF model in a folder, unless the folder is a safetensors model.
fn sole_gguf(folder: &dyn Folder) -> Result<Option<String>> {
    let listed = folder.list()?;
    if listed.iter().any(|name| name.ends_with(".safetensors")) {
        return Ok(None);
    }
    let mut names = likeliest_ggufs(&listed.iter().map(String::as_str).collect::<Vec<_>>());
    ensure!(names.len() < 2, InvalidInput, "{} holds several models; name one: {}", folder.name(), names.join(", "));
    Ok(names.pop())
}

/// `model-00002-of-00003.gguf` with another number.
fn shard_name(file: &str, number: u32) -> Result<String> {
    if let Some((numbered, total)) = file.rsplit_once("-of-")
        && let Some((stem, digits)) = numbered.rsplit_once('-')
        && digits.parse::<u32>().is_ok()
    {
        return Ok(format!("{stem}-{number:05}-of-{total}"));
    }
    bail!(InvalidModel, "{file} is part of a split model, but is not named like NAME-00001-of-00002.gguf")
}

async fn safetensors_shards(folder: &dyn Folder) -> Result<Vec<String>> {
    let names = folder.list()?;
    if names.iter().any(|name| name == SOLE_SAFETENSORS) {
        return Ok(vec![SOLE_SAFETENSORS.into()]);
    }
    if let Some(index) = Metadata::read_json(folder, SAFETENSORS_INDEX).await? {
        return indexed_shards(&index);
    }
    let shards: Vec<_> = names.iter().filter(|name| name.ends_with(".safetensors")).cloned().collect();
    if !shards.is_empty() {
        return Ok(shards);
    }
    if names.iter().any(|name| name.starts_with("pytorch_model")) {
        bail!(Unsupported, "{} has only PyTorch .bin weights; convert them to safetensors", folder.name());
    }
    bail!(NotFound, "{} has no .safetensors or .gguf file", folder.name())
}

fn indexed_shards(index: &Metadata) -> Result<Vec<String>> {
    let shard_by_tensor: BTreeMap<&str, String> = index.require("weight_map")?;
    let shards: BTreeSet<_> = shard_by_tensor.into_values().collect();
    for shard in &shards {
        ensure!(!shard.contains(['/', '\\']), InvalidModel, "{SAFETENSORS_INDEX} names a path: {shard}");
    }
    Ok(shards.into_iter().collect())
}

/// The tensors of one file.
pub(crate) async fn read_safetensors(folder: &dyn Folder, file: &str) -> Result<Vec<Stored>> {
    safetensors::read_header(open_weights(folder, file).await?).await
}

async fn read_gguf(folder: &dyn Folder, file: &str) -> Result<gguf::Header> {
    gguf::read_header(open_weights(folder, file).await?).await
}

/// Opens a file of weights, and refuses what a failed download leaves in its place.
async fn open_weights(folder: &dyn Folder, file: &str) -> Result<Arc<dyn Source>> {
    let source = folder.open(file).await?;
    let source = source.ok_or_else(|| error!(NotFound, "{file} is missing from {}", folder.name()))?;
    let name = source.name();
    ensure!(source.size() > 0, InvalidModel, "{name} is empty; download it again");

    let mut start = vec![0; source.size().min(SNIFFED_BYTES) as usize];
    source.read(0, &mut start).await?;
    let start = start.trim_ascii_start().to_ascii_lowercase();
    if start.starts_with(b"version https://git-lfs") {
        bail!(InvalidModel, "{name} is a Git LFS pointer, not the weights; run `git lfs pull`");
    }
    if start.starts_with(b"<!doctype") || start.starts_with(b"<html") {
        bail!(InvalidModel, "{name} is an HTML page, not the weights; download it again");
    }
    Ok(source)
}
