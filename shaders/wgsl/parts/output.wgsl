// Writes float activations. A kernel with one output sets `output` to it, and gets `OUTPUT`.

#include "parts/halves"
@bind var<storage, read_write> output: array<u32>;

// The kinds of value, each of which is also the number of 16-bit words that a row has for an element.
const F16 = 1u;
const F32 = 2u;
// A row of f16 and then one of f32. The second is touched only where the first has an infinity or a NaN.
const ESCAPING_F16 = 3u;

// A value that starts at word `offset` of `output`.
struct Destination { kind: u32, offset: u32, stride: u32 }

fn row_start(into: Destination, row: u32) -> u32 {
    return into.offset + row * (into.kind * into.stride / 2u);
}

// `index` is even.
fn store_pair(into: Destination, row: u32, index: u32, pair: vec2<f32>) {
    var floats = row_start(into, row) + index;
    if into.kind != F32 {
        output[row_start(into, row) + index / 2u] = to_halves(pair);
        floats += into.stride / 2u;
    }
    if into.kind == F32 || (into.kind == ESCAPING_F16 && any(is_too_large(pair))) {
        output[floats] = bitcast<u32>(pair.x);
        output[floats + 1u] = bitcast<u32>(pair.y);
    }
}
#if output

const OUTPUT = Destination({{ output.kind }}, 0u, {{ output.stride }}u);
#endif
