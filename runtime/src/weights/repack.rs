//! A stored row into its place in a band.

use super::{
    BAND, Codes, Format, UNIT,
    block::{self, Block},
    format::with_format,
};

/// The four planes of one row.
type Row<'a> = [&'a mut [u8]; 4];

/// Writes row `row` of `band` from `stored`, which holds `width` weights.
pub(super) fn repack_row(format: Format, stored: &[u8], width: usize, band: &mut [u8], row: usize) {
    let mut rest = band;
    let planes = format.layout().row_planes(width).to_array().map(|bytes| {
        let (plane, after) = std::mem::take(&mut rest).split_at_mut(BAND * bytes);
        rest = after;
        &mut plane[row * bytes..][..bytes]
    });
    with_format!(format, FORMAT => repack::<FORMAT>(stored, planes));
}

fn repack<const FORMAT: usize>(stored: &[u8], mut row: Row) {
    let (format, layout) = const { (Format::ALL[FORMAT], Format::ALL[FORMAT].layout()) };
    if format.is_float() {
        return row[0][..stored.len()].copy_from_slice(stored);
    }
    let mut block = Block::default();
    for (index, stored) in stored.chunks_exact(format.block_bytes()).enumerate() {
        if format == Format::PTQ1_0 {
            put_base3(stored, &mut row, index);
            continue;
        }
        block::unpack(format, stored, &mut block);
        if layout.codes == Codes::Base3 {
            for (half, digits) in block.codes.chunks_exact(layout.block).enumerate() {
                put_base3(&encode_base3(digits, &block), &mut row, 2 * index + half);
            }
            continue;
        }
        let (sizes, (low_bits, high_bits)) = (layout.block_planes(), layout.bits());
        let [low, high, groups, scales] = &mut row;
        let (codes, low) = (&block.codes[..layout.block], &mut low[index * sizes.low..][..sizes.low]);
        // A block of one unit ends in its low plane, as we order it.
        match layout.block {
            UNIT => low.copy_from_slice(&stored[stored.len() - sizes.low..]),
            _ => pack_fields(codes, 0, low_bits, low),
        }
        if high_bits > 0 {
            pack_fields(codes, low_bits, high_bits, &mut high[index * sizes.high..][..sizes.high]);
        }
        groups[index * sizes.groups..][..sizes.groups].copy_from_slice(&block.groups[..sizes.groups]);
        let halves = [block.scale.to_le_bytes(), block.offset.to_le_bytes()];
        scales[index * sizes.scales..][..sizes.scales].copy_from_slice(&halves.as_flattened()[..sizes.scales]);
    }
}

/// Packs `bits` bits of each code, from bit `shift` up.
#[inline(always)]
fn pack_fields(codes: &[u8], shift: usize, bits: usize, plane: &mut [u8]) {
    let mask = 0x0101_0101 * u32::from(u8::MAX >> (8 - bits));
    for (codes, words) in codes.as_chunks::<UNIT>().0.iter().zip(plane.as_chunks_mut().0.chunks_exact_mut(bits)) {
        let quads = codes.as_chunks().0;
        for (index, word) in words.iter_mut().enumerate() {
            let field =
                |field: usize| (u32::from_le_bytes(quads[field * bits + index]) >> shift & mask) << (field * bits);
            *word = (0..8 / bits).map(field).sum::<u32>().to_le_bytes();
        }
    }
}

#[inline(always)]
fn put_base3(stored: &[u8], [low, high, _, scales]: &mut Row, index: usize) {
    low[16 * index..][..16].copy_from_slice(&stored[..16]);
    high[8 * index..][..8].copy_from_slice(&stored[16..24]);
    scales[4 * index..][..4].copy_from_slice(&stored[24..28]);
}

/// 128 digits as a PTQ1_0 block.
fn encode_base3(digits: &[u8], block: &Block) -> [u8; 28] {
    let mut stored = [0; 28];
    for (bytes, digits) in [(0..16, &digits[..80]), (16..24, &digits[80..120]), (24..26, &digits[120..])] {
        let run = bytes.len();
        for (index, byte) in stored[bytes].iter_mut().enumerate() {
            let digit = |place| u32::from(digits.get(place * run + index).copied().unwrap_or(0));
            *byte = (256 * (0..5).fold(0, |value, place| 3 * value + digit(place))).div_ceil(243) as u8;
        }
    }
    stored[26..].copy_from_slice(&block.scale.to_le_bytes());
    stored
}
