// The weight decoder, for bands as `weights/layout.rs` describes them.
//
// A chunk is what a lane loads of one row: 16 bytes of the low plane, or in a GEMM no more than a unit, with all that
// belongs to them. It stays as it was loaded until it is used, so that the loads of several chunks are in flight
// together. Callers unroll their loops over quads, and then only the arithmetic on a word remains of these functions.

// `CODES`
#define DENSE_F32 1
#define DENSE_F16 2
#define DENSE_BF16 3
#define INTEGER 4
#define BYTE 5
#define LOOKUP 6
#define SIGN 7
#define BASE3 8
#define IS_DENSE (CODES <= DENSE_BF16)

// `GROUPS`
#define NO_GROUPS 0
#define SIGNED16 1
#define SIGNED32 2
#define NIBBLES16 3
#define PAIRS32 4

// The bytes of one row in each plane.
struct Planes {
    uint low, high, groups, scales;
};

struct Chunk {
    Words low, high;
    uint groups, scales;
};

FUNCTION Chunk load_chunk(DEVICE const Words* weights, CONSTANT Planes& planes, uint band, uint row, uint index) {
    const uint low = band * 32 * (planes.low + planes.high + planes.groups + planes.scales);
    Chunk chunk = {};
#if CODES == DENSE_F32
    chunk.low = weights[(low + row * planes.low) / 16 + 2 * index];
    chunk.high = weights[(low + row * planes.low) / 16 + 2 * index + 1];
#elif CHUNK * LOW_BITS == 128
    chunk.low = weights[(low + row * planes.low) / 16 + index];
#else
    UNROLL for (uint word = 0; word < LOW_BITS; word++) {
        chunk.low[word] = ((DEVICE const uint*)weights)[(low + row * planes.low) / 4 + index * LOW_BITS + word];
    }
#endif
#if !IS_DENSE
    const uint high = low + 32 * planes.low, groups = high + 32 * planes.high, scales = groups + 32 * planes.groups;
    DEVICE const uint* words = (DEVICE const uint*)weights;
    DEVICE const ushort* shorts = (DEVICE const ushort*)weights;
    const uint high_words = CODES == BASE3 ? 2 : HIGH_BITS * CHUNK / 32;
    UNROLL for (uint word = 0; word < high_words; word++) {
        chunk.high[word] = words[(high + row * planes.high) / 4 + index * high_words + word];
    }
    const uint own_groups = groups + row * planes.groups, own_scales = scales + row * planes.scales;
    if (GROUPS == SIGNED32) {
        chunk.groups = ((DEVICE const uchar*)weights)[own_groups + index];
    } else if (GROUPS != NO_GROUPS) {
        chunk.groups = CHUNK == 64 ? words[own_groups / 4 + index] : shorts[own_groups / 2 + index];
    }
    const uint block = index / (BLOCK / CHUNK);
    chunk.scales = HAS_OFFSET || CODES == BASE3 ? words[own_scales / 4 + block] : shorts[own_scales / 2 + block];
#endif
    return chunk;
}

// Moves the later units of a chunk of 1- or 2-bit codes up by one.
FUNCTION void drop_unit(THREAD Chunk& chunk) {
    UNROLL for (uint word = 0; word + LOW_BITS < 4; word++) chunk.low[word] = chunk.low[word + LOW_BITS];
    chunk.high[0] = chunk.high[1];
    chunk.groups >>= 16;
}

// A weight is level × scale − offset. Both are the same for the 16 weights from `16 * group` on.
FUNCTION float scale_of(THREAD const Chunk& chunk, uint group) {
    const float scale = from_half(CODES == BASE3 ? chunk.scales >> 16 : chunk.scales);
    if (GROUPS == SIGNED16) return scale * float(int(chunk.groups << (24 - 8 * group)) >> 24);
    if (GROUPS == SIGNED32) return scale * float(int(chunk.groups << 24) >> 24);
    if (GROUPS == NIBBLES16) return scale * float(chunk.groups >> (8 * group) & 15);
    if (GROUPS == PAIRS32) return scale * float(chunk.groups & 255);
    return scale;
}

FUNCTION float offset_of(THREAD const Chunk& chunk, uint group) {
    const float offset = HAS_OFFSET ? from_half(chunk.scales >> 16) : 0.0f;
    if (GROUPS == NIBBLES16) return offset * float(chunk.groups >> (8 * group + 4) & 15);
    if (GROUPS == PAIRS32) return offset * float(chunk.groups >> 8 & 255);
    return offset;
}

#if IS_DENSE

FUNCTION Quad levels_of(THREAD const Chunk& chunk, uint quad) {
    Quad levels;
    UNROLL for (uint i = 0; i < 4; i++) {
        const uint bits = chunk.low[2 * quad + i / 2] >> (i % 2 * 16);
        levels[i] = CODES == DENSE_F16    ? from_half(bits)
                    : CODES == DENSE_BF16 ? from_bits(bits << 16)
                                          : from_bits(quad == 0 ? chunk.low[i] : chunk.high[i]);
    }
    return levels;
}

#else

// Four codes, a byte each.
FUNCTION uint codes_of(THREAD const Chunk& chunk, uint quad) {
#if CODES == BASE3
    // The last two bytes hold eight weights. Beside their own triples they make a word, which gives two quads.
    const uint last = chunk.scales, tail = (last & 0xffffu) | (last * 3 & 0xffu) << 16 | ((last & 0xff00u) * 3) << 16;
    const uint word = quad < 20 ? chunk.low[quad % 4] : quad < 30 ? chunk.high[quad % 2] : tail;
    const uint place = quad < 20 ? quad / 4 : quad < 30 ? quad / 2 - 10 : quad % 2 * 2;
    // In 16-bit lanes, a multiplication by 3 carries the next digit out of two bytes. Later quads go on from here.
    uint even = word, odd = word >> 8;
    UNROLL for (uint digit = 0; digit < 5; digit++) {
        if (digit <= place) {
            even = (even & 0x00ff00ffu) * 3;
            odd = (odd & 0x00ff00ffu) * 3;
        }
    }
    return high_bytes(even, odd);
#elif CODES == BYTE
    return chunk.low[quad];
#else
    const uint unit = quad / 8, low = chunk.low[unit * LOW_BITS + quad % LOW_BITS];
    uint codes = low >> (quad % 8 / LOW_BITS * LOW_BITS) & ((1u << LOW_BITS) - 1) * 0x01010101u;
#if HIGH_BITS
    const uint high = chunk.high[unit * HIGH_BITS + quad % HIGH_BITS];
    codes |= (high >> (quad % 8 / HIGH_BITS * HIGH_BITS) & ((1u << HIGH_BITS) - 1) * 0x01010101u) << LOW_BITS;
#endif
    return CODES == SIGN ? 2 * codes : codes;
#endif
}

FUNCTION Quad levels_of(THREAD const Chunk& chunk, uint quad) {
    uint codes = codes_of(chunk, quad);
#if CODES == LOOKUP
    const Words table = {LOOKUP_TABLE};
    codes = look_up(table, codes);
#endif
    const bool is_signed = CODES == BYTE || CODES == LOOKUP;
    Quad levels;
    UNROLL for (uint i = 0; i < 4; i++) {
        levels[i] = byte_less(is_signed ? codes ^ 0x80808080u : codes, i, is_signed ? 128 : ZERO);
    }
    return levels;
}

#endif
