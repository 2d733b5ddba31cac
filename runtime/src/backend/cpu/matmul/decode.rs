//! Turns a quantised tile into bytes for int8 dot products. Layouts with a codebook have their decoder in `codebook`.
//!
//! The decoder walks the tile and hands a [`Sink`] one quad at a time: a vector whose 16 lanes each hold four
//! consecutive codes of one row. One sink multiplies them at once, and another stores them. All of it is inlined into
//! the sink's kernel with a constant layout, which leaves a few instructions a quad.

use super::{
    kernels::layout_of,
    tiles::{HALVES_BYTES, PREFETCH_BYTES, WORDS_BYTES},
};
use crate::{
    backend::cpu::simd::{Magnitude, QUAD, Simd, at},
    weights::{Codes, GroupScales, Layout, Levels, TILE_ROWS, UNIT},
};

pub(super) const QUADS_PER_UNIT: usize = UNIT / QUAD;
/// A group has 16 or 32 weights.
pub(super) const MAX_GROUPS_PER_UNIT: usize = 2;

/// Adding this to a signed code makes it unsigned, for a dot product that needs it so.
const UNSIGNED_BIAS: u8 = 128;
const LARGEST_FP4_LEVEL: i32 = 12;
/// No level of a codebook is further from zero than 62.
pub(super) const CODEBOOK_ZERO: i32 = 64;

/// Receives a tile's weights group by group, and the quads of a group in any order. `group` and `quad` count from the start of the unit.
pub(super) trait Sink<S: Simd> {
    fn begin_group(&mut self, unit: usize, group: usize);

    fn quad(&mut self, unit: usize, quad: usize, codes: S::Words);

    /// The group's weights are `scale × (code − zero code) − offset`. If the layout has no offsets, `offset` is
    /// arbitrary.
    fn end_group(&mut self, unit: usize, group: usize, scale: S::Floats, offset: S::Floats);
}

/// The decoded code that stands for zero.
pub(super) const fn zero_code<S: Simd>(layout: Layout) -> i32 {
    match layout.codes {
        Codes::Integer { zero, .. } => zero,
        Codes::Sign => 1,
        Codes::Lookup(Levels::Fp4) => LARGEST_FP4_LEVEL,
        Codes::Codebook(_) => CODEBOOK_ZERO,
        _ if S::UNSIGNED_BYTES => UNSIGNED_BIAS as i32,
        _ => 0,
    }
}

/// How large the decoded codes can be.
pub(super) const fn magnitude<S: Simd>(layout: Layout) -> Magnitude {
    magnitude_if(S::CENTERS_SUMS, layout)
}

/// The same, on any instruction set with this [`Simd::CENTERS_SUMS`].
pub(super) const fn magnitude_if(centers_sums: bool, layout: Layout) -> Magnitude {
    let (largest_code, largest_level) = match layout.codes {
        Codes::Integer { bits, zero } => {
            let largest_code = (1 << bits) - 1;
            (largest_code, if 2 * zero > largest_code { zero } else { largest_code - zero })
        }
        Codes::Sign => (2, 1),
        Codes::Lookup(Levels::Fp4) => (2 * LARGEST_FP4_LEVEL, LARGEST_FP4_LEVEL),
        Codes::Codebook(coding) => (CODEBOOK_ZERO + coding.book.largest_level(), coding.book.largest_level()),
        _ => return Magnitude::Byte,
    };
    let largest_factor = if centers_sums { largest_level } else { largest_code };
    // A row has two 16-bit sums, which each take half of a group's products.
    let largest_sum = largest_factor * i8::MAX as i32 * layout.group() as i32 / 2;
    if largest_sum <= i16::MAX as i32 { Magnitude::Small } else { Magnitude::Positive }
}

/// Repeats `$body` with a constant index, or with those that meet a constant condition. Shifts and registers depend on
/// the index, so no loop may remain.
macro_rules! unrolled {
    ($index:ident in [$($value:literal),+] $body:block) => {
        $({ let $index: usize = $value; $body })+
    };
    ($index:ident in [$($value:literal),+] while $condition:expr => $body:block) => {
        $(if const { let $index: usize = $value; $condition } { let $index: usize = $value; $body })+
    };
}

pub(super) use unrolled;

#[inline(always)]
pub(super) fn decode<S: Simd, const LAYOUT: usize>(simd: S, tile: &[u8], sink: &mut impl Sink<S>) {
    let record_bytes = const { TILE_ROWS * layout_of(LAYOUT).block_planes().total() };
    let block_weights = const { layout_of(LAYOUT).block };
    let low_mask = const { field_mask(layout_of(LAYOUT).low_bits(), low_shift(layout_of(LAYOUT))) };
    let low_mask = simd.splat_word(simd.hidden(low_mask));
    for (block, record) in tile.chunks_exact(record_bytes).enumerate() {
        decode_fields::<S, LAYOUT>(simd, record, block * block_weights / UNIT, low_mask, sink);
    }
}

