// What mat-vec and GEMM have in common: their arguments, their weights, and what they do with their sums.

#include "values.h"
#include "functions.h"

// A part's gate
#define SILU 1
#define GELU 2
#define BILINEAR 3
#define CLAMPED 4

// `CODES`
#define CODES_F32 1
#define CODES_F16 2
#define CODES_BF16 3
#define CODES_INTEGER 4
#define CODES_BYTE 5
#define CODES_LOOKUP 6
#define CODES_SIGN 7
#define CODES_BASE3 8
#define CODES_FP4 9
#define CODES_MAGNITUDES 10
#define CODES_TERNARY 11
#define IS_DENSE (CODES <= CODES_BF16)
#define HAS_CODEBOOK (CODES >= CODES_MAGNITUDES)

// `GROUPS`
#define GROUPS_NONE 0
#define GROUPS_SIGNED16 1
#define GROUPS_SIGNED32 2
#define GROUPS_NIBBLES16 3
#define GROUPS_PAIRS32 4
#define GROUPS_POWER32 5
#define GROUPS_MINIFLOAT16 6
#define GROUPS_ODD 7

// The bytes of one row in each plane.
struct Planes {
    uint low, high, groups, scales;
};

struct Weights {
    DEVICE const Words* bands;
    DEVICE const uint* codebook;
};

struct Part {
    uint first_band, gate;
    Layout into;
};

// As `launch/native/matmul.rs` declares it.
struct Arguments {
    // Of this shard, or of one expert.
    uint first_band, bands;
    uint width, stride;
    Planes planes;
    // The experts that a column chooses; output rows for each row of the input; the shard's experts; and the most tiles.
    uint used, fan_out, first_expert, experts, tiles;
    // Whether rows are counted by the step's outputs.
    uint by_outputs;
    uint has_affine, residual_kind;
    float epsilon, gate_slope, gate_limit;
    // Those not in use start at NONE.
    Part parts[8];
};

struct Results {
    // For each band of the stack, the scales of its rows and then their biases.
    DEVICE const float* affine;
    DEVICE const uint* residual;
    DEVICE uint* output;
};

#if IS_DENSE
#include "dense_weights.h"
#else
#include "quantized_weights.h"
#endif
#if INPUT == Q8
#include "int8.h"
#endif

FUNCTION uint rows_of(CONSTANT Arguments& a, CONSTANT Step* current) {
    return a.by_outputs ? current->outputs : current->columns;
}

// A band's rows go in eight fours, each a pair from both of its tiles. In a paired part those are gate and up.
FUNCTION uint row_of(uint four, uint index) {
    return 2 * four + index % 2 + index / 2 * 16;
}

// `band` counts within the shard.
FUNCTION Part part_of(CONSTANT Arguments& a, uint band) {
    Part part = {};
    UNROLL for (uint index = 0; index < 8; index++) {
        CONSTANT Part& next = a.parts[index];
        if (a.first_band + band >= next.first_band) {
            part = {next.first_band, next.gate, {next.into.kind, next.into.offset, next.into.stride}};
        }
    }
    return part;
}

FUNCTION float gated(CONSTANT Arguments& a, uint kind, float gate, float up) {
    if (kind == CLAMPED) return clamped_swiglu(gate, up, a.gate_slope, a.gate_limit);
    return (kind == SILU ? apply_silu(gate) : kind == GELU ? apply_gelu_tanh(gate) : gate) * up;
}

// Scale, bias, SwiGLU, residual, and the part's own output.
// `band` counts within the shard or the expert, and `stored_band` among all the bands of the shard.
FUNCTION void finish(CONSTANT Arguments& a, Results results, Part part, uint band, uint stored_band, uint four, uint row,
                     Quad sums) {
    const uint own = a.first_band + band;
    if (a.has_affine) {
        // One formula would serve both, but it costs the largest GEMM a spill.
        DEVICE const float* affine = results.affine + 64 * (IS_ROUTED ? a.first_expert * a.bands + stored_band : own);
        UNROLL for (uint i = 0; i < 4; i++) sums[i] = fused(sums[i], affine[row_of(four, i)], affine[32 + row_of(four, i)]);
    }
    if (part.gate) {
        UNROLL for (uint i = 0; i < 2; i++) sums[i] = gated(a, part.gate, sums[i], sums[i + 2]);
    }
    const uint tiles = part.gate ? 1 : 2;
    UNROLL for (uint tile = 0; tile < 2; tile++) {
        if (tile < tiles) {
            const uint index = ((own - part.first_band) * tiles + tile) * 16 + 2 * four;
            float first = sums[2 * tile], second = sums[2 * tile + 1];
            if (a.residual_kind) {
                const Layout stream = {a.residual_kind, 0, part.into.stride};
                first += load_element(results.residual, stream, row, index);
                second += load_element(results.residual, stream, row, index + 1);
            }
            store_pair(results.output, part.into, row, index, first, second);
        }
    }
}
