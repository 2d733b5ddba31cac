//! A checkpoint's tensors by a graph's names, checked against the shapes that the graph expects.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use super::{Files, Naming, Rotations, Stored, StoredType, layer_prefix};
use crate::{
    Result,
    error::{ensure, error},
    weights::{Matrix, Tensor},
};

/// The most elements of a tensor that a graph holds by value.
const MAX_VECTOR_LENGTH: u64 = 1 << 23;
/// How many rows of two matrices are compared at a time.
const COMPARED_ROWS: usize = 64;

/// Only headers are read at first, because it takes a graph to show which tensors are needed by value.
///
/// Until [`Self::read_requested`] has run, vectors are zeros and no matrix is a copy of another. A graph that is built
/// then has the right sizes, but must not run. Matrices stay in their files until a device loads them.
pub(crate) struct Tensors {
    /// The file or folder that error messages name.
    pub origin: String,
    pub rotations: Option<Rotations>,
    naming: Naming,
    /// The keys here and below are stored names, in the naming's canonical form.
    stored: BTreeMap<String, Entry>,
    used: BTreeSet<String>,
    requests: Requests,
    answers: Option<Answers>,
}

struct Entry {
    header: Stored,
    /// The values of a list of integers. They are read at once, because a graph's sizes can depend on them.
    integers: Option<Vec<u64>>,
}

#[derive(Default)]
struct Requests {
    vectors: BTreeMap<String, Arc<Tensor>>,
    /// Matrices that may be copies, each with its original.
    comparisons: BTreeMap<String, [Arc<Tensor>; 2]>,
}

#[derive(Default)]
struct Answers {
    vectors: BTreeMap<String, Vec<f32>>,
    copies: BTreeSet<String>,
}

impl Tensors {
    pub async fn read_headers(files: &Files) -> Result<Self> {
        let (origin, rotations) = match files {
            Files::Gguf { metadata, .. } => (metadata.origin.clone(), Rotations::read(metadata)?),
            Files::Safetensors { folder, .. } => (folder.name().to_owned(), None),
        };
        let mut tensors = Self {
            origin,
            rotations,
            naming: Naming::default(),
            stored: BTreeMap::new(),
            used: BTreeSet::new(),
            requests: Requests::default(),
            answers: None,
        };
        for header in files.tensors().await? {
            let integers = read_integers(&header).await?;
            tensors.insert(Entry { header, integers })?;
        }
        Ok(tensors)
    }

    fn insert(&mut self, entry: Entry) -> Result<()> {
        let key = self.naming.canonical(&entry.header.name);
        ensure!(!self.stored.contains_key(&key), InvalidModel, "{} has tensor {key} twice", self.origin);
        self.stored.insert(key, entry);
        Ok(())
    }

    /// Replaces GGUF's naming, which is the default.
    pub fn set_naming(&mut self, naming: Naming) -> Result<()> {
        self.naming = naming;
        for entry in mem::take(&mut self.stored).into_values() {
            self.insert(entry)?;
        }
        Ok(())
    }

    /// Makes FP8 matrices F16, and gives their scales the suffixes that GGUF has for those.
    pub fn widen_fp8(&mut self) -> Result<()> {
        const SUFFIXES: [(&str, &str); 3] =
            [(".weight_scale_inv", ".scale"), (".weight_scale", ".scale"), (".activation_scale", ".input_scale")];
        let mut needed_scales = Vec::new();
        for mut entry in mem::take(&mut self.stored).into_values() {
            let name = &mut entry.header.name;
            for (stored, usual) in SUFFIXES {
                *name = name.replace(stored, usual);
            }
            if entry.header.kind == StoredType::Fp8 {
                needed_scales.push(name.replace(".weight", ".scale"));
            }
            entry.header = entry.header.widened()?;
            self.insert(entry)?;
        }
        for scale in needed_scales {
            let is_there = self.stored.get(&scale).is_some_and(|entry| entry.header.count() == Some(1));
            let stem = scale.trim_end_matches(".scale");
            ensure!(is_there, Unsupported, "{}: the FP8 tensor {stem} does not have one scale", self.origin);
        }
        Ok(())
    }

