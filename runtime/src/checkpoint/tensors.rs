//! Tensors by their GGUF names, checked against the shapes that a model expects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Architecture, Config, Files, Reading, names};
use crate::{
    Result,
    error::{bail, ensure, error},
    source::Source,
    weights::{Format, Matrix, Tensor},
};

#[derive(Clone, PartialEq)]
pub(crate) enum Type {
    Weights(Format),
    /// 64 bits each.
    Integers,
    /// One that we do not read, by name.
    Other(String),
}

/// A tensor as a header describes it. Nothing here has been checked.
#[derive(Clone)]
pub(crate) struct Stored {
    pub name: String,
    /// Outermost first.
    pub shape: Vec<u64>,
    pub kind: Type,
    pub source: Arc<dyn Source>,
    pub offset: u64,
    /// Bytes from `offset` to the next tensor or the end of the file.
    pub room: u64,
}

impl Stored {
    pub fn count(&self) -> Option<u64> {
        self.shape.iter().try_fold(1u64, |count, &size| count.checked_mul(size))
    }

    pub(super) fn bytes(&self, format: Format) -> Option<u64> {
        (self.count()? / format.block_weights() as u64).checked_mul(format.block_bytes() as u64)
    }

    /// Fails if the file lacks some of its data. A type that we do not read passes.
    pub fn check_extent(&self) -> Result<()> {
        let (name, file, shape) = (&self.name, self.source.name(), &self.shape);
        let Type::Weights(format) = self.kind else { return Ok(()) };
        let fits = self.bytes(format).is_some_and(|bytes| bytes <= self.room);
        ensure!(
            fits,
            InvalidModel,
            "{file} is truncated or damaged: it lacks the data of tensor {name}, shape {shape:?}"
        );
        Ok(())
    }

    fn checked(&self) -> Result<Tensor> {
        let (name, file, shape) = (&self.name, self.source.name(), &self.shape);
        let format = match &self.kind {
            Type::Weights(format) => *format,
            Type::Integers => bail!(Unsupported, "{file}: tensor {name} has the unsupported type I64"),
            Type::Other(kind) => bail!(Unsupported, "{file}: tensor {name} has the unsupported type {kind}"),
        };
        self.check_extent()?;
        let (width, count) = (shape.last().copied().unwrap_or(1), self.count().unwrap_or(0));
        let whole = count > 0 && width.is_multiple_of(format.block_weights() as u64);
        ensure!(whole, InvalidModel, "{file}: tensor {name} has shape {shape:?}, which is no whole {format:?} blocks");
        let (width, rows) = (width as usize, (count / width) as usize);
        Ok(Tensor { name: name.clone(), format, width, rows, source: self.source.clone(), offset: self.offset })
    }
}

pub(crate) struct Tensors {
    /// The file or folder that error messages name.
    pub origin: String,
    /// Present for a Hugging Face checkpoint, whose names and conventions are translated.
    hugging_face: Option<Config>,
    stored: BTreeMap<String, Stored>,
    /// The bytes of the tensors that are not matrices.
    small: BTreeMap<String, Vec<u8>>,
    used: BTreeSet<String>,
}

const MAX_SMALL_BYTES: u64 = 16 << 20;

impl Tensors {
    pub(super) async fn read(files: &Files, config: &Config, reading: Reading) -> Result<Self> {
        let (origin, hugging_face) = match files {
            Files::Gguf { metadata, .. } => (metadata.origin.clone(), None),
            Files::Safetensors { folder, .. } => (folder.name().to_owned(), Some(config.clone())),
        };
        let (mut stored, mut small) = (BTreeMap::new(), BTreeMap::new());
        for tensor in files.tensors().await? {
            let name = names::text_only(&tensor.name);
            // Only the order of the convolution's axes shows that MLX has added 1 to the norms already.
            let from_mlx =
                hugging_face.is_some() && name.contains("conv1d") && matches!(tensor.shape[..], [_, 2..=u64::MAX, 1]);
            ensure!(!from_mlx, Unsupported, "{origin} was converted for MLX; use the original checkpoint");
            // A gap may follow the data, and no element takes more than 8 bytes.
            let most = tensor.count().map_or(u64::MAX, |count| count.saturating_mul(8)).min(tensor.room);
            if (tensor.shape.len() == 1 || name.contains("conv1d")) && most <= MAX_SMALL_BYTES {
                let mut bytes = vec![0; most as usize];
                // Integers are the sizes of tables. A tensor with no room may lie past the end of the file.
                if most > 0 && (reading == Reading::ToRun || tensor.kind == Type::Integers) {
                    tensor.source.read(tensor.offset, &mut bytes).await?;
                }
                small.insert(name.clone(), bytes);
            }
            ensure!(stored.insert(name.clone(), tensor).is_none(), InvalidModel, "{origin} has tensor {name} twice");
        }
        Ok(Self { origin, hugging_face, stored, small, used: BTreeSet::new() })
    }

