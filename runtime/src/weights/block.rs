//! Takes one stored block of any quantised format apart. The bit orders of GGUF's formats are here, in `base3` and in
//! `codebook::stored`.

use half::f16;

use super::{Codes, Format, GroupScales, Layout, UNIT, base3, codebook};

/// The most weights in a block of any format.
const MAX_BLOCK_WEIGHTS: usize = 256;
/// The most bytes of group scales in a block of any format.
const MAX_GROUP_BYTES: usize = 16;
/// The bits of an f16 below those that [`GroupScales::Minifloat16`] keeps.
const MINIFLOAT_SHIFT: u32 = 7;

/// A block with a byte for each code.
pub(super) struct Block {
    pub codes: [u8; MAX_BLOCK_WEIGHTS],
    /// The scales of the groups, in the form that the layout's [`GroupScales`] describes.
    pub groups: [u8; MAX_GROUP_BYTES],
    pub scale: f16,
    /// It is subtracted, so formats that add theirs have it negated here.
    pub offset: f16,
}

impl Default for Block {
    fn default() -> Self {
        Self { codes: [0; MAX_BLOCK_WEIGHTS], groups: [0; MAX_GROUP_BYTES], scale: f16::ZERO, offset: f16::ZERO }
    }
}

impl Block {
    /// The value of a weight by the plain formula, against which the kernels are tested.
    pub fn weight(&self, layout: Layout, index: usize) -> f32 {
        let level = level(layout.codes, self.codes[index]);
        let (group_scale, group_offset) = self.group_scale_and_offset(layout.groups, index / layout.group());
        let step = layout.coding().map_or(1.0, |coding| coding.book.step());
        self.scale.to_f32() * step * group_scale * level as f32 - self.offset.to_f32() * group_offset
    }

    fn group_scale_and_offset(&self, kind: GroupScales, group: usize) -> (f32, f32) {
        match kind {
            GroupScales::None => (1.0, 1.0),
            GroupScales::Signed16 | GroupScales::Signed32 => ((self.groups[group] as i8).into(), 0.0),
            GroupScales::Nibbles16 => ((self.groups[group] & 0x0f).into(), (self.groups[group] >> 4).into()),
            GroupScales::Pairs32 => (self.groups[2 * group].into(), self.groups[2 * group + 1].into()),
            GroupScales::Odd => ((2 * self.groups[group] + 1).into(), 0.0),
            GroupScales::Power32 => (2f64.powi((self.groups[group] as i8).into()) as f32, 0.0),
            GroupScales::Minifloat16 => (f16::from_bits(u16::from(self.groups[group]) << MINIFLOAT_SHIFT).into(), 0.0),
        }
    }
}

/// The integer that a code stands for.
fn level(kind: Codes, code: u8) -> i32 {
    match kind {
        Codes::Integer { zero, .. } => i32::from(code) - zero,
        Codes::Byte | Codes::Dense(_) => (code as i8).into(),
        Codes::Lookup(levels) => levels.table()[usize::from(code)].into(),
        Codes::Codebook(coding) => coding.book.levels()[usize::from(code)].into(),
        Codes::Sign => 2 * i32::from(code) - 1,
        Codes::Base3 => i32::from(code) - 1,
    }
}

