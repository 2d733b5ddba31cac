// Causal attention as an online softmax. It has the cache and the splits of `attention.wgsl`.
//
// A group has up to 8 rows that share each key and value: `HEADS` query heads of `COLUMNS` columns. Each of its warps
// takes 32 positions at a time, with a softmax of its own, and waits for no other until the end. A lane first scores
// one position for all rows, and then takes eight dimensions of every few values.

#include "values.h"

#define ROWS (HEADS * COLUMNS)
#define WARPS (THREADS / 32)
#define OCTETS (WIDTH / 8)
// Values that a warp reads at once.
#define PHASES (32 / OCTETS)
#define CELLS (BITS == 16 ? OCTETS : WIDTH * BITS / 32 + (WIDTH / 32 + 1) / 2)
// Finite, because fast maths assumes that nothing is infinite. exp(MASKED − NO_PEAK) is 0.
#define MASKED -1e30f
#define NO_PEAK -1e29f

// `launch/native/attention.rs` writes these.
struct Arguments {
    uint heads, kv_heads, entries, width;
    uint query_stride, output_stride, output_type;
    float scale;
    // NONE for no window, and 0 for no mask.
    uint window, mask_block, mask_stride;
    uint splits;
};

struct Shared {
    Quad queries[ROWS][2 * OCTETS];
    float weights[THREADS][ROWS];
    float sums[8][THREADS + 1];
    float peaks[WARPS], totals[WARPS];
};

struct Softmax {
    // The warp's highest score, the weights of this lane's positions, and its part of the weighted values.
    float peak, total, sums[8];
};

// Eight dimensions of an entry whose cells start at `first` and lie `pitch` apart.
FUNCTION Octet load_cached(DEVICE const Words* cache, uint first, uint pitch, uint index) {
#if BITS == 16
    return octet_of_halves(cache[first + index * pitch]);
#else
    DEVICE const uint* cells = (DEVICE const uint*)cache + first;
    const float scale = from_half(cells[(WIDTH * BITS / 32 + index / 8) * pitch] >> (index / 4 % 2 * 16));
    Octet octet;
    UNROLL for (uint i = 0; i < 8; i++) {
        const uint word = cells[(index * (BITS / 4) + i * BITS / 32) * pitch];
        const uint codes = BITS == 8 ? word : word >> (i % 2 * 4) & 0x0f0f0f0fu;
        octet.at[i] = byte_less(codes, BITS == 8 ? i % 4 : i / 2, 1 << (BITS - 1)) * scale;
    }
    return octet;
#endif
}

FUNCTION uint window_start(CONSTANT Arguments& a, uint position) {
    return position >= a.window ? position + 1 - a.window : 0;
}

FUNCTION bool sees(CONSTANT Arguments& a, CONSTANT Step* current, DEVICE const uint* mask, uint column, uint slot,
                   uint position) {
    if (column >= current->columns) return false;
    const uint own = current->items[column].position;
    if (current->items[column].slot != slot || position > own || position < window_start(a, own)) return false;
    if (a.mask_block == 0) return true;
    const uint block = position / a.mask_block;
    return (mask[column * a.mask_stride + block / 32] >> (block % 32) & 1) == 1;
}

// Adds a warp's 32 positions. `head` is where the cache has the head, and `visible` has a bit for each column.
FUNCTION void add_positions(CONSTANT Arguments& a, DEVICE const Words* keys, DEVICE const Words* values,
                            SHARED Shared& shared, THREAD Softmax* rows, uint head, uint position, uint visible,
                            uint member) {
    const uint seen = warp_ballot(visible != 0), lane = member % 32;
    if (seen == 0) return;
    float scores[ROWS] = {};
    if (visible) {
        const uint first = head + position / 64 * (64 * CELLS) + position % 64;
        UNROLL_FOUR for (uint index = 0; index < OCTETS; index++) {
            const Octet key = load_cached(keys, first, 64, index);
            UNROLL for (uint r = 0; r < ROWS; r++) {
                const Quad low = shared.queries[r][2 * index], high = shared.queries[r][2 * index + 1];
                float sum = 0.0f;
                UNROLL for (uint i = 0; i < 8; i++) sum = fused(i < 4 ? low[i % 4] : high[i % 4], key.at[i], sum);
                scores[r] += sum;
            }
        }
    }
    UNROLL for (uint r = 0; r < ROWS; r++) {
        const float score = visible >> (r / HEADS) & 1 ? scores[r] * a.scale : MASKED;
        const float peak = max(rows[r].peak, warp_max(score));
        const float fade = exponential(rows[r].peak - peak), weight = exponential(score - peak);
        rows[r].peak = peak;
        rows[r].total = fused(rows[r].total, fade, weight);
        UNROLL for (uint i = 0; i < 8; i++) rows[r].sums[i] *= fade;
        shared.weights[member][r] = weight;
    }
    sync_warp();
    if (lane < PHASES * OCTETS) {
        UNROLL_FOUR for (uint other = lane / OCTETS; other < 32; other += PHASES) {
            Octet value = {};
            const uint entry = head + (position - lane + other) * CELLS;
            if (seen >> other & 1) value = load_cached(values, entry, 1, lane % OCTETS);
            UNROLL for (uint r = 0; r < ROWS; r++) {
                const float weight = shared.weights[member - lane + other][r];
                UNROLL for (uint i = 0; i < 8; i++) rows[r].sums[i] = fused(value.at[i], weight, rows[r].sums[i]);
            }
        }
    }
    sync_warp();
}

