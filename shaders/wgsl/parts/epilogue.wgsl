// What mat-vec and GEMM do with their sums: scale, bias, SwiGLU, residual, and each part's own output.

#import "parts/inputs" as inputs
#include "parts/functions"
#include "parts/output"
#if has_affine
// For each band of the stack, the scales of its rows and then their biases.
@bind var<storage, read> affine: array<vec2<f32>>;
#endif
#if residual
{{ inputs.scalars("residual", residual) }}
#endif

// The bands of this shard, or of one expert.
const FIRST_BAND = {{ first_band }}u;
const BANDS = {{ bands }}u;

// `gate` is 0, or counts from 1 among those of this kernel.
struct Part { first_band: u32, gate: u32, into: Destination }

fn part_of(band: u32) -> Part {
    var part: Part;
#for part in parts
    if band >= {{ part.first_band }}u {
        part = Part({{ part.first_band }}u, {{ part.gate }}u, Destination({{ part.kind }}, {{ part.offset }}u, {{ part.stride }}u));
    }
#endfor
    return part;
}

fn gated(kind: u32, gate: vec2<f32>, up: vec2<f32>) -> vec2<f32> {
#for gate in gates
    if kind == {{ loop.index }}u {
#if gate.function
        return vec2(apply_{{ gate.function }}(gate.x), apply_{{ gate.function }}(gate.y)) * up;
#elif gate.limit
        return vec2(clamped_swiglu(gate.x, up.x, {{ gate.slope }}, {{ gate.limit }}), clamped_swiglu(gate.y, up.y, {{ gate.slope }}, {{ gate.limit }}));
#else
        return gate * up;
#endif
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
    return (band - part.first_band) * select(32u, 16u, part.gate != 0u);
}

fn store_result(into: Destination, row: u32, index: u32, pair: vec2<f32>) {
#if residual
    let at = row * into.stride + index;
    store_pair(into, row, index, vec2(residual_at(at), residual_at(at + 1u)) + pair);
#else
    store_pair(into, row, index, pair);
#endif
}

// `band` counts within the shard or the expert, and `stored_band` among all the bands of the shard.
fn finish(band: u32, stored_band: u32, four: u32, row: u32, sums: vec4<f32>) {
    let own = FIRST_BAND + band;
    var results = sums;
#if has_affine
    let at = 32u * (FIRST_BAND + {{ experts.first if experts else 0 }}u * BANDS + stored_band) + four;
    results = fma(results, vec4(affine[at], affine[at + 8u]), vec4(affine[at + 16u], affine[at + 24u]));
#endif
    let part = part_of(own);
    let index = first_output(part, own) + 2u * four;
    if part.gate != 0u {
        store_result(part.into, row, index, gated(part.gate, results.xy, results.zw));
    } else {
        store_result(part.into, row, index, results.xy);
        store_result(part.into, row, index + 16u, results.zw);
    }
}
