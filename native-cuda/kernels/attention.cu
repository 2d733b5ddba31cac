// The attention of a prompt on tensor cores. A warp has 16 queries, and a lane a quarter of the keys of two of them.
//
// Scores, weights and sums stay in registers. The values are copied while the scores are computed, and the next keys
// while the values are summed.

// Fewer keys of a wide head fit in shared memory.
#define KEYS (WIDTH <= 128 ? 64 : 32)

#include "prelude.cuh"
#include "mma.cuh"
#include "attention.h"

// The dimensions of a query that stay in registers. The others are loaded again for each tile.
#define HELD (WIDTH < 192 ? WIDTH : 192)

struct Shared {
    Words keys[KEYS * (OCTETS + 1)];
    Words values[KEYS * (SLICE / 8 + 1)];
};

// Where the lane's two queries start, at its own pair of dimensions, and their registers for each 16 dimensions.
struct Queries {
    const uint* starts[2];
    Words held[HELD / 16];
};

FUNCTION Words load_queries(const Queries& queries, uint index) {
    Words words;
    UNROLL for (uint i = 0; i < 4; i++) words[i] = queries.starts[i % 2][8 * index + i / 2 * 4];
    return words;
}

// Adds 32 dimensions. `scores` go by eight keys, and then as `mma` has them.
FUNCTION void add_scores(float (&scores)[KEYS / 8][4], const Shared& shared, Words first, Words second, uint unit, uint lane) {
    UNROLL for (uint eight = 0; eight < KEYS / 8; eight++) {
        const Words keys = load_matrices(&shared.keys[(8 * eight + lane % 8) * (OCTETS + 1) + 4 * unit + lane / 8]);
        mma(scores[eight], first, keys[0], keys[1]);
        mma(scores[eight], second, keys[2], keys[3]);
    }
}

FUNCTION void score(float (&scores)[KEYS / 8][4], const Shared& shared, const Queries& queries, uint lane) {
    UNROLL for (uint unit = 0; unit < HELD / 32; unit++) {
        add_scores(scores, shared, queries.held[2 * unit], queries.held[2 * unit + 1], unit, lane);
    }
    UNROLL_FOUR for (uint unit = HELD / 32; unit < WIDTH / 32; unit++) {
        add_scores(scores, shared, load_queries(queries, 2 * unit), load_queries(queries, 2 * unit + 1), unit, lane);
    }
}

// How far the key of one of a lane's scores is from that of its first.
FUNCTION uint key_of(uint index) {
    return index / 2 * 8 + index % 2;
}

// Turns the scores of one of the lane's queries into weights, and rescales its sums.
FUNCTION void weigh(const Arguments& a, const uint* mask, Query query, Range range, Softmax& softmax, uint side,
                    float (&scores)[KEYS / 8][4], float (&sums)[SLICE / 8][4], uint position) {
    // Unrolled, the mask's loads would take more registers than are left.
    uint unchosen = 0;
    ROLLED for (uint index = 0; HAS_MASK && index < KEYS / 4; index++) {
        unchosen |= uint(!is_chosen(a, mask, query, range, position + key_of(index))) << index;
    }
    float highest = MASKED;
    UNROLL for (uint index = 0; index < KEYS / 4; index++) {
        float& own = scores[index / 2][2 * side + index % 2];
        own = masked(a, range, position + key_of(index), (unchosen >> index & 1) == 0, own);
        highest = max(highest, own);
    }
    const float fade = raise_peak(softmax, highest);
    UNROLL for (uint index = 0; index < SLICE / 4; index++) sums[index / 2][2 * side + index % 2] *= fade;
    UNROLL for (uint index = 0; index < KEYS / 4; index++) {
        float& own = scores[index / 2][2 * side + index % 2];
        own = quick_exponential(own - softmax.peak);
        softmax.total += own;
    }
}

// The sums of one `mma` are laid out just as the A operand of the next.
FUNCTION void add_values(float (&sums)[SLICE / 8][4], const float (&weights)[KEYS / 8][4], const Shared& shared, uint lane) {
    UNROLL for (uint first = 0; first < KEYS / 8; first += 2) {
        Words halves;
        UNROLL for (uint i = 0; i < 4; i++) {
            halves[i] = to_halves(weights[first + i / 2][i % 2 * 2], weights[first + i / 2][i % 2 * 2 + 1]);
        }
        UNROLL for (uint octet = 0; octet < SLICE / 8; octet += 2) {
            const Words values = load_transposed(&shared.values[(8 * first + lane % 16) * (SLICE / 8 + 1) + octet + lane / 16]);
            mma(sums[octet], halves, values[0], values[1]);
            mma(sums[octet + 1], halves, values[2], values[3]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    attention(const Arguments arguments,
              const Step* __restrict__ current,
              const uint* __restrict__ queries,
              const uint* __restrict__ pages,
              const Words* __restrict__ keys,
              const Words* __restrict__ values,
              const uint* __restrict__ mask,
              const float* __restrict__ sinks,
              uint* __restrict__ output) {
    __shared__ Shared shared;
    const Block block = block_of(arguments, current, blockIdx.x);
    if (!block.exists) return;
    const uint member = threadIdx.x, lane = member % 32;
    Query own[2];
    Softmax softmaxes[2];
    Queries loaded;
    UNROLL for (uint side = 0; side < 2; side++) {
        own[side] = query_of(arguments, block, member / 32 * 16 + 8 * side + lane / 4);
        softmaxes[side] = first_softmax(arguments, sinks, own[side], member);
        loaded.starts[side] = queries + query_start(arguments, own[side]) / 2 + lane % 4;
    }
    UNROLL for (uint index = 0; index < HELD / 16; index++) loaded.held[index] = load_queries(loaded, index);

    float sums[SLICE / 8][4] = {};
    for (uint next = block.first_column; next < block.end_column;) {
        const Run run = run_from(arguments, current, block, next);
        const Range ranges[2] = {range_in(arguments, current, run, own[0]), range_in(arguments, current, run, own[1])};
        uint tile = run.range.start / KEYS * KEYS;
        uint head = head_start(arguments, pages, block, run, tile);
        copy_keys(shared.keys, keys, head, run, tile, 0, OCTETS, member);
        ROLLED for (; tile < run.range.end; tile += KEYS) {
            wait_for_copies();
            sync_group();
            copy_values(shared.values, values, head, block, run, tile, member);
            float scores[KEYS / 8][4] = {};
            score(scores, shared, loaded, lane);
            UNROLL for (uint side = 0; side < 2; side++) {
                weigh(arguments, mask, own[side], ranges[side], softmaxes[side], side, scores, sums, tile + lane % 4 * 2);
            }
            wait_for_copies();
            sync_group();
            if (tile + KEYS < run.range.end) {
                head = head_start(arguments, pages, block, run, tile + KEYS);
                copy_keys(shared.keys, keys, head, run, tile + KEYS, 0, OCTETS, member);
            }
            add_values(sums, scores, shared, lane);
        }
        next = run.end_column;
    }

    UNROLL for (uint side = 0; side < 2; side++) {
        const float share = 1.0f / whole_total(softmaxes[side]);
        UNROLL for (uint octet = 0; octet < SLICE / 8; octet++) {
            const float first = sums[octet][2 * side] * share, second = sums[octet][2 * side + 1] * share;
            store_mixed(arguments, output, block, own[side], 8 * octet + lane % 4 * 2, first, second);
        }
    }
}