// Merges the warps and phases of one row. A thread stores two dimensions.
FUNCTION void finish(CONSTANT Arguments& a, DEVICE float* partials, DEVICE uint* output, SHARED Shared& shared,
                     THREAD const Softmax& row, uint column, uint head, uint split, uint member) {
    UNROLL for (uint i = 0; i < 8; i++) shared.sums[i][member] = row.sums[i];
    const float own_total = team_sum(row.total, 32);
    if (member % 32 == 0) {
        shared.peaks[member / 32] = row.peak;
        shared.totals[member / 32] = own_total;
    }
    sync_group();
    if (2 * member < WIDTH) {
        float peak = NO_PEAK, total = 0.0f, first = 0.0f, second = 0.0f;
        for (uint warp = 0; warp < WARPS; warp++) peak = max(peak, shared.peaks[warp]);
        for (uint warp = 0; warp < WARPS; warp++) {
            const float share = exponential(shared.peaks[warp] - peak);
            total = fused(shared.totals[warp], share, total);
            for (uint phase = 0; phase < PHASES; phase++) {
                const uint other = 32 * warp + phase * OCTETS + member / 4;
                first = fused(shared.sums[member % 4 * 2][other], share, first);
                second = fused(shared.sums[member % 4 * 2 + 1][other], share, second);
            }
        }
        if (IS_SPLIT) {
            DEVICE float* own = partials + ((column * a.heads + head) * a.splits + split) * (WIDTH + 4);
            own[2 * member] = first;
            own[2 * member + 1] = second;
            if (member < 2) own[WIDTH + member] = member == 0 ? peak : total;
        } else if (2 * member < a.width) {
            const uint at = column * a.output_stride + head * a.width + 2 * member;
            store_pair(output, a.output_type, at, first / total, second / total);
        }
    }
    sync_group();
}

FUNCTION void attend(CONSTANT Arguments& a, CONSTANT Step* current, DEVICE const Words* queries,
                     DEVICE const Words* keys, DEVICE const Words* values, DEVICE const uint* mask,
                     DEVICE float* partials, DEVICE uint* output, SHARED Shared& shared, uint group, uint member) {
    const uint per_column = a.heads / HEADS, blocks = (current->columns + COLUMNS - 1) / COLUMNS;
    const uint first_head = group % per_column * HEADS, split = group / per_column / blocks;
    const uint first = group / per_column % blocks * COLUMNS, last = min(first + COLUMNS, current->columns);
    // The splits take turns, from the one in which the window starts.
    const uint skipped = split * THREADS, own = current->items[first].position;
    if (split >= a.splits || window_start(a, own) / THREADS * THREADS + skipped > own) return;

    for (uint index = member; index < (last - first) * HEADS * OCTETS; index += THREADS) {
        const uint r = index / OCTETS, at = (first_head + r % HEADS) * OCTETS + index % OCTETS;
        const Octet query = load_octet(queries, INPUT, (first + r / HEADS) * (a.query_stride / 8) + at);
        UNROLL for (uint i = 0; i < 8; i++) shared.queries[r][index % OCTETS * 2 + i / 4][i % 4] = query.at[i];
    }
    sync_group();

    Softmax rows[ROWS] = {};
    UNROLL for (uint r = 0; r < ROWS; r++) rows[r].peak = NO_PEAK;
    // The columns may belong to several runs, each with a cache of its own.
    for (uint next = first; next < last;) {
        const uint slot = current->items[next].slot, position = current->items[next].position;
        uint end = position + 1;
        for (next++; next < last && current->items[next].earlier > 0; next++) end++;
        const uint head = (slot * a.kv_heads + first_head / (a.heads / a.kv_heads)) * a.entries * CELLS;
        const uint start = window_start(a, position) / THREADS * THREADS + skipped;
        for (uint tile = start; tile < end; tile += a.splits * THREADS) {
            uint visible = 0;
            for (uint c = 0; c < COLUMNS; c++) {
                visible |= uint(sees(a, current, mask, first + c, slot, tile + member)) << c;
            }
            add_positions(a, keys, values, shared, rows, head, tile + member, visible, member);
        }
    }

    UNROLL for (uint r = 0; r < ROWS; r++) {
        if (first + r / HEADS < last) {
            finish(a, partials, output, shared, rows[r], first + r / HEADS, first_head + r % HEADS, split, member);
        }
    }
}
