// Weights times the many f16 columns of a prompt, on `simdgroup_matrix`, with a float sum.
// A SIMD-group takes one band and half of the tile's columns.

#include "prelude.h"

// The spare 16 bytes spread rows over the banks.
#define TILE_PITCH 5

FUNCTION uint tile_at(uint row, uint quarter) {
    return row * TILE_PITCH + quarter;
}

#include "tiles.h"

// Elements from one row to the next, and 8 by 8 matrices across a SIMD-group's columns.
#define STRIDE (8 * TILE_PITCH)
#define ACROSS (COLUMNS / 16)

// `sums` go by 8 columns, and then by 8 rows.
FUNCTION void multiply(threadgroup Stage& stage, thread Floats* sums, uint first_row, uint first_column) {
    threadgroup const half* weights = (threadgroup const half*)stage.weights + first_row * STRIDE;
    threadgroup const half* input = (threadgroup const half*)stage.input + first_column * STRIDE;
    UNROLL for (uint at = 0; at < ROUND; at += 8) {
        Halves rows[4], columns;
        UNROLL for (uint down = 0; down < 4; down++) {
            simdgroup_load(rows[down], weights + 8 * down * STRIDE + at, STRIDE, ulong2(0, 0), true);
        }
        UNROLL for (uint across = 0; across < ACROSS; across++) {
            simdgroup_load(columns, input + 8 * across * STRIDE + at, STRIDE);
            UNROLL for (uint down = 0; down < 4; down++) {
                simdgroup_multiply_accumulate(sums[4 * across + down], columns, rows[down], sums[4 * across + down]);
            }
        }
    }
}

kernel void gemm(constant Arguments& arguments [[buffer(0)]],
                 constant Step* current [[buffer(1)]],
                 device const Words* weights [[buffer(2)]],
                 device const uint* codebook [[buffer(3)]],
                 device const Words* input [[buffer(4)]],
                 device const uint* tiles [[buffer(5)]],
                 device const float* affine [[buffer(6)]],
                 device const uint* residual [[buffer(7)]],
                 device uint* output [[buffer(8)]],
                 device float* split_sums [[buffer(9)]],
                 device uint* arrivals [[buffer(10)]],
                 uint3 id [[threadgroup_position_in_grid]],
                 uint3 grid [[threadgroups_per_grid]],
                 uint member [[thread_index_in_threadgroup]]) {
    threadgroup Stage stage;
    const Tile tile = tile_of(arguments, current, tiles, id.y * grid.x + id.x);
    if (!tile.exists) return;
    const uint band = tile.first_band + member / 64;
    const uint first_column = member / 32 % 2 * (COLUMNS / 2);
    const bool is_needed = band < arguments.bands && output_row(tile, first_column) != NONE;

    Floats sums[4 * ACROSS];
    UNROLL for (uint index = 0; index < 4 * ACROSS; index++) sums[index] = no_sums();
    const Sources sources = sources_of(arguments, tile, member);
    const uint rounds = rounds_of(arguments);
    Chunk chunk = fetch_weights(arguments, tile, {weights, codebook}, 0, member);
    for (uint round = 0; round < rounds; round++) {
        copy_input(arguments, stage, input, sources, round, member);
        stage_weights(arguments, stage, chunk, round, member);
        sync_group();
        chunk = fetch_weights(arguments, tile, {weights, codebook}, round + 1, member);
        if (is_needed) multiply(stage, sums, member / 64 * 32, first_column);
        sync_group();
    }
    if (!is_needed) return;

    // Which lane holds which sum is not specified, so they go through the tile's memory, 8 columns at a time.
    threadgroup float* totals = (threadgroup float*)stage.weights + member / 32 * 8 * 32;
    const Part part = part_of(arguments, band);
    const Results results = {affine, residual, output};
    UNROLL for (uint across = 0; across < ACROSS; across++) {
        UNROLL for (uint down = 0; down < 4; down++) simdgroup_store(sums[4 * across + down], totals + 8 * down, 32);
        sync_warp();
        for (uint column = member % 32 / 8; column < 8; column += 4) {
            const uint row = output_row(tile, first_column + 8 * across + column);
            Quad four;
            UNROLL for (uint i = 0; i < 4; i++) four[i] = totals[32 * column + 8 * i + member % 8];
            if (row != NONE) finish(arguments, results, part, band, tile.stored_band + band, member % 8, row, four);
        }
        sync_warp();
    }
}
