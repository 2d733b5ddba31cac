//! One stored block of any quantised format, taken apart. All knowledge of GGUF's bit orders is here.

use half::f16;

use super::{Codes, Format, GroupScales, LOOKUP, Layout};

pub(super) struct Block {
    pub codes: [u8; 256],
    /// As the layout's [`GroupScales`] stores them.
    pub groups: [u8; 16],
    pub scale: f16,
    pub offset: f16,
}

impl Default for Block {
    fn default() -> Self {
        Self { codes: [0; 256], groups: [0; 16], scale: f16::ZERO, offset: f16::ZERO }
    }
}

impl Block {
    pub fn weight(&self, layout: Layout, index: usize) -> f32 {
        let code = self.codes[index];
        let level = match layout.codes {
            Codes::Integer { zero, .. } => i32::from(code) - zero,
            Codes::Byte | Codes::Dense(_) => (code as i8).into(),
            Codes::Lookup => LOOKUP[usize::from(code)].into(),
            Codes::Sign => 2 * i32::from(code) - 1,
            Codes::Base3 => i32::from(code) - 1,
        };
        let group = index / layout.group();
        let (scale, offset): (f32, f32) = match layout.groups {
            GroupScales::None => (1.0, 1.0),
            GroupScales::Signed16 | GroupScales::Signed32 => ((self.groups[group] as i8).into(), 0.0),
            GroupScales::Nibbles16 => ((self.groups[group] & 15).into(), (self.groups[group] >> 4).into()),
            GroupScales::Pairs32 => (self.groups[2 * group].into(), self.groups[2 * group + 1].into()),
        };
        self.scale.to_f32() * scale * level as f32 - self.offset.to_f32() * offset
    }
}

/// Always inlined, so that a caller with a constant format gets straight vector code.
#[inline(always)]
pub(super) fn unpack(format: Format, stored: &[u8], block: &mut Block) {
    let half = |at: usize| f16::from_le_bytes([stored[at], stored[at + 1]]);
    let codes = &mut block.codes[..format.block_weights()];
    codes.fill(0);
    block.scale = half(0);
    match format {
        Format::F32 | Format::F16 | Format::BF16 => {}
        Format::Q8_0 => codes.copy_from_slice(&stored[2..34]),
        Format::Q4_0 | Format::IQ4_NL => fields::<4, 16>(&stored[2..18], codes, 0),
        Format::Q4_1 => {
            block.offset = -half(2);
            fields::<4, 16>(&stored[4..20], codes, 0);
        }
        Format::Q5_0 => {
            fields::<1, 1>(&stored[2..6], codes, 4);
            fields::<4, 16>(&stored[6..22], codes, 0);
        }
        Format::Q5_1 => {
            block.offset = -half(2);
            fields::<1, 1>(&stored[4..8], codes, 4);
            fields::<4, 16>(&stored[8..24], codes, 0);
        }
        Format::Q2_K => {
            block.groups.copy_from_slice(&stored[..16]);
            fields::<2, 32>(&stored[16..80], codes, 0);
            (block.scale, block.offset) = (half(80), half(82));
        }
        Format::Q3_K => {
            fields::<1, 32>(&stored[..32], codes, 2);
            fields::<2, 32>(&stored[32..96], codes, 0);
            block.groups.fill(0);
            fields::<4, 8>(&stored[96..104], &mut block.groups, 0);
            fields::<2, 4>(&stored[104..108], &mut block.groups, 4);
            block.groups = block.groups.map(|scale| scale.wrapping_sub(32));
            block.scale = half(108);
        }
        Format::Q4_K => {
            (block.offset, block.groups) = (half(2), six_bit_pairs(&stored[4..16]));
            fields::<4, 32>(&stored[16..144], codes, 0);
        }
        Format::Q5_K => {
            (block.offset, block.groups) = (half(2), six_bit_pairs(&stored[4..16]));
            fields::<1, 32>(&stored[16..48], codes, 4);
            fields::<4, 32>(&stored[48..176], codes, 0);
        }
        Format::Q6_K => {
            fields::<4, 64>(&stored[..128], codes, 0);
            fields::<2, 32>(&stored[128..192], codes, 4);
            block.groups.copy_from_slice(&stored[192..208]);
            block.scale = half(208);
        }
        Format::IQ4_XS => {
            block.groups.fill(0);
            fields::<2, 1>(&stored[2..4], &mut block.groups, 4);
            fields::<4, 1>(&stored[4..8], &mut block.groups, 0);
            block.groups = block.groups.map(|scale| scale.wrapping_sub(32));
            fields::<4, 16>(&stored[8..136], codes, 0);
        }
        Format::Q1_0 => fields::<1, 1>(&stored[2..], codes, 0),
        Format::Q2_0 | Format::PQ2_0 => fields::<2, 1>(&stored[2..], codes, 0),
        Format::TQ2_0 => {
            fields::<2, 32>(&stored[..64], codes, 0);
            block.scale = half(64);
        }
        Format::PTQ1_0 | Format::TQ1_0 => {
            let eighth = codes.len() / 8;
            let (first, rest) = codes.split_at_mut(5 * eighth);
            let (second, third) = rest.split_at_mut(5 * eighth / 2);
            let (tail, end) = (eighth + eighth / 2, stored.len() - 2);
            digits(&stored[..eighth], first);
            digits(&stored[eighth..tail], second);
            digits(&stored[tail..end], third);
            block.scale = half(end);
        }
    }
}

/// Adds `BITS`-bit fields to `codes` at bit `shift`. Each run of `RUN` bytes gives its lowest fields first.
#[inline(always)]
fn fields<const BITS: usize, const RUN: usize>(bytes: &[u8], codes: &mut [u8], shift: usize) {
    for (run, codes) in bytes.as_chunks::<RUN>().0.iter().zip(codes.chunks_exact_mut(RUN * 8 / BITS)) {
        for field in 0..8 / BITS {
            for index in 0..RUN {
                codes[field * RUN + index] |= (run[index] >> (field * BITS) & ((1 << BITS) - 1)) << shift;
            }
        }
    }
}

/// A byte is a base-3 fraction: tripling it carries out the next digit.
fn digits(bytes: &[u8], codes: &mut [u8]) {
    for (place, codes) in codes.chunks_exact_mut(bytes.len()).enumerate() {
        for (code, byte) in codes.iter_mut().zip(bytes) {
            *code = ((u16::from(byte.wrapping_mul(3u8.pow(place as u32))) * 3) >> 8) as u8;
        }
    }
}

/// Eight scales and eight offsets. The last four of each keep their top bits above the first four.
#[inline(always)]
fn six_bit_pairs(packed: &[u8]) -> [u8; 16] {
    let mut pairs = [0; 16];
    for index in 0..4 {
        let (scale, offset, lows) = (packed[index], packed[index + 4], packed[index + 8]);
        pairs[2 * index] = scale & 63;
        pairs[2 * index + 1] = offset & 63;
        pairs[2 * index + 8] = lows & 15 | scale >> 6 << 4;
        pairs[2 * index + 9] = lows >> 4 | offset >> 6 << 4;
    }
    pairs
}
