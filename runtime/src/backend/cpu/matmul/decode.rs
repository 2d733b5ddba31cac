//! Turns a tile of any quantised layout into bytes for int8 dot products, a quad at a time.

use super::super::simd::{Magnitude, Simd, at};
use crate::weights::{Codes, Format, GroupScales, LOOKUP, Layout, TILE_ROWS, UNIT};

/// How far ahead of the decoder memory is requested. Hardware prefetchers stop at each page.
pub(super) const PREFETCH_BYTES: usize = 2048;

/// Receives a tile's weights. A quad is four weights of each row; those of a group share a scale and an offset.
pub(super) trait Sink<S: Simd> {
    fn begin(&mut self, unit: usize, group: usize);
    fn quad(&mut self, unit: usize, quad: usize, codes: S::Words);
    /// A quad that is the base-3 digits at `place` of `bytes`.
    #[inline(always)]
    fn trits(&mut self, simd: S, unit: usize, quad: usize, bytes: S::Words, place: usize) {
        self.quad(unit, quad, simd.trits(bytes, place));
    }
    /// A weight is `scale × (code − zero) − offset`.
    fn end(&mut self, unit: usize, group: usize, scale: S::Floats, offset: S::Floats);
}

/// The decoded code that stands for zero.
pub(super) const fn zero<S: Simd>(layout: Layout) -> i32 {
    match layout.codes {
        Codes::Integer { zero, .. } => zero,
        Codes::Sign | Codes::Base3 => 1,
        _ if S::UNSIGNED_BYTES => 128,
        _ => 0,
    }
}

pub(super) const fn magnitude(layout: Layout) -> Magnitude {
    match layout.codes {
        Codes::Integer { bits, .. } if ((1 << bits) - 1) * 127 * layout.group() / 2 > i16::MAX as usize => {
            Magnitude::Positive
        }
        Codes::Integer { .. } | Codes::Sign | Codes::Base3 => Magnitude::Small,
        _ => Magnitude::Byte,
    }
}

/// Repeats `$body` with a constant index. Shifts and registers depend on it, so the loop must not survive.
macro_rules! unrolled {
    ($index:ident in [$($value:literal),+] $body:block) => {
        $({ let $index: usize = $value; $body })+
    };
}

#[inline(always)]
pub(super) fn decode<S: Simd, const FORMAT: usize>(simd: S, tile: &[u8], sink: &mut impl Sink<S>) {
    let (layout, planes) = const { (Format::ALL[FORMAT].layout(), Format::ALL[FORMAT].layout().block_planes()) };
    for (block, record) in tile.chunks_exact(TILE_ROWS * planes.total()).enumerate() {
        for line in 0..record.len().div_ceil(64) {
            simd.prefetch(record.as_ptr().wrapping_add(PREFETCH_BYTES + 64 * line));
        }
        if const { matches!(Format::ALL[FORMAT].layout().codes, Codes::Base3) } {
            base3(simd, record, block * layout.block / UNIT, sink);
        } else {
            fields::<S, FORMAT>(simd, record, block * layout.block / UNIT, sink);
        }
    }
}

#[inline(always)]
fn fields<S: Simd, const FORMAT: usize>(simd: S, record: &[u8], first_unit: usize, sink: &mut impl Sink<S>) {
    let (layout, planes) = const { (Format::ALL[FORMAT].layout(), Format::ALL[FORMAT].layout().block_planes()) };
    let ((low_bits, high_bits), quads) =
        const { (Format::ALL[FORMAT].layout().bits(), Format::ALL[FORMAT].layout().group() / 4) };
    let (low, rest) = record.split_at(TILE_ROWS * planes.low);
    let (high, rest) = rest.split_at(TILE_ROWS * planes.high);
    let (groups, scales) = rest.split_at(TILE_ROWS * planes.groups);
    let scale = simd.load_f16(at(scales, 0));
    let offset = if layout.offset { simd.load_f16(at(scales, 32)) } else { scale };

    for unit in 0..layout.block / UNIT {
        unrolled!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
            let group = quad / quads;
            if quad.is_multiple_of(quads) {
                sink.begin(first_unit + unit, group);
            }
            let mut codes = field(simd, low, low_bits, unit, quad, (layout.codes == Codes::Sign) as usize);
            if const { Format::ALL[FORMAT].layout().bits().1 > 0 } {
                codes = simd.add_bytes(codes, field(simd, high, high_bits, unit, quad, low_bits));
            }
            sink.quad(first_unit + unit, quad, levels(simd, layout, codes));
            if (quad + 1).is_multiple_of(quads) {
                let (scale, offset) = scaled(simd, layout.groups, groups, unit * 8 / quads + group, scale, offset);
                sink.end(first_unit + unit, group, scale, offset);
            }
        });
    }
}

