// Attention for a prompt, as an online softmax in which 32 queries share each page of keys and values.
//
// The queries are the heads of one KV head, column after column. A thread has four of them: their scores for four keys,
// and their sums for a few quads of the values. A head that is wider than `SLICE` is shared among workgroups, each of
// which computes all the scores and one slice of the sums.

#import "parts/inputs" as inputs
#import "parts/cache" as caches
#include "parts/kernel"
#include "parts/from_half"
#include "parts/pages"
#include "parts/attention"
#include "parts/mask"
#include "parts/sinks"
#include "parts/output"
{{ inputs.quads("queries", queries) }}
{{ caches.reader("keys", keys) }}
{{ caches.reader("values", values) }}

const THREADS = 128u;
const QUERIES = 32u;
// The threads that have the same four queries.
const LANES = 16u;
const SLICE = {{ slice }}u;
const SLICES = (STORED_WIDTH + SLICE - 1u) / SLICE;
const OWN_QUADS = SLICE / 4u / LANES;
// The values of which a round stages a slice, an octet from each thread.
const ROUND = 8u * THREADS / SLICE;

// First a unit of the keys, by quad, and one of the queries. Then the weights, by key, and a round of the values.
var<workgroup> staged: array<vec4<f32>, 8u * (PAGE + QUERIES)>;
const SECOND_PART = 8u * PAGE;
var<workgroup> peaks: array<atomic<i32>, QUERIES>;

// Each vector has a component for each of the thread's queries, and each of `sums` a column.
struct Softmax { peak: vec4<f32>, total: vec4<f32>, sums: array<mat4x4<f32>, OWN_QUADS> }

// What a workgroup has: its first query, and the columns that its queries are of.
struct Block { first_query: u32, first_column: u32, end_column: u32, kv_head: u32, slice: u32 }

// The columns of a block that belong to one sequence, and the positions that any of them attends to.
struct Run { first_column: u32, end_column: u32, slot: u32, range: vec2<u32> }

fn column_of(block: Block, query: u32) -> u32 {
    return (block.first_query + query) / GROUP;
}

fn head_of(block: Block, query: u32) -> u32 {
    return block.kv_head * GROUP + (block.first_query + query) % GROUP;
}

fn run_from(first: u32, block: Block) -> Run {
    let column = current.items[first].column;
    var run = Run(first, first + 1u, column.slot, range_of(column));
    for (; run.end_column < block.end_column && current.items[run.end_column].column.earlier > 0u; run.end_column++) {
        let range = range_of(current.items[run.end_column].column);
        run.range = vec2(min(run.range.x, range.x), max(run.range.y, range.y));
    }
    return run;
}

// An entry outside the run's range may never have been written, so one inside stands for it, with no weight.
fn written_entry(run: Run, position: u32) -> u32 {
    return clamp(position, run.range.x, run.range.y - 1u);
}

// A column for each of the thread's keys, which lie `LANES` apart.
fn scores_of(block: Block, key_start: u32, thread: u32) -> mat4x4<f32> {
    let query = thread % QUERIES;
    let row = min(column_of(block, query), block.end_column - 1u);
    let own = SECOND_PART + thread / LANES * 4u;
    var scores: mat4x4<f32>;
    for (var unit = 0u; unit < STORED_WIDTH / 32u; unit++) {
        workgroupBarrier();
        for (var turn = 0u; turn < 2u; turn++) {
            let octet = thread / PAGE * 2u + turn;
            let key = keys_octet(key_start, 4u * unit + octet);
            staged[2u * octet * PAGE + thread % PAGE] = key[0];
            staged[(2u * octet + 1u) * PAGE + thread % PAGE] = key[1];
            let quad = thread / QUERIES * 2u + turn;
            staged[SECOND_PART + quad * QUERIES + query] = queries_quad(row, head_of(block, query) * (STORED_WIDTH / 4u) + 8u * unit + quad);
        }
        workgroupBarrier();
        for (var quad = 0u; quad < 8u; quad++) {
            let at = own + quad * QUERIES;
            let across = transpose(mat4x4(staged[at], staged[at + 1u], staged[at + 2u], staged[at + 3u]));
            for (var index = 0u; index < 4u; index++) {
                let key = staged[quad * PAGE + index * LANES + thread % LANES];
                scores[index] = fma(across[3], key.wwww, fma(across[2], key.zzzz, fma(across[1], key.yyyy, fma(across[0], key.xxxx, scores[index]))));
            }
        }
    }
    return scores;
}

// Whether a query attends to each of the four keys from `position`.
fn seen_by(block: Block, run: Run, query: u32, position: u32) -> vec4<bool> {
    let column = column_of(block, query);
    let nearest = clamp(column, run.first_column, run.end_column - 1u);
    let range = select(vec2(0u), range_of(current.items[nearest].column), column == nearest);
    let at = position + LANES * vec4(0u, 1u, 2u, 3u);
    let chosen = vec4(is_chosen(nearest, at.x), is_chosen(nearest, at.y), is_chosen(nearest, at.z), is_chosen(nearest, at.w));
    return (at - range.x < vec4(range.y - range.x)) & chosen;
}

