//! Stored tensors, repacked without loss into the few layouts that kernels read.

mod block;
mod format;
mod layout;
mod matrix;
mod quantize;
mod repack;
mod stack;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use format::{Format, with_format};
pub(crate) use layout::{BAND, Codes, Float, Groups, LOOKUP, Layout, TILE, UNIT};
pub(crate) use matrix::{Matrix, Tensor};
pub use quantize::Quantization;
pub(crate) use stack::{Rows, Stack};
