// Indices into a codebook, decoded as in `parts/codes_codebook.wgsl`.

// `SIGNS`
#define SIGNS_EACH 1
#define SIGNS_EVEN 2
#define SIGNS_OCTET 3
#define SIGNS_UNIT 4

#define EACH_BYTE 0x01010101u

// Each byte of `signs` has those for that place in the quads. Bits past the extras are arbitrary.
struct Rest {
    uint extras, signs;
};

FUNCTION Rest rest_of(THREAD const Chunk& chunk) {
    const uint high = chunk.high[0];
    if (SIGNS == SIGNS_EACH) return {chunk.groups, high};
    if (SIGNS == SIGNS_EVEN) {
        // An octet is two bits of every byte. Its parity ends in the place of its eighth sign.
        uint flipped = high ^ high << 16;
        flipped ^= flipped << 8;
        flipped = (flipped ^ flipped << 1) & 0xaa000000u;
        const uint pairs = (flipped >> 25 | flipped >> 26) & 0x33;
        return {chunk.groups | (pairs | pairs >> 2) << (8 * UNIT_GROUP_BYTES), high ^ flipped};
    }
    const uint extras = chunk.groups | high << (8 * UNIT_GROUP_BYTES);
    return {extras, (extras >> SIGNS_AT) * EACH_BYTE};
}

FUNCTION uint index_of(THREAD const Chunk& chunk, uint entry) {
    const uint low = (entry < 4 ? chunk.low[0] : chunk.low[1]) >> (entry % 4 * 8) & 255;
    const uint high = rest_of(chunk).extras >> (entry * INDEX_HIGH_BITS) & ((1u << INDEX_HIGH_BITS) - 1);
    return low | high << 8;
}

// Four codes of a piece, a signed byte each. The two quads of an octet share one load.
FUNCTION uint codes_of(THREAD const Chunk& chunk, uint piece, uint quad) {
    const uint index = index_of(chunk, LOW_BITS == 1 ? 2 * piece + quad / 2 : 4 * piece + quad);
    const uint signs = rest_of(chunk).signs >> ((4 * piece + quad) / QUADS_PER_SIGN) & EACH_BYTE;
#if CODES == CODES_TERNARY
    const uint digits = chunk.codebook[index];
    const uint eights = (quad % 2 == 0 ? digits << 3 : digits >> 1) & 0x18 * EACH_BYTE;
    return eights + 2 * (signs ^ EACH_BYTE);
#else
#if LOW_BITS == 1
    const Pair octet = ((DEVICE const Pair*)chunk.codebook)[index];
    const uint magnitudes = octet[quad % 2];
#else
    const uint magnitudes = chunk.codebook[index];
#endif
    // No magnitude is zero, so negating one carries nothing into the next byte.
    return (magnitudes ^ 255 * signs) + signs;
#endif
}

// The same less `ZERO`, as floats.
FUNCTION Quad levels_of(THREAD const Chunk& chunk, uint piece, uint quad) {
    const uint codes = codes_of(chunk, piece, quad);
    return CODES == CODES_TERNARY ? floats_of_bytes(codes, ZERO) : floats_of_bytes(codes ^ 0x80808080u, 128);
}

FUNCTION float odd_scale_of(THREAD const Chunk& chunk, uint piece) {
    const uint at = SCALES_AT + (GROUP == 16 ? piece * SCALE_BITS : 0);
    const uint number = rest_of(chunk).extras >> at & ((1u << SCALE_BITS) - 1);
    return fused(floats_of_bytes(number, 0)[0], 2 * STEP, STEP);
}
