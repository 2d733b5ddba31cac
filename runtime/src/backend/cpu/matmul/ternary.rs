//! Stores base-3 weights with two bits each.
//!
//! Extracting a digit takes longer than multiplying it, and would keep decoding far from the speed of memory. So the
//! digits are extracted once, as a model loads. A block of 128 weights then has 34 bytes instead of 28.

use super::{
    decode::QUADS_PER_UNIT,
    tiles::{HALVES_BYTES, WORDS_BYTES},
};
use crate::{
    backend::cpu::simd::{QUAD, Simd, at},
    weights::{Codes, Format, TILE_ROWS},
};

/// It has the blocks, the levels and the scales of PTQ1_0.
const EXPANDED: Format = Format::PQ2_0;
const CODE_BITS: usize = EXPANDED.layout().low_bits();
const BASE3_RECORD_BYTES: usize = TILE_ROWS * Format::PTQ1_0.layout().block_planes().total();
const EXPANDED_RECORD_BYTES: usize = TILE_ROWS * EXPANDED.layout().block_planes().total();
const QUADS_PER_BLOCK: usize = EXPANDED.layout().block / QUAD;

/// The words of a base-3 block that are stored whole: four in its first run of bytes, and two in its second.
const RUN_WORDS: [usize; 2] = [4, 2];
const DIGITS_PER_BYTE: usize = 5;

/// The format whose tiles hold weights of `format`.
pub(super) const fn stored_format(format: Format) -> Format {
    if matches!(format.layout().codes, Codes::Base3) { EXPANDED } else { format }
}

/// Turns records of base-3 digits into records of two-bit codes.
pub(super) fn expand<S: Simd>(simd: S, base3: &[u8], expanded: &mut [u8]) {
    let records = base3.as_chunks::<BASE3_RECORD_BYTES>().0;
    let targets = expanded.as_chunks_mut::<EXPANDED_RECORD_BYTES>().0;
    simd.vectorized(
        #[inline(always)]
        || {
            let mut quads = [simd.splat_word(0); QUADS_PER_BLOCK];
            for (record, target) in records.iter().zip(targets) {
                extract_digits(simd, record, &mut quads);
                let (codes, scales) = target.split_at_mut(EXPANDED_RECORD_BYTES - HALVES_BYTES);
                for (index, into) in codes.as_chunks_mut::<WORDS_BYTES>().0.iter_mut().enumerate() {
                    let first_quad = index / CODE_BITS * QUADS_PER_UNIT + index % CODE_BITS;
                    let mut fields = simd.splat_word(0);
                    // The last field comes first, and each of the others moves it up.
                    for field in (0..simd.loop_count(QUADS_PER_UNIT / CODE_BITS)).rev() {
                        fields = simd.xor(simd.shift_left(fields, CODE_BITS), quads[first_quad + field * CODE_BITS]);
                    }
                    *into = simd.store_words(fields);
                }
                scales.copy_from_slice(&record[BASE3_RECORD_BYTES - HALVES_BYTES..]);
            }
        },
    );
}

/// Gives each digit of a record a byte. `weights::base3` describes the record's three runs.
#[inline(always)]
fn extract_digits<S: Simd>(simd: S, record: &[u8], quads: &mut [S::Words; QUADS_PER_BLOCK]) {
    let mut first_word = 0;
    for words in RUN_WORDS {
        let quads = &mut quads[first_word * DIGITS_PER_BYTE..];
        for word in 0..simd.loop_count(words) {
            let mut bytes = simd.load_words(at(record, WORDS_BYTES * (first_word + word)));
            for place in 0..simd.loop_count(DIGITS_PER_BYTE) {
                quads[place * words + word] = simd.leading_digits(bytes);
                bytes = triple(simd, bytes);
            }
        }
        first_word += words;
    }
    // The last run has only two bytes, `a` and `b`, with four digits each. The word `[a, b, 3a, 3b]` starts with their
    // first two digits, and after two triplings with their last two.
    let last_run = simd.widen_u16(at(record, WORDS_BYTES * first_word));
    let last_word = simd.add_bytes(last_run, simd.shift_left(triple(simd, last_run), 16));
    quads[QUADS_PER_BLOCK - 2] = simd.leading_digits(last_word);
    quads[QUADS_PER_BLOCK - 1] = simd.leading_digits(triple(simd, triple(simd, last_word)));
}

/// Triples each byte, with wrapping. That drops its leading digit and brings up the next.
#[inline(always)]
fn triple<S: Simd>(simd: S, bytes: S::Words) -> S::Words {
    simd.add_bytes(simd.add_bytes(bytes, bytes), bytes)
}
