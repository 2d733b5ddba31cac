// The decoder of quantised weights, for bands as `weights/layout.rs` describes them.
//
// A chunk is what one lane loads of one row: a unit, or a base-3 block. It stays as it was loaded until it is used, so
// that the loads of several are in flight together. A piece is 16 of its weights, each (code − ZERO) × scale − offset.

const CHUNK = {{ weights.chunk }}u;
const CHUNKS = {{ weights.stride }}u / CHUNK;
// The weights that share an f16 scale, and those that share every scale.
const BLOCK = {{ weights.block }}u;
const GROUP = {{ weights.group }}u;
#if weights.codes == "Fp4"
// The hand-written kernels look these levels up with their signs. Here they are computed, and stay unsigned.
const ZERO = 15;
#else
const ZERO = {{ weights.zero }};
#endif
const HAS_OFFSET = {{ weights.has_offset | lower }};

// The bytes of a row in each plane, and where the planes start in a band.
const LOW_BYTES = {{ weights.row.low }}u;
const HIGH_BYTES = {{ weights.row.high }}u;
const GROUP_BYTES = {{ weights.row.groups }}u;
const SCALE_BYTES = {{ weights.row.scales }}u;
const HIGH_START = 32u * LOW_BYTES;
const GROUP_START = HIGH_START + 32u * HIGH_BYTES;
const SCALE_START = GROUP_START + 32u * GROUP_BYTES;
const BAND_BYTES = SCALE_START + 32u * SCALE_BYTES;

// One buffer, bound twice.
@bind var<storage, read> weights: array<vec4<u32>>;
@bind var<storage, read> weight_words: array<u32>;

// The word that holds a few bytes, and the bit at which they start.
struct Bytes { word: u32, shift: u32 }
struct Chunk { codes: Codes, groups: Bytes, scales: Bytes }

#include "parts/codes_" ~ weights.packing
#include "parts/scales"

fn load_bytes(address: u32, count: u32) -> Bytes {
    return Bytes(weight_words[address / 4u], select(address % 4u * 8u, 0u, count == 4u));
}

fn bits_of(bytes: Bytes) -> u32 {
    return bytes.word >> bytes.shift;
}

fn load_chunk(band: u32, row: u32, index: u32) -> Chunk {
    const CHUNK_GROUP_BYTES = GROUP_BYTES / CHUNKS;
    const BLOCK_SCALE_BYTES = SCALE_BYTES / (CHUNKS * CHUNK / BLOCK);
    let start = band * BAND_BYTES;
    var chunk: Chunk;
    chunk.codes = load_codes(start + row * LOW_BYTES, start + HIGH_START + row * HIGH_BYTES, index);
    if GROUP_BYTES > 0u {
        chunk.groups = load_bytes(start + GROUP_START + row * GROUP_BYTES + index * CHUNK_GROUP_BYTES, CHUNK_GROUP_BYTES);
    }
    if SCALE_BYTES > 0u {
        let block = index / (BLOCK / CHUNK);
        chunk.scales = load_bytes(start + SCALE_START + row * SCALE_BYTES + block * BLOCK_SCALE_BYTES, BLOCK_SCALE_BYTES);
    }
    return chunk;
}

fn signed_bytes(word: u32) -> vec4<i32> {
    return bitcast<vec4<i32>>(vec4(word) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u);
}

fn unsigned_bytes(word: u32) -> vec4<u32> {
    return (vec4(word) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u);
}

// A piece's weights, as four quads.
fn weights_of(chunk: Chunk, piece: u32) -> mat4x4<f32> {
    let scale = vec4(scale_of(chunk, piece));
    let shift = vec4(-fma(scale.x, f32(ZERO), offset_of(chunk, piece)));
    return mat4x4(
        fma(floats_of(chunk, piece, 0u), scale, shift),
        fma(floats_of(chunk, piece, 1u), scale, shift),
        fma(floats_of(chunk, piece, 2u), scale, shift),
        fma(floats_of(chunk, piece, 3u), scale, shift),
    );
}
