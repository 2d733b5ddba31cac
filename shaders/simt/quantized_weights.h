// The decoder of quantised weights, for bands as `weights/layout.rs` describes them.
//
// A chunk is what one lane loads of one row: a unit, or a base-3 block. It stays as it was loaded until it is used, so
// that the loads of several are in flight together. A piece is 16 of its weights, each (code − ZERO) × scale − offset.

#define CHUNK (CODES == CODES_BASE3 ? 128 : 32)

struct Chunk {
    Words low, high;
    uint groups, scales;
    DEVICE const uint* codebook;
};

// A unit has a word for each bit of a plane. Fewer than four are repeated.
FUNCTION Words load_plane(DEVICE const Words* weights, uint row_start, uint index, uint bits) {
    if (bits == 4) return weights[row_start / 16 + index];
    Words words;
    if (bits == 2) {
        const Pair pair = ((DEVICE const Pair*)weights)[row_start / 8 + index];
        UNROLL for (uint i = 0; i < 4; i++) words[i] = pair[i % 2];
    } else {
        const uint word = ((DEVICE const uint*)weights)[row_start / 4 + index];
        UNROLL for (uint i = 0; i < 4; i++) words[i] = word;
    }
    return words;
}

// Number `index` of a row's numbers of 1, 2 or 4 bytes.
FUNCTION uint load_number(DEVICE const Words* bands, uint row_start, uint index, uint bytes) {
    if (bytes == 1) return ((DEVICE const uchar*)bands)[row_start + index];
    if (bytes == 2) return ((DEVICE const ushort*)bands)[row_start / 2 + index];
    return bytes == 4 ? ((DEVICE const uint*)bands)[row_start / 4 + index] : 0;
}

FUNCTION Chunk load_chunk(Weights weights, CONSTANT Planes& planes, uint band, uint row, uint index) {
    const uint low = band * 32 * (planes.low + planes.high + planes.groups + planes.scales);
    const uint high = low + 32 * planes.low;
    const uint groups = high + 32 * planes.high;
    const uint scales = groups + 32 * planes.groups;
    Chunk chunk = {};
    if (CODES == CODES_BYTE) {
        chunk.low = load_plane(weights.bands, low + row * planes.low, 2 * index, 4);
        chunk.high = load_plane(weights.bands, low + row * planes.low, 2 * index + 1, 4);
    } else {
        const uint high_bits = CODES == CODES_BASE3 ? 2 : HIGH_BITS;
        chunk.low = load_plane(weights.bands, low + row * planes.low, index, CODES == CODES_BASE3 ? 4 : LOW_BITS);
        if (high_bits > 0) chunk.high = load_plane(weights.bands, high + row * planes.high, index, high_bits);
    }
#if HAS_CODEBOOK
    chunk.high[0] = load_number(weights.bands, high + row * planes.high, index, UNIT_HIGH_BYTES);
    chunk.codebook = weights.codebook;
#endif
    chunk.groups = load_number(weights.bands, groups + row * planes.groups, index, UNIT_GROUP_BYTES);
    chunk.scales = load_number(weights.bands, scales + row * planes.scales, index / (BLOCK / CHUNK), BLOCK_SCALE_BYTES);
    return chunk;
}

#if HAS_CODEBOOK
#include "codebook.h"
#endif

// The byte or the two that scale the piece's group.
FUNCTION uint group_of(THREAD const Chunk& chunk, uint piece) {
    return GROUP == 16 ? chunk.groups >> (8 * piece) : chunk.groups;
}

// Two to the power of a signed byte. The two smallest are subnormal.
FUNCTION float power_of_two(uint exponent) {
    const uint biased = exponent ^ 128;
    return from_bits(biased < 2 ? 0x200000u << biased : (biased - 1) << 23);
}