/// Asks for as many bytes as one of the record's `units` has, from further on in the tile. A whole large record at once
/// would fill the queue of loads, and the multiplications would wait.
#[inline(always)]
pub(super) fn prefetch_share<S: Simd>(simd: S, record: &[u8], unit: usize, units: usize) {
    let share_bytes = record.len().div_ceil(units);
    simd.prefetch_bytes(record.as_ptr().wrapping_add(PREFETCH_BYTES + unit * share_bytes), share_bytes);
}

/// Decodes the record of a block whose codes are fields of bits.
#[inline(always)]
fn decode_fields<S: Simd, const LAYOUT: usize>(
    simd: S,
    record: &[u8],
    first_unit: usize,
    low_mask: S::Words,
    sink: &mut impl Sink<S>,
) {
    let layout = const { layout_of(LAYOUT) };
    let planes = const { layout_of(LAYOUT).block_planes() };
    let low_bits = const { layout_of(LAYOUT).low_bits() };
    let high_bits = const { layout_of(LAYOUT).high_bits() };
    let quads_per_group = const { layout_of(LAYOUT).group() / QUAD };
    let low_shift = const { low_shift(layout_of(LAYOUT)) };
    let high_mask = simd.splat_word(const { field_mask(layout_of(LAYOUT).high_bits(), layout_of(LAYOUT).low_bits()) });

    let (low, rest) = record.split_at(TILE_ROWS * planes.low);
    let (high, rest) = rest.split_at(TILE_ROWS * planes.high);
    let (groups, scales) = rest.split_at(TILE_ROWS * planes.groups);
    let block_scale = if layout.has_block_scale() { simd.load_f16(at(scales, 0)) } else { simd.splat(1.0) };
    let block_offset = if layout.offset { simd.load_f16(at(scales, HALVES_BYTES)) } else { block_scale };

    let rounds = const { rounds_per_group::<S>(layout_of(LAYOUT)) };
    let round_count = if rounds > 1 { simd.loop_count(rounds) } else { 1 };

    for unit in 0..layout.block / UNIT {
        prefetch_share(simd, record, unit, layout.block / UNIT);
        unrolled!(group in [0, 1] while group * layout_of(LAYOUT).group() < UNIT => {
            sink.begin_group(first_unit + unit, group);
            for round in 0..round_count {
                // The remainder changes no round, and saves checks.
                let round = round % rounds;
                unrolled!(step in [0, 1, 2, 3, 4, 5, 6, 7] while step < quads_per_round::<S>(layout_of(LAYOUT)) => {
                    let place = QuadPlace { unit, first: group * quads_per_group + step * rounds, round, rounds };
                    let mut codes = load_field(simd, low, low_bits, place, low_shift, low_mask);
                    if const { layout_of(LAYOUT).high_bits() > 0 } {
                        codes = simd.add_bytes(codes, load_field(simd, high, high_bits, place, low_bits, high_mask));
                    }
                    sink.quad(first_unit + unit, place.first + round, for_dot_product::<S, LAYOUT>(simd, codes));
                });
            }
            let group_in_block = unit * QUADS_PER_UNIT / quads_per_group + group;
            let (scale, offset) =
                group_scale_and_offset(simd, layout.groups, groups, group_in_block, block_scale, block_offset);
            sink.end_group(first_unit + unit, group, scale, offset);
        });
    }
}

/// A sign bit is doubled, to 0 or 2, so that −1 and +1 lie on either side of the zero code.
const fn low_shift(layout: Layout) -> usize {
    if matches!(layout.codes, Codes::Sign) { 1 } else { 0 }
}

/// So many `bits` of each byte, from bit `first` on.
const fn field_mask(bits: usize, first: usize) -> u32 {
    in_every_byte((((1_u64 << bits) - 1) << first) as u8 as u32)
}

/// The rounds of the loop that decodes a group. Each takes two or more quads that lie this many apart, which is from the
/// same word if the layout allows.
const fn rounds_per_group<S: Simd>(layout: Layout) -> usize {
    if !S::ROLLS_LOOPS {
        1
    } else if layout.group() == UNIT && layout.low_bits() >= 4 {
        4
    } else {
        2
    }
}

const fn quads_per_round<S: Simd>(layout: Layout) -> usize {
    layout.group() / QUAD / rounds_per_group::<S>(layout)
}

/// Which quad to decode: that which is `round` after `first`. Only `unit` and `round` vary at run time.
#[derive(Clone, Copy)]
struct QuadPlace {
    unit: usize,
    /// A multiple of `rounds`.
    first: usize,
    round: usize,
    rounds: usize,
}

