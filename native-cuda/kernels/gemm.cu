// Weights times the many columns of a prompt, on tensor cores: f16 with an f32 sum, or int8 after a rotation.
//
// Columns are the A operand of `mma` and weights are B. A warp takes 8 rows from each half of one band, so a thread's
// sums are just the four rows that `finish` wants. One `mma` takes 32 bytes of a row, whichever the type.

#define ELEMENT_BYTES (INPUT == Q8 ? 1 : 2)

#include "prelude.cuh"
#include "tiles.h"

#define ACROSS (COLUMNS / 16)

#if INPUT == Q8
FUNCTION void mma(int* d, const uint* a, const uint* b) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
    UNROLL for (uint i = 0; i < 4; i++) {
        asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(d[i % 2 * 2]), "+r"(d[i % 2 * 2 + 1])
            : "r"(a[i]), "r"(b[i / 2]));
    }
#endif
}
#else
FUNCTION void mma(float* d, const uint* a, const uint* b) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
    UNROLL for (uint i = 0; i < 2; i++) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
    }
#endif
}
#endif

// A lane's word of 16 bytes of the eight rows from `row`.
FUNCTION uint word_of(const Shared& shared, uint row, uint piece, uint lane) {
    return shared.rows[(row + lane / 4) * PITCH + piece][lane % 4];
}

// Adds a quarter of a round to the sums of 16 columns from `column` and 8 rows from `row`.
FUNCTION void add_product(float* sums, const Shared& shared, uint quarter, uint column, uint row, uint lane) {
    uint a[4], b[2];
    UNROLL for (uint i = 0; i < 4; i++) a[i] = word_of(shared, 64 + column + i % 2 * 8, 2 * quarter + i / 2, lane);
    UNROLL for (uint i = 0; i < 2; i++) b[i] = word_of(shared, row, 2 * quarter + i, lane);
#if INPUT == Q8
    // A quarter is a unit, with scales of its own. A sum that starts from the bits of 1.5 × 2²³ ends as a float.
    int dots[4] = {0x4b400000, 0x4b400000, 0x4b400000, 0x4b400000};
    mma(dots, a, b);
    UNROLL for (uint i = 0; i < 4; i++) {
        const float* scales = shared.scales[quarter];
        const float scale = scales[row + lane % 4 * 2 + i % 2] * scales[64 + column + i / 2 * 8 + lane / 4];
        sums[i] = fused(from_bits(dots[i]) - 12582912.0f, scale, sums[i]);
    }
#else
    mma(sums, a, b);
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS, 3)
    gemm(const Arguments arguments,
         const Step* __restrict__ current,
         const Words* __restrict__ weights,
         const Words* __restrict__ input,
         const uint* __restrict__ tiles,
         const float* __restrict__ bias,
         const uint* __restrict__ residual,
         uint* __restrict__ output) {
    __shared__ Shared shared;
    Tile tile;
    if (!find_tile(arguments, current, tiles, blockIdx.x, tile)) return;
    const uint member = threadIdx.x, lane = member % 32, own = member / 64, first_pair = member / 32 % 2 * 4;
    const bool has_rows = tile.first_band + own < arguments.bands;

    float sums[ACROSS][2][4] = {};
    Fetched fetched = fetch(arguments, tile, weights, input, 0, member);
    for (uint start = 0; start < arguments.stride; start += ROUND) {
        stage(arguments, shared, fetched, start, member);
        sync_group();
        fetched = fetch(arguments, tile, weights, input, start + ROUND, member);
        UNROLL for (uint c = 0; c < ACROSS; c++) {
            if (has_rows && (c == 0 || output_row(tile, 16 * c) != NONE)) {
                UNROLL for (uint i = 0; i < 8; i++) {
                    add_product(sums[c][i % 2], shared, i / 2, 16 * c, 32 * own + i % 2 * 16 + 2 * first_pair, lane);
                }
            }
        }
        sync_group();
    }

    const uint band = arguments.first_band + tile.first_band + own;
    const Part part = part_of(arguments, band);
    const Results results = {bias, residual, output};
    UNROLL for (uint i = 0; i < 2 * ACROSS; i++) {
        const uint row = output_row(tile, 8 * i + lane / 4);
        Quad quad;
        UNROLL for (uint r = 0; r < 4; r++) quad[r] = sums[i / 2][r / 2][i % 2 * 2 + r % 2];
        if (has_rows && row != NONE) finish(arguments, results, part, band, first_pair + lane % 4, row, quad);
    }
}
