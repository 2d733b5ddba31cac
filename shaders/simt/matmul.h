// What mat-vec and GEMM have in common: their arguments, and what they do with their sums.

#include "values.h"
#include "functions.h"
#include "weights.h"

#define SILU 1
#define GELU 2

struct Part {
    uint first_band, activation, type, stride, offset;
};

// `launch/native/matmul.rs` writes these.
struct Arguments {
    // Of this shard, or of one expert.
    uint first_band, bands;
    uint width, stride;
    Planes planes;
    // Experts that a column chooses, or 0; those in this shard; and output rows for each row of the input.
    uint used, first_expert, experts, fan_out;
    uint has_bias, residual_type;
    float epsilon;
    // For the mat-vec: lanes in a team, teams for each four rows, and separate problems.
    uint lanes, teams, tasks;
    // For the GEMM: whether rows are counted by the step's outputs, and the most tiles of experts.
    uint by_outputs, tiles;
    // Those not in use start at NONE.
    Part parts[8];
};

struct Results {
    DEVICE const float* bias;
    DEVICE const uint* residual;
    DEVICE uint* output;
};

// Of a band's rows, the `i`th of the four that belong to `pair`. In a paired part the first two are gate.
FUNCTION uint row_of(uint pair, uint i) {
    return 2 * pair + i % 2 + i / 2 * 16;
}

FUNCTION Part part_of(CONSTANT Arguments& a, uint band) {
    Part part = {};
    UNROLL for (uint index = 0; index < 8; index++) {
        CONSTANT Part& next = a.parts[index];
        if (band >= next.first_band) part = {next.first_band, next.activation, next.type, next.stride, next.offset};
    }
    return part;
}

// Bias, SwiGLU, residual, and the part's own output.
FUNCTION void finish(CONSTANT Arguments& a, Results results, Part part, uint band, uint pair, uint row, Quad sums) {
    if (a.has_bias) {
        UNROLL for (uint i = 0; i < 4; i++) sums[i] += results.bias[32 * band + row_of(pair, i)];
    }
    if (part.activation) {
        UNROLL for (uint i = 0; i < 2; i++) {
            sums[i] = (part.activation == SILU ? apply_silu(sums[i]) : apply_gelu(sums[i])) * sums[i + 2];
        }
    }
    const uint tiles = part.activation ? 1 : 2;
    UNROLL for (uint tile = 0; tile < 2; tile++) {
        if (tile < tiles) {
            const uint at = row * part.stride + ((band - part.first_band) * tiles + tile) * 16 + 2 * pair;
            float first = sums[2 * tile], second = sums[2 * tile + 1];
            if (a.residual_type) {
                first += load_element(results.residual, a.residual_type, at);
                second += load_element(results.residual, a.residual_type, at + 1);
            }
            store_pair(results.output + part.offset, part.type, at, first, second);
        }
    }
}
