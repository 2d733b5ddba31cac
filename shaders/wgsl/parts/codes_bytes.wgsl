// Codes that are signed bytes already.

struct Codes { first: vec4<u32>, second: vec4<u32> }

fn load_codes(low_start: u32, high_start: u32, index: u32) -> Codes {
    return Codes(weights[low_start / 16u + 2u * index], weights[low_start / 16u + 2u * index + 1u]);
}

// A piece's codes, a signed byte each.
fn codes_of(chunk: Chunk, piece: u32) -> vec4<u32> {
    return select(chunk.codes.first, chunk.codes.second, piece == 1u);
}

// The codes of one quad of a piece, as floats.
fn floats_of(chunk: Chunk, piece: u32, quad: u32) -> vec4<f32> {
    return vec4<f32>(signed_bytes(codes_of(chunk, piece)[quad]));
}
