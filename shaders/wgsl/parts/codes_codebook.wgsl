// Indices into a codebook, with signs and extras as `weights/codebook/mod.rs` describes them.
//
// The codebook has up to 8 kB, which stay in the first cache. Copying it into workgroup memory would take a mat-vec
// about as many loads as its look-ups do.

#set coding = weights.coding
const ENTRIES_PER_UNIT = {{ coding.unit.low }}u;
const UNIT_HIGH_BYTES = {{ coding.unit.high }}u;
const UNIT_GROUP_BITS = {{ 8 * coding.unit.groups }}u;
const INDEX_HIGH_BITS = {{ coding.high_bits }}u;
const SCALE_BITS = {{ coding.scale_bits }}u;
const SCALES_AT = {{ coding.scales_at }}u;
const SIGNS_AT = {{ coding.signs_at }}u;
const QUADS_PER_SIGN = {{ coding.quads_per_sign }}u;
const STEP = {{ coding.step }};
const EACH_BYTE = 0x01010101u;

// An entry is a byte for each magnitude, or a nibble for each ternary digit.
#set is_pair = weights.codes == "Magnitudes" and coding.unit.low == 4
@bind var<storage, read> codebook: array<{{ "vec2<u32>" if is_pair else "u32" }}, {{ coding.entries }}>;

// The low bytes of the indices, which are repeated if there are only four.
struct Codes { low: vec2<u32>, high: Bytes }

fn load_codes(low_start: u32, high_start: u32, index: u32) -> Codes {
    const WORDS = ENTRIES_PER_UNIT / 4u;
    let first = low_start / 4u + index * WORDS;
    var codes = Codes(vec2(weight_words[first], weight_words[first + WORDS - 1u]), Bytes());
    if UNIT_HIGH_BYTES > 0u {
        codes.high = load_bytes(high_start + index * UNIT_HIGH_BYTES, UNIT_HIGH_BYTES);
    }
    return codes;
}

// Each byte of `signs` has those for that place in the quads. Bits past the extras are arbitrary.
struct Rest { extras: u32, signs: u32 }

fn rest_of(chunk: Chunk) -> Rest {
    let high = bits_of(chunk.codes.high);
    let first_extras = bits_of(chunk.groups) & ((1u << UNIT_GROUP_BITS) - 1u);
#if coding.signs == "Each"
    return Rest(first_extras, high);
#elif coding.signs == "Even"
    // An octet is two bits of every byte. Its parity ends in the place of its eighth sign.
    var flipped = high ^ (high << 16u);
    flipped ^= flipped << 8u;
    flipped = (flipped ^ (flipped << 1u)) & 0xaa000000u;
    let pairs = ((flipped >> 25u) | (flipped >> 26u)) & 0x33u;
    return Rest(first_extras | ((pairs | (pairs >> 2u)) << UNIT_GROUP_BITS), high ^ flipped);
#else
    let extras = first_extras | (high << UNIT_GROUP_BITS);
    return Rest(extras, ((extras >> SIGNS_AT) & 15u) * EACH_BYTE);
#endif
}

// The index of an entry of the piece.
fn index_of(chunk: Chunk, piece: u32, own: u32) -> u32 {
    let entry = piece * ENTRIES_PER_UNIT / 2u + own;
    let low = (select(chunk.codes.low.x, chunk.codes.low.y, piece == 1u) >> (entry % 4u * 8u)) & 255u;
    let high = (rest_of(chunk).extras >> (entry * INDEX_HIGH_BITS)) & ((1u << INDEX_HIGH_BITS) - 1u);
    return low | (high << 8u);
}

// A piece's codes, a signed byte each.
fn codes_of(chunk: Chunk, piece: u32) -> vec4<u32> {
    let first = codebook[index_of(chunk, piece, 0u)];
    let second = codebook[index_of(chunk, piece, 1u)];
    let quads = vec4(0u, 1u, 2u, 3u) + 4u * piece;
    let signs = (vec4(rest_of(chunk).signs) >> (quads / QUADS_PER_SIGN)) & vec4(EACH_BYTE);
#if weights.codes == "Ternary"
    let eights = vec4(first << 3u, first >> 1u, second << 3u, second >> 1u) & vec4(0x18u * EACH_BYTE);
    return eights + 2u * (signs ^ vec4(EACH_BYTE));
#else
#if is_pair
    let magnitudes = vec4(first, second);
#else
    let magnitudes = vec4(first, second, codebook[index_of(chunk, piece, 2u)], codebook[index_of(chunk, piece, 3u)]);
#endif
    // No magnitude is zero, so negating one carries nothing into the next byte.
    return (magnitudes ^ (255u * signs)) + signs;
#endif
}

// The codes of one quad of a piece, as floats.
fn floats_of(chunk: Chunk, piece: u32, quad: u32) -> vec4<f32> {
    return vec4<f32>({{ "unsigned" if weights.codes == "Ternary" else "signed" }}_bytes(codes_of(chunk, piece)[quad]));
}

fn odd_scale_of(chunk: Chunk, piece: u32) -> f32 {
    let at = SCALES_AT + select(0u, piece * SCALE_BITS, GROUP == 16u);
    return fma(f32((rest_of(chunk).extras >> at) & ((1u << SCALE_BITS) - 1u)), 2.0 * STEP, STEP);
}
