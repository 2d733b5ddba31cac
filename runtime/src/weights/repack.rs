//! Moves a row from the order of its file into its place in a band. No value changes.

use super::{
    BAND, Codes, Format, Layout, UNIT, base3,
    block::{self, Block},
    codebook::{self, Coding},
    format::with_format,
};

/// One row's bytes in each plane of its band.
struct RowPlanes<'a> {
    low: &'a mut [u8],
    high: &'a mut [u8],
    groups: &'a mut [u8],
    scales: &'a mut [u8],
}

impl<'a> RowPlanes<'a> {
    fn new(layout: Layout, width: usize, band: &'a mut [u8], row: usize) -> Self {
        let sizes = layout.row_planes(width);
        let (low, rest) = band.split_at_mut(BAND * sizes.low);
        let (high, rest) = rest.split_at_mut(BAND * sizes.high);
        let (groups, scales) = rest.split_at_mut(BAND * sizes.groups);
        Self {
            low: nth_slice(low, row, sizes.low),
            high: nth_slice(high, row, sizes.high),
            groups: nth_slice(groups, row, sizes.groups),
            scales: nth_slice(scales, row, sizes.scales),
        }
    }

    /// Stores the row's `index`th block, whose codes are fields of bits. `block` is `stored` taken apart.
    #[inline(always)]
    fn put_fields(&mut self, layout: Layout, index: usize, stored: &[u8], block: &Block) {
        let sizes = layout.block_planes();
        let codes = &block.codes[..layout.block];

        let low = nth_slice(self.low, index, sizes.low);
        if layout.block == UNIT {
            // Every format whose block is one unit ends in its low bits, which are in the plane's order already.
            low.copy_from_slice(&stored[stored.len() - sizes.low..]);
        } else {
            pack_fields(codes, 0, layout.low_bits(), low);
        }
        if layout.high_bits() > 0 {
            pack_fields(codes, layout.low_bits(), layout.high_bits(), nth_slice(self.high, index, sizes.high));
        }
        nth_slice(self.groups, index, sizes.groups).copy_from_slice(&block.groups[..sizes.groups]);
        let scale_and_offset = [block.scale.to_le_bytes(), block.offset.to_le_bytes()];
        nth_slice(self.scales, index, sizes.scales).copy_from_slice(&scale_and_offset.as_flattened()[..sizes.scales]);
    }

    /// Stores the row's `index`th block, whose format has a codebook.
    #[inline(always)]
    fn put_indices(&mut self, format: Format, coding: Coding, index: usize, stored: &[u8]) {
        const UNITS: usize = codebook::BLOCK_WEIGHTS / UNIT;
        let sizes = coding.unit_planes();
        for own in 0..UNITS {
            let packed = codebook::stored::unit(format, stored, own).pack(coding);
            let unit = index * UNITS + own;
            nth_slice(self.low, unit, sizes.low).copy_from_slice(&packed.low.to_le_bytes()[..sizes.low]);
            nth_slice(self.high, unit, sizes.high).copy_from_slice(&packed.high.to_le_bytes()[..sizes.high]);
            nth_slice(self.groups, unit, sizes.groups).copy_from_slice(&packed.groups.to_le_bytes()[..sizes.groups]);
        }
        let scale = codebook::stored::scale(format, stored).to_le_bytes();
        nth_slice(self.scales, index, scale.len()).copy_from_slice(&scale);
    }

    /// Stores the row's `index`th block, from a block of PTQ1_0.
    #[inline(always)]
    fn put_base3(&mut self, index: usize, stored: &[u8]) {
        let sizes = base3::BLOCK_PLANES;
        let (low, rest) = stored.split_at(sizes.low);
        let (high, scales) = rest.split_at(sizes.high);
        nth_slice(self.low, index, sizes.low).copy_from_slice(low);
        nth_slice(self.high, index, sizes.high).copy_from_slice(high);
        nth_slice(self.scales, index, sizes.scales).copy_from_slice(scales);
    }
}

/// The `index`th run of `length` bytes.
#[inline(always)]
fn nth_slice(bytes: &mut [u8], index: usize, length: usize) -> &mut [u8] {
    &mut bytes[index * length..][..length]
}

/// Writes row `row` of `band` from `stored`, which holds `width` weights.
#[inline(never)] // Keeps it fast in the npm package: see the profile `web`.
pub(super) fn repack_row(format: Format, stored: &[u8], width: usize, band: &mut [u8], row: usize) {
    let planes = RowPlanes::new(format.layout(), width, band, row);
    with_format!(format, FORMAT => repack::<{ FORMAT as usize }>(stored, planes));
}

/// The format is a constant so that each one compiles to straight vector code.
fn repack<const FORMAT: usize>(stored: &[u8], mut row: RowPlanes) {
    let format = const { Format::ALL[FORMAT] };
    let layout = const { Format::ALL[FORMAT].layout() };
    if format.is_float() {
        row.low[..stored.len()].copy_from_slice(stored);
        return;
    }
    let mut block = Block::default();
    for (index, stored) in stored.chunks_exact(format.block_bytes()).enumerate() {
        if format == Format::PTQ1_0 {
            row.put_base3(index, stored);
            continue;
        }
        if let Some(coding) = layout.coding() {
            row.put_indices(format, coding, index, stored);
            continue;
        }
        block::unpack(format, stored, &mut block);
        if layout.codes == Codes::Base3 {
            // A block of TQ1_0 becomes two of PTQ1_0, with the same scale.
            for (half, digits) in block.codes.chunks_exact(layout.block).enumerate() {
                row.put_base3(2 * index + half, &base3::pack(digits, block.scale));
            }
        } else {
            row.put_fields(layout, index, stored, &block);
        }
    }
}

/// Packs `bits` bits of each code, from bit `shift` up, in the order of a plane.
#[inline(always)]
fn pack_fields(codes: &[u8], shift: usize, bits: usize, plane: &mut [u8]) {
    let mask = u32::from_le_bytes([u8::MAX >> (8 - bits); 4]);
    let units = codes.as_chunks::<UNIT>().0;
    let words_by_unit = plane.as_chunks_mut::<4>().0.chunks_exact_mut(bits);
    for (unit, words) in units.iter().zip(words_by_unit) {
        let quads = unit.as_chunks::<4>().0;
        for (index, word) in words.iter_mut().enumerate() {
            let mut packed = 0;
            for field in 0..8 / bits {
                let quad = u32::from_le_bytes(quads[field * bits + index]);
                packed |= ((quad >> shift) & mask) << (field * bits);
            }
            *word = packed.to_le_bytes();
        }
    }
}
