//! Rows of weights that are still in their file.

use std::{fmt, ops::Range, sync::Arc};

use super::{Format, Quantization};
use crate::{Result, source::Source};

/// A stored tensor, seen as rows. Its extent has been checked against the file.
pub(crate) struct Tensor {
    /// As the file spells it.
    pub name: String,
    pub format: Format,
    /// Weights in a row.
    pub width: usize,
    pub rows: usize,
    pub source: Arc<dyn Source>,
    pub offset: u64,
}

impl Tensor {
    pub async fn read(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        let row_bytes = self.format.bytes(self.width);
        let mut bytes = vec![0; rows.len() * row_bytes];
        self.source.read(self.offset + rows.start as u64 * row_bytes as u64, &mut bytes).await?;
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
    /// A tensor and the first row in it. There is at least one, and all have the same format and width.
    pub experts: Arc<[(Arc<Tensor>, usize)]>,
    pub rows: usize,
    pub quantization: Option<Quantization>,
}

impl Matrix {
    pub fn width(&self) -> usize {
        self.experts[0].0.width
    }

    /// The format in which it reaches a device.
    pub fn format(&self) -> Format {
        self.quantization.map_or(self.experts[0].0.format, Quantization::format)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.experts.iter().map(|(tensor, _)| tensor.name.as_str())
    }

    /// Rows of one expert, in [`Self::format`].
    pub(super) async fn read(&self, expert: usize, rows: Range<usize>) -> Result<Vec<u8>> {
        let (tensor, first) = &self.experts[expert];
        let stored = tensor.read(first + rows.start..first + rows.end).await?;
        Ok(match self.quantization {
            Some(quantization) => quantization.encode(&tensor.format.decode(&stored)),
            None => stored,
        })
    }
}
