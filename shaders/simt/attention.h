// What the tensor-core kernels of a prompt's attention share. They have the blocks, the runs and the slices of
// `attention_prompt.wgsl`, with `QUERIES` queries in a block, and round the softmax's weights to f16.

#include "values.h"

#define PAGE 64
#define OCTETS (WIDTH / 8)
#define SLICES ((WIDTH + SLICE - 1) / SLICE)
#define CELLS (BITS == 16 ? OCTETS : WIDTH * BITS / 32 + (WIDTH / 32 + 1) / 2)
// Finite, because fast maths assumes that nothing is infinite. exp(MASKED − NO_PEAK) is 0.
#define MASKED -1e30f
#define NO_PEAK -1e29f

// As `launch/native/attention.rs` declares it.
struct Arguments {
    uint heads, kv_heads, width, pages;
    uint query_stride, output_stride, output_kind;
    float scale;
    uint window, mask_block, mask_stride, has_sinks;
};

struct Range {
    uint start, end;
};

struct Block {
    uint first_query, first_column, end_column, kv_head, slice;
    bool exists;
};

struct Run {
    uint first_column, end_column, slot;
    Range range;
};

// One of a block's queries. Those past the step's end repeat its last column, and are not stored.
struct Query {
    uint column, head;
    bool exists;
};

// A query's highest score so far, and this lane's part of the sum of its weights.
struct Softmax {
    float peak, total;
};

FUNCTION Block block_of(CONSTANT Arguments& a, CONSTANT Step* current, uint group) {
    const uint shared = a.heads / a.kv_heads;
    const uint blocks = (current->columns * shared + QUERIES - 1) / QUERIES;
    const uint index = group / SLICES / a.kv_heads;
    // The last columns have the most work, so they start first.
    const uint first = (blocks - 1 - index) * QUERIES;
    const uint end_column = min((first + QUERIES - 1) / shared + 1, current->columns);
    return {first, first / shared, end_column, group / SLICES % a.kv_heads, group % SLICES, index < blocks};
}

FUNCTION Query query_of(CONSTANT Arguments& a, Block block, uint index) {
    const uint shared = a.heads / a.kv_heads;
    const uint column = (block.first_query + index) / shared;
    const uint head = block.kv_head * shared + (block.first_query + index) % shared;
    return {min(column, block.end_column - 1), head, column < block.end_column};
}

// Where a query starts, in elements.
FUNCTION uint query_start(CONSTANT Arguments& a, Query query) {
    return query.column * a.query_stride + query.head * WIDTH;
}

// The column's own range, cut to the window on either side of its position.
FUNCTION Range range_of(CONSTANT Arguments& a, CONSTANT Step* current, uint index) {
    CONSTANT Column& column = current->items[index];
    const uint start = max(column.visible_start + a.window, column.cache_index + 1) - a.window;
    return {start, min(column.visible_end, column.cache_index + a.window)};
}

FUNCTION Run run_from(CONSTANT Arguments& a, CONSTANT Step* current, Block block, uint first) {
    Run run = {first, first + 1, current->items[first].slot, range_of(a, current, first)};
    for (; run.end_column < block.end_column && current->items[run.end_column].earlier > 0; run.end_column++) {
        const Range range = range_of(a, current, run.end_column);
        run.range = {min(run.range.start, range.start), max(run.range.end, range.end)};
    }
    return run;
}

// Empty for a query of another run.
FUNCTION Range range_in(CONSTANT Arguments& a, CONSTANT Step* current, Run run, Query query) {
    if (query.column < run.first_column || query.column >= run.end_column) return {0, 0};
    return range_of(a, current, query.column);
}

FUNCTION bool is_within(Range range, uint position) {
    return position - range.start < range.end - range.start;
}

// Whether sparse attention has chosen a position. The mask has no bits outside the range.
FUNCTION bool is_chosen(CONSTANT Arguments& a, DEVICE const uint* mask, Query query, Range range, uint position) {
    if (!HAS_MASK) return true;
    const uint block = position / a.mask_block;
    return is_within(range, position) && (mask[query.column * a.mask_stride + block / 32] >> (block % 32) & 1) == 1;
}

FUNCTION float masked(CONSTANT Arguments& a, Range range, uint position, bool chosen, float product) {
    return is_within(range, position) && chosen ? product * a.scale : MASKED;
}

