//! Unpacks the records of every layout that has a codebook.
//!
//! Fetching an entry for each lane takes most of the time. So this decoder stores what it decodes, where the other
//! layouts have a decoder inlined into each kernel.

use super::{
    decode::{CODEBOOK_ZERO, QUADS_PER_UNIT, in_every_byte, prefetch_share, unrolled},
    kernels::layout_of,
    small_book::{SmallBook, is_small},
    tiles::{HALVES_BYTES, WORDS_BYTES},
    unpacked::UnpackedUnit,
};
use crate::{
    backend::cpu::simd::{QUAD, Simd, at},
    weights::{
        TILE_ROWS, UNIT,
        codebook::{BLOCK_WEIGHTS, Coding, MAX_ENTRIES, SIGN_IN_CODE, Signs},
    },
};

pub(super) const UNITS_PER_BLOCK: usize = BLOCK_WEIGHTS / UNIT;

/// Whether all layouts take one slower decoder, since one for each would be more to download.
const SHARES_ONE_DECODER: bool = cfg!(target_family = "wasm");

/// Decodes whole records into `units`.
pub(super) fn unpack<S: Simd, const LAYOUT: usize>(simd: S, records: &[u8], units: &mut [UnpackedUnit]) {
    let coding = || const { layout_of(LAYOUT).coding() }.expect("the layout has a codebook");
    if SHARES_ONE_DECODER {
        unpack_any(simd, coding(), records, units);
    } else {
        simd.vectorized(
            #[inline(always)]
            || unpack_records(simd, coding(), records, units),
        );
    }
}

#[inline(never)]
fn unpack_any<S: Simd>(simd: S, coding: Coding, records: &[u8], units: &mut [UnpackedUnit]) {
    simd.vectorized(
        #[inline(always)]
        || unpack_records(simd, coding, records, units),
    );
}

#[inline(always)]
fn unpack_records<S: Simd>(simd: S, coding: Coding, records: &[u8], units: &mut [UnpackedUnit]) {
    let records = records.chunks_exact(TILE_ROWS * coding.block_planes().total());
    for (record, units) in records.zip(units.as_chunks_mut().0) {
        if coding.entries_per_unit() == QUADS_PER_UNIT {
            unpack_record::<S, QUADS_PER_UNIT>(simd, coding, record, units);
        } else {
            unpack_record::<S, { QUADS_PER_UNIT / 2 }>(simd, coding, record, units);
        }
    }
}

/// For a large book, three passes over the block store its indices, replace those by their entries,
/// and turn the entries into codes. In one pass, each vector would be loaded right after its lanes were stored one by one,
/// and would have to wait for them.
#[inline(always)]
fn unpack_record<S: Simd, const ENTRIES: usize>(
    simd: S,
    coding: Coding,
    record: &[u8],
    units: &mut [UnpackedUnit; UNITS_PER_BLOCK],
) {
    let book = coding.book;
    let sizes = coding.block_planes();
    let (low, rest) = record.split_at(TILE_ROWS * UNITS_PER_BLOCK * ENTRIES);
    let (high, rest) = rest.split_at(TILE_ROWS * sizes.high);
    let (groups, scale) = rest.split_at(TILE_ROWS * sizes.groups);
    let step = simd.mul(simd.load_f16(at(scale, 0)), simd.splat(book.step()));
    let codes = book.levels().map(|level| (i32::from(level) + CODEBOOK_ZERO) as u8);
    let small_book = if !SHARES_ONE_DECODER && is_small(book) { Some(SmallBook::of(book)) } else { None };

    let mut signs = [simd.splat_word(0); UNITS_PER_BLOCK];
    for (index, into) in units.iter_mut().enumerate() {
        prefetch_share(simd, record, index, UNITS_PER_BLOCK);
        let unit = Unit::load(simd, coding, high, groups, index);
        let low_bytes = &low[index * TILE_ROWS * ENTRIES..];
        unit.store_scales(simd, coding, step, into);
        if let Some(small_book) = small_book {
            let high_bits = bits(simd, unit.extras, 0, coding.scales_at());
            unrolled!(word in [0, 1] while word * QUAD < ENTRIES => {
                small_book.for_each_entry(
                    simd,
                    book,
                    at(low_bytes, WORDS_BYTES * word),
                    simd.shift_right(high_bits, QUAD * word),
                    #[inline(always)]
                    |place, entry| store_codes(simd, coding, codes, unit.signs, QUAD * word + place, entry, into),
                );
            });
        } else {
            unit.store_indices::<ENTRIES>(simd, coding, low_bytes, into);
            signs[index] = unit.signs;
        }
    }
    if small_book.is_some() {
        return;
    }
    let entries = book.entries();
    for unit in units.iter_mut() {
        for word in unit.quads[..ENTRIES].as_flattened_mut().as_chunks_mut().0 {
            // The remainder changes no index, and saves a check.
            *word = entries[u32::from_le_bytes(*word) as usize % MAX_ENTRIES].to_le_bytes();
        }
    }
    for (unit, signs) in units.iter_mut().zip(signs) {
        // The last comes first, so that no entry is overwritten before it is read.
        for index in (0..ENTRIES).rev() {
            store_codes(simd, coding, codes, signs, index, simd.load_words(&unit.quads[index]), unit);
        }
    }
}

