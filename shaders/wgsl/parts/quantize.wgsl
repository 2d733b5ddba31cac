// Rounds activations to int8. Eight neighbouring threads have a unit, a quad each, and all threads take part.
// The kernel defines `scratch`, in which `place` is the thread's own quad.

#set int8 = output
#include "parts/int8"
@bind var<storage, read_write> output: array<u32>;

fn combined(a: i32, b: i32, takes_max: bool) -> i32 {
    return select(a + b, max(a, b), takes_max);
}

// The maximum or the sum over the unit's eight threads.
fn over_unit(own: i32, place: u32, takes_max: bool) -> i32 {
    var result = own;
#if features.subgroup_lanes >= 8
    for (var level = 0u; level < 3u; level++) {
        result = combined(result, subgroupShuffleXor(result, 1u << level), takes_max);
    }
#else
    // Halves of 16 bits are exact as floats.
    scratch[place] = vec4(f32(own >> 16u), f32(own & 0xffff), 0.0, 0.0);
    workgroupBarrier();
    for (var mask = 1u; mask < 8u; mask++) {
        let other = scratch[place ^ mask];
        result = combined(result, (i32(other.x) << 16u) | i32(other.y), takes_max);
    }
    workgroupBarrier();
#endif
    return result;
}

// Stores `x` as quad `index` of `row`, if `is_stored`.
fn store_quad(x: vec4<f32>, place: u32, row: u32, index: u32, is_stored: bool) {
    // As integers, so that a NaN is the largest and shows in the scale.
    let sizes = bitcast<vec4<i32>>(x) & vec4(0x7fffffff);
    let largest = bitcast<f32>(over_unit(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)), place, true));
    let codes = vec4<i32>(round(x * select(0.0, 127.0 / largest, largest > 1e-30)));
    let sum = codes.x + codes.y + codes.z + codes.w;
    let sums = over_unit((sum << 16u) + select(0, sum, index % 8u < 4u), place, false) + SUM_BIAS;
    if is_stored {
        let bytes = (bitcast<vec4<u32>>(codes) & vec4(255u)) << vec4(0u, 8u, 16u, 24u);
        output[4u * piece_address(row, index / 4u) + index % 4u] = bytes.x | bytes.y | bytes.z | bytes.w;
        if index % 8u < 2u {
            let word = select(bitcast<u32>(largest / 127.0), bitcast<u32>(sums), index % 8u == 1u);
            output[2u * unit_address(row, index / 8u) + index % 8u] = word;
        }
    }
}
