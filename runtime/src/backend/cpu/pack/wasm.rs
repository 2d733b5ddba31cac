//! A pack of four floats in a register of simd128. `scalar.rs` says what each function does.

use std::{
    arch::wasm32::*,
    ops::{Add, AddAssign, Div, Mul, Neg, Sub},
};

use bytemuck::{Pod, Zeroable, cast, cast_ref};

use super::{ROUNDER, Vector, WIDTH};
use crate::weights::UNIT;

/// It is aligned as an f32 is, so that any slice of those can be read as packs.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, packed(4))]
pub struct Pack(v128);

// SAFETY: it is 16 bytes of plain data.
unsafe impl Pod for Pack {}

/// Defines an operator between two packs, and between a pack and a float on either side.
macro_rules! operator {
    ($trait:ident, $method:ident, $intrinsic:ident) => {
        impl $trait for Pack {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self($intrinsic(self.0, other.0))
            }
        }

        impl $trait<f32> for Pack {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(splat(other))
            }
        }

        impl $trait<Pack> for f32 {
            type Output = Pack;

            #[inline(always)]
            fn $method(self, other: Pack) -> Pack {
                splat(self).$method(other)
            }
        }
    };
}

operator!(Add, add, f32x4_add);
operator!(Sub, sub, f32x4_sub);
operator!(Mul, mul, f32x4_mul);
operator!(Div, div, f32x4_div);

impl AddAssign for Pack {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Neg for Pack {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(f32x4_neg(self.0))
    }
}

impl Pack {
    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(f32x4_abs(self.0))
    }

    /// A NaN stays, as with [`f32::clamp`].
    #[inline(always)]
    pub fn clamp(self, low: f32, high: f32) -> Self {
        // With relaxed SIMD, LLVM makes the faster pair into instructions that may drop a NaN. The npm package's build
        // turns them back.
        if cfg!(target_feature = "relaxed-simd") {
            return Self(f32x4_min(f32x4_max(self.0, f32x4_splat(low)), f32x4_splat(high)));
        }
        Self(f32x4_pmin(f32x4_pmax(self.0, f32x4_splat(low)), f32x4_splat(high)))
    }
}

#[inline(always)]
pub fn splat(value: f32) -> Pack {
    Pack(f32x4_splat(value))
}

#[inline(always)]
pub fn first(pack: Pack) -> f32 {
    f32x4_extract_lane::<0>(pack.0)
}

#[inline(always)]
pub fn if_less(left: Pack, right: Pack, then: Pack, otherwise: Pack) -> Pack {
    Pack(v128_bitselect(then.0, otherwise.0, f32x4_lt(left.0, right.0)))
}

#[inline(always)]
pub fn add_to_bits_and_shift(pack: Pack, addend: u32, shift: u32) -> Pack {
    Pack(u32x4_shl(u32x4_add(pack.0, u32x4_splat(addend)), shift))
}

#[inline(always)]
pub fn swap_lanes<const STRIDE: usize>(vector: Vector) -> Vector {
    let mut swapped = vector;
    for index in 0..vector.len() {
        let own = vector[index].0;
        swapped[index] = match STRIDE {
            1 => Pack(i32x4_shuffle::<1, 0, 3, 2>(own, own)),
            2 => Pack(i32x4_shuffle::<2, 3, 0, 1>(own, own)),
            _ => vector[index ^ (STRIDE / WIDTH)],
        };
    }
    swapped
}

#[inline(always)]
pub fn largest_magnitude(unit: &[f32; UNIT]) -> f32 {
    let mut largest = u32x4_splat(0);
    for pack in cast_ref::<_, [Pack; UNIT / WIDTH]>(unit) {
        largest = u32x4_max(largest, pack.abs().0);
    }
    let halved = u32x4_max(largest, i32x4_shuffle::<2, 3, 0, 1>(largest, largest));
    first(Pack(u32x4_max(halved, i32x4_shuffle::<1, 0, 3, 2>(halved, halved))))
}

#[inline(always)]
pub fn scale_to_bytes(unit: &[f32; UNIT], factor: f32) -> [i8; UNIT] {
    let packs: &[Pack; UNIT / WIDTH] = cast_ref(unit);
    let mut words = [i32x4_splat(0); UNIT / WIDTH];
    for index in 0..words.len() {
        words[index] = i32x4_sub((packs[index] * factor + ROUNDER).0, f32x4_splat(ROUNDER));
    }
    cast([
        i8x16_narrow_i16x8(i16x8_narrow_i32x4(words[0], words[1]), i16x8_narrow_i32x4(words[2], words[3])),
        i8x16_narrow_i16x8(i16x8_narrow_i32x4(words[4], words[5]), i16x8_narrow_i32x4(words[6], words[7])),
    ])
}
