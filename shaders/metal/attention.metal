// The attention of a prompt on `simdgroup_matrix`. A SIMD-group has 8 queries, and four lanes each one's softmax.
//
// Which lane holds which element of a matrix is not specified, so scores and weights go through threadgroup memory, and
// the sums fade by a product with a diagonal matrix.

#define KEYS 32

#include "prelude.h"
#include "attention.h"

// The dimensions of the queries and keys that are staged at a time.
#define STRETCH (WIDTH % 128 == 0 ? 128 : WIDTH % 64 == 0 ? 64 : 32)

struct Own {
    float scores[8 * KEYS];
    uint weights[8 * KEYS / 2];
    float fades[8 * 8];
};

struct Shared {
    Words queries[QUERIES * (STRETCH / 8 + 1)];
    // First the keys, and then the values.
    Words entries[KEYS * (SLICE / 8 + 1)];
    Own own[THREADS / 32];
};

FUNCTION void copy_queries(constant Arguments& a, threadgroup Shared& shared, device const Words* queries, Query query,
                           uint first, uint member) {
    UNROLL for (uint turn = 0; turn < STRETCH / 32; turn++) {
        const uint octet = 4 * turn + member % 4;
        shared.queries[member / 4 * (STRETCH / 8 + 1) + octet] = queries[(query_start(a, query) + first) / 8 + octet];
    }
}

FUNCTION void add_scores(threadgroup Shared& shared, thread Floats* scores, uint member) {
    threadgroup const half* queries = (threadgroup const half*)shared.queries + member / 32 * 8 * (STRETCH + 8);
    threadgroup const half* keys = (threadgroup const half*)shared.entries;
    UNROLL for (uint at = 0; at < STRETCH; at += 8) {
        Halves own, others;
        simdgroup_load(own, queries + at, STRETCH + 8);
        UNROLL for (uint index = 0; index < KEYS / 8; index++) {
            simdgroup_load(others, keys + 8 * index * (STRETCH + 8) + at, STRETCH + 8, ulong2(0, 0), true);
            simdgroup_multiply_accumulate(scores[index], own, others, scores[index]);
        }
    }
}

// Turns the stored scores into weights and fades. A lane takes eight keys of its query.
FUNCTION void weigh(constant Arguments& a, threadgroup Own& own, device const uint* mask, Query query, Range range,
                    thread Softmax& softmax, uint tile, uint lane) {
    float scores[8];
    float highest = MASKED;
    UNROLL for (uint i = 0; i < 8; i++) {
        const uint position = tile + lane % 4 * 8 + i;
        scores[i] = masked(a, range, position, is_chosen(a, mask, query, range, position), own.scores[8 * lane + i]);
        highest = max(highest, scores[i]);
    }
    const float fade = raise_peak(softmax, highest);
    UNROLL for (uint i = 0; i < 2; i++) own.fades[2 * lane + i] = lane % 4 * 2 + i == lane / 4 ? fade : 0.0f;
    UNROLL for (uint pair = 0; pair < 4; pair++) {
        const float first = quick_exponential(scores[2 * pair] - softmax.peak);
        const float second = quick_exponential(scores[2 * pair + 1] - softmax.peak);
        softmax.total += first + second;
        own.weights[4 * lane + pair] = to_halves(first, second);
    }
}

FUNCTION void add_values(threadgroup Shared& shared, threadgroup Own& own, thread Floats* sums) {
    Floats fades;
    simdgroup_load(fades, (threadgroup const float*)own.fades, 8);
    Halves weights[KEYS / 8];
    UNROLL for (uint index = 0; index < KEYS / 8; index++) {
        simdgroup_load(weights[index], (threadgroup const half*)own.weights + 8 * index, KEYS);
    }
    UNROLL for (uint octet = 0; octet < SLICE / 8; octet++) {
        simdgroup_multiply_accumulate(sums[octet], fades, sums[octet], no_sums());
        UNROLL for (uint index = 0; index < KEYS / 8; index++) {
            Halves values;
            simdgroup_load(values, (threadgroup const half*)shared.entries + 8 * index * (SLICE + 8) + 8 * octet, SLICE + 8);
            simdgroup_multiply_accumulate(sums[octet], weights[index], values, sums[octet]);
        }
    }
}

kernel void attention(constant Arguments& arguments [[buffer(0)]],
                      constant Step* current [[buffer(1)]],
                      device const Words* queries [[buffer(2)]],
                      device const uint* pages [[buffer(3)]],
                      device const Words* keys [[buffer(4)]],
                      device const Words* values [[buffer(5)]],
                      device const uint* mask [[buffer(6)]],
                      device const float* sinks [[buffer(7)]],
                      device uint* output [[buffer(8)]],
                      uint3 id [[threadgroup_position_in_grid]],
                      uint3 grid [[threadgroups_per_grid]],
                      uint member [[thread_index_in_threadgroup]]) {
    threadgroup Shared shared;
    const Block block = block_of(arguments, current, id.y * grid.x + id.x);
    if (!block.exists) return;
    threadgroup Own& own = shared.own[member / 32];
    const uint lane = member % 32;
    const Query query = query_of(arguments, block, member / 4);
    if (STRETCH == WIDTH) copy_queries(arguments, shared, queries, query, 0, member);

    Softmax softmax = first_softmax(arguments, sinks, query, member);
    Floats sums[SLICE / 8];
    UNROLL for (uint octet = 0; octet < SLICE / 8; octet++) sums[octet] = no_sums();
    for (uint next = block.first_column; next < block.end_column;) {
        const Run run = run_from(arguments, current, block, next);
        const Range range = range_in(arguments, current, run, query);
        for (uint tile = run.range.start / KEYS * KEYS; tile < run.range.end; tile += KEYS) {
            const uint head = head_start(arguments, pages, block, run, tile);
            Floats scores[KEYS / 8];
            UNROLL for (uint index = 0; index < KEYS / 8; index++) scores[index] = no_sums();
            for (uint first = 0; first < WIDTH; first += STRETCH) {
                sync_group();
                if (STRETCH < WIDTH) copy_queries(arguments, shared, queries, query, first, member);
                copy_keys(shared.entries, keys, head, run, tile, first / 8, STRETCH / 8, member);
                sync_group();
                add_scores(shared, scores, member);
            }
            UNROLL for (uint index = 0; index < KEYS / 8; index++) simdgroup_store(scores[index], own.scores + 8 * index, KEYS);
            sync_group();
            copy_values(shared.entries, values, head, block, run, tile, member);
            weigh(arguments, own, mask, query, range, softmax, tile, lane);
            sync_group();
            add_values(shared, own, sums);
        }
        next = run.end_column;
    }

    const float total = whole_total(softmax);
    UNROLL for (uint octet = 0; octet < SLICE / 8; octet++) {
        sync_warp();
        simdgroup_store(sums[octet], own.scores + 0, 8);
        sync_warp();
        const uint at = 8 * octet + lane % 4 * 2;
        store_mixed(arguments, output, block, query, at, own.scores[2 * lane] / total, own.scores[2 * lane + 1] / total);
    }
}