/// Turns a unit's `index`th entry into the codes of its quads. `codes` has that of each digit and sign.
#[inline(always)]
fn store_codes<S: Simd>(
    simd: S,
    coding: Coding,
    codes: [u8; 16],
    signs: S::Words,
    index: usize,
    entry: S::Words,
    into: &mut UnpackedUnit,
) {
    let quads_per_entry = coding.book.entry_weights() / QUAD;
    let quads_per_sign_log = coding.signs.span().div_ceil(QUAD).ilog2();
    for in_entry in 0..quads_per_entry {
        let quad = index * quads_per_entry + in_entry;
        let digits = simd.and(simd.shift_right(entry, 4 * in_entry), simd.splat_word(in_every_byte(0x0f)));
        let sign = simd.shift_left(simd.shift_right(signs, quad >> quads_per_sign_log), SIGN_IN_CODE.ilog2() as usize);
        let sign = simd.and(sign, simd.splat_word(in_every_byte(SIGN_IN_CODE.into())));
        into.quads[quad] = simd.store_words(simd.look_up(codes, simd.xor(digits, sign)));
    }
}

/// What a unit of each row has besides the low bytes of its indices.
struct Unit<S: Simd> {
    extras: S::Words,
    /// Each byte has the signs for that place in the quads: a bit for each quad, or for each span that shares a sign.
    signs: S::Words,
}

impl<S: Simd> Unit<S> {
    /// `high` and `groups` are those planes of the record.
    #[inline(always)]
    fn load(simd: S, coding: Coding, high: &[u8], groups: &[u8], unit: usize) -> Self {
        let sizes = coding.unit_planes();
        let high = load_unsigned(simd, high, sizes.high, unit);
        let first_extras = load_unsigned(simd, groups, sizes.groups, unit);
        match coding.signs {
            Signs::Each => Self { extras: first_extras, signs: high },
            Signs::Even => {
                let flipped = odd_octets(simd, high);
                let carried = simd.shift_left(nibble_of_flips(simd, flipped), 8 * sizes.groups);
                Self { extras: simd.xor(first_extras, carried), signs: simd.xor(high, flipped) }
            }
            Signs::Octet | Signs::Unit => {
                let extras = simd.xor(first_extras, simd.shift_left(high, 8 * sizes.groups));
                let in_one_byte = simd.shift_right(extras, coding.signs_at());
                let in_two_bytes = simd.xor(in_one_byte, simd.shift_left(in_one_byte, 8));
                Self { extras, signs: simd.xor(in_two_bytes, simd.shift_left(in_two_bytes, 16)) }
            }
        }
    }

    /// Puts the index of each entry at the start of the quads.
    #[inline(always)]
    fn store_indices<const ENTRIES: usize>(&self, simd: S, coding: Coding, low_bytes: &[u8], into: &mut UnpackedUnit) {
        let high_bits = coding.book.high_bits();
        let mut rest = simd.shift_left(self.extras, 8);
        for entry in 0..ENTRIES {
            let low = bits(simd, simd.load_words(at(low_bytes, WORDS_BYTES * (entry / 4))), 8 * (entry % 4), 8);
            let high = simd.and(rest, simd.splat_word(((1 << high_bits) - 1) << 8));
            into.quads[entry] = simd.store_words(simd.xor(low, high));
            rest = simd.shift_right(rest, high_bits);
        }
    }

    /// `step` is the block's scale times the book's step.
    #[inline(always)]
    fn store_scales(&self, simd: S, coding: Coding, step: S::Floats, into: &mut UnpackedUnit) {
        let scale_bits = coding.book.scale_bits();
        for (index, group) in into.groups.iter_mut().enumerate() {
            // Where a unit is one group, nothing reads the second.
            let number = bits(simd, self.extras, coding.scales_at() + index * scale_bits, scale_bits);
            group.scale = simd.store(simd.fma(simd.to_floats(simd.shift_left(number, 1)), step, step));
        }
    }
}

/// Element `index` of a plane whose elements have `bytes` bytes, which may be none.
#[inline(always)]
fn load_unsigned<S: Simd>(simd: S, plane: &[u8], bytes: usize, index: usize) -> S::Words {
    match bytes {
        0 => simd.splat_word(0),
        1 => bits(simd, simd.widen_i8(at(plane, TILE_ROWS * index)), 0, 8),
        2 => simd.widen_u16(at(plane, HALVES_BYTES * index)),
        _ => simd.load_words(at(plane, WORDS_BYTES * index)),
    }
}

#[inline(always)]
fn bits<S: Simd>(simd: S, words: S::Words, first: usize, count: usize) -> S::Words {
    simd.and(simd.shift_right(words, first), simd.splat_word((1 << count) - 1))
}

/// The parity of each octet of a word of signs, in the place of its eighth sign. An octet is two bits of every byte.
#[inline(always)]
fn odd_octets<S: Simd>(simd: S, signs: S::Words) -> S::Words {
    const EIGHTH_SIGNS: u32 = 0xaa00_0000;
    let mut folded = signs;
    for distance in [16, 8, 1] {
        folded = simd.xor(folded, simd.shift_left(folded, distance));
    }
    simd.and(folded, simd.splat_word(EIGHTH_SIGNS))
}

/// Brings the four bits of [`odd_octets`] together.
#[inline(always)]
fn nibble_of_flips<S: Simd>(simd: S, flipped: S::Words) -> S::Words {
    let apart = simd.shift_right(flipped, 25);
    let pairs = simd.and(simd.xor(apart, simd.shift_right(apart, 1)), simd.splat_word(0x33));
    simd.and(simd.xor(pairs, simd.shift_right(pairs, 2)), simd.splat_word(0x0f))
}
