//! Finding a model's files, and telling a download that went wrong from a model.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Metadata, gguf, safetensors,
    tensors::{Stored, Type},
};
use crate::{
    Result,
    error::{bail, ensure, error},
    source::{Folder, Location, Source},
    weights::Format,
};

/// A model's settings, and the way to its tensors. Opening it needs no weights.
pub(crate) enum Files {
    Gguf { folder: Arc<dyn Folder>, file: String, metadata: Metadata, first: Vec<Stored> },
    Safetensors { folder: Arc<dyn Folder>, config: Metadata },
}

const INDEX: &str = "model.safetensors.index.json";

impl Files {
    pub async fn open(Location { folder, file }: Location) -> Result<Self> {
        let file = match file {
            None => sole_gguf(&*folder)?,
            Some(file) if file.ends_with(".safetensors") || file.ends_with(".json") => None,
            file => file,
        };
        let Some(file) = file else {
            let config = Metadata::read_json(&*folder, "config.json").await?;
            let config = config.ok_or_else(|| error!(NotFound, "{} has no GGUF file or config.json", folder.name()))?;
            return Ok(Self::Safetensors { folder, config });
        };
        // A later shard holds no settings, so start from the first. A lone file may be named like a shard.
        let (mut metadata, mut first) = read_gguf(open_weights(&*folder, &file).await?).await?;
        if metadata.get::<u32>("split.no")?.is_some_and(|number| number > 0) {
            (metadata, first) = read_gguf(open_weights(&*folder, &shard_name(&file, 1)?).await?).await?;
        }
        Ok(Self::Gguf { folder, file, metadata, first })
    }

    /// Every tensor of every shard.
    pub async fn tensors(&self) -> Result<Vec<Stored>> {
        let mut tensors = Vec::new();
        match self {
            Self::Gguf { folder, file, metadata, first } => {
                tensors.clone_from(first);
                for number in 2..=metadata.get("split.count")?.unwrap_or(0) {
                    tensors.extend(read_gguf(open_weights(&**folder, &shard_name(file, number)?).await?).await?.1);
                }
            }
            Self::Safetensors { folder, .. } => {
                for file in safetensors_shards(&**folder).await? {
                    tensors.extend(safetensors::read_header(open_weights(&**folder, &file).await?).await?);
                }
            }
        }
        Ok(tensors)
    }
}

/// The one GGUF model in a folder, unless the folder is a safetensors model.
fn sole_gguf(folder: &dyn Folder) -> Result<Option<String>> {
    let mut names = folder.list()?;
    if names.iter().any(|name| name.ends_with(".safetensors")) {
        return Ok(None);
    }
    names.retain(|name| {
        let lower = name.to_lowercase();
        lower.ends_with(".gguf")
            && !lower.contains("mmproj")
            && shard_name(name, 1).map_or(true, |first| first == *name)
    });
    ensure!(names.len() < 2, InvalidInput, "{} holds several models; name one: {}", folder.name(), names.join(", "));
    Ok(names.pop())
}

/// `model-00002-of-00003.gguf` with another number.
fn shard_name(file: &str, number: u32) -> Result<String> {
    let parts = file.rsplit_once("-of-").and_then(|(head, tail)| Some((head.rsplit_once('-')?, tail)));
    match parts {
        Some(((stem, digits), tail)) if digits.parse::<u32>().is_ok() => Ok(format!("{stem}-{number:05}-of-{tail}")),
        _ => bail!(InvalidModel, "{file} is part of a split model, but is not named like NAME-00001-of-00002.gguf"),
    }
}

async fn safetensors_shards(folder: &dyn Folder) -> Result<Vec<String>> {
    let (mut names, place) = (folder.list()?, folder.name());
    if names.iter().any(|name| name == "model.safetensors") {
        return Ok(vec!["model.safetensors".into()]);
    }
    if let Some(index) = Metadata::read_json(folder, INDEX).await? {
        let mut shards: Vec<_> = index.require::<BTreeMap<&str, String>>("weight_map")?.into_values().collect();
        shards.sort();
        shards.dedup();
        let outside = shards.iter().find(|shard| shard.contains(['/', '\\']));
        return outside
            .map_or(Ok(()), |shard| Err(error!(InvalidModel, "{INDEX} names a path: {shard}")))
            .map(|()| shards);
    }
    let pickled = names.iter().any(|name| name.starts_with("pytorch_model"));
    names.retain(|name| name.ends_with(".safetensors"));
    match (names.is_empty(), pickled) {
        (false, _) => Ok(names),
        (true, true) => bail!(Unsupported, "{place} has only PyTorch .bin weights; convert them to safetensors"),
        (true, false) => bail!(NotFound, "{place} has no .safetensors or .gguf file"),
    }
}

async fn open_weights(folder: &dyn Folder, file: &str) -> Result<Arc<dyn Source>> {
    let source =
        folder.open(file).await?.ok_or_else(|| error!(NotFound, "{file} is missing from {}", folder.name()))?;
    let name = source.name();
    ensure!(source.size() > 0, InvalidModel, "{name} is empty; download it again");
    let mut start = vec![0; source.size().min(64) as usize];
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

async fn read_gguf(source: Arc<dyn Source>) -> Result<(Metadata, Vec<Stored>)> {
    let gguf::Header { metadata, tensors: mut entries } = gguf::read_header(&*source).await?;
    entries.sort_by_key(|entry| entry.offset);
    let ends: Vec<_> = entries.iter().skip(1).map(|entry| entry.offset).chain([source.size()]).collect();
    let mut tensors = Vec::new();
    for (gguf::Entry { name, shape, type_id, offset }, end) in entries.into_iter().zip(ends) {
        let kind = Format::from_gguf(type_id).map_or_else(|| Type::Other(gguf::type_name(type_id)), Type::Weights);
        let room = end.min(source.size()).saturating_sub(offset);
        tensors.push(Stored { name, shape, kind, source: source.clone(), offset, room });
    }
    settle_shared_ids(&mut tensors, gguf::alignment(&metadata)?);
    Ok((metadata, tensors))
}

/// Forks of llama.cpp gave the ids from 42 up to different types. Only the room that a tensor takes tells them apart.
fn settle_shared_ids(tensors: &mut [Stored], alignment: u64) {
    use Format::{PQ2_0, PTQ1_0, Q2_0};
    for (claimed, candidates) in [(Q2_0, &[Q2_0, PQ2_0][..]), (PQ2_0, &[PQ2_0]), (PTQ1_0, &[PTQ1_0])] {
        let claims = |tensor: &Stored| tensor.kind == Type::Weights(claimed);
        // A cut download shortens the last tensor, and is reported as that.
        let whole = tensors
            .iter()
            .filter(|tensor| claims(tensor) && tensor.offset.saturating_add(tensor.room) < tensor.source.size());
        let Some(largest) = whole.max_by_key(|tensor| tensor.room) else { continue };
        let fills = |format| largest.bytes(format).is_some_and(|bytes| largest.room.wrapping_sub(bytes) < alignment);
        let kind = match candidates.iter().find(|&&format| fills(format)) {
            Some(&format) => Type::Weights(format),
            None => Type::Other(format!("of a fork, which has the id of {claimed:?} but not its size")),
        };
        tensors.iter_mut().filter(|tensor| claims(tensor)).for_each(|tensor| tensor.kind = kind.clone());
    }
}
