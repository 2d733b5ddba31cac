// The tiles of a GEMM: two bands of weights by 64 columns, or by 16 of one expert's.
//
// A round takes 128 bytes of each row, as int8, f16 or f32 by `ELEMENT_BYTES`. Threads fetch the next round into
// registers while this one is multiplied, and then decode it into shared memory, once for all its columns.

#include "matmul.h"

#define ROUND (128 / ELEMENT_BYTES)
// The weights that a thread decodes, and the chunks that hold them.
#define SHARE (ROUND / 2)
#define CHUNKS (SHARE > CHUNK ? SHARE / CHUNK : 1)
// The 16-byte pieces of input that a thread moves.
#define PIECES (8 * COLUMNS / THREADS)
// Pieces from one row to the next. The spare one spreads rows over the banks.
#define PITCH 9

struct Shared {
    // The weights' rows, and then the columns.
    Words rows[(64 + COLUMNS) * PITCH];
#if ELEMENT_BYTES == 1
    float scales[4][64 + COLUMNS];
#endif
};

struct Tile {
    // Of the stored bands, where this expert's start; and of its own, the tile's first.
    uint stored, first_band;
    // The tile's output rows are listed from here on for an expert, and otherwise counted.
    uint first_row, rows;
    DEVICE const uint* listed;
};

struct Fetched {
    Chunk chunks[CHUNKS];
    Words pieces[PIECES];
    float scales[PIECES];
};

// False if this group has nothing to do.
FUNCTION bool find_tile(CONSTANT Arguments& a, CONSTANT Step* current, DEVICE const uint* tiles, uint group,
                        THREAD Tile& tile) {
    tile.listed = tiles;
    tile.rows = a.by_outputs ? current->outputs : current->columns;
#if COLUMNS == 16
    // `group_experts` gives each tile its expert and then its 16 output rows.
    const uint per_tile = (a.bands + 1) / 2, index = group / per_tile;
    if (index >= a.tiles) return false;
    const uint expert = tiles[17 * index] - a.first_expert;
    tile.stored = expert * a.bands;
    tile.first_band = group % per_tile * 2;
    tile.first_row = 17 * index + 1;
    return expert < a.experts;
#else
    // Neighbouring groups share their weights.
    const uint count = (tile.rows + COLUMNS - 1) / COLUMNS;
    tile.stored = 0;
    tile.first_band = group / count * 2;
    tile.first_row = group % count * COLUMNS;
    return tile.first_band < a.bands;
#endif
}

// NONE past the tile's last column.
FUNCTION uint output_row(Tile tile, uint column) {
    const uint at = tile.first_row + column;
    return COLUMNS == 16 ? tile.listed[at] : at < tile.rows ? at : NONE;
}

// What lies past the row's end, or past the last column, is zero.
FUNCTION Fetched fetch(CONSTANT Arguments& a, Tile tile, DEVICE const Words* weights, DEVICE const Words* input,
                       uint start, uint member) {
    Fetched fetched = {};
    const uint band = tile.first_band + member % 64 / 32;
    UNROLL for (uint c = 0; c < CHUNKS; c++) {
        const uint at = start + member / 64 * SHARE + c * CHUNK;
        if (at < a.stride && band < a.bands) {
            fetched.chunks[c] = load_chunk(weights, a.planes, tile.stored + band, member % 32, at / CHUNK);
        }
    }
    const uint at = start + member % 8 * (16 / ELEMENT_BYTES);
    UNROLL for (uint p = 0; p < PIECES; p++) {
        const uint output = output_row(tile, p * (THREADS / 8) + member / 8);
        if (output != NONE && at < a.width) {
            const uint row = COLUMNS == 16 ? output / a.fan_out : output;
#if INPUT == Q8
            DEVICE const uint* words = (DEVICE const uint*)input;
            const uint piece = q8_at(a.width, row, at % 128 / 16, at / 128);
            if (ELEMENT_BYTES == 1) {
                fetched.pieces[p] = input[piece];
            } else {
                fetched.pieces[p][0] = words[4 * piece + at % 16 / 4];
            }
            fetched.scales[p] = from_bits(words[4 * q8_at(a.width, row, 8, at / 128) + at % 128 / 32]);
#else
            fetched.pieces[p] = input[(row * a.stride + at) / 8];
#endif
        }
    }
    return fetched;
}

