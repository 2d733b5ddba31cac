// Base-3 codes. A byte is a fraction of 256, whose first five digits are its codes.
//
// The 16 low bytes of a block give its first five pieces, a digit each. The 8 high bytes give the next 40 weights, and
// the two bytes before the scale give the last 8.

struct Codes { low: vec4<u32>, high: vec2<u32> }

fn load_codes(low_start: u32, high_start: u32, index: u32) -> Codes {
    let high = high_start / 4u + 2u * index;
    return Codes(weights[low_start / 16u + index], vec2(weight_words[high], weight_words[high + 1u]));
}

// The word that holds each quad of a piece.
fn words_of(chunk: Chunk, piece: u32) -> vec4<u32> {
    // Beside their own triples, the last two bytes make a word that gives two quads.
    let last = chunk.scales.word;
    let tail = (last & 0xffffu) | (((last * 3u) & 0xffu) << 16u) | (((last & 0xff00u) * 3u) << 16u);
    let rest = vec4(chunk.codes.high, select(chunk.codes.high, vec2(tail), piece == 7u));
    return select(rest, chunk.codes.low, piece < 5u);
}

// For each quad of a piece, the power of 3 that brings its digits to the front.
fn powers_of(piece: u32) -> vec4<u32> {
    const EARLY = vec4(0x1b090301u);
    const LATE = vec4(0x51090151u, 0x51090151u, 0x011b0351u, 0x091b0351u);
    return (select(LATE, EARLY, piece < 4u) >> vec4(piece % 4u * 8u)) & vec4(255u);
}

// A piece's codes, a byte each.
fn codes_of(chunk: Chunk, piece: u32) -> vec4<u32> {
    const EVEN = vec4(0x00ff00ffu);
    // Two bytes at a time, in 16-bit lanes: bring the digit to the front of the fraction, then carry it out.
    let words = words_of(chunk, piece);
    let even = (((words & EVEN) * powers_of(piece)) & EVEN) * 3u;
    let odd = ((((words >> vec4(8u)) & EVEN) * powers_of(piece)) & EVEN) * 3u;
    return ((even >> vec4(8u)) & EVEN) | (odd & ~EVEN);
}

// The codes of one quad of a piece. Floats are exact here, and faster where integer products are slow.
fn floats_of(chunk: Chunk, piece: u32, quad: u32) -> vec4<f32> {
    let shifted = vec4<f32>(unsigned_bytes(words_of(chunk, piece)[quad])) * (f32(powers_of(piece)[quad]) / 256.0);
    return floor(3.0 * fract(shifted));
}
