//! Stored tensors, repacked without loss into the few layouts that kernels read.
//!
//! A [`Tensor`] is rows in a file, in some [`Format`]. A [`Matrix`] is the rows of one projection. A [`Stack`] is the
//! matrices of one matmul, which it reads and repacks into the [`Layout`] that a device stores.

mod base3;
mod block;
pub(crate) mod codebook;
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
pub(crate) use layout::{BAND, Codes, Float, GroupScales, Layout, Levels, TILE_ROWS, UNIT};
pub(crate) use matrix::{HeldSource, Matrix, Tensor};
pub use quantize::Quantization;
#[cfg(any(test, feature = "cuda", feature = "wgpu"))]
pub(crate) use random::Random;
pub(crate) use stack::{PartRows, Stack};
