//! Rows of weights that are still in their file.

use std::{fmt, ops::Range, sync::Arc};

use super::{Format, Quantization};
use crate::{Result, source::Source};

/// A stored tensor, seen as rows. Its extent has been checked against the file.
pub(crate) struct Tensor {
    /// The name as the file spells it.
    pub name: String,
    pub format: Format,
    /// The weights in a row.
    pub width: usize,
    pub rows: usize,
    pub source: Arc<dyn Source>,
    /// Where its first row starts in `source`.
    pub offset: u64,
}

impl Tensor {
    pub async fn read(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        let row_bytes = self.format.bytes(self.width);
        let start = self.offset + rows.start as u64 * row_bytes as u64;
        let mut bytes = vec![0; rows.len() * row_bytes];
        self.source.read(start, &mut bytes).await?;
        Ok(bytes)
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.offset == other.offset && Arc::ptr_eq(&self.source, &other.source)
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

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.experts.iter().map(|(tensor, _)| tensor.name.as_str())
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
