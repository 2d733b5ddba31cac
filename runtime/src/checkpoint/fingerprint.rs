//! A hash that tells one model's files from another's, whatever they are called.
//!
//! It depends only on the files, and not on how this release builds graphs from them. Saved states hold it, so a change
//! to it needs a new version of their format. docs/context.md defines it.

use std::{mem, ops::Range, sync::OnceLock};

use serde_json::Value;
use xxhash_rust::xxh3::Xxh3;

use super::{Files, Stored, StoredType};
use crate::Result;

/// The starts of keys that name or describe a model, and change none of its results for given tokens.
const IGNORED_KEYS: [&str; 6] =
    ["general.", "tokenizer.", "split.", "quantize.", "_name_or_path", "transformers_version"];
/// A tensor of up to this size is hashed whole.
const WHOLE_BYTES: u64 = 256 << 10;
const SAMPLE_BYTES: u64 = 4 << 10;
/// A larger tensor gets a sample for each so many bytes, within the bounds below.
const BYTES_PER_SAMPLE: u64 = 1 << 20;
const MIN_SAMPLES: u64 = 2;
const MAX_SAMPLES: u64 = 16;
/// A stack of matrices gets a sample in each, up to so many, since a fine-tune may train only some experts.
const MAX_SAMPLED_MATRICES: u64 = 1024;

/// It is a sum, which does not depend on the tensors' order, or on how they are divided among shards.
pub(crate) struct Fingerprint {
    /// The hashes of the settings, and of each tensor that is not in `unread`.
    partial_sum: u128,
    /// These keep their files alive.
    unread: Vec<Stored>,
    value: OnceLock<u128>,
}

impl Fingerprint {
    pub async fn new(files: &Files) -> Result<Self> {
        let (Files::Gguf { metadata: keys, .. } | Files::Safetensors { config: keys, .. }) = files;
        let is_ignored = |key: &str| IGNORED_KEYS.iter().any(|start| key.starts_with(start));
        let kept = keys.values.iter().filter(|(key, _)| *key == "general.architecture" || !is_ignored(key));
        Ok(Self { partial_sum: hash_members(&mut { kept }), unread: files.tensors().await?, value: OnceLock::new() })
    }

    /// Hashes the tensors of local files, and so lets go of those files. Others would cost a request for each sample.
    pub async fn read_local(&mut self) {
        for tensor in mem::take(&mut self.unread) {
            // A failure is left for `value` to report, since it matters only to a save or a restore.
            if tensor.source.is_local()
                && let Ok(hash) = hash_tensor(&tensor).await
            {
                self.partial_sum = self.partial_sum.wrapping_add(hash);
            } else {
                self.unread.push(tensor);
            }
        }
    }

    pub async fn value(&self) -> Result<u128> {
        if let Some(&value) = self.value.get() {
            return Ok(value);
        }
        let mut sum = self.partial_sum;
        for tensor in &self.unread {
            sum = sum.wrapping_add(hash_tensor(tensor).await?);
        }
        Ok(*self.value.get_or_init(|| sum))
    }
}

/// It is one function, since each inlined copy of XXH3 adds kilobytes to a browser's download.
#[inline(never)]
pub(crate) fn hash(parts: &[&[u8]]) -> u128 {
    let mut hasher = Xxh3::new();
    for part in parts {
        hasher.update(part);
    }
    hasher.digest128()
}

/// Their order does not count.
fn hash_members(members: &mut dyn Iterator<Item = (&String, &Value)>) -> u128 {
    members.map(|(key, value)| hash(&[key.as_bytes(), &hash_value(value).to_le_bytes()])).fold(0, u128::wrapping_add)
}

/// A value is not hashed as JSON text, whose spelling of numbers may change with serde_json's version.
fn hash_value(value: &Value) -> u128 {
    match value {
        Value::Null => hash(&[b"null"]),
        Value::Bool(flag) => hash(&[b"bool", &[u8::from(*flag)]]),
        Value::Number(number) => hash(&[b"number", &number.as_f64().unwrap_or_default().to_le_bytes()]),
        Value::String(text) => hash(&[b"string", text.as_bytes()]),
        Value::Array(items) => {
            let hashes: Vec<u8> = items.iter().flat_map(|item| hash_value(item).to_le_bytes()).collect();
            hash(&[b"array", &hashes])
        }
        Value::Object(members) => hash(&[b"object", &hash_members(&mut members.iter()).to_le_bytes()]),
    }
}

async fn hash_tensor(tensor: &Stored) -> Result<u128> {
    let size = data_bytes(tensor);
    let mut bytes = size.to_le_bytes().to_vec();
    for length in &tensor.shape {
        bytes.extend(length.to_le_bytes());
    }
    for sample in samples(size, &tensor.shape) {
        let start = bytes.len();
        bytes.resize(start + (sample.end - sample.start) as usize, 0);
        tensor.source.read(tensor.offset + sample.start, &mut bytes[start..]).await?;
    }
    Ok(hash(&[tensor.name.as_bytes(), &bytes]))
}

/// A tensor that no graph uses has not been checked, so the file may lack some of it.
fn data_bytes(tensor: &Stored) -> u64 {
    let in_file = tensor.room.min(tensor.source.size().saturating_sub(tensor.offset));
    let StoredType::Weights(format) = tensor.kind else { return in_file };
    tensor.bytes(format).unwrap_or(in_file).min(in_file)
}

/// The parts of a tensor's data that are hashed. They are evenly spaced, from its first byte to its last.
fn samples(size: u64, shape: &[u64]) -> Vec<Range<u64>> {
    if size <= WHOLE_BYTES {
        return Vec::from_iter((size > 0).then_some(0..size));
    }
    let by_size = (size / BYTES_PER_SAMPLE).clamp(MIN_SAMPLES, MAX_SAMPLES);
    let matrices = if let [matrices, _, _, ..] = shape { MAX_SAMPLED_MATRICES.min(*matrices) } else { 1 };
    let count = by_size.max(matrices);
    let starts = (0..count).map(|index| index * (size - SAMPLE_BYTES) / (count - 1));
    starts.map(|start| start..start + SAMPLE_BYTES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_reach_both_ends_and_every_expert_and_stay_few() {
        const EXPERT_BYTES: u64 = 884_736;
        for experts in [1, 3, 8, 128, 512] {
            let size = experts * EXPERT_BYTES;
            let taken = samples(size, &[experts, 768, 2048]);
            assert_eq!(taken[0].start, 0);
            assert_eq!(taken[taken.len() - 1].end, size);
            for start in (0..experts).map(|expert| expert * EXPERT_BYTES) {
                assert!(taken.iter().any(|sample| sample.start >= start && sample.end <= start + EXPERT_BYTES));
            }
        }
        assert_eq!(samples(50 << 30, &[1 << 28, 100]).len() as u64, MAX_SAMPLES);
    }
}
