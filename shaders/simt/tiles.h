// The tiles of a GEMM: `THREADS / 2` rows of weights by `COLUMNS` columns.
//
// A round takes 64 bytes of each row and column: two units of int8, or one of f16. Two threads fetch each row's weights
// while the round before is multiplied, and then decode them into shared memory, once for all the columns.
// The dialect defines `TILE_PITCH` and `tile_at`, which place 16 bytes of a row in a tile.

#define CARRIES_DIGITS 0

#include "matmul.h"

#define TILE_ROWS (THREADS / 2)
#define TILE_BANDS (TILE_ROWS / 32)
// The weights of a row in a round, and the pieces of them that one thread decodes.
#define ROUND (INPUT == Q8 ? 64 : 32)
#define OWN_PIECES (ROUND / 32)
#define ROUND_GROUPS (ROUND / GROUP)

struct Stage {
    // A band's rows go by their place in a four, so that rows 8 apart here belong to one.
    Words weights[TILE_ROWS * TILE_PITCH];
    Words input[COLUMNS * TILE_PITCH];
#if INPUT == Q8
    // For each group, the scales and the offsets of each four. For each unit, each column's scale and sums.
    Quad scales[ROUND_GROUPS][TILE_ROWS / 4];
    Quad offsets[ROUND_GROUPS][TILE_ROWS / 4];
    Pair units[2][COLUMNS];
#endif
};

struct Tile {
    // Of the stored bands, where this expert's start; and of its own, the tile's first.
    uint stored_band, first_band;
    // The tile's output rows are listed from here on for an expert, and otherwise counted up to `rows`.
    uint first_row, rows;
    DEVICE const uint* listed;
    bool exists;
};

FUNCTION uint row_tiles(CONSTANT Arguments& a) {
    return (a.bands + TILE_BANDS - 1) / TILE_BANDS;
}

FUNCTION uint column_tiles(CONSTANT Arguments& a, CONSTANT Step* current) {
    return (rows_of(a, current) + COLUMNS - 1) / COLUMNS;
}

FUNCTION Tile tile_of(CONSTANT Arguments& a, CONSTANT Step* current, DEVICE const uint* tiles, uint group) {
    if (IS_ROUTED) {
        // `group_experts` gives each tile its expert and then its output rows.
        const uint index = group / row_tiles(a);
        const uint start = index * (1 + COLUMNS);
        const uint expert = index < a.tiles ? tiles[start] - a.first_expert : NONE;
        return {expert * a.bands, group % row_tiles(a) * TILE_BANDS, start + 1, 0, tiles, expert < a.experts};
    }
    // Neighbouring groups share their weights.
    const uint count = column_tiles(a, current);
    const uint first_band = group / count * TILE_BANDS;
    return {0, first_band, group % count * COLUMNS, rows_of(a, current), tiles, first_band < a.bands};
}

// NONE past the tile's last column.
FUNCTION uint output_row(Tile tile, uint column) {
    const uint at = tile.first_row + column;
    return IS_ROUTED ? tile.listed[at] : at < tile.rows ? at : NONE;
}

FUNCTION uint rounds_of(CONSTANT Arguments& a) {
    return (a.stride + ROUND - 1) / ROUND;
}

// The first of the thread's pieces. A row of int8 may end in half a round, and then its last unit is read again.
FUNCTION uint own_piece(CONSTANT Arguments& a, uint round, uint member) {
    return min((2 * round + member % 2) * OWN_PIECES, a.stride / 16 - OWN_PIECES);
}

FUNCTION Chunk fetch_weights(CONSTANT Arguments& a, Tile tile, Weights weights, uint round, uint member) {
    const uint slot = member / 2;
    const uint band = tile.stored_band + min(tile.first_band + slot / 32, a.bands - 1);
    return load_chunk(weights, a.planes, band, row_of(slot % 8, slot % 32 / 8), own_piece(a, round, member) / (CHUNK / 16));
}

FUNCTION void stage_weights(CONSTANT Arguments& a, SHARED Stage& stage, THREAD const Chunk& chunk, uint round, uint member) {
    const uint slot = member / 2, side = member % 2;
    const uint first = own_piece(a, round, member) % (CHUNK / 16);
    UNROLL for (uint own = 0; own < 2; own++) {
#if INPUT == Q8
        const uint piece = CHUNK == 32 ? own : first + own;
        Words levels;
        UNROLL for (uint quad = 0; quad < 4; quad++) {
            // The top bits keep one byte from borrowing from the next.
            const uint codes = codes_of(chunk, piece, quad);
            levels[quad] = ZERO ? ((codes | 0x80808080u) - ZERO * 0x01010101u) ^ 0x80808080u : codes;
        }
        stage.weights[tile_at(slot, 2 * side + own)] = levels;
        if (own < 32 / GROUP) {
            const bool is_past_end = 32 * (2 * round + side) >= a.stride;
            const uint group = side * (32 / GROUP) + own, four = slot / 32 * 8 + slot % 8;
            stage.scales[group][four][slot % 32 / 8] = is_past_end ? 0.0f : scale_of(chunk, piece);
            if (HAS_OFFSET) stage.offsets[group][four][slot % 32 / 8] = is_past_end ? 0.0f : offset_of(chunk, piece);
        }
#else
        stage.weights[tile_at(slot, 2 * side + own)] = halves_of(chunk, first, own);
#endif
    }
}

// Four threads move each column. The copies are complete after `wait_for_copies`.
#define COLUMN_TURNS ((4 * COLUMNS + THREADS - 1) / THREADS)

// The input's rows for this thread's columns. A column that the tile lacks repeats its first.
struct Sources {
    uint rows[COLUMN_TURNS];
};

FUNCTION Sources sources_of(CONSTANT Arguments& a, Tile tile, uint member) {
    Sources sources;
    UNROLL for (uint turn = 0; turn < COLUMN_TURNS; turn++) {
        const uint own = output_row(tile, (turn * THREADS + member) / 4 % COLUMNS);
        const uint row = own == NONE ? output_row(tile, 0) : own;
        sources.rows[turn] = IS_ROUTED ? row / a.fan_out : row;
    }
    return sources;
}

FUNCTION void copy_input(CONSTANT Arguments& a, SHARED Stage& stage, DEVICE const Words* input, Sources sources,
                         uint round, uint member) {
    const uint quarter = member % 4;
    UNROLL for (uint turn = 0; turn < COLUMN_TURNS; turn++) {
        const uint column = (turn * THREADS + member) / 4, row = sources.rows[turn];
        if (4 * COLUMNS < THREADS && column >= COLUMNS) return;
        SHARED Words* into = &stage.input[tile_at(column, quarter)];
#if INPUT == Q8
        const uint unit = min(2 * round + quarter / 2, a.stride / 32 - 1);
        start_copy(into, piece_at(input, a.width, row, unit / LANE_UNITS, unit % LANE_UNITS * 2 + quarter % 2), 16);
        if (quarter % 2 == 0) {
            start_copy(&stage.units[quarter / 2][column], unit_at(input, a.width, row, unit / LANE_UNITS, unit % LANE_UNITS));
        }
#else
        // A row's padding may hold anything.
        const uint at = ROUND * round + 8 * quarter;
        const uint bytes = IS_DENSE ? 2 * (min(at + 8, a.width) - min(at, a.width)) : 16;
        start_copy(into, input + row_start({INPUT, 0, a.stride}, row) / 4 + at / 8, bytes);
#endif
    }
}