// Stages the weights of a page's scores, and rescales what came before.
fn weigh(softmax: ptr<function, Softmax>, scores: mat4x4<f32>, block: Block, run: Run, tile: u32, thread: u32) {
    let first = thread / LANES * 4u;
    var by_query = transpose(scores);
    for (var own = 0u; own < 4u; own++) {
        let row = select(vec4(MASKED), by_query[own] * SCALE, seen_by(block, run, first + own, tile + thread % LANES));
        atomicMax(&peaks[first + own], key_of(max(max(row.x, row.y), max(row.z, row.w))));
        by_query[own] = row;
    }
    workgroupBarrier();
    let peak = vec4(peak_of(first), peak_of(first + 1u), peak_of(first + 2u), peak_of(first + 3u));
    let fade = exp((*softmax).peak - peak);
    (*softmax).peak = peak;
    (*softmax).total *= fade;
    for (var own = 0u; own < OWN_QUADS; own++) {
        let sums = (*softmax).sums[own];
        (*softmax).sums[own] = mat4x4(sums[0] * fade.x, sums[1] * fade.y, sums[2] * fade.z, sums[3] * fade.w);
    }
    var by_key = transpose(by_query);
    for (var index = 0u; index < 4u; index++) {
        let weights = exp(by_key[index] - peak);
        (*softmax).total += weights;
        staged[thread / LANES * PAGE + index * LANES + thread % LANES] = weights;
    }
}

fn peak_of(query: u32) -> f32 {
    return score_of(atomicLoad(&peaks[query]));
}

fn add_values(softmax: ptr<function, Softmax>, block: Block, run: Run, page: u32, tile: u32, thread: u32) {
    let octet = min(block.slice * (SLICE / 8u) + thread % (SLICE / 8u), STORED_WIDTH / 8u - 1u);
    for (var first = 0u; first < min(run.range.y - tile, PAGE); first += ROUND) {
        let entry = written_entry(run, tile + first + thread / (SLICE / 8u));
        let value = values_octet(values_entry(page, block.kv_head, entry), octet);
        workgroupBarrier();
        staged[SECOND_PART + 2u * thread] = value[0];
        staged[SECOND_PART + 2u * thread + 1u] = value[1];
        workgroupBarrier();
        for (var index = 0u; index < ROUND; index++) {
            let weights = staged[thread / LANES * PAGE + first + index];
            for (var own = 0u; own < OWN_QUADS; own++) {
                let quad = staged[SECOND_PART + index * (SLICE / 4u) + own * LANES + thread % LANES];
                let sums = (*softmax).sums[own];
                (*softmax).sums[own] = mat4x4(
                    fma(quad, weights.xxxx, sums[0]),
                    fma(quad, weights.yyyy, sums[1]),
                    fma(quad, weights.zzzz, sums[2]),
                    fma(quad, weights.wwww, sums[3]),
                );
            }
        }
    }
}

fn store_quad(column: u32, head: u32, at: u32, mixed: vec4<f32>) {
    if at < HEAD_WIDTH {
        store_pair(OUTPUT, column, head * HEAD_WIDTH + at, mixed.xy);
    }
    if at + 2u < HEAD_WIDTH {
        store_pair(OUTPUT, column, head * HEAD_WIDTH + at + 2u, mixed.zw);
    }
}

fn finish(softmax: ptr<function, Softmax>, block: Block, thread: u32) {
    workgroupBarrier();
    staged[thread] = (*softmax).total;
    workgroupBarrier();
    var totals = vec4(0.0);
    for (var lane = 0u; lane < LANES; lane++) {
        totals += staged[thread / LANES * LANES + lane];
    }
    for (var own = 0u; own < 4u; own++) {
        let query = thread / LANES * 4u + own;
        let head = head_of(block, query);
        let total = totals[own] + exp(sink_of(head) - (*softmax).peak[own]);
        for (var quad = 0u; quad < OWN_QUADS; quad++) {
            if column_of(block, query) < block.end_column {
                let at = block.slice * SLICE + 4u * (quad * LANES + thread % LANES);
                store_quad(column_of(block, query), head, at, (*softmax).sums[quad][own] / total);
            }
        }
    }
}

fn run(group: u32, thread: u32) {
    let blocks = (current.columns * GROUP + QUERIES - 1u) / QUERIES;
    let index = group / (KV_HEADS * SLICES);
    if index >= blocks {
        return;
    }
    // The last columns have the most work, so they start first.
    let first_query = (blocks - 1u - index) * QUERIES;
    let end_column = min((first_query + QUERIES - 1u) / GROUP + 1u, current.columns);
    let block = Block(first_query, first_query / GROUP, end_column, group / SLICES % KV_HEADS, group % SLICES);
    if thread < QUERIES {
        atomicStore(&peaks[thread], key_of(max(sink_of(head_of(block, thread)), NO_PEAK)));
    }

    var softmax: Softmax;
    softmax.peak = vec4(NO_PEAK);
    for (var next = block.first_column; next < block.end_column;) {
        let own = run_from(next, block);
        for (var tile = own.range.x / PAGE * PAGE; tile < own.range.y; tile += PAGE) {
            let page = page_of(own.slot, tile);
            let key_start = keys_entry(page, block.kv_head, written_entry(own, tile + thread % PAGE));
            weigh(&softmax, scores_of(block, key_start, thread), block, own, tile, thread);
            add_values(&softmax, block, own, page, tile, thread);
        }
        next = own.end_column;
    }
    finish(&softmax, block, thread);
}
