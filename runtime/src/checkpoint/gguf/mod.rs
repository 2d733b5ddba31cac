//! The header of a GGUF file, version 2 or 3.

mod reader;
mod types;

use std::sync::Arc;

use reader::Reader;

use super::Stored;
use crate::{Result, error::ensure, metadata::Metadata, sort::sort_by_key, source::Source};

const DEFAULT_ALIGNMENT: u32 = 32;

pub(super) struct Header {
    pub metadata: Metadata,
    /// In the order of their data.
    pub tensors: Vec<Stored>,
}

pub(super) async fn read_header(source: Arc<dyn Source>) -> Result<Header> {
    let mut reader = Reader::new(&*source);
    reader.check_magic_and_version().await?;
    let tensor_count = reader.count("tensors").await?;
    let key_count = reader.count("metadata keys").await?;

    let mut metadata = Metadata { origin: source.name().to_owned(), ..Metadata::default() };
    for _ in 0..key_count {
        let key = reader.string().await?;
        let value = reader.value(&key).await?;
        metadata.values.insert(key, value);
    }
    let mut entries = Vec::new();
    for _ in 0..tensor_count {
        entries.push(reader.entry().await?);
    }

    let alignment = alignment(&metadata)?;
    let data_start = reader.position().next_multiple_of(alignment);
    let mut tensors = locate(entries, data_start, &source);
    types::settle_shared_ids(&mut tensors, alignment);
    Ok(Header { metadata, tensors })
}

fn alignment(metadata: &Metadata) -> Result<u64> {
    let file = &metadata.origin;
    let alignment = metadata.get("general.alignment")?.unwrap_or(DEFAULT_ALIGNMENT);
    ensure!(alignment.is_power_of_two(), InvalidModel, "{file}: general.alignment {alignment} is no power of two");
    Ok(alignment.into())
}

/// GGUF stores no sizes, so each tensor gets the room up to the next one.
fn locate(mut entries: Vec<reader::Entry>, data_start: u64, source: &Arc<dyn Source>) -> Vec<Stored> {
    sort_by_key(&mut entries, |entry| entry.offset);
    let mut tensors = Vec::new();
    let mut end = source.size();
    for entry in entries.into_iter().rev() {
        let offset = entry.offset.saturating_add(data_start);
        tensors.push(Stored {
            name: entry.name,
            shape: entry.shape,
            kind: types::from_id(entry.type_id),
            source: source.clone(),
            offset,
            room: end.saturating_sub(offset),
        });
        end = end.min(offset);
    }
    tensors.reverse();
    tensors
}
