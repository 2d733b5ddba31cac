//! A tensor as a file's header describes it.

use std::{fmt, sync::Arc};

use crate::{
    Result,
    error::{bail, ensure},
    source::Source,
    weights::{Format, HeldSource, Tensor},
};

#[derive(Clone, PartialEq)]
pub(crate) enum StoredType {
    Weights(Format),
    /// Integers of 64 bits.
    Integers,
    /// Unsigned bytes, which may be a packing of weights.
    Bytes,
    /// E4M3.
    Fp8,
    /// MXFP4 with its codes in another order than GGUF's.
    OllamaMxfp4,
    /// The name of a type that we do not read.
    Other(String),
}

impl fmt::Display for StoredType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Weights(format) => write!(formatter, "{format:?}"),
            Self::Integers => formatter.write_str("I64"),
            Self::Bytes => formatter.write_str("U8"),
            Self::Fp8 => formatter.write_str("F8_E4M3"),
            Self::OllamaMxfp4 => formatter.write_str("id 4"),
            Self::Other(name) => formatter.write_str(name),
        }
    }
}

/// What a header claims about a tensor. Nothing here has been checked.
#[derive(Clone)]
pub(crate) struct Stored {
    pub name: String,
    /// Outermost first.
    pub shape: Vec<u64>,
    pub kind: StoredType,
    pub source: Arc<dyn Source>,
    pub offset: u64,
    /// Bytes from `offset` to the next tensor or the end of the file.
    pub room: u64,
}

impl Stored {
    /// The number of elements, unless it overflows.
    pub fn count(&self) -> Option<u64> {
        self.shape.iter().try_fold(1u64, |count, &size| count.checked_mul(size))
    }

    /// The weights that it holds. Packed MXFP4 has two in each byte of its blocks, and none in its scales.
    pub fn parameters(&self) -> u64 {
        let count = self.count().unwrap_or(0);
        match self.kind {
            StoredType::Bytes if self.name.ends_with("_blocks") => count.saturating_mul(2),
            StoredType::Bytes if self.name.ends_with("_scales") => 0,
            _ => count,
        }
    }

    /// The size of the data if it is stored in `format`, unless that overflows.
    pub(super) fn bytes(&self, format: Format) -> Option<u64> {
        let blocks = self.count()? / format.block_weights() as u64;
        blocks.checked_mul(format.block_bytes() as u64)
    }

    /// Fails if the file lacks some of its data. A type that we do not read passes.
    pub fn check_extent(&self) -> Result<()> {
        let Self { name, shape, .. } = self;
        let StoredType::Weights(format) = self.kind else { return Ok(()) };
        let file = self.source.name();
        let fits = self.bytes(format).is_some_and(|bytes| bytes <= self.room);
        ensure!(
            fits,
            InvalidModel,
            "{file} is truncated or damaged: it lacks the data of tensor {name}, shape {shape:?}"
        );
        Ok(())
    }

    /// Fails unless it has the `expected` shape. Axes of length 1 do not count, since converters add and drop them.
    pub(super) fn check_shape(&self, expected: &[usize]) -> Result<()> {
        let Self { name, shape, .. } = self;
        let file = self.source.name();
        let stored_axes = shape.iter().copied().filter(|&size| size != 1);
        let expected_axes = expected.iter().map(|&size| size as u64).filter(|&size| size != 1);
        ensure!(
            stored_axes.eq(expected_axes),
            InvalidModel,
            "{file}: tensor {name} has shape {shape:?}, but the model's settings call for {expected:?}"
        );
        Ok(())
    }

    /// The tensor as rows of weights, if its type is one that we read and the file holds all of it.
    pub(super) fn as_weights(&self) -> Result<Arc<Tensor>> {
        let Self { name, shape, kind, .. } = self;
        let file = self.source.name();
        let &StoredType::Weights(format) = kind else {
            bail!(Unsupported, "{file}: tensor {name} has the unsupported type {kind}")
        };
        self.check_extent()?;

        let width = shape.last().copied().unwrap_or(1);
        let count = self.count().unwrap_or(0);
        let whole = count > 0 && width.is_multiple_of(format.block_weights() as u64);
        ensure!(whole, InvalidModel, "{file}: tensor {name} has shape {shape:?}, which is no whole {format:?} blocks");
        Ok(Arc::new(Tensor {
            name: name.clone(),
            format,
            width: width as usize,
            rows: (count / width) as usize,
            source: HeldSource::new(self.source.clone()),
            offset: self.offset,
        }))
    }
}
