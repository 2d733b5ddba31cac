// Base-3 codes, laid out as `parts/codes_base3.wgsl` describes.
//
// A kernel that unrolls its loop over pieces sets `CARRIES_DIGITS`. Each digit is then one step from the one before,
// because the compiler keeps what they have in common. Otherwise a digit is found at once, by a power of 3.

FUNCTION uint word_of(THREAD const Chunk& chunk, uint piece, uint quad) {
    // Beside their own triples, the last two bytes make a word that gives two quads.
    const uint last = chunk.scales;
    const uint tail = (last & 0xffffu) | (last * 3 & 0xffu) << 16 | ((last & 0xff00u) * 3) << 16;
    return piece < 5 ? chunk.low[quad] : piece == 7 && quad >= 2 ? tail : chunk.high[quad];
}

// Which of the five digits of its bytes a quad is.
FUNCTION uint place_of(uint piece, uint quad) {
    return piece < 5 ? piece : piece == 7 && quad >= 2 ? quad % 2 * 2 : 2 * (piece - 5) + quad / 2;
}

FUNCTION uint power_of_three(uint place) {
    return place == 4 ? 81 : 0x1b090301u >> (8 * place) & 255;
}

// Four codes of a piece, a byte each. In 16-bit lanes, a product with 3 carries the next digit out of two bytes.
FUNCTION uint codes_of(THREAD const Chunk& chunk, uint piece, uint quad) {
    const uint place = place_of(piece, quad);
    uint even = word_of(chunk, piece, quad);
    uint odd = even >> 8;
    if (CARRIES_DIGITS) {
        UNROLL for (uint digit = 0; digit < 4; digit++) {
            if (digit < place) {
                even = (even & 0x00ff00ffu) * 3;
                odd = (odd & 0x00ff00ffu) * 3;
            }
        }
    } else {
        even = (even & 0x00ff00ffu) * power_of_three(place);
        odd = (odd & 0x00ff00ffu) * power_of_three(place);
    }
    return high_bytes((even & 0x00ff00ffu) * 3, (odd & 0x00ff00ffu) * 3);
}

// The same less 1, computed in floats, all of it exactly. Centred on zero, a fraction times 3 rounds to the next level.
FUNCTION Quad levels_of(THREAD const Chunk& chunk, uint piece, uint quad) {
    // A little less than a half, so that no rounding is a tie.
    const float centre = 0.5f - 1.0f / (256 * 256);
    const uint place = place_of(piece, quad);
    Quad levels = floats_of_bytes(word_of(chunk, piece, quad), 0);
    UNROLL for (uint i = 0; i < 4; i++) {
        float rest = fused(levels[i], (CARRIES_DIGITS ? 1.0f : float(power_of_three(place))) / 256, -centre);
        if (CARRIES_DIGITS) {
            UNROLL for (uint digit = 0; digit < 4; digit++) {
                if (digit < place) rest = fused(rest, 3.0f, -nearest_product(rest, 3.0f));
            }
        } else {
            rest -= nearest_product(rest, 1.0f);
        }
        levels[i] = nearest_product(rest, 3.0f);
    }
    return levels;
}
