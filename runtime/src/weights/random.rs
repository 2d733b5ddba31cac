//! Seeded matrices and vectors, for the self-check of kernels and for tests.

use std::sync::Arc;

use half::{bf16, f16};

use super::{Format, Matrix, Tensor, codebook::stored::IQ1_M_SCALES_AT};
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
        let bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }

    pub fn below(&mut self, count: usize) -> usize {
        (self.bits() % count as u64) as usize
    }

    pub fn between(&mut self, low: f32, high: f32) -> f32 {
        const STEPS: usize = 1 << f32::MANTISSA_DIGITS;
        low + (high - low) * self.below(STEPS) as f32 / STEPS as f32
    }

    fn sign(&mut self) -> f32 {
        if self.below(2) == 0 { -1.0 } else { 1.0 }
    }

    /// The sum of three uniform draws is bell-shaped, with mean 0 and variance 1.
    fn bell_shaped(&mut self) -> f32 {
        (0..3).map(|_| self.between(-1.0, 1.0)).sum()
    }

    /// Values with mean 0 and variance 1.
    pub fn values(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| self.bell_shaped()).collect()
    }

    /// The weights of a norm.
    pub fn gains(&mut self, count: usize) -> Arc<[f32]> {
        (0..count).map(|_| self.between(0.5, 1.5)).collect()
    }

    #[cfg(test)]
    pub fn signs(&mut self, count: usize) -> Arc<[f32]> {
        (0..count).map(|_| self.sign()).collect()
    }

    /// A matrix of any stored bits, scaled so that a product is as large as its input. Long rows get subnormal scales.
    #[cfg(not(tokmill_without_cpu))]
    pub fn matrix(&mut self, format: Format, rows: usize, width: usize) -> Matrix {
        self.experts(format, 1, rows, width)
    }

    /// As [`Self::matrix`], for `count` experts that follow one another in one tensor.
    pub fn experts(&mut self, format: Format, count: usize, rows: usize, width: usize) -> Matrix {
        let rms = (width as f32).sqrt().recip();
        let source = Arc::new(MemorySource(self.stored(format, count * rows * width, rms)));
        let name = format!("{format:?} {rows}x{width}");
        let tensor = Arc::new(Tensor {
            name,
            format,
            width,
            rows: count * rows,
            source: super::HeldSource::new(source),
            offset: 0,
        });
        let experts = (0..count).map(|expert| (tensor.clone(), expert * rows)).collect();
        Matrix { experts, rows, quantization: None }
    }

    /// The bytes of `weights` weights, whose root mean square is about `rms`.
    fn stored(&mut self, format: Format, weights: usize, rms: f32) -> Vec<u8> {
        if !format.is_float() {
            let scale = rms / self.rms_of_unit_blocks(format);
            return self.blocks(format, weights, scale);
        }
        let values = self.values(weights).into_iter().map(|value| value * rms);
        match format {
            Format::F16 => values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
            Format::BF16 => values.flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect(),
            _ => values.flat_map(f32::to_le_bytes).collect(),
        }
    }

    /// Measures the root mean square of the weights in blocks whose scales are about 1.
    fn rms_of_unit_blocks(&mut self, format: Format) -> f32 {
        const SAMPLE: usize = 2048;
        let weights = format.decode(&self.blocks(format, SAMPLE, 1.0));
        let squares: f32 = weights.iter().map(|weight| weight * weight).sum();
        (squares / SAMPLE as f32).sqrt()
    }

    /// Blocks of random bits, whose scales and offsets have either sign and a magnitude of about `magnitude`.
    fn blocks(&mut self, format: Format, weights: usize, magnitude: f32) -> Vec<u8> {
        let mut bytes: Vec<u8> = (0..format.bytes(weights)).map(|_| self.bits() as u8).collect();
        for block in bytes.chunks_exact_mut(format.block_bytes()) {
            for at in scale_positions(format) {
                let scale = magnitude * self.between(0.5, 1.5) * self.sign();
                put_scale(format, scale, &mut block[at..]);
            }
        }
        bytes
    }
}

/// Where a stored block has its scales and offsets that are floats.
fn scale_positions(format: Format) -> Vec<usize> {
    let end = format.block_bytes();
    match format {
        Format::Q4_1 | Format::Q5_1 | Format::Q4_K | Format::Q5_K => vec![0, 2],
        Format::Q2_K => vec![end - 4, end - 2],
        Format::Q3_K | Format::Q6_K | Format::TQ1_0 | Format::TQ2_0 | Format::PTQ1_0 => vec![end - 2],
        Format::IQ1_M => vec![IQ1_M_SCALES_AT],
        Format::NVFP4 => vec![0, 1, 2, 3],
        _ => vec![0],
    }
}

/// Writes about `scale` at the start of `into`, as the format stores it. The scales of one byte have no sign.
fn put_scale(format: Format, scale: f32, into: &mut [u8]) {
    /// A UE4M3 has the bits of an f16 that is this many times smaller, less the last seven.
    const UE4M3_PER_F16: f32 = 256.0;
    match format {
        Format::MXFP4 => into[0] = (scale.abs().log2().round() + 127.0) as u8,
        Format::NVFP4 => into[0] = f16::from_f32(scale.abs() / UE4M3_PER_F16).to_bits().div_ceil(1 << 7) as u8,
        Format::IQ1_M => {
            let bits = f16::from_f32(scale).to_bits();
            for (nibble, pair) in into.chunks_exact_mut(2).enumerate() {
                pair[1] = (pair[1] & 0x0f) | (((bits >> (4 * nibble)) as u8) << 4);
            }
        }
        _ => into[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes()),
    }
}
