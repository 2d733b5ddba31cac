//! The header of a safetensors file.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::tensors::{Stored, Type};
use crate::{
    Result,
    error::{ensure, error},
    source::Source,
    weights::Format,
};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

pub(super) async fn read_header(source: Arc<dyn Source>) -> Result<Vec<Stored>> {
    let (file, size) = (source.name(), source.size());
    ensure!(size >= 8, InvalidModel, "{file} is truncated: it has only {size} bytes");
    let mut length = [0; 8];
    source.read(0, &mut length).await?;
    let length = u64::from_le_bytes(length);
    ensure!(
        length <= MAX_HEADER_BYTES.min(size - 8),
        InvalidModel,
        "{file} is truncated or is no safetensors file: it claims a header of {length} bytes, and has {size} in all"
    );
    let mut text = vec![0; length as usize];
    source.read(8, &mut text).await?;

    let damaged = |cause| error!(InvalidModel, "{file} has a damaged header: {cause}");
    let entries: Map<String, Value> = serde_json::from_slice(&text).map_err(damaged)?;
    let mut tensors = Vec::new();
    for (name, entry) in entries.into_iter().filter(|(name, _)| name != "__metadata__") {
        let Entry { dtype, shape, data_offsets: [start, end] } = serde_json::from_value(entry).map_err(damaged)?;
        ensure!(
            end <= size - 8 - length,
            InvalidModel,
            "{file} is truncated: tensor {name} ends past the end of the file"
        );
        ensure!(start <= end, InvalidModel, "{file} is damaged: tensor {name} ends before it starts");
        let kind = match dtype.as_str() {
            "F32" => Type::Weights(Format::F32),
            "F16" => Type::Weights(Format::F16),
            "BF16" => Type::Weights(Format::BF16),
            "I64" => Type::Integers,
            _ => Type::Other(dtype),
        };
        tensors.push(Stored {
            name,
            shape,
            kind,
            source: source.clone(),
            offset: 8 + length + start,
            room: end - start,
        });
    }
    tensors.sort_by_key(|tensor| (tensor.offset, tensor.room));
    let mut end = 0;
    for tensor @ Stored { name, kind, offset, room, .. } in &tensors {
        let fills = if let Type::Weights(format) = kind { tensor.bytes(*format) == Some(*room) } else { true };
        ensure!(fills, InvalidModel, "{file} is damaged: the size of tensor {name} does not match its shape and type");
        ensure!(*offset >= end, InvalidModel, "{file} is damaged: tensor {name} overlaps another");
        end = offset + room;
    }
    Ok(tensors)
}