/// A quad's field of a plane that has `bits` bits a weight, moved to bit `to` of each byte, where `mask` is set.
#[inline(always)]
fn load_field<S: Simd>(simd: S, plane: &[u8], bits: usize, place: QuadPlace, to: usize, mask: S::Words) -> S::Words {
    let QuadPlace { unit, first, round, rounds } = place;
    let word = unit * bits + first % bits + round % bits;
    let mut words = simd.load_words(at(plane, WORDS_BYTES * word));
    if bits == 8 {
        return words;
    }
    if bits < rounds {
        // The quads of a round share this shift, and so their own are constant.
        words = simd.shift_right(words, round / bits * bits);
    }
    let from = first / bits * bits;
    let moved = if from >= to { simd.shift_right(words, from - to) } else { simd.shift_left(words, to - from) };
    simd.and(moved, mask)
}

#[inline(always)]
pub(super) const fn in_every_byte(byte: u32) -> u32 {
    byte * 0x0101_0101
}

/// Makes stored codes into bytes that [`Simd::dot`] takes, and that differ from their levels only by [`zero_code`].
#[inline(always)]
fn for_dot_product<S: Simd, const LAYOUT: usize>(simd: S, codes: S::Words) -> S::Words {
    match const { layout_of(LAYOUT).codes } {
        Codes::Lookup(_) => simd.look_up(const { lookup_table::<S>(layout_of(LAYOUT)) }, codes),
        Codes::Byte if S::UNSIGNED_BYTES => simd.add_bytes(codes, simd.splat_word(in_every_byte(UNSIGNED_BIAS as u32))),
        _ => codes,
    }
}

/// The decoded code of each level, for a layout that looks its levels up.
const fn lookup_table<S: Simd>(layout: Layout) -> [u8; 16] {
    let mut table = [0; 16];
    let Codes::Lookup(levels) = layout.codes else { return table };
    let mut index = 0;
    while index < table.len() {
        table[index] = (levels.table()[index] as i32 + zero_code::<S>(layout)) as u8;
        index += 1;
    }
    table
}

/// The block's scale and offset, times those of one of its groups. `plane` is the record's plane of group scales.
#[inline(always)]
fn group_scale_and_offset<S: Simd>(
    simd: S,
    kind: GroupScales,
    plane: &[u8],
    group: usize,
    block_scale: S::Floats,
    block_offset: S::Floats,
) -> (S::Floats, S::Floats) {
    match kind {
        // `codebook` decodes odd scales.
        GroupScales::None | GroupScales::Odd => (block_scale, block_offset),
        GroupScales::Signed16 | GroupScales::Signed32 => {
            let scales = simd.widen_i8(at(plane, TILE_ROWS * group));
            (times(simd, block_scale, scales), block_offset)
        }
        GroupScales::Nibbles16 => {
            let both = simd.widen_i8(at(plane, TILE_ROWS * group));
            let nibble = simd.splat_word(0x0f);
            let scales = simd.and(both, nibble);
            let offsets = simd.and(simd.shift_right(both, 4), nibble);
            (times(simd, block_scale, scales), times(simd, block_offset, offsets))
        }
        GroupScales::Pairs32 => {
            let scales = simd.widen_i8(at(plane, TILE_ROWS * (2 * group)));
            let offsets = simd.widen_i8(at(plane, TILE_ROWS * (2 * group + 1)));
            (times(simd, block_scale, scales), times(simd, block_offset, offsets))
        }
        GroupScales::Power32 => (powers_of_two(simd, simd.widen_i8(at(plane, TILE_ROWS * group))), block_offset),
        GroupScales::Minifloat16 => (minifloats(simd, simd.widen_i8(at(plane, TILE_ROWS * group))), block_offset),
    }
}

const F32_FRACTION_BITS: usize = 23;
const F32_BIAS: u32 = 127;

/// The smallest exponents are below those of a normal f32. So a power is made as a square, doubled if it is odd.
#[inline(always)]
fn powers_of_two<S: Simd>(simd: S, exponents: S::Words) -> S::Floats {
    let halved = simd.and(simd.shift_right(exponents, 1), simd.splat_word(0xff));
    let root = simd.as_floats(simd.shift_left(simd.add_bytes(halved, simd.splat_word(F32_BIAS)), F32_FRACTION_BITS));
    let square = simd.mul(root, root);
    let is_odd = simd.to_floats(simd.and(exponents, simd.splat_word(1)));
    simd.fma(square, is_odd, square)
}

/// The values of the low bytes, which are as [`GroupScales::Minifloat16`] describes.
#[inline(always)]
fn minifloats<S: Simd>(simd: S, bytes: S::Words) -> S::Floats {
    const FRACTION_BITS: usize = 3;
    const BIAS: u32 = 15;
    // With the fractions aligned, the bits are an f32 that is too small by the gap between the two biases.
    let too_small = simd.shift_left(simd.and(bytes, simd.splat_word(0xff)), F32_FRACTION_BITS - FRACTION_BITS);
    let gap = f32::from_bits((2 * F32_BIAS - BIAS) << F32_FRACTION_BITS);
    simd.mul(simd.as_floats(too_small), simd.splat(gap))
}

#[inline(always)]
fn times<S: Simd>(simd: S, floats: S::Floats, integers: S::Words) -> S::Floats {
    simd.mul(floats, simd.to_floats(integers))
}