/// A quad's field of a plane of `bits` bits, moved to bit `to` of each byte.
#[inline(always)]
fn field<S: Simd>(simd: S, plane: &[u8], bits: usize, unit: usize, quad: usize, to: usize) -> S::Words {
    let (words, from) = (simd.load_words(at(plane, 64 * (unit * bits + quad % bits))), quad / bits * bits);
    if bits == 8 {
        return words;
    }
    let moved = if from >= to { simd.shift_right(words, from - to) } else { simd.shift_left(words, to - from) };
    simd.and(moved, simd.splat_word((0x0101_0101 * ((1 << bits) - 1)) << to))
}

#[inline(always)]
fn levels<S: Simd>(simd: S, layout: Layout, codes: S::Words) -> S::Words {
    let table = const {
        let (mut table, mut index) = ([0; 16], 0);
        while index < 16 {
            table[index] = LOOKUP[index] as u8 ^ if S::UNSIGNED_BYTES { 128 } else { 0 };
            index += 1;
        }
        table
    };
    match layout.codes {
        Codes::Lookup => simd.look_up(table, codes),
        Codes::Byte if S::UNSIGNED_BYTES => simd.add_bytes(codes, simd.splat_word(0x8080_8080)),
        _ => codes,
    }
}

/// The block's scale and offset, times those of its `group`th group.
#[inline(always)]
fn scaled<S: Simd>(
    simd: S,
    kind: GroupScales,
    groups: &[u8],
    group: usize,
    scale: S::Floats,
    offset: S::Floats,
) -> (S::Floats, S::Floats) {
    let (scales, offsets) = match kind {
        GroupScales::None => return (scale, offset),
        GroupScales::Signed16 | GroupScales::Signed32 => {
            return (simd.mul(scale, simd.to_floats(simd.widen_i8(at(groups, TILE_ROWS * group)))), offset);
        }
        GroupScales::Nibbles16 => {
            let (both, mask) = (simd.widen_i8(at(groups, TILE_ROWS * group)), simd.splat_word(15));
            (simd.and(both, mask), simd.and(simd.shift_right(both, 4), mask))
        }
        GroupScales::Pairs32 => {
            (simd.widen_i8(at(groups, 2 * TILE_ROWS * group)), simd.widen_i8(at(groups, (2 * group + 1) * TILE_ROWS)))
        }
    };
    (simd.mul(scale, simd.to_floats(scales)), simd.mul(offset, simd.to_floats(offsets)))
}

/// A byte is a base-3 fraction of five digits.
#[inline(always)]
fn base3<S: Simd>(simd: S, record: &[u8], first_unit: usize, sink: &mut impl Sink<S>) {
    // The last two bytes hold eight weights. Beside their own triples they make a word, which gives two quads.
    let tail = simd.widen_u16(at(record, 6 * 64));
    let mut words = [simd.add_bytes(tail, simd.shift_left(simd.triple(tail, 1), 16)); 7];
    unrolled!(word in [0, 1, 2, 3, 4, 5] {
        words[word] = simd.load_words(at(record, 64 * word));
    });
    let scale = simd.load_f16(at(record, 6 * 64 + 32));
    unrolled!(unit in [0, 1, 2, 3] {
        sink.begin(first_unit + unit, 0);
        unrolled!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
            let (word, place) = match 8 * unit + quad {
                index @ 0..20 => (index % 4, index / 4),
                index @ 20..30 => (4 + index % 2, (index - 20) / 2),
                index => (6, 2 * (index - 30)),
            };
            sink.trits(simd, first_unit + unit, quad, words[word], place);
        });
        sink.end(first_unit + unit, 0, scale, scale);
    });
}