    /// Whether a model that says it is tied stores an output matrix that is no copy of its embedding.
    pub(super) async fn has_own_output(&mut self, reading: Reading) -> Result<bool> {
        if !self.has("output.weight") {
            return Ok(false);
        }
        let (output, embedding) = (self.table("output.weight")?, self.table("token_embd.weight")?);
        if reading == Reading::ToMeasure || (output.rows, output.width) != (embedding.rows, embedding.width) {
            return Ok(true);
        }
        for rows in (0..output.rows).step_by(64).map(|first| first..output.rows.min(first + 64)) {
            let (ours, theirs) = (output.read(rows.clone()).await?, embedding.read(rows).await?);
            if ours != theirs && output.format.decode(&ours) != embedding.format.decode(&theirs) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn adopt(&mut self, other: Self, prefix: &str) {
        self.stored.retain(|name, _| !name.starts_with(prefix));
        self.stored.extend(other.stored.into_iter().filter(|(name, _)| name.starts_with(prefix)));
        self.small.extend(other.small.into_iter().filter(|(name, _)| name.starts_with(prefix)));
    }

    pub fn is_gguf(&self) -> bool {
        self.hugging_face.is_none()
    }

    fn key(&self, name: &str) -> String {
        self.hugging_face.as_ref().map_or_else(|| name.to_owned(), |config| names::hugging_face(name, config))
    }

    pub fn has(&self, name: &str) -> bool {
        self.stored.contains_key(&self.key(name))
    }

    fn take(&mut self, key: &str) -> Result<&Stored> {
        self.used.insert(key.to_owned());
        self.stored.get(key).ok_or_else(|| error!(InvalidModel, "{}: tensor {key} is missing", self.origin))
    }

    /// Axes of length 1 do not count, since converters add and drop them.
    fn shaped(&mut self, key: &str, shape: &[usize]) -> Result<Arc<Tensor>> {
        let stored = self.take(key)?;
        let expected = shape.iter().map(|&size| size as u64).filter(|&size| size != 1);
        ensure!(
            stored.shape.iter().copied().filter(|&size| size != 1).eq(expected),
            InvalidModel,
            "{}: tensor {} has shape {:?}, but the model's settings call for {shape:?}",
            stored.source.name(),
            stored.name,
            stored.shape
        );
        stored.checked().map(Arc::new)
    }

    /// A tensor of any shape.
    pub fn table(&mut self, name: &str) -> Result<Arc<Tensor>> {
        self.take(&self.key(name))?.checked().map(Arc::new)
    }

    /// A matrix of `rows` by `width`, or one for each of several experts.
    pub fn matrix(&mut self, name: &str, experts: usize, rows: usize, width: usize) -> Result<Matrix> {
        let key = self.key(name);
        let experts: Arc<[_]> = if self.is_gguf() || !key.contains(".experts.") || self.stored.contains_key(&key) {
            let tensor = self.shaped(&key, &[experts, rows, width])?;
            (0..experts).map(|expert| (tensor.clone(), expert * rows)).collect()
        } else {
            let expert = |expert| Ok((self.shaped(&names::one_expert(&key, expert), &[rows, width])?, 0));
            (0..experts).map(expert).collect::<Result<_>>()?
        };
        let alike = experts.iter().all(|(tensor, _)| tensor.format == experts[0].0.format && tensor.width == width);
        ensure!(alike, Unsupported, "{}: the rows of {key} differ in type or order", self.origin);
        Ok(Matrix { experts, rows, quantization: None })
    }

    /// The values of a small tensor, with Hugging Face's conventions folded in as GGUF has them.
    pub fn vector(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let key = self.key(name);
        let tensor = self.shaped(&key, shape)?;
        let bytes = self.small.get(&key).and_then(|bytes| bytes.get(..tensor.format.bytes(tensor.rows * tensor.width)));
        let bytes = bytes.ok_or_else(|| error!(InvalidModel, "{}: tensor {key} is not a vector", self.origin))?;
        let mut values = tensor.format.decode(bytes);
        if let Some(config) = &self.hugging_face {
            if name.ends_with("ssm_a") {
                values.iter_mut().for_each(|value| *value = -value.exp());
            } else if config.architecture != Architecture::Llama && name.contains("norm") && !name.contains("ssm_norm")
            {
                values.iter_mut().for_each(|value| *value += 1.0);
            }
        }
        Ok(values)
    }

    pub fn integers(&mut self, name: &str) -> Result<Vec<u64>> {
        let key = self.key(name);
        let is_integers = self.take(&key)?.kind == Type::Integers;
        let bytes = self.small.get(&key).filter(|_| is_integers);
        let bytes = bytes.ok_or_else(|| error!(InvalidModel, "{}: tensor {key} is not a list of I64", self.origin))?;
        Ok(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect())
    }

    /// Refuses a tensor in or around the first `layers` that the model did not ask for: it would change the maths.
    pub fn check_all_used(&self, layers: usize) -> Result<()> {
        const AROUND_LAYERS: [&str; 8] =
            ["rope_", "token_embd", "output", "cls.", "dense_", "model.norm", "lm_head", "score."];
        for name in self.stored.keys().filter(|name| !self.used.contains(*name) && !name.ends_with("inv_freq")) {
            let rest = name.strip_prefix("blk.").or(name.strip_prefix("model.layers."));
            let in_layer =
                rest.and_then(|rest| rest.split('.').next()?.parse::<usize>().ok()).is_some_and(|at| at < layers);
            if in_layer || AROUND_LAYERS.iter().any(|prefix| name.starts_with(prefix)) {
                bail!(Unsupported, "{}: tensor {name} belongs to a feature that is not supported", self.origin);
            }
        }
        Ok(())
    }
}