FUNCTION float scale_of(THREAD const Chunk& chunk, uint piece) {
    const float scale = from_half(CODES == CODES_BASE3 ? chunk.scales >> 16 : chunk.scales);
    const uint group = group_of(chunk, piece);
#if HAS_CODEBOOK
    if (GROUPS == GROUPS_ODD) return scale * odd_scale_of(chunk, piece);
#endif
    if (GROUPS == GROUPS_NONE) return scale;
    if (GROUPS == GROUPS_POWER32) return power_of_two(group);
    if (GROUPS == GROUPS_MINIFLOAT16) return from_half((group & 255) << 7);
    if (GROUPS == GROUPS_NIBBLES16) return scale * floats_of_bytes(group & 15, 0)[0];
    if (GROUPS == GROUPS_PAIRS32) return scale * floats_of_bytes(group, 0)[0];
    return scale * floats_of_bytes(group ^ 128, 128)[0];
}

FUNCTION float offset_of(THREAD const Chunk& chunk, uint piece) {
    const float offset = HAS_OFFSET ? from_half(chunk.scales >> 16) : 0.0f;
    const uint group = group_of(chunk, piece);
    if (GROUPS == GROUPS_NIBBLES16) return offset * floats_of_bytes(group >> 4 & 15, 0)[0];
    if (GROUPS == GROUPS_PAIRS32) return offset * floats_of_bytes(group, 0)[1];
    return offset;
}

#if CODES == CODES_BASE3
#include "base3.h"
#elif !HAS_CODEBOOK

FUNCTION uint field_of(uint word, uint bits, uint piece, uint quad) {
    return word >> (4 * piece + quad / bits * bits) & ((1u << bits) - 1) * 0x01010101u;
}

// Four codes of a piece, a signed byte each.
FUNCTION uint codes_of(THREAD const Chunk& chunk, uint piece, uint quad) {
#if CODES == CODES_BYTE
    return piece == 0 ? chunk.low[quad] : chunk.high[quad];
#elif CODES == CODES_LOOKUP || CODES == CODES_FP4
    const Words table = {LOOKUP_TABLE};
    return look_up(table, chunk.low[quad], piece == 1);
#else
    uint codes = field_of(chunk.low[quad], LOW_BITS, piece, quad);
#if HIGH_BITS
    codes |= field_of(chunk.high[quad], HIGH_BITS, piece, quad) << LOW_BITS;
#endif
    return CODES == CODES_SIGN ? 2 * codes : codes;
#endif
}

// With its sign and its other three bits in the right places, a four-bit float is an f16 that is 2¹⁵ times below its level.
FUNCTION Quad fp4_levels(uint codes) {
    const uint tops = (codes & 0x07070707u) << 1 | (codes & 0x08080808u) << 4;
    const uint even = tops << 8 & 0xff00ff00u;
    const uint odd = tops & 0xff00ff00u;
    Quad levels;
    UNROLL for (uint i = 0; i < 4; i++) levels[i] = from_half((i % 2 == 0 ? even : odd) >> (i / 2 * 16)) * 32768.0f;
    return levels;
}

// Four codes of a piece less `ZERO`, as floats.
FUNCTION Quad levels_of(THREAD const Chunk& chunk, uint piece, uint quad) {
    if (CODES == CODES_FP4) return fp4_levels(field_of(chunk.low[quad], LOW_BITS, piece, quad));
    const uint codes = codes_of(chunk, piece, quad);
    if (CODES == CODES_BYTE || CODES == CODES_LOOKUP) return floats_of_bytes(codes ^ 0x80808080u, 128);
    return floats_of_bytes(codes, ZERO);
}

#endif

// Eight of a piece's weights, as f16.
FUNCTION Words halves_of(THREAD const Chunk& chunk, uint piece, uint octet) {
    const float scale = scale_of(chunk, piece);
    const float shift = -offset_of(chunk, piece);
    Words halves;
    UNROLL for (uint pair = 0; pair < 4; pair++) {
        const Quad levels = levels_of(chunk, piece, 2 * octet + pair / 2);
        halves[pair] = to_halves(fused(levels[pair % 2 * 2], scale, shift), fused(levels[pair % 2 * 2 + 1], scale, shift));
    }
    return halves;
}
