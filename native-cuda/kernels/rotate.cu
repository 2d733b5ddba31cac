// A formula, signs, the Hadamard transform and int8 quantisation, in one pass over a span of a row.
//
// A thread has four neighbouring elements. Two levels of the transform take place in its registers, five in its
// warp, and the rest in one exchange between warps. `FORMULA` and `NORM_INPUT` are the expressions of `map.wgsl`.

#include "prelude.cuh"
#include "values.h"
#include "functions.h"

// A block, or as many as fill a warp.
#define SPAN (4 * THREADS)
#define WARPS (THREADS / 32)
// The threads that add up one group of the norm. A group holds whole spans, or a span whole groups.
#define TEAM (NORM_GROUP < SPAN ? NORM_GROUP / 4 : THREADS)

#define input0_at(index) load_element(input0, INPUT0, index)
#define input1_at(index) load_element(input1, INPUT1, index)
#define input2_at(index) load_element(input2, INPUT2, index)
#define input3_at(index) load_element(input3, INPUT3, index)
#define input4_at(index) load_element(input4, INPUT4, index)

// `launch/native/rotation.rs` writes these.
struct Arguments {
    uint width, by_outputs;
    float epsilon;
};

struct Shared {
    Quad quads[THREADS];
    float squares[WARPS];
};

FUNCTION float select(float no, float yes, bool condition) {
    return condition ? yes : no;
}

FUNCTION float apply_tanh(float x) {
    return tanhf(x);
}

FUNCTION float apply_signed_root(float x) {
    return float((x > 0.0f) - (x < 0.0f)) * sqrtf(max(fabsf(x), 1e-6f));
}

FUNCTION Quad transform(Quad x, Shared& shared, uint member) {
    Quad y = {{(x[0] + x[1]) + (x[2] + x[3]), (x[0] - x[1]) + (x[2] - x[3]), (x[0] + x[1]) - (x[2] + x[3]),
               (x[0] - x[1]) - (x[2] - x[3])}};
    UNROLL for (uint mask = 1; mask < 32 && mask < BLOCK / 4; mask *= 2) {
        const float sign = member & mask ? -1.0f : 1.0f;
        UNROLL for (uint i = 0; i < 4; i++) y[i] = fused(y[i], sign, __shfl_xor_sync(ALL_LANES, y[i], mask));
    }
    shared.quads[member] = y;
    sync_group();
    Quad sums = {};
    UNROLL_FOUR for (uint warp = 0; warp < WARPS; warp++) {
        const Quad other = shared.quads[32 * warp + member % 32];
        const float sign = __popc(warp & member / 32) % 2 ? -1.0f : 1.0f;
        UNROLL for (uint i = 0; i < 4; i++) sums[i] = fused(other[i], sign, sums[i]);
    }
    UNROLL for (uint i = 0; i < 4; i++) sums[i] *= 1.0f / sqrtf(float(BLOCK));
    return sums;
}

// Eight neighbouring lanes have a unit.
FUNCTION void quantize(Quad x, uint* output, uint width, uint row, uint at) {
    // As integers, so that a NaN is the largest and shows in the scale.
    uint bits = 0;
    UNROLL for (uint i = 0; i < 4; i++) bits = max(bits, to_bits(x[i]) & 0x7fffffffu);
    UNROLL for (uint mask = 1; mask < 8; mask *= 2) bits = max(bits, __shfl_xor_sync(ALL_LANES, bits, mask));
    const float largest = from_bits(bits), inverse = largest > 1e-30f ? 127.0f / largest : 0.0f;
    uint codes = 0;
    UNROLL for (uint i = 0; i < 4; i++) codes |= (uint(__float2int_rn(x[i] * inverse)) & 255) << (8 * i);
    int sum = dot_bytes(codes, 0x01010101u, 0);
    UNROLL for (uint mask = 1; mask < 8; mask *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, mask);
    output[4 * q8_at(width, row, at % 128 / 16, at / 128) + at % 16 / 4] = codes;
    if (at % 32 == 0) {
        output[4 * q8_at(width, row, 8, at / 128) + at % 128 / 32] = to_bits(largest / 127.0f);
        output[4 * q8_at(width, row, 9, at / 128) + at % 128 / 32] = uint(sum);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    rotate(const Arguments arguments,
           const Step* __restrict__ current,
           const uint* __restrict__ input0,
           const uint* __restrict__ input1,
           const uint* __restrict__ input2,
           const uint* __restrict__ input3,
           const uint* __restrict__ input4,
           const float* __restrict__ norm_weight,
           const Quad* __restrict__ signs,
           uint* __restrict__ output) {
    __shared__ Shared shared;
    const uint member = threadIdx.x, spans = arguments.width / SPAN;
    const uint row = blockIdx.x / spans, at = blockIdx.x % spans * SPAN + 4 * member;
    if (row >= (arguments.by_outputs ? current->outputs : current->columns)) return;

#if NORM_GROUP
    float squares = 0.0f;
    UNROLL_FOUR for (uint first = member % TEAM; first < NORM_GROUP; first += TEAM) {
        const uint i = at / NORM_GROUP * NORM_GROUP + first;
        const float element = NORM_INPUT;
        squares = fused(element, element, squares);
    }
    squares = team_sum(squares, TEAM);
    if (TEAM > 32) {
        if (member % 32 == 0) shared.squares[member / 32] = squares;
        sync_group();
        squares = 0.0f;
        for (uint warp = 0; warp < TEAM / 32; warp++) squares += shared.squares[member / TEAM * (TEAM / 32) + warp];
    }
    const float norm_scale = inverse_root(squares / float(NORM_GROUP) + arguments.epsilon);
#endif

    Quad x = signs[at / 4];
    UNROLL for (uint own = 0; own < 4; own++) {
        const uint i = at + own;
        x[own] *= FORMULA;
    }
    quantize(transform(x, shared, member), output, arguments.width, row, at);
}