/// Fills `block` from the bytes of a stored one. The byte ranges below are the members of each format's block.
///
/// It is always inlined, so that a caller with a constant format gets straight vector code.
#[inline(always)]
pub(super) fn unpack(format: Format, stored: &[u8], block: &mut Block) {
    let f16_at = |at: usize| f16::from_le_bytes([stored[at], stored[at + 1]]);
    let codes = &mut block.codes[..format.block_weights()];
    codes.fill(0);
    // Most formats start with their scale. The others replace this below.
    block.scale = f16_at(0);
    match format {
        Format::F32 | Format::F16 | Format::BF16 => {}
        Format::Q8_0 => codes.copy_from_slice(&stored[2..34]),
        Format::Q4_0 | Format::IQ4_NL => add_fields::<4, 16>(&stored[2..18], codes, 0),
        Format::Q4_1 => {
            block.offset = -f16_at(2);
            add_fields::<4, 16>(&stored[4..20], codes, 0);
        }
        Format::Q5_0 => {
            add_fields::<1, 1>(&stored[2..6], codes, 4);
            add_fields::<4, 16>(&stored[6..22], codes, 0);
        }
        Format::Q5_1 => {
            block.offset = -f16_at(2);
            add_fields::<1, 1>(&stored[4..8], codes, 4);
            add_fields::<4, 16>(&stored[8..24], codes, 0);
        }
        Format::Q2_K => {
            block.groups.copy_from_slice(&stored[..16]);
            add_fields::<2, 32>(&stored[16..80], codes, 0);
            block.scale = f16_at(80);
            block.offset = f16_at(82);
        }
        Format::Q3_K => {
            add_fields::<1, 32>(&stored[..32], codes, 2);
            add_fields::<2, 32>(&stored[32..96], codes, 0);
            block.groups.fill(0);
            add_fields::<4, 8>(&stored[96..104], &mut block.groups, 0);
            add_fields::<2, 4>(&stored[104..108], &mut block.groups, 4);
            block.groups = block.groups.map(six_bits_to_signed);
            block.scale = f16_at(108);
        }
        Format::Q4_K => {
            block.offset = f16_at(2);
            block.groups = six_bit_pairs(&stored[4..16]);
            add_fields::<4, 32>(&stored[16..144], codes, 0);
        }
        Format::Q5_K => {
            block.offset = f16_at(2);
            block.groups = six_bit_pairs(&stored[4..16]);
            add_fields::<1, 32>(&stored[16..48], codes, 4);
            add_fields::<4, 32>(&stored[48..176], codes, 0);
        }
        Format::Q6_K => {
            add_fields::<4, 64>(&stored[..128], codes, 0);
            add_fields::<2, 32>(&stored[128..192], codes, 4);
            block.groups.copy_from_slice(&stored[192..208]);
            block.scale = f16_at(208);
        }
        Format::IQ4_XS => {
            block.groups.fill(0);
            add_fields::<2, 1>(&stored[2..4], &mut block.groups, 4);
            add_fields::<4, 1>(&stored[4..8], &mut block.groups, 0);
            block.groups = block.groups.map(six_bits_to_signed);
            add_fields::<4, 16>(&stored[8..136], codes, 0);
        }
        Format::MXFP4 => {
            block.scale = f16::ONE;
            add_fields::<4, 16>(&stored[1..17], codes, 0);
            block.groups[0] = power_of_e8m0(stored[0], codes);
        }
        Format::NVFP4 => {
            block.scale = f16::ONE;
            for (group, &scale) in block.groups.iter_mut().zip(&stored[..4]) {
                *group = minifloat_of_ue4m3(scale);
            }
            add_fields::<4, 8>(&stored[4..36], codes, 0);
        }
        Format::IQ1_S
        | Format::IQ1_M
        | Format::IQ2_XXS
        | Format::IQ2_XS
        | Format::IQ2_S
        | Format::IQ3_XXS
        | Format::IQ3_S => look_up_entries(format, stored, block),
        Format::Q1_0 => add_fields::<1, 1>(&stored[2..], codes, 0),
        Format::Q2_0 | Format::PQ2_0 => add_fields::<2, 1>(&stored[2..], codes, 0),
        Format::TQ2_0 => {
            add_fields::<2, 32>(&stored[..64], codes, 0);
            block.scale = f16_at(64);
        }
        Format::PTQ1_0 | Format::TQ1_0 => {
            let scale_at = stored.len() - size_of::<f16>();
            base3::unpack(&stored[..scale_at], codes);
            block.scale = f16_at(scale_at);
        }
    }
}