// A sink counts as a first position. Of the four lanes that have a query, the first takes its weight.
FUNCTION Softmax first_softmax(CONSTANT Arguments& a, DEVICE const float* sinks, Query query, uint member) {
    if (!a.has_sinks) return {NO_PEAK, 0.0f};
    return {sinks[query.head], member % 4 == 0 ? 1.0f : 0.0f};
}

// Raises the peak to the highest score of the query's four lanes, and gives the factor for what came before.
FUNCTION float raise_peak(THREAD Softmax& softmax, float highest) {
    highest = max(highest, shuffle_xor(highest, 1));
    highest = max(max(highest, shuffle_xor(highest, 2)), softmax.peak);
    const float fade = quick_exponential(softmax.peak - highest);
    softmax = {highest, softmax.total * fade};
    return fade;
}

FUNCTION float whole_total(Softmax softmax) {
    const float pair = softmax.total + shuffle_xor(softmax.total, 1);
    return pair + shuffle_xor(pair, 2);
}

// Two dimensions from `at` in the block's slice.
FUNCTION void store_mixed(CONSTANT Arguments& a, DEVICE uint* output, Block block, Query query, uint at, float first, float second) {
    const uint index = block.slice * SLICE + at;
    if (query.exists && index < a.width) {
        store_pair(output, {a.output_kind, 0, a.output_stride}, query.column, query.head * a.width + index, first, second);
    }
}

// Where a cache has the block's head in the page of `tile`.
FUNCTION uint head_start(CONSTANT Arguments& a, DEVICE const uint* pages, Block block, Run run, uint tile) {
    return (pages[run.slot * a.pages + tile / PAGE] * a.kv_heads + block.kv_head) * (PAGE * CELLS);
}

// Starts to copy an octet, as f16, of an entry whose cells start at `first` and lie `pitch` apart.
FUNCTION void copy_octet(SHARED Words* into, DEVICE const Words* cache, uint first, uint pitch, uint index) {
#if BITS == 16
    start_copy(into, cache + first + index * pitch, 16);
#else
    DEVICE const uint* cells = (DEVICE const uint*)cache + first;
    const float scale = from_half(cells[(WIDTH * BITS / 32 + index / 8) * pitch] >> (index / 4 % 2 * 16));
    const uint word = cells[index * (BITS / 4) * pitch];
    // Eight bits give the first and the last four levels. Four bits give the even and the odd ones.
    const Quad one = floats_of_bytes(BITS == 8 ? word : word & 0x0f0f0f0fu, 1 << (BITS - 1));
    const Quad other = floats_of_bytes(BITS == 8 ? cells[(2 * index + 1) * pitch] : word >> 4 & 0x0f0f0f0fu, 1 << (BITS - 1));
    Words halves;
    UNROLL for (uint pair = 0; pair < 4; pair++) {
        const Quad four = pair < 2 ? one : other;
        halves[pair] = BITS == 8 ? to_halves(four[pair % 2 * 2] * scale, four[pair % 2 * 2 + 1] * scale)
                                 : to_halves(one[pair] * scale, other[pair] * scale);
    }
    *into = halves;
#endif
}

// An entry outside the run's range may never have been written, so one inside stands for it, with no weight.
FUNCTION uint written_entry(Run run, uint position) {
    return min(max(position, run.range.start), run.range.end - 1) % PAGE;
}

// Starts to copy `count` octets from `first` of each of `KEYS` keys, into rows that lie `count + 1` apart.
FUNCTION void copy_keys(SHARED Words* into, DEVICE const Words* keys, uint head, Run run, uint tile, uint first, uint count,
                        uint member) {
    const uint key = member % KEYS;
    UNROLL for (uint turn = 0; turn < count * KEYS / THREADS; turn++) {
        const uint index = turn * (THREADS / KEYS) + member / KEYS;
        copy_octet(into + key * (count + 1) + index, keys, head + written_entry(run, tile + key), PAGE, first + index);
    }
}

// The same for the block's slice of the values.
FUNCTION void copy_values(SHARED Words* into, DEVICE const Words* values, uint head, Block block, Run run, uint tile,
                          uint member) {
    UNROLL for (uint turn = 0; turn < SLICE / 8 * KEYS / THREADS; turn++) {
        const uint key = (turn * THREADS + member) / (SLICE / 8), index = (turn * THREADS + member) % (SLICE / 8);
        const uint octet = min(block.slice * (SLICE / 8) + index, uint(OCTETS - 1));
        copy_octet(into + key * (SLICE / 8 + 1) + index, values, head + written_entry(run, tile + key) * CELLS, 1, octet);
    }
}
