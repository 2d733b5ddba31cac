//! Quantised tiles that are decoded into memory, so that the many columns of a prompt share one decoding.

use bytemuck::{Pod, Zeroable};

use super::{
    codebook,
    decode::{MAX_GROUPS_PER_UNIT, QUADS_PER_UNIT, Sink, decode, zero_code},
    kernels::{PerRow, Unpack, layout_of},
    tiles::WORDS_BYTES,
};
use crate::{
    backend::cpu::simd::{QUAD, Simd},
    weights::{Layout, UNIT},
};

/// One unit of all the rows of a tile, as the decoder gave it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct UnpackedUnit {
    pub quads: [[u8; WORDS_BYTES]; QUADS_PER_UNIT],
    pub groups: [UnpackedGroup; MAX_GROUPS_PER_UNIT],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct UnpackedGroup {
    pub scale: PerRow,
    pub offset: PerRow,
}

/// The sink that stores what it receives.
struct Unpacker<'a, S> {
    simd: S,
    units: &'a mut [UnpackedUnit],
}

impl<S: Simd> Sink<S> for Unpacker<'_, S> {
    #[inline(always)]
    fn begin_group(&mut self, _: usize, _: usize) {}

    #[inline(always)]
    fn quad(&mut self, unit: usize, quad: usize, codes: S::Words) {
        self.units[unit].quads[quad] = self.simd.store_words(codes);
    }

    #[inline(always)]
    fn end_group(&mut self, unit: usize, group: usize, scale: S::Floats, offset: S::Floats) {
        self.units[unit].groups[group] =
            UnpackedGroup { scale: self.simd.store(scale), offset: self.simd.store(offset) };
    }
}

pub(super) fn unpack<S: Simd, const LAYOUT: usize>(simd: S, tile: &[u8], units: &mut [UnpackedUnit]) {
    if const { layout_of(LAYOUT).coding().is_none() } {
        simd.vectorized(
            #[inline(always)]
            || decode::<S, LAYOUT>(simd, tile, &mut Unpacker { simd, units }),
        );
    } else {
        codebook::unpack::<S, LAYOUT>(simd, tile, units);
    }
}

/// The weights of one row of a tile, for an embedding.
pub(super) fn row<S: Simd, const LAYOUT: usize>(simd: S, tile: &[u8], row: usize, into: &mut [f32]) {
    row_in_layout(simd, const { layout_of(LAYOUT) }, unpack::<S, LAYOUT>, tile, row, into);
}

#[inline(never)]
fn row_in_layout<S: Simd>(simd: S, layout: Layout, unpack: Unpack<S>, tile: &[u8], row: usize, into: &mut [f32]) {
    let mut units = vec![UnpackedUnit::zeroed(); into.len() / UNIT];
    unpack(simd, tile, &mut units);
    for (index, weight) in into.iter_mut().enumerate() {
        let unit = &units[index / UNIT];
        let in_unit = index % UNIT;
        let byte = unit.quads[in_unit / QUAD][QUAD * row + in_unit % QUAD];
        let code = if S::UNSIGNED_BYTES { i32::from(byte) } else { i32::from(byte as i8) };
        let level = code - zero_code::<S>(layout);

        let group = &unit.groups[in_unit / layout.group()];
        let offset = if layout.offset { group.offset[row] } else { 0.0 };
        *weight = group.scale[row] * level as f32 - offset;
    }
}
