// Weights times the many columns of a prompt, on `simdgroup_matrix`, with a float sum.
//
// A SIMD-group takes one band and half of the tile's columns. Metal has no int8 matrices, so int8 input and its
// weights become floats, which hold their range.

#define ELEMENT_BYTES (INPUT == Q8 ? 4 : 2)

#include "prelude.h"
#include "tiles.h"

#if INPUT == Q8
typedef float Element;
#else
typedef half Element;
#endif

// Elements from one row to the next, and 8 by 8 matrices across a SIMD-group's columns.
#define STRIDE (16 * PITCH / ELEMENT_BYTES)
#define ACROSS (COLUMNS / 16)

kernel void gemm(constant Arguments& arguments [[buffer(0)]],
                 constant Step* current [[buffer(1)]],
                 device const Words* weights [[buffer(2)]],
                 device const Words* input [[buffer(3)]],
                 device const uint* tiles [[buffer(4)]],
                 device const float* bias [[buffer(5)]],
                 device const uint* residual [[buffer(6)]],
                 device uint* output [[buffer(7)]],
                 uint3 id [[threadgroup_position_in_grid]],
                 uint3 grid [[threadgroups_per_grid]],
                 uint member [[thread_index_in_threadgroup]]) {
    threadgroup Shared shared;
    Tile tile;
    if (!find_tile(arguments, current, tiles, id.y * grid.x + id.x, tile)) return;
    const uint first_row = member / 64 * 32, first_column = member / 32 % 2 * (COLUMNS / 2);
    const bool is_needed = output_row(tile, first_column) != NONE && tile.first_band + member / 64 < arguments.bands;

    simdgroup_matrix<float, 8, 8> sums[4][ACROSS];
    UNROLL for (uint r = 0; r < 4; r++) {
        UNROLL for (uint c = 0; c < ACROSS; c++) sums[r][c] = make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
    }
    threadgroup const Element* elements = (threadgroup const Element*)shared.rows;
    Fetched fetched = fetch(arguments, tile, weights, input, 0, member);
    for (uint start = 0; start < arguments.stride; start += ROUND) {
        stage(arguments, shared, fetched, start, member);
        sync_group();
        fetched = fetch(arguments, tile, weights, input, start + ROUND, member);
        if (is_needed) {
            UNROLL for (uint at = 0; at < ROUND; at += 8) {
                simdgroup_matrix<Element, 8, 8> rows[4], columns;
                UNROLL for (uint r = 0; r < 4; r++) {
                    simdgroup_load(rows[r], elements + (first_row + 8 * r) * STRIDE + at, STRIDE, ulong2(0, 0), true);
                }
                UNROLL for (uint c = 0; c < ACROSS; c++) {
                    simdgroup_load(columns, elements + (64 + first_column + 8 * c) * STRIDE + at, STRIDE);
                    UNROLL for (uint r = 0; r < 4; r++) {
                        simdgroup_multiply_accumulate(sums[r][c], columns, rows[r], sums[r][c]);
                    }
                }
            }
        }
        sync_group();
    }

    // Which lane holds which element is not specified, so the sums go through the tiles' memory, by column.
    threadgroup float* totals = (threadgroup float*)shared.rows;
    UNROLL for (uint r = 0; r < 4; r++) {
        UNROLL for (uint c = 0; c < ACROSS; c++) {
            simdgroup_store(sums[r][c], totals + (first_column + 8 * c) * 64 + first_row + 8 * r, 64);
        }
    }
    sync_group();
    const uint pair = member % 8, own = member / 8 % 2, band = arguments.first_band + tile.first_band + own;
    if (tile.first_band + own >= arguments.bands) return;
    const Part part = part_of(arguments, band);
    const Results results = {bias, residual, output};
    for (uint column = member / 16; column < COLUMNS && output_row(tile, column) != NONE; column += THREADS / 16) {
        Quad quad;
        UNROLL for (uint i = 0; i < 4; i++) quad[i] = totals[column * 64 + 32 * own + row_of(pair, i)];
        finish(arguments, results, part, band, pair, output_row(tile, column), quad);
    }
}
