// What mat-vec and GEMM do with their sums: bias, SwiGLU, residual, and each part's own output.

#import "parts/inputs" as inputs
#include "parts/functions"
#include "parts/output"
#if has_bias
@bind var<storage, read> bias: array<vec2<f32>>;
#endif
#if residual
{{ inputs.scalars("residual", residual) }}
#endif

// The bands of this shard, or of one expert.
const FIRST_BAND = {{ first_band }}u;
const BANDS = {{ bands }}u;

// `activation` is 0, or counts from 1 among those of this kernel.
struct Part { first_band: u32, activation: u32, into: Destination }

fn part_of(band: u32) -> Part {
    var part: Part;
#for part in parts
    if band >= {{ part.first_band }}u {
        part = Part({{ part.first_band }}u, {{ part.activation }}u, Destination({{ part.kind }}, {{ part.offset }}u, {{ part.stride }}u));
    }
#endfor
    return part;
}

fn activated(activation: u32, gate: vec2<f32>) -> vec2<f32> {
#for name in activations
    if activation == {{ loop.index }}u {
        return vec2(apply_{{ name }}(gate.x), apply_{{ name }}(gate.y));
    }
#endfor
    return gate;
}

// A band's rows go in eight fours, each a pair from both of its tiles. In a paired part those are gate and up.
fn row_of(four: u32, index: u32) -> u32 {
    return 2u * four + index % 2u + index / 2u * 16u;
}

// Where a band's outputs start in their part.
fn first_output(part: Part, band: u32) -> u32 {
    return (band - part.first_band) * select(32u, 16u, part.activation != 0u);
}

fn store_result(into: Destination, row: u32, index: u32, pair: vec2<f32>) {
#if residual
    let at = row * into.stride + index;
    store_pair(into, row, index, vec2(residual_at(at), residual_at(at + 1u)) + pair);
#else
    store_pair(into, row, index, pair);
#endif
}

// `band` counts within the shard.
fn finish(band: u32, four: u32, row: u32, sums: vec4<f32>) {
    let own = FIRST_BAND + band;
    var results = sums;
#if has_bias
    results += vec4(bias[16u * own + four], bias[16u * own + 8u + four]);
#endif
    let part = part_of(own);
    let index = first_output(part, own) + 2u * four;
    if part.activation != 0u {
        store_result(part.into, row, index, activated(part.activation, results.xy) * results.zw);
    } else {
        store_result(part.into, row, index, results.xy);
        store_result(part.into, row, index + 16u, results.zw);
    }
}
