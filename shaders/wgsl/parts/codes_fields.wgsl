// Codes of 1 to 6 bits, in a low plane and perhaps a high one.

const LOW_BITS = {{ weights.low_bits }}u;
const HIGH_BITS = {{ weights.high_bits }}u;
const EACH_BYTE = 0x01010101u;

// A unit has a word for each bit of a plane. They are repeated to make four.
struct Codes { low: vec4<u32>, high: vec4<u32> }

fn load_plane(row_start: u32, index: u32, bits: u32) -> vec4<u32> {
    if bits == 4u {
        return weights[row_start / 16u + index];
    }
    let first = row_start / 4u + index * bits;
    return vec2(weight_words[first], weight_words[first + bits - 1u]).xyxy;
}

fn load_codes(low_start: u32, high_start: u32, index: u32) -> Codes {
    var codes = Codes(load_plane(low_start, index, LOW_BITS), vec4(0u));
    if HIGH_BITS > 0u {
        codes.high = load_plane(high_start, index, HIGH_BITS);
    }
    return codes;
}

fn fields_of(words: vec4<u32>, bits: u32, piece: u32) -> vec4<u32> {
    let shifts = (vec4(0u, 1u, 2u, 3u) & vec4(0u - bits)) + 4u * piece;
    return (words >> shifts) & vec4(((1u << bits) - 1u) * EACH_BYTE);
}

// A piece's codes, a signed byte each.
fn codes_of(chunk: Chunk, piece: u32) -> vec4<u32> {
    let high = fields_of(chunk.codes.high, HIGH_BITS, piece);
    let codes = fields_of(chunk.codes.low, LOW_BITS, piece) | (high << vec4(LOW_BITS));
#if weights.codes == "Lookup"
    return vec4(look_up(codes.x), look_up(codes.y), look_up(codes.z), look_up(codes.w));
#elif weights.codes == "Fp4"
    return fp4_codes(chunk.codes.low, piece);
#elif weights.codes == "Sign"
    return 2u * codes;
#else
    return codes;
#endif
}

#if weights.codes == "Lookup"
// The table stays in registers, four levels to a word.
const LEVELS = vec4<u32>({{ weights.lookup | join(", ") }});

fn look_up(word: u32) -> u32 {
    let codes = unsigned_bytes(word);
    let odd = (codes & vec4(4u)) != vec4(0u);
    let words = select(select(LEVELS.xxxx, LEVELS.yyyy, odd), select(LEVELS.zzzz, LEVELS.wwww, odd), codes >= vec4(8u));
    let bytes = ((words >> (codes % 4u * 8u)) & vec4(255u)) << vec4(0u, 8u, 16u, 24u);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

#elif weights.codes == "Fp4"
// Each level plus 15. The magnitudes 0, 1, 2, 3, 4, 6, 8 and 12 fit in nibbles, so they are computed for both pieces at
// once, in fewer instructions than a table takes.
fn fp4_codes(words: vec4<u32>, piece: u32) -> vec4<u32> {
    const ONES = vec4(0x11111111u);
    let past_four = words & (((words >> vec4(2u)) & ONES) * 3u);
    let is_last = past_four & (past_four >> vec4(1u)) & ONES;
    let magnitudes = (words & (7u * ONES)) + past_four + 2u * is_last;
    // Flipping a nibble takes it from 15. The magnitudes that are not flipped get 15 added.
    let flips = ((words >> vec4(3u)) & ONES) * 15u;
    return fields_of(magnitudes ^ flips, 4u, piece) + fields_of(~flips, 4u, piece);
}

#endif
// The codes of one quad of a piece, as floats.
fn floats_of(chunk: Chunk, piece: u32, quad: u32) -> vec4<f32> {
    return vec4<f32>({{ "signed" if weights.codes == "Lookup" else "unsigned" }}_bytes(codes_of(chunk, piece)[quad]));
}
