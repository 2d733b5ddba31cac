//! Tensors that a checkpoint stores in another order or packing than a graph reads.
//!
//! Each is a [`Source`] that rearranges rows as they are read, so the weights still stay in their file until a device
//! loads them. No value changes.

use std::{ops::Range, sync::Arc};

use super::{Stored, StoredType};
use crate::{
    Result,
    error::{ensure, error},
    source::Source,
    wait::BoxFuture,
    weights::{Format, Tensor},
};

/// The bytes that hold the 32 four-bit codes of an MXFP4 block.
const MXFP4_CODE_BYTES: usize = 16;

enum Recipe {
    /// These bytes.
    Given(Vec<u8>),
    /// Every second row, from `first`.
    AlternateRows { of: Arc<Tensor>, first: usize },
    /// The columns of each matrix of `of`, which has `height` rows.
    Transposed { of: Arc<Tensor>, height: usize },
    /// MXFP4 blocks, from codes that lie in their own order and scales that lie apart.
    Mxfp4 { codes: Stored, scales: Stored },
}

struct Derived {
    recipe: Recipe,
    /// The file that error messages name.
    file: String,
    row_bytes: usize,
    size: u64,
}

impl Stored {
    /// A vector that a model's settings list. `origin` is their file.
    pub fn of_values(name: &str, origin: &str, values: &[f32]) -> Result<Self> {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        derive(name, origin, vec![values.len() as u64], Format::F32, Recipe::Given(bytes))
    }

    /// The same elements, each as a row of its own.
    pub fn into_column(mut self) -> Self {
        self.shape.push(1);
        self
    }

    /// The even rows of each matrix, and the odd ones.
    pub fn alternate_rows(&self) -> Result<[Self; 2]> {
        let tensor = self.as_weights()?;
        let mut shape = self.shape.clone();
        let [.., rows, _] = &mut shape[..] else { return Err(self.misshapen()) };
        if !rows.is_multiple_of(2) {
            return Err(self.misshapen());
        }
        *rows /= 2;
        let half =
            |first| self.derive(shape.clone(), tensor.format, Recipe::AlternateRows { of: tensor.clone(), first });
        Ok([half(0)?, half(1)?])
    }

    /// Swaps the last two axes of a tensor of floats.
    pub fn transposed(&self) -> Result<Self> {
        let tensor = self.as_weights()?;
        let mut shape = self.shape.clone();
        let [.., rows, columns] = &mut shape[..] else { return Err(self.misshapen()) };
        ensure!(tensor.format.is_float(), Unsupported, "{}: tensor {} is not of floats", self.source.name(), self.name);
        let height = *rows as usize;
        std::mem::swap(rows, columns);
        self.derive(shape, tensor.format, Recipe::Transposed { of: tensor, height })
    }

    /// Joins bytes of shape `[…, blocks, 16]`, which have two codes each, with a byte of scale for each block.
    pub fn with_mxfp4_scales(self, scales: Self) -> Result<Self> {
        let is_bytes = |tensor: &Self| tensor.kind == StoredType::Bytes && tensor.count() == Some(tensor.room);
        let matches = self.shape.split_last() == Some((&(MXFP4_CODE_BYTES as u64), &scales.shape[..]));
        let mut shape = scales.shape.clone();
        match shape.last_mut() {
            Some(blocks) if matches && is_bytes(&self) && is_bytes(&scales) && self.room > 0 => {
                *blocks *= Format::MXFP4.block_weights() as u64;
            }
            _ => return Err(self.misshapen()),
        }
        self.clone().derive(shape, Format::MXFP4, Recipe::Mxfp4 { codes: self, scales })
    }

    fn derive(&self, shape: Vec<u64>, format: Format, recipe: Recipe) -> Result<Self> {
        derive(&self.name, self.source.name(), shape, format, recipe)
    }

    fn misshapen(&self) -> crate::Error {
        let Self { name, shape, kind, .. } = self;
        error!(InvalidModel, "{}: tensor {name} cannot have shape {shape:?} and type {kind}", self.source.name())
    }
}

