// The decoder of float weights, for bands as `weights/layout.rs` describes them.

const ROW_OCTETS = {{ weights.stride // 8 }}u;
// The weights in a `Chunk`.
const CHUNK = 16u;

#if weights.codes == "F32"
struct Octet { low: vec4<u32>, high: vec4<u32> }
#else
alias Octet = vec4<u32>;
#endif
struct Chunk { first: Octet, second: Octet }

@bind var<storage, read> weights: array<Octet>;

fn load_octet(band: u32, row: u32, index: u32) -> Octet {
    return weights[(32u * band + row) * ROW_OCTETS + index];
}

fn floats_of(octet: Octet) -> mat2x4<f32> {
#if weights.codes == "F32"
    return mat2x4(bitcast<vec4<f32>>(octet.low), bitcast<vec4<f32>>(octet.high));
#elif weights.codes == "F16"
    let low = vec4(unpack2x16float(octet.x), unpack2x16float(octet.y));
    return mat2x4(low, vec4(unpack2x16float(octet.z), unpack2x16float(octet.w)));
#else
    let even = bitcast<vec4<f32>>(octet << vec4(16u));
    let odd = bitcast<vec4<f32>>(octet & vec4(0xffff0000u));
    return mat2x4(vec4(even.x, odd.x, even.y, odd.y), vec4(even.z, odd.z, even.w, odd.w));
#endif
}

fn load_chunk(band: u32, row: u32, index: u32) -> Chunk {
    return Chunk(load_octet(band, row, 2u * index), load_octet(band, row, 2u * index + 1u));
}

// The chunk's 16 weights, as four quads.
fn weights_of(chunk: Chunk, piece: u32) -> mat4x4<f32> {
    let first = floats_of(chunk.first);
    let second = floats_of(chunk.second);
    return mat4x4(first[0], first[1], second[0], second[1]);
}