FUNCTION Quad weights_of(THREAD const Chunk& chunk, uint quad) {
    Quad weights = levels_of(chunk, quad);
    if (!IS_DENSE) {
        const float scale = scale_of(chunk, quad / 4), offset = offset_of(chunk, quad / 4);
        UNROLL for (uint i = 0; i < 4; i++) weights[i] = fused(weights[i], scale, -offset);
    }
    return weights;
}

// Sixteen bytes of a tile, from weight `at` of a chunk on.
FUNCTION Words decode(THREAD const Chunk& chunk, uint at) {
    Words words = chunk.low;
#if ELEMENT_BYTES == 1
    UNROLL for (uint i = 0; i < 4; i++) {
        // The top bits keep one byte from borrowing from the next.
        const uint codes = codes_of(chunk, at / 4 + i);
        words[i] = ZERO ? ((codes | 0x80808080u) - ZERO * 0x01010101u) ^ 0x80808080u : codes;
    }
#elif ELEMENT_BYTES == 4
    const Quad weights = weights_of(chunk, at / 4);
    UNROLL for (uint i = 0; i < 4; i++) words[i] = to_bits(weights[i]);
#elif CODES != DENSE_F16
    UNROLL for (uint quad = 0; quad < 2; quad++) {
        const Quad weights = weights_of(chunk, at / 4 + quad);
        words[2 * quad] = to_halves(weights[0], weights[1]);
        words[2 * quad + 1] = to_halves(weights[2], weights[3]);
    }
#endif
    return words;
}

FUNCTION void stage(CONSTANT Arguments& a, SHARED Shared& shared, THREAD const Fetched& fetched, uint start,
                    uint member) {
    const uint row = member % 64, side = member / 64;
    // Where a chunk holds several shares, a warp branches to the code for its own.
    UNROLL for (uint first = 0; first < CHUNK; first += SHARE) {
        if (CHUNK <= SHARE || (start + side * SHARE) % CHUNK == first) {
            UNROLL for (uint piece = 0; piece < 4; piece++) {
                const uint at = first + piece * (16 / ELEMENT_BYTES);
                shared.rows[row * PITCH + 4 * side + piece] = decode(fetched.chunks[at / CHUNK], at % CHUNK);
#if ELEMENT_BYTES == 1
                if (piece % 2 == 0) shared.scales[2 * side + piece / 2][row] = scale_of(fetched.chunks[at / CHUNK], 0);
#endif
            }
        }
    }
    UNROLL for (uint p = 0; p < PIECES; p++) {
        const uint column = 64 + p * (THREADS / 8) + member / 8;
        Words piece = fetched.pieces[p];
#if ELEMENT_BYTES == 1
        if (member % 2 == 0) shared.scales[member % 8 / 2][column] = fetched.scales[p];
#elif ELEMENT_BYTES == 4
        const uint codes = piece[0] ^ 0x80808080u;
        UNROLL for (uint i = 0; i < 4; i++) piece[i] = to_bits(byte_less(codes, i, 128) * fetched.scales[p]);
#elif IS_DENSE
        // A row's padding may hold anything.
        UNROLL for (uint i = 0; i < 4; i++) {
            const uint at = start + member % 8 * 8 + 2 * i;
            piece[i] &= at + 1 < a.width ? NONE : at < a.width ? 0xffffu : 0;
        }
#endif
        shared.rows[column * PITCH + member % 8] = piece;
    }
}