    /// Reads the data that [`Self::vector`] and [`Self::is_copy`] have been asked for so far.
    pub async fn read_requested(&mut self) -> Result<()> {
        let mut answers = Answers::default();
        for (key, tensor) in &self.requests.vectors {
            let bytes = tensor.read(0..tensor.rows).await?;
            answers.vectors.insert(key.clone(), tensor.format.decode(&bytes));
        }
        for (key, [copy, original]) in &self.requests.comparisons {
            if have_equal_values(copy, original).await? {
                answers.copies.insert(key.clone());
            }
        }
        self.answers = Some(answers);
        Ok(())
    }

    /// Replaces the tensors of `layer` with those of `other`. Both checkpoints must be GGUF files.
    pub fn adopt_layer(&mut self, other: Self, layer: usize) -> Result<()> {
        let prefix = layer_prefix(layer);
        Rotations::adopt(&mut self.rotations, other.rotations, &prefix)?;
        self.stored.retain(|key, _| !key.starts_with(&prefix));
        self.stored.extend(other.stored.into_iter().filter(|(key, _)| key.starts_with(&prefix)));
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.shape(name).is_some()
    }

    pub fn has_layer(&self, layer: usize) -> bool {
        self.stored.keys().any(|key| self.naming.layer_of(key) == Some(layer))
    }

    /// The shape as stored, outermost first.
    pub fn shape(&self, name: &str) -> Option<&[u64]> {
        let entry = self.stored.get(&self.naming.stored_name(name))?;
        Some(&entry.header.shape)
    }

    /// The stored names that nothing has asked for, each with its layer.
    pub fn unused(&self) -> impl Iterator<Item = (&str, Option<usize>)> {
        let keys = self.stored.keys().filter(|key| !self.used.contains(*key));
        keys.map(|key| (key.as_str(), self.naming.layer_of(key)))
    }

    /// Drops the tensors that nothing has asked for, and with them any file that has no others.
    #[cfg(feature = "encoders")]
    pub fn forget_unused(&mut self) {
        self.stored.retain(|key, _| self.used.contains(key));
    }

    /// A tensor of any shape.
    pub fn table(&mut self, name: &str) -> Result<Arc<Tensor>> {
        let key = self.naming.stored_name(name);
        self.mark_used(&key)?.header.as_weights()
    }

    /// A matrix of `rows` by `width`, or one for each of several experts.
    pub fn matrix(&mut self, name: &str, experts: usize, rows: usize, width: usize) -> Result<Matrix> {
        let key = self.naming.stored_name(name);
        let keys_by_expert: Option<Vec<_>> =
            (0..experts).map(|expert| self.naming.stored_name_of_expert(name, expert)).collect();

        let mut parts = Vec::new();
        match keys_by_expert {
            Some(keys) if !self.stored.contains_key(&key) => {
                for key in keys {
                    parts.push((self.shaped(&key, &[rows, width])?, 0));
                }
            }
            _ => {
                let stacked = self.shaped(&key, &[experts, rows, width])?;
                parts.extend((0..experts).map(|expert| (stacked.clone(), expert * rows)));
            }
        }
        let format = parts[0].0.format;
        let alike = parts.iter().all(|(tensor, _)| tensor.format == format && tensor.width == width);
        ensure!(alike, Unsupported, "{}: the rows of {key} differ in type or order", self.origin);
        Ok(Matrix { experts: parts.into(), rows, quantization: None })
    }

