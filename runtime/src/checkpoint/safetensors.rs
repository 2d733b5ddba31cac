//! The header of a safetensors file.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Stored, StoredType};
use crate::{
    Result,
    error::{ensure, error},
    sort::sort_by_key,
    source::Source,
    weights::Format,
};

/// A file begins with the length of its JSON header, in this many bytes.
const LENGTH_BYTES: u64 = 8;
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

pub(super) async fn read_header(source: Arc<dyn Source>) -> Result<Vec<Stored>> {
    let file = source.name();
    let text = read_header_text(&*source).await?;
    let data_start = LENGTH_BYTES + text.len() as u64;
    let data_bytes = source.size() - data_start;

    let damaged =
        |cause: serde_json::Error| error!(InvalidModel, "{file} has a damaged header: {cause}").with_source(cause);
    let entries: Map<String, Value> = serde_json::from_slice(&text).map_err(damaged)?;
    let mut tensors = Vec::new();
    for (name, entry) in entries.into_iter().filter(|(name, _)| name != "__metadata__") {
        let Entry { dtype, shape, data_offsets: [start, end] } = serde_json::from_value(entry).map_err(damaged)?;
        ensure!(end <= data_bytes, InvalidModel, "{file} is truncated: tensor {name} ends past the end of the file");
        ensure!(start <= end, InvalidModel, "{file} is damaged: tensor {name} ends before it starts");
        tensors.push(Stored {
            name,
            shape,
            kind: stored_type(dtype),
            source: source.clone(),
            offset: data_start + start,
            room: end - start,
        });
    }
    sort_by_key(&mut tensors, |tensor| (tensor.offset, tensor.room));
    check_layout(&tensors, file)?;
    Ok(tensors)
}

async fn read_header_text(source: &dyn Source) -> Result<Vec<u8>> {
    let file = source.name();
    let size = source.size();
    ensure!(size >= LENGTH_BYTES, InvalidModel, "{file} is truncated: it has only {size} bytes");
    let mut length = [0; LENGTH_BYTES as usize];
    source.read(0, &mut length).await?;
    let length = u64::from_le_bytes(length);
    ensure!(
        length <= MAX_HEADER_BYTES.min(size - LENGTH_BYTES),
        InvalidModel,
        "{file} is truncated or is no safetensors file: it claims a header of {length} bytes, and has {size} in all"
    );
    let mut text = vec![0; length as usize];
    source.read(LENGTH_BYTES, &mut text).await?;
    Ok(text)
}

fn stored_type(dtype: String) -> StoredType {
    match dtype.as_str() {
        "F32" => StoredType::Weights(Format::F32),
        "F16" => StoredType::Weights(Format::F16),
        "BF16" => StoredType::Weights(Format::BF16),
        "I64" => StoredType::Integers,
        "U8" => StoredType::Bytes,
        "F8_E4M3" => StoredType::Fp8,
        _ => StoredType::Other(dtype),
    }
}

/// Checks that each tensor fills its range of the file and overlaps no other. `tensors` are in the file's order.
fn check_layout(tensors: &[Stored], file: &str) -> Result<()> {
    let mut previous_end = 0;
    for tensor in tensors {
        let name = &tensor.name;
        if let StoredType::Weights(format) = tensor.kind {
            ensure!(
                tensor.bytes(format) == Some(tensor.room),
                InvalidModel,
                "{file} is damaged: the size of tensor {name} does not match its shape and type"
            );
        }
        ensure!(tensor.offset >= previous_end, InvalidModel, "{file} is damaged: tensor {name} overlaps another");
        previous_end = tensor.offset + tensor.room;
    }
    Ok(())
}
