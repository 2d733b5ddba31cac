//! Seeded matrices and vectors, for the self-check of kernels and for tests.

use std::sync::Arc;

use half::{bf16, f16};

use super::{Format, Matrix, Tensor};
use crate::{Result, source::Source, wait::BoxFuture};

/// A file in memory.
pub(crate) struct MemorySource(pub Vec<u8>);

impl Source for MemorySource {
    fn name(&self) -> &str {
        "memory"
    }

    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
        into.copy_from_slice(&self.0[offset as usize..][..into.len()]);
        Box::pin(async { Ok(()) })
    }
}

/// A seeded generator (SplitMix64).
pub(crate) struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    pub fn below(&mut self, count: usize) -> usize {
        (self.bits() % count as u64) as usize
    }

    pub fn between(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * self.below(1 << 24) as f32 / (1 << 24) as f32
    }

    /// Bell-shaped, with mean 0 and variance 1.
    pub fn values(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| (0..3).map(|_| self.between(-1.0, 1.0)).sum()).collect()
    }

    /// The weights of a norm.
    pub fn gains(&mut self, count: usize) -> Arc<[f32]> {
        (0..count).map(|_| self.between(0.5, 1.5)).collect()
    }

    #[cfg(test)]
    pub fn signs(&mut self, count: usize) -> Arc<[f32]> {
        (0..count).map(|_| [-1.0, 1.0][self.below(2)]).collect()
    }

    /// Any stored bits, scaled so that a product is as large as its input. Long rows get subnormal scales.
    pub fn matrix(&mut self, format: Format, rows: usize, width: usize) -> Matrix {
        self.experts(format, 1, rows, width)
    }

    pub fn experts(&mut self, format: Format, count: usize, rows: usize, width: usize) -> Matrix {
        let source = Arc::new(MemorySource(self.stored(format, count * rows * width, (width as f32).sqrt().recip())));
        let name = format!("{format:?} {rows}x{width}");
        let tensor = Arc::new(Tensor { name, format, width, rows: count * rows, source, offset: 0 });
        Matrix { experts: (0..count).map(|expert| (tensor.clone(), expert * rows)).collect(), rows, quantization: None }
    }

    fn stored(&mut self, format: Format, weights: usize, size: f32) -> Vec<u8> {
        let mut floats = || self.values(weights).into_iter().map(|value| value * size);
        let scales_at: &[usize] = match format {
            Format::F32 => return floats().flat_map(f32::to_le_bytes).collect(),
            Format::F16 => return floats().flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
            Format::BF16 => return floats().flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect(),
            Format::Q4_1 | Format::Q5_1 | Format::Q4_K | Format::Q5_K => &[0, 2],
            Format::Q2_K => &[80, 82],
            Format::Q3_K | Format::Q6_K | Format::TQ1_0 | Format::TQ2_0 | Format::PTQ1_0 => &[format.block_bytes() - 2],
            _ => &[0],
        };
        let mut blocks = |weights: usize, gain: f32| {
            let mut bytes: Vec<u8> = (0..format.bytes(weights)).map(|_| self.bits() as u8).collect();
            for block in bytes.chunks_exact_mut(format.block_bytes()) {
                for &at in scales_at {
                    let scale = gain * self.between(0.5, 1.5) * [-1.0, 1.0][self.below(2)];
                    block[at..at + 2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
                }
            }
            bytes
        };
        let power = format.decode(&blocks(2048, 1.0)).iter().map(|weight| weight * weight).sum::<f32>() / 2048.0;
        blocks(weights, size / power.sqrt())
    }
}