/// As [`unpack`], for a format with a codebook.
fn look_up_entries(format: Format, stored: &[u8], block: &mut Block) {
    let Some(coding) = format.layout().coding() else { return };
    block.scale = codebook::stored::scale(format, stored);
    let groups_by_unit = block.groups.chunks_exact_mut(UNIT / coding.group);
    for (index, (codes, groups)) in block.codes.chunks_exact_mut(UNIT).zip(groups_by_unit).enumerate() {
        let unit = codebook::stored::unit(format, stored, index);
        for (weight, code) in codes.iter_mut().enumerate() {
            *code = unit.code(coding, weight);
        }
        for (group, number) in groups.iter_mut().enumerate() {
            *number = unit.scale(coding, group);
        }
    }
}

/// Puts the `BITS`-bit fields of `bytes` into `codes`, at bit `shift` of each code.
///
/// Each run of `RUN` bytes gives the lowest field of all its bytes, then the next field of all of them, and so on.
#[inline(always)]
fn add_fields<const BITS: usize, const RUN: usize>(bytes: &[u8], codes: &mut [u8], shift: usize) {
    let fields_per_byte = 8 / BITS;
    let mask = (1 << BITS) - 1;
    let runs = bytes.as_chunks::<RUN>().0;
    for (run, codes) in runs.iter().zip(codes.chunks_exact_mut(RUN * fields_per_byte)) {
        for field in 0..fields_per_byte {
            for index in 0..RUN {
                let value = (run[index] >> (field * BITS)) & mask;
                codes[field * RUN + index] |= value << shift;
            }
        }
    }
}

/// Q3_K and IQ4_XS store a group's scale, from −32 to 31, with 32 added.
#[inline(always)]
fn six_bits_to_signed(scale: u8) -> u8 {
    scale.wrapping_sub(32)
}

/// MXFP4's scale is 2 to the power of `biased − 127`. It is halved here, because the levels are doubled.
///
/// A block of zeros may come with any scale. It gets 1, since kernels are slow on a subnormal one and overflow on a huge
/// one.
#[inline(always)]
fn power_of_e8m0(biased: u8, codes: &[u8]) -> u8 {
    const MAGNITUDE_BITS: u8 = 0b0111;
    let any_bits = codes.iter().fold(0, |bits, code| bits | code);
    if any_bits & MAGNITUDE_BITS == 0 { 0 } else { biased.wrapping_sub(128) }
}

/// NVFP4's scale has four bits of exponent and three of fraction. It is halved here, because the levels are doubled.
///
/// As in ggml, the top bit means nothing, and the pattern of NaN stands for zero.
#[inline(always)]
fn minifloat_of_ue4m3(scale: u8) -> u8 {
    const NAN: u8 = 0x7f;
    /// The exponent's bias goes from 7 to 15, less one for the halving.
    const REBIAS: u8 = (15 - 7 - 1) << 3;
    /// Zero and the subnormal scales, which are the multiples of 2⁻¹⁰ after the halving.
    const SMALLEST: [u8; 8] = [0, 0o50, 0o60, 0o64, 0o70, 0o72, 0o74, 0o76];
    let magnitude = if scale == NAN { 0 } else { scale & 0x7f };
    SMALLEST.get(usize::from(magnitude)).copied().unwrap_or(magnitude + REBIAS)
}

/// The eight scales and eight offsets of Q4_K and Q5_K, of six bits each, as pairs of bytes.
///
/// Bytes 0..4 hold the first four scales and bytes 4..8 the first four offsets. The last four of each have their low
/// nibbles in bytes 8..12, and their top two bits above the first four.
#[inline(always)]
fn six_bit_pairs(packed: &[u8]) -> [u8; MAX_GROUP_BYTES] {
    let mut pairs = [0; MAX_GROUP_BYTES];
    for group in 0..4 {
        let scale_byte = packed[group];
        let offset_byte = packed[group + 4];
        pairs[2 * group] = scale_byte & 0x3f;
        pairs[2 * group + 1] = offset_byte & 0x3f;

        let later_group = group + 4;
        let nibbles = packed[group + 8];
        pairs[2 * later_group] = (nibbles & 0x0f) | ((scale_byte >> 6) << 4);
        pairs[2 * later_group + 1] = (nibbles >> 4) | ((offset_byte >> 6) << 4);
    }
    pairs
}
