//! A pack of one float.

use super::Vector;
use crate::weights::UNIT;

pub type Pack = f32;

#[inline(always)]
pub fn splat(value: f32) -> Pack {
    value
}

#[inline(always)]
pub fn first(pack: Pack) -> f32 {
    pack
}

#[inline(always)]
pub fn if_less(left: Pack, right: Pack, then: Pack, otherwise: Pack) -> Pack {
    if left < right { then } else { otherwise }
}

/// Adds to the bits of a float as an integer, and shifts the sum left.
#[inline(always)]
pub fn add_to_bits_and_shift(pack: Pack, addend: u32, shift: u32) -> Pack {
    f32::from_bits(pack.to_bits().wrapping_add(addend) << shift)
}

/// Gives each lane the value of that whose index differs from its own in the bit `STRIDE`.
#[inline(always)]
pub fn swap_lanes<const STRIDE: usize>(vector: Vector) -> Vector {
    let mut swapped = vector;
    for lane in 0..vector.len() {
        swapped[lane] = vector[lane ^ STRIDE];
    }
    swapped
}

/// Magnitudes have the order of their bits, in which a NaN is the largest.
#[inline(always)]
pub fn largest_magnitude(unit: &[f32; UNIT]) -> f32 {
    let mut largest = 0;
    for value in unit {
        largest = largest.max(value.abs().to_bits());
    }
    f32::from_bits(largest)
}

/// Multiplies by `factor`, and rounds to the nearest integer, which must fit a byte.
#[inline(always)]
pub fn scale_to_bytes(unit: &[f32; UNIT], factor: f32) -> [i8; UNIT] {
    let mut bytes = [0; UNIT];
    for index in 0..UNIT {
        bytes[index] = (unit[index] * factor + super::ROUNDER).to_bits() as i8;
    }
    bytes
}
