//! Stores base-3 weights with two bits each, as wasm needs them.
//!
//! With its narrow vectors and few byte instructions, wasm takes five times as long to extract a digit as to multiply
//! it. So it extracts the digits once, as a model loads. A block of 128 weights then has 34 bytes instead of 28.

use super::{
    decode::{QUADS_PER_UNIT, base3_word_and_place, base3_words},
    tiles::{HALVES_BYTES, WORDS_BYTES},
};
use crate::{
    backend::cpu::simd::Simd,
    weights::{Codes, Format, TILE_ROWS},
};

/// It has the blocks, the levels and the scales of PTQ1_0.
const EXPANDED: Format = Format::PQ2_0;
const CODE_BITS: usize = EXPANDED.layout().low_bits();
const BASE3_RECORD_BYTES: usize = TILE_ROWS * Format::PTQ1_0.layout().block_planes().total();
const EXPANDED_RECORD_BYTES: usize = TILE_ROWS * EXPANDED.layout().block_planes().total();

/// The format whose tiles hold weights of `format` on this target.
pub(super) const fn stored_format(format: Format) -> Format {
    if cfg!(target_feature = "simd128") && matches!(format.layout().codes, Codes::Base3) { EXPANDED } else { format }
}

/// Turns records of base-3 digits into records of two-bit codes.
pub(super) fn expand<S: Simd>(simd: S, base3: &[u8], expanded: &mut [u8]) {
    let records = base3.as_chunks::<BASE3_RECORD_BYTES>().0;
    let targets = expanded.as_chunks_mut::<EXPANDED_RECORD_BYTES>().0;
    simd.vectorized(
        #[inline(always)]
        || {
            for (record, target) in records.iter().zip(targets) {
                let words = base3_words(simd, record);
                let (codes, scales) = target.split_at_mut(EXPANDED_RECORD_BYTES - HALVES_BYTES);
                for (index, into) in codes.as_chunks_mut::<WORDS_BYTES>().0.iter_mut().enumerate() {
                    let first_quad = index / CODE_BITS * QUADS_PER_UNIT + index % CODE_BITS;
                    let mut fields = simd.splat_word(0);
                    // The last field comes first, and each of the others moves it up.
                    for field in (0..simd.loop_count(QUADS_PER_UNIT / CODE_BITS)).rev() {
                        let (word, place) = base3_word_and_place(first_quad + field * CODE_BITS);
                        fields = simd.xor(simd.shift_left(fields, CODE_BITS), simd.trits(words[word], place));
                    }
                    *into = simd.store_words(fields);
                }
                scales.copy_from_slice(&record[BASE3_RECORD_BYTES - HALVES_BYTES..]);
            }
        },
    );
}
