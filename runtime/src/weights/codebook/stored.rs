//! Where each GGUF format with a codebook keeps the parts of a block.

use half::f16;

use super::{OCTET, OCTETS_PER_UNIT, Unit, field};
use crate::weights::Format;

/// IQ1_M has a nibble of its f16 scale at the top of each pair of bytes from here on, the lowest first.
pub(in crate::weights) const IQ1_M_SCALES_AT: usize = 48;

/// The f16 scale of a block.
#[inline(always)]
pub(in crate::weights) fn scale(format: Format, stored: &[u8]) -> f16 {
    let bits = if format == Format::IQ1_M {
        joined(4, |pair| number(stored, IQ1_M_SCALES_AT + 2 * pair, 2) >> 12)
    } else {
        number(stored, 0, 2)
    };
    f16::from_bits(bits as u16)
}

/// Unit `index` of a block. A `member` is an array in the block, with its offset and its bytes for each unit.
#[inline(always)]
pub(in crate::weights) fn unit(format: Format, stored: &[u8], index: usize) -> Unit {
    let member = |start: usize, bytes: usize| number(stored, start + bytes * index, bytes);
    let long_member = |start: usize| {
        let at = start + 8 * index;
        u64::from(number(stored, at, 4)) | (u64::from(number(stored, at + 4, 4)) << 32)
    };
    // Four sets of seven signs, and then the group's number.
    let extra_extra_small = |low: u64, word: u32| Unit {
        low,
        high: 0,
        signs: even_signs(|octet| field(word, 7, octet)),
        scales: word >> 28,
    };
    match format {
        Format::IQ1_S => {
            let rest = member(34, 2);
            Unit { low: member(2, 4).into(), high: rest & 0xfff, signs: rest >> 15, scales: (rest >> 12) & 7 }
        }
        Format::IQ1_M => {
            // Each octet has a nibble: the high bits of its index, and then its sign.
            let nibbles = member(32, 2);
            Unit {
                low: member(0, 4).into(),
                high: joined(3, |octet| field(nibbles, 4, octet) & 7),
                signs: joined(1, |octet| field(nibbles, 4, octet) >> 3),
                scales: field(number(stored, IQ1_M_SCALES_AT + index / 2 * 2, 2), 6, index % 2),
            }
        }
        Format::IQ2_XXS => {
            let both = long_member(2);
            extra_extra_small(both & 0xffff_ffff, (both >> 32) as u32)
        }
        Format::IQ2_XS => {
            // Each octet has an index of nine bits, and then seven signs.
            let octets = long_member(2);
            let of = |octet: usize| (octets >> (16 * octet)) as u32 & 0xffff;
            Unit {
                low: joined(8, |octet| of(octet) & 0xff).into(),
                high: joined(1, |octet| (of(octet) >> 8) & 1),
                signs: even_signs(|octet| of(octet) >> 9),
                scales: member(66, 1),
            }
        }
        Format::IQ2_S => {
            Unit { low: member(2, 4).into(), signs: member(34, 4), high: member(66, 1), scales: member(74, 1) }
        }
        Format::IQ3_XXS => extra_extra_small(long_member(2), member(66, 4)),
        // The one that is left is IQ3_S.
        _ => Unit {
            low: long_member(2),
            high: member(66, 1),
            signs: member(74, 4),
            scales: field(number(stored, 106, 4), 4, index),
        },
    }
}

/// The little-endian number in up to four bytes.
#[inline(always)]
fn number(stored: &[u8], at: usize, bytes: usize) -> u32 {
    let mut word = [0; 4];
    word[..bytes].copy_from_slice(&stored[at..at + bytes]);
    u32::from_le_bytes(word)
}

/// Four fields of `bits` bits as one word.
#[inline(always)]
fn joined(bits: usize, field: impl Fn(usize) -> u32) -> u32 {
    (0..OCTETS_PER_UNIT).fold(0, |word, index| word | (field(index) << (bits * index)))
}

/// The signs of a unit from the first seven of each octet. The eighth makes their parity even.
#[inline(always)]
fn even_signs(first_seven: impl Fn(usize) -> u32) -> u32 {
    let signs = joined(OCTET, first_seven);
    // Each step folds the bytes in half, which leaves the parity of each in its lowest bit.
    let parities = [4, 2, 1].into_iter().fold(signs, |folded, bits| folded ^ (folded >> bits));
    signs | ((parities & 0x0101_0101) << (OCTET - 1))
}
