// Weights times the many columns of a prompt, on tensor cores: int8, or f16 with an f32 sum.
//
// Weights are the A operand of `mma` and columns are B. A warp takes one band and half of the tile's columns, and a
// thread's sums are just the fours of rows that `finish` wants. Two stages take turns, so a round has one barrier.
//
// Where the tiles alone would not fill the card, the grid has several blocks for each, which share the rounds. The last
// of them to arrive adds up their sums, always in the same order.

#include "prelude.cuh"
#include "mma.cuh"

#define TILE_PITCH 4

// The quarters of a row change places, so that the eight rows of a matrix meet in no bank.
FUNCTION uint tile_at(uint row, uint quarter) {
    return row * TILE_PITCH + (quarter ^ row / 2 % 4);
}

#include "tiles.h"

// A warp's columns, in eights.
#define ACROSS (COLUMNS / 16)

// By eight columns, by the band's tile, and then as `mma` has them.
struct Sums {
    float at[ACROSS][2][4];
};

#if INPUT == Q8
// An integer sum that starts from the bits of this ends as a float, which saves a conversion at a quarter of the rate.
#define MAGIC 12582912.0f

// Adds the products of one unit of the band, `rows`, with that of the eight columns from `column`.
FUNCTION void add_products(float (&sums)[2][4], const Stage& stage, const Words* rows, uint b0, uint b1, uint unit,
                           uint four, uint column) {
    const Words inputs = *(const Words*)&stage.units[unit][column];
    UNROLL for (uint group = 0; group < 32 / GROUP; group++) {
        const Quad scales = stage.scales[unit * (32 / GROUP) + group][four];
        const Quad offsets = stage.offsets[unit * (32 / GROUP) + group][four];
        UNROLL for (uint tile = 0; tile < 2; tile++) {
            int dots[4];
            UNROLL for (uint i = 0; i < 4; i++) dots[i] = int(to_bits(MAGIC));
            if (GROUP == 32) {
                mma(dots, rows[tile], b0, b1);
            } else {
                half_mma(dots, rows[tile][2 * group], rows[tile][2 * group + 1], group == 0 ? b0 : b1);
            }
            UNROLL for (uint i = 0; i < 4; i++) {
                // A scale has few enough bits for its product with MAGIC to be exact.
                const float scale = scales[2 * tile + i / 2];
                float product = fused(from_bits(dots[i]), scale, -MAGIC * scale);
                if (HAS_OFFSET) product = fused(offsets[2 * tile + i / 2], -float(sum_of(inputs[i % 2 * 2 + 1], group)), product);
                sums[tile][i] = fused(product, from_bits(inputs[i % 2 * 2]), sums[tile][i]);
            }
        }
    }
}
#else
FUNCTION void add_products(float (&sums)[2][4], const Stage& stage, const Words* rows, uint b0, uint b1, uint unit,
                           uint four, uint column) {
    UNROLL for (uint tile = 0; tile < 2; tile++) mma(sums[tile], rows[tile], b0, b1);
}
#endif

FUNCTION void multiply(Sums& sums, const Stage& stage, uint first_column, uint member) {
    const uint lane = member % 32, band = member / 64;
    UNROLL for (uint side = 0; side < 2; side++) {
        Words rows[2];
        UNROLL for (uint tile = 0; tile < 2; tile++) {
            rows[tile] = load_matrices(&stage.weights[tile_at(32 * band + 16 * tile + lane % 16, 2 * side + lane / 16)]);
        }
        // One load serves two eights of columns.
        UNROLL for (uint first = 0; first < ACROSS; first += 2) {
            const uint loaded = first_column + 8 * ((first + lane / 16) % ACROSS) + lane % 8;
            const Words columns = load_matrices(&stage.input[tile_at(loaded, 2 * side + lane / 8 % 2)]);
            UNROLL for (uint next = 0; next < 2 && next < ACROSS; next++) {
                const uint column = first_column + 8 * (first + next) + lane % 4 * 2;
                add_products(sums.at[first + next], stage, rows, columns[2 * next], columns[2 * next + 1], side,
                             8 * band + lane / 4, column);
            }
        }
    }
}

