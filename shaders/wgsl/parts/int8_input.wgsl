// Int8 activations as the input of quantised weights.

#set int8 = input
#include "parts/int8"
@bind var<storage, read_write> input: array<vec4<u32>>;

// WebGPU cannot bind one writable range under two types, so a unit's two words are loaded as half of four. They stay as
// they were loaded until they are used.
struct Unit { words: vec4<u32>, side: u32 }

fn input_codes(row: u32, piece: u32) -> vec4<u32> {
    return input[piece_address(row, piece)];
}

fn input_unit(row: u32, unit: u32) -> Unit {
    let at = unit_address(row, unit);
    return Unit(input[at / 2u], at % 2u);
}

fn scale_of_unit(unit: Unit) -> f32 {
    return bitcast<f32>(select(unit.words.x, unit.words.z, unit.side == 1u));
}

// The sum of the codes that meet one group of weights.
fn sum_of(unit: Unit, group: u32) -> i32 {
    let sums = bitcast<i32>(select(unit.words.y, unit.words.w, unit.side == 1u));
    let whole = sums >> 16u;
    let first = (sums & 0xffff) - SUM_BIAS;
    return select(select(first, whole - first, group == 1u), whole, GROUP == 32u);
}
