//! The Walsh-Hadamard transform.

use std::hint::black_box;

use super::{
    pack::{self, PACKS_PER_VECTOR, Vector},
    simd::LANES,
};

/// Transforms each `block` values, without normalising. Each level replaces the pairs that lie a stride apart by their
/// sum and their difference, and the stride doubles from level to level.
#[inline(always)]
pub(super) fn hadamard(values: &mut [f32], block: usize) {
    // A block is at least a unit, so it has all the levels within a vector. Constant strides make those into shuffles.
    for vector in pack::vectors_mut(values) {
        // Unless it is hidden, LLVM vectorises across the vectors, with a gather and a scatter for each lane.
        let vector = black_box(vector);
        *vector = butterflies::<8>(butterflies::<4>(butterflies::<2>(butterflies::<1>(*vector))));
    }
    for level in LANES.ilog2()..block.ilog2() {
        let stride = 1 << level;
        // A chunk is two strides long, and each vector of its first half pairs with one of its second.
        for chunk in pack::vectors_mut(values).chunks_exact_mut(stride / (LANES / 2)) {
            let (lows, highs) = chunk.split_at_mut(stride / LANES);
            for (low, high) in lows.iter_mut().zip(highs) {
                let low = black_box(low);
                let mut sums = *low;
                let mut differences = *low;
                for index in 0..PACKS_PER_VECTOR {
                    sums[index] += high[index];
                    differences[index] = low[index] - high[index];
                }
                *low = sums;
                *high = differences;
            }
        }
    }
}

/// One level of the transform within a vector. The lower lane of a pair gets the sum, and the upper the difference.
#[inline(always)]
fn butterflies<const STRIDE: usize>(vector: Vector) -> Vector {
    let mut own_signs = [0f32; LANES];
    for lane in 0..LANES {
        own_signs[lane] = if lane & STRIDE == 0 { 1.0 } else { -1.0 };
    }
    let own_signs: Vector = bytemuck::cast(own_signs);
    let mut result = pack::swap_lanes::<STRIDE>(vector);
    for index in 0..PACKS_PER_VECTOR {
        result[index] += vector[index] * own_signs[index];
    }
    result
}