    /// The values of a small tensor, after the naming's transform.
    pub fn vector(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let key = self.naming.stored_name(name);
        let tensor = self.shaped(&key, shape)?;
        let length = tensor.rows as u64 * tensor.width as u64;
        ensure!(length <= MAX_VECTOR_LENGTH, InvalidModel, "{}: tensor {key} is too large for a vector", self.origin);

        let Some(answers) = &self.answers else {
            self.requests.vectors.insert(key, tensor);
            return Ok(vec![0.0; length as usize]);
        };
        let values = answers.vectors.get(&key);
        let values = values.ok_or_else(|| error!(InvalidModel, "tensor {key} was not read; this is a bug"))?;
        Ok(match self.naming.transform_of(name) {
            Some(transform) => values.iter().copied().map(transform).collect(),
            None => values.clone(),
        })
    }

    /// As [`Self::vector`], if the checkpoint has the tensor.
    pub fn optional_vector(&mut self, name: &str, shape: &[usize]) -> Result<Option<Vec<f32>>> {
        if self.has(name) { self.vector(name, shape).map(Some) } else { Ok(None) }
    }

    /// Counts a tensor as used, if there is one.
    pub fn ignore(&mut self, name: &str) {
        self.used.insert(self.naming.stored_name(name));
    }

    /// The header of a tensor. It no longer has this name.
    pub fn take(&mut self, name: &str) -> Option<Stored> {
        Some(self.stored.remove(&self.naming.stored_name(name))?.header)
    }

    /// Gives a name to a tensor that has been derived from stored ones, or from settings.
    pub fn put(&mut self, name: &str, header: Stored) {
        self.stored.insert(self.naming.stored_name(name), Entry { header, integers: None });
    }

    pub fn integers(&mut self, name: &str) -> Result<Vec<u64>> {
        let key = self.naming.stored_name(name);
        let integers = self.mark_used(&key)?.integers.clone();
        integers.ok_or_else(|| error!(InvalidModel, "{}: tensor {key} is not a list of I64", self.origin))
    }

    /// Whether the matrix `name` has the same values as `original`.
    pub fn is_copy(&mut self, name: &str, original: &str) -> Result<bool> {
        let key = self.naming.stored_name(name);
        if let Some(answers) = &self.answers {
            return Ok(answers.copies.contains(&key));
        }
        let pair = [self.table(name)?, self.table(original)?];
        self.requests.comparisons.insert(key, pair);
        Ok(false)
    }

    fn mark_used(&mut self, key: &str) -> Result<&Entry> {
        self.used.insert(key.to_owned());
        self.stored.get(key).ok_or_else(|| error!(InvalidModel, "{}: tensor {key} is missing", self.origin))
    }

    fn shaped(&mut self, key: &str, shape: &[usize]) -> Result<Arc<Tensor>> {
        let header = &self.mark_used(key)?.header;
        header.check_shape(shape)?;
        header.as_weights()
    }
}

/// The values of `tensor`, if it is a short list of integers.
async fn read_integers(tensor: &Stored) -> Result<Option<Vec<u64>>> {
    let [length] = tensor.shape[..] else { return Ok(None) };
    if tensor.kind != StoredType::Integers || length > MAX_VECTOR_LENGTH {
        return Ok(None);
    }
    let size = tensor.room.min(length * size_of::<u64>() as u64);
    let mut bytes = vec![0; size as usize];
    // A tensor with no room may lie past the end of the file.
    if size > 0 {
        tensor.source.read(tensor.offset, &mut bytes).await?;
    }
    let (words, _) = bytes.as_chunks();
    Ok(Some(words.iter().copied().map(u64::from_le_bytes).collect()))
}

async fn have_equal_values(left: &Tensor, right: &Tensor) -> Result<bool> {
    if left.rows != right.rows || left.width != right.width {
        return Ok(false);
    }
    for first in (0..left.rows).step_by(COMPARED_ROWS) {
        let rows = first..left.rows.min(first + COMPARED_ROWS);
        let left_bytes = left.read(rows.clone()).await?;
        let right_bytes = right.read(rows).await?;
        // Decoding is needed only where the two are stored in different types.
        if left_bytes != right_bytes && left.format.decode(&left_bytes) != right.format.decode(&right_bytes) {
            return Ok(false);
        }
    }
    Ok(true)
}
