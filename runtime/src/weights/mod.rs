//! Stored tensors, repacked without loss into the few layouts that kernels read.

mod block;
mod format;
mod layout;
mod matrix;
mod quantize;
#[cfg(any(test, feature = "cuda", feature = "wgpu"))]
mod random;
mod repack;
mod stack;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use format::{Format, FormatSet, with_format};
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) use layout::Planes;
pub(crate) use layout::{BAND, Codes, Float, GroupScales, LOOKUP, Layout, TILE_ROWS, UNIT};
pub(crate) use matrix::{Matrix, Tensor};
pub use quantize::Quantization;
#[cfg(any(test, feature = "cuda", feature = "wgpu"))]
pub(crate) use random::Random;
pub(crate) use stack::{PartRows, Stack};
