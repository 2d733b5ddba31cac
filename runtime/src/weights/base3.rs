//! Ternary weights, packed five to a byte.
//!
//! A byte is a fraction of 256 whose expansion in base 3 starts with the five digits. Tripling it, with wrapping, drops
//! the leading digit and brings up the next. A block has three runs of bytes and then its f16 scale. A run gives the
//! first digits of all its bytes, then their second digits, and so on.
//!
//! ```text
//! PTQ1_0   | 16 bytes: weights 0..80 | 8 bytes: weights 80..120 | 2 bytes: weights 120..128 | scale |
//! ```
//!
//! The last run uses only four digits of each byte. TQ1_0 has the same three runs, each twice as long.

use half::f16;

use super::layout::Planes;

/// The weights in a block of PTQ1_0, which is how both base-3 formats are uploaded to a device.
pub(super) const BLOCK_WEIGHTS: usize = 128;
/// The first run of a block is the low plane and the second is the high one. The last run lies before the scale.
pub(super) const BLOCK_PLANES: Planes = Planes { low: 16, high: 8, groups: 0, scales: 4 };
const BLOCK_BYTES: usize = BLOCK_PLANES.total();
const DIGITS_PER_BYTE: usize = 5;

/// The bytes in the first two runs of a block of `weights`.
#[inline(always)]
fn run_lengths(weights: usize) -> (usize, usize) {
    (weights / 8, weights / 16)
}

/// Extracts the digits of a block of either format. `runs` is the block without its scale.
#[inline(always)]
pub(super) fn unpack(runs: &[u8], digits: &mut [u8]) {
    let (first_bytes, second_bytes) = run_lengths(digits.len());
    let (first_run, rest) = runs.split_at(first_bytes);
    let (second_run, last_run) = rest.split_at(second_bytes);
    let (first_digits, rest) = digits.split_at_mut(DIGITS_PER_BYTE * first_bytes);
    let (second_digits, last_digits) = rest.split_at_mut(DIGITS_PER_BYTE * second_bytes);
    unpack_run(first_run, first_digits);
    unpack_run(second_run, second_digits);
    unpack_run(last_run, last_digits);
}

#[inline]
fn unpack_run(run: &[u8], digits: &mut [u8]) {
    for (place, digits) in digits.chunks_exact_mut(run.len()).enumerate() {
        for (digit, byte) in digits.iter_mut().zip(run) {
            let fraction = byte.wrapping_mul(3u8.pow(place as u32));
            // The leading digit is what tripling carries out of the byte.
            *digit = ((u16::from(fraction) * 3) >> 8) as u8;
        }
    }
}

/// Makes a block of PTQ1_0 from [`BLOCK_WEIGHTS`] digits.
pub(super) fn pack(digits: &[u8], scale: f16) -> [u8; BLOCK_BYTES] {
    let (first_bytes, second_bytes) = run_lengths(BLOCK_WEIGHTS);
    let (first_digits, rest) = digits.split_at(DIGITS_PER_BYTE * first_bytes);
    let (second_digits, last_digits) = rest.split_at(DIGITS_PER_BYTE * second_bytes);

    let mut block = [0; BLOCK_BYTES];
    let (runs, scale_bytes) = block.split_at_mut(BLOCK_BYTES - size_of::<f16>());
    let (first_run, rest) = runs.split_at_mut(first_bytes);
    let (second_run, last_run) = rest.split_at_mut(second_bytes);
    pack_run(first_digits, first_run);
    pack_run(second_digits, second_run);
    pack_run(last_digits, last_run);
    scale_bytes.copy_from_slice(&scale.to_le_bytes());
    block
}

#[inline(always)]
fn pack_run(digits: &[u8], run: &mut [u8]) {
    const VALUES_PER_BYTE: u32 = 3u32.pow(DIGITS_PER_BYTE as u32);
    let length = run.len();
    for (index, byte) in run.iter_mut().enumerate() {
        let mut value = 0;
        for place in 0..DIGITS_PER_BYTE {
            let digit = digits.get(place * length + index).copied().unwrap_or(0);
            value = 3 * value + u32::from(digit);
        }
        // Rounding down would leave the fraction just short of its last digit.
        *byte = (256 * value).div_ceil(VALUES_PER_BYTE) as u8;
    }
}