/// The sizes in `shape` have been checked against a file, so their product fits.
fn derive(name: &str, file: &str, shape: Vec<u64>, format: Format, recipe: Recipe) -> Result<Stored> {
    let (&width, outer) = shape.split_last().unwrap_or((&1, &[]));
    ensure!(width > 0, InvalidModel, "{file}: {name} is empty");
    let row_bytes = format.bytes(width as usize);
    let size = outer.iter().product::<u64>() * row_bytes as u64;
    let source = Arc::new(Derived { recipe, file: file.to_owned(), row_bytes, size });
    Ok(Stored { name: name.to_owned(), shape, kind: StoredType::Weights(format), source, offset: 0, room: size })
}

impl Source for Derived {
    fn name(&self) -> &str {
        &self.file
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn smallest_cheap_read(&self) -> usize {
        match &self.recipe {
            Recipe::Transposed { of, height } => height * of.format.bytes(of.width),
            Recipe::AlternateRows { of, .. } => of.source.smallest_cheap_read(),
            _ => 0,
        }
    }

    /// A tensor is read by whole rows.
    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
        let start = (offset / self.row_bytes as u64) as usize;
        let rows = start..start + into.len() / self.row_bytes;
        Box::pin(async move {
            match &self.recipe {
                Recipe::Given(bytes) => into.copy_from_slice(bytes),
                Recipe::AlternateRows { of, first } => {
                    let pairs = of.read(2 * rows.start..2 * rows.end).await?;
                    let wanted = pairs.chunks_exact(self.row_bytes).skip(*first).step_by(2);
                    for (into, row) in into.chunks_exact_mut(self.row_bytes).zip(wanted) {
                        into.copy_from_slice(row);
                    }
                }
                Recipe::Transposed { of, height } => read_columns(of, *height, rows, into).await?,
                Recipe::Mxfp4 { codes, scales } => read_mxfp4(codes, scales, offset, into).await?,
            }
            Ok(())
        })
    }
}

/// `columns` counts through the matrices of `tensor`, each of which has `height` rows.
async fn read_columns(tensor: &Tensor, height: usize, columns: Range<usize>, into: &mut [u8]) -> Result<()> {
    let element_bytes = tensor.format.bytes(1);
    let mut matrix = Vec::new();
    for (column, into) in columns.zip(into.chunks_exact_mut(height * element_bytes)) {
        if matrix.is_empty() || column.is_multiple_of(tensor.width) {
            let first_row = column / tensor.width * height;
            matrix = tensor.read(first_row..first_row + height).await?;
        }
        let elements = matrix.chunks_exact(element_bytes).skip(column % tensor.width).step_by(tensor.width);
        for (into, element) in into.chunks_exact_mut(element_bytes).zip(elements) {
            into.copy_from_slice(element);
        }
    }
    Ok(())
}

/// GGUF's block is its scale, and then bytes with code `i` in the low nibble and code `i + 16` in the high one.
async fn read_mxfp4(codes: &Stored, scales: &Stored, offset: u64, into: &mut [u8]) -> Result<()> {
    const BLOCK_BYTES: usize = 1 + MXFP4_CODE_BYTES;
    let first_block = offset / BLOCK_BYTES as u64;
    let (blocks, _) = into.as_chunks_mut::<BLOCK_BYTES>();
    let mut stored_scales = vec![0; blocks.len()];
    let mut stored_codes = vec![[0; MXFP4_CODE_BYTES]; blocks.len()];
    scales.source.read(scales.offset + first_block, &mut stored_scales).await?;
    codes.source.read(codes.offset + first_block * MXFP4_CODE_BYTES as u64, stored_codes.as_flattened_mut()).await?;

    for ((block, scale), pairs) in blocks.iter_mut().zip(stored_scales).zip(stored_codes) {
        let code = |index: usize| pairs[index / 2] >> (4 * (index % 2)) & 0xf;
        block[0] = scale;
        for index in 0..MXFP4_CODE_BYTES {
            block[1 + index] = code(index) | code(index + MXFP4_CODE_BYTES) << 4;
        }
    }
    Ok(())
}
