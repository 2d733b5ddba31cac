// The decoder of float weights, for bands as `weights/layout.rs` describes them.

// The weights in a `Chunk`, and the 16-byte loads that eight take.
#define CHUNK 16
#define OCTET_LOADS (CODES == CODES_F32 ? 2 : 1)

struct StoredOctet {
    Words words[OCTET_LOADS];
};

struct Chunk {
    StoredOctet octets[2];
};

FUNCTION StoredOctet load_weights(Weights weights, CONSTANT Planes& planes, uint band, uint row, uint index) {
    StoredOctet octet;
    UNROLL for (uint i = 0; i < OCTET_LOADS; i++) {
        octet.words[i] = weights.bands[(32 * band + row) * (planes.low / 16) + OCTET_LOADS * index + i];
    }
    return octet;
}

FUNCTION float weight_of(THREAD const StoredOctet& octet, uint index) {
    if (CODES == CODES_F32) return from_bits(octet.words[index / 4 % OCTET_LOADS][index % 4]);
    const uint bits = octet.words[0][index / 2] >> (index % 2 * 16);
    return CODES == CODES_F16 ? from_half(bits) : from_bits(bits << 16);
}

FUNCTION Chunk load_chunk(Weights weights, CONSTANT Planes& planes, uint band, uint row, uint index) {
    Chunk chunk;
    UNROLL for (uint i = 0; i < 2; i++) chunk.octets[i] = load_weights(weights, planes, band, row, 2 * index + i);
    return chunk;
}

// Eight of the chunk's weights, as f16.
FUNCTION Words halves_of(THREAD const Chunk& chunk, uint piece, uint octet) {
    Words halves = chunk.octets[octet].words[0];
    if (CODES != CODES_F16) {
        UNROLL for (uint i = 0; i < 4; i++) {
            halves[i] = to_halves(weight_of(chunk.octets[octet], 2 * i), weight_of(chunk.octets[octet], 2 * i + 1));
        }
    }
    return halves;
}
