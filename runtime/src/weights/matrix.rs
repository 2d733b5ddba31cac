//! Rows of weights that are still in their file.

use std::{
    fmt,
    ops::Range,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use super::{Format, Quantization};
use crate::{Result, error::error, source::Source};

/// A stored tensor, seen as rows. Its extent has been checked against the file.
pub(crate) struct Tensor {
    /// The name as the file spells it.
    pub name: String,
    pub format: Format,
    /// The weights in a row.
    pub width: usize,
    pub rows: usize,
    pub source: HeldSource,
    /// Where its first row starts in `source`.
    pub offset: u64,
}

/// A tensor's hold on its file, which it can give up. Graphs keep their tensors, and the file may be a large buffer.
pub(crate) struct HeldSource {
    file: Weak<dyn Source>,
    hold: Mutex<Option<Arc<dyn Source>>>,
}

impl HeldSource {
    pub fn new(file: Arc<dyn Source>) -> Self {
        Self { file: Arc::downgrade(&file), hold: Mutex::new(Some(file)) }
    }

    pub fn smallest_cheap_read(&self) -> usize {
        self.file.upgrade().map_or(0, |file| file.smallest_cheap_read())
    }
}

impl Tensor {
    pub async fn read(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        let row_bytes = self.format.bytes(self.width);
        let start = self.offset + rows.start as u64 * row_bytes as u64;
        let mut bytes = vec![0; rows.len() * row_bytes];
        let file = self.source.file.upgrade().ok_or_else(|| error!(Io, "the file of {} is closed", self.name))?;
        file.read(start, &mut bytes).await?;
        Ok(bytes)
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.offset == other.offset && self.source.file.ptr_eq(&other.source.file)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

/// One projection: a run of rows of a tensor, or such a run for each expert.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Matrix {
    /// For each expert, a tensor and its first row there. A dense matrix counts as one expert. All the tensors have the
    /// same format and width.
    pub experts: Arc<[(Arc<Tensor>, usize)]>,
    /// The rows of one expert.
    pub rows: usize,
    /// The type to which it is quantised as it loads.
    pub quantization: Option<Quantization>,
}

impl Matrix {
    fn first_tensor(&self) -> &Tensor {
        let (tensor, _) = &self.experts[0];
        tensor
    }

    pub fn width(&self) -> usize {
        self.first_tensor().width
    }

    /// The format in which it reaches a device.
    pub fn format(&self) -> Format {
        self.quantization.map_or(self.first_tensor().format, Quantization::format)
    }

    pub(super) fn smallest_cheap_read(&self) -> usize {
        self.first_tensor().source.smallest_cheap_read()
    }

    /// It must not be read after this.
    pub fn release_files(&self) {
        for (tensor, _) in &*self.experts {
            *tensor.source.hold.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.experts.iter().map(|(tensor, _)| tensor.name.as_str())
    }

    /// All its weights, expert by expert and row by row.
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    pub async fn decode(&self) -> Result<Vec<f32>> {
        let mut weights = Vec::new();
        for expert in 0..self.experts.len() {
            weights.extend(self.format().decode(&self.read(expert, 0..self.rows).await?));
        }
        Ok(weights)
    }

    /// Reads rows of one expert, in [`Self::format`].
    pub(super) async fn read(&self, expert: usize, rows: Range<usize>) -> Result<Vec<u8>> {
        let (tensor, first) = &self.experts[expert];
        let stored = tensor.read(first + rows.start..first + rows.end).await?;
        Ok(match self.quantization {
            Some(quantization) => quantization.encode(&tensor.format.decode(&stored)),
            None => stored,
        })
    }
}
