//! Tensors that a checkpoint stores in another order or packing than a graph reads.
//!
//! Each is a [`Source`] that rearranges rows as they are read, so the weights still stay in their file until a device
//! loads them. No value changes.

use std::{ops::Range, sync::Arc};

use half::f16;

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
/// A block has a byte of scale before its codes.
const MXFP4_BLOCK_BYTES: usize = 1 + MXFP4_CODE_BYTES;

enum Recipe {
    /// These bytes.
    Given(Vec<u8>),
    /// Every second row, from `first`.
    AlternateRows { of: Arc<Tensor>, first: usize },
    /// The columns of each matrix of `of`, which has `height` rows.
    Transposed { of: Arc<Tensor>, height: usize },
    /// MXFP4 blocks, from codes that lie in their own order and scales that lie apart.
    Mxfp4 { codes: Stored, scales: Stored },
    /// MXFP4 blocks, from whole ones whose codes lie in their own order.
    ReorderedMxfp4(Arc<Tensor>),
    /// F16, from FP8.
    Widened(Stored),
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

    /// Turns Ollama's own type of MXFP4 into GGUF's, and leaves any other type as it is.
    pub fn with_usual_code_order(self) -> Result<Self> {
        if self.kind != StoredType::OllamaMxfp4 {
            return Ok(self);
        }
        let blocks = Self { kind: StoredType::Weights(Format::MXFP4), ..self.clone() }.as_weights()?;
        self.derive(self.shape.clone(), Format::MXFP4, Recipe::ReorderedMxfp4(blocks))
    }

    /// Turns FP8 into F16, which has every one of its values, and leaves any other type as it is.
    pub(super) fn widened(self) -> Result<Self> {
        if self.kind != StoredType::Fp8 {
            return Ok(self);
        }
        if self.count() != Some(self.room) || self.room == 0 {
            return Err(self.misshapen());
        }
        self.clone().derive(self.shape.clone(), Format::F16, Recipe::Widened(self))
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
                Recipe::ReorderedMxfp4(blocks) => {
                    into.copy_from_slice(&blocks.read(rows).await?);
                    reorder_codes(into);
                }
                Recipe::Widened(narrow) => read_fp8(narrow, offset, into).await?,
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

async fn read_mxfp4(codes: &Stored, scales: &Stored, offset: u64, into: &mut [u8]) -> Result<()> {
    let first_block = offset / MXFP4_BLOCK_BYTES as u64;
    let (blocks, _) = into.as_chunks_mut::<MXFP4_BLOCK_BYTES>();
    let mut stored_scales = vec![0; blocks.len()];
    let mut stored_codes = vec![[0; MXFP4_CODE_BYTES]; blocks.len()];
    scales.source.read(scales.offset + first_block, &mut stored_scales).await?;
    codes.source.read(codes.offset + first_block * MXFP4_CODE_BYTES as u64, stored_codes.as_flattened_mut()).await?;

    for (([scale, codes @ ..], stored_scale), stored_codes) in blocks.iter_mut().zip(stored_scales).zip(stored_codes) {
        *scale = stored_scale;
        *codes = stored_codes;
    }
    reorder_codes(into);
    Ok(())
}

/// Byte `i` of each block has codes `2i` and `2i + 1`, the low nibble first. GGUF has `i` and `i + 16` there.
fn reorder_codes(blocks: &mut [u8]) {
    for [_, codes @ ..] in blocks.as_chunks_mut::<MXFP4_BLOCK_BYTES>().0 {
        let neighbours = *codes;
        let code = |index: usize| neighbours[index / 2] >> (4 * (index % 2)) & 0xf;
        *codes = std::array::from_fn(|index| code(index) | code(index + MXFP4_CODE_BYTES) << 4);
    }
}

async fn read_fp8(narrow: &Stored, offset: u64, into: &mut [u8]) -> Result<()> {
    let (halves, _) = into.as_chunks_mut::<{ size_of::<f16>() }>();
    let mut bytes = vec![0; halves.len()];
    narrow.source.read(narrow.offset + offset / size_of::<f16>() as u64, &mut bytes).await?;
    let widened: [_; 256] = std::array::from_fn(|byte| widen_e4m3(byte as u8).to_le_bytes());
    for (half, byte) in halves.iter_mut().zip(bytes) {
        *half = widened[usize::from(byte)];
    }
    Ok(())
}

fn widen_e4m3(byte: u8) -> f16 {
    const SIGN: u8 = 0x80;
    /// E4M3 has no infinities, and this one NaN.
    const NAN: u8 = 0x7f;
    /// With the fractions aligned, the bits are an f16 that is too small by the gap between the exponents' biases.
    const BIAS_GAP: f32 = 256.0;
    const FRACTION_GAP: u32 = 7;
    if byte & !SIGN == NAN {
        return f16::NAN;
    }
    let magnitude = f16::from_bits(u16::from(byte & !SIGN) << FRACTION_GAP).to_f32() * BIAS_GAP;
    f16::from_f32(if byte & SIGN == 0 { magnitude } else { -magnitude })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fp8_has_the_values_of_its_definition() {
        for byte in 0..0x7f {
            let fraction = f32::from(byte & 7) / 8.0;
            let exponent = i32::from(byte >> 3);
            let value = if exponent == 0 { fraction / 64.0 } else { (1.0 + fraction) * 2f32.powi(exponent - 7) };
            assert_eq!(widen_e4m3(byte).to_f32(), value);
            assert_eq!(widen_e4m3(byte | 0x80).to_f32(), -value);
        }
        assert!(widen_e4m3(0x7f).is_nan() && widen_e4m3(0xff).is_nan());
    }
}