// Leaves this block's sums for the others. True for the last to arrive, which then has the sums of them all.
FUNCTION bool gather_splits(Sums& sums, float* split_sums, uint* arrivals, uint tiles, uint splits) {
    __shared__ uint arrived;
    const uint count = 8 * ACROSS, index = blockIdx.x % tiles;
    UNROLL for (uint i = 0; i < count; i++) {
        split_sums[(blockIdx.x * count + i) * THREADS + threadIdx.x] = sums.at[i / 8][i / 4 % 2][i % 4];
    }
    __threadfence();
    sync_group();
    if (threadIdx.x == 0) arrived = atomicAdd(&arrivals[index], 1) + 1;
    sync_group();
    if (arrived < splits) return false;
    __threadfence();
    if (threadIdx.x == 0) arrivals[index] = 0;
    sums = {};
    ROLLED for (uint block = index; block < tiles * splits; block += tiles) {
        UNROLL for (uint i = 0; i < count; i++) {
            // Past the L1 cache, which does not see what other multiprocessors write.
            sums.at[i / 8][i / 4 % 2][i % 4] += *(volatile float*)&split_sums[(block * count + i) * THREADS + threadIdx.x];
        }
    }
    return true;
}

// The largest tile of int8 needs over 128 registers a thread, which leaves room for one block on a multiprocessor.
#define BLOCKS (INPUT == Q8 && COLUMNS == 128 ? 1 : 2)

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    gemm(const Arguments arguments,
         const Step* __restrict__ current,
         const Words* __restrict__ weights,
         const uint* __restrict__ codebook,
         const Words* __restrict__ input,
         const uint* __restrict__ tiles,
         const float* __restrict__ affine,
         const uint* __restrict__ residual,
         uint* __restrict__ output,
         float* split_sums,
         uint* arrivals) {
    __shared__ Stage stages[2];
    const uint member = threadIdx.x;
    const uint tile_count = IS_ROUTED ? gridDim.x : row_tiles(arguments) * column_tiles(arguments, current);
    const Tile tile = tile_of(arguments, current, tiles, blockIdx.x % tile_count);
    if (!tile.exists) return;
    const uint band = tile.first_band + member / 64;
    const uint first_column = member / 32 % 2 * (COLUMNS / 2);
    const bool is_needed = band < arguments.bands && output_row(tile, first_column) != NONE;

    const uint splits = gridDim.x / tile_count, split = blockIdx.x / tile_count;
    const uint first_round = split * rounds_of(arguments) / splits;
    const uint end_round = (split + 1) * rounds_of(arguments) / splits;
    const Sources sources = sources_of(arguments, tile, member);
    Sums sums = {};
    Chunk chunk = fetch_weights(arguments, tile, {weights, codebook}, first_round, member);
    copy_input(arguments, stages[first_round % 2], input, sources, first_round, member);
    ROLLED for (uint round = first_round; round < end_round; round++) {
        stage_weights(arguments, stages[round % 2], chunk, round, member);
        wait_for_copies();
        sync_group();
        if (round + 1 < end_round) {
            chunk = fetch_weights(arguments, tile, {weights, codebook}, round + 1, member);
            copy_input(arguments, stages[1 - round % 2], input, sources, round + 1, member);
        }
        if (is_needed) multiply(sums, stages[round % 2], first_column, member);
    }
    if (splits > 1 && !gather_splits(sums, split_sums, arrivals, tile_count, splits)) return;
    if (!is_needed) return;

    const Part part = part_of(arguments, band);
    const Results results = {affine, residual, output};
    UNROLL for (uint index = 0; index < 2 * ACROSS; index++) {
        const uint row = output_row(tile, first_column + index / 2 * 8 + member % 4 * 2 + index % 2);
        Quad four;
        UNROLL for (uint i = 0; i < 4; i++) four[i] = sums.at[index / 2][i / 2][i % 2 * 2 + index % 2];
        if (row != NONE) finish(arguments, results, part, band, tile.stored_band + band, member % 32 / 4, row, four);
    }
}
