// Attention for a decode step, as an online softmax. `attention_combine` follows.
//
// A workgroup takes one split of one column, for a few query heads that share their keys and values. In each tile a
// thread first scores one position for all the heads. It then takes eight dimensions of every few values.

#import "parts/inputs" as inputs
#import "parts/cache" as caches
#include "parts/kernel"
#include "parts/from_half"
#include "parts/pages"
#include "parts/attention"
#include "parts/mask"
#include "parts/splits"
#include "parts/fresh_heads" if rope else "parts/stored_queries"
@bind var<storage, read_write> partials: array<vec4<f32>>;

const THREADS = TILE;
const HEADS = {{ shared }}u;
// The workgroups that share the query heads of one KV head.
const SHARES = (GROUP + HEADS - 1u) / HEADS;
const OCTETS = STORED_WIDTH / 8u;
// The values that the workgroup reads at once, and the loads that a thread has in flight.
const PHASES = THREADS / OCTETS;
const BATCH = 4u;

// The queries, with room for a key and a value. At the end, nine floats from each thread.
var<workgroup> heads: array<f32, max((HEADS + 2u) * STORED_WIDTH, 9u * THREADS)>;
var<workgroup> peaks: array<atomic<i32>, HEADS>;
var<workgroup> weights: array<array<f32, HEADS>, TILE>;
var<workgroup> value_starts: array<u32, TILE>;

// A head's highest score so far, and over this thread's values, the weights relative to it and the weighted sum.
struct Softmax { peak: f32, total: f32, sum: mat2x4<f32> }
alias Softmaxes = array<Softmax, HEADS>;

fn kv_head_of(group: u32) -> u32 {
    return group / SHARES % KV_HEADS;
}

// The last share may repeat a head, to fill its rows.
fn query_head_of(group: u32, row: u32) -> u32 {
    return kv_head_of(group) * GROUP + min(group % SHARES * HEADS + row, GROUP - 1u);
}

fn quad_at(at: u32) -> vec4<f32> {
    return vec4(heads[at], heads[at + 1u], heads[at + 2u], heads[at + 3u]);
}

fn scores_of(start: u32) -> array<f32, HEADS> {
    var scores: array<f32, HEADS>;
    for (var first = 0u; first < OCTETS; first += BATCH) {
        var batch: array<mat2x4<f32>, BATCH>;
        for (var index = 0u; index < BATCH; index++) {
            batch[index] = keys_octet(start, first + index);
        }
        for (var row = 0u; row < HEADS; row++) {
            var products = vec4(0.0);
            for (var index = 0u; index < BATCH; index++) {
                let at = row * STORED_WIDTH + 8u * (first + index);
                products = fma(quad_at(at + 4u), batch[index][1], fma(quad_at(at), batch[index][0], products));
            }
            scores[row] += (products.x + products.y) + (products.z + products.w);
        }
    }
    return scores;
}

// Turns each score of a tile into its weight, and rescales what came before.
fn weigh(softmaxes: ptr<function, Softmaxes>, group: u32, index: u32, tile: u32, thread: u32) {
    let column = current.items[index].column;
    let range = range_of(column);
    // A thread outside the range repeats an entry inside, with no weight, so that no load needs a condition.
    let entry = clamp(tile + thread, range.x, range.y - 1u);
    let page = page_of(column.slot, entry);
    let is_seen = (entry == tile + thread) & is_chosen(index, entry);
    var scores = scores_of(keys_entry(page, kv_head_of(group), entry));
    for (var row = 0u; row < HEADS; row++) {
        scores[row] = select(MASKED, scores[row] * SCALE, is_seen);
        atomicMax(&peaks[row], key_of(scores[row]));
    }
    workgroupBarrier();
    for (var row = 0u; row < HEADS; row++) {
        let before = (*softmaxes)[row];
        let peak = score_of(atomicLoad(&peaks[row]));
        let fade = exp(before.peak - peak);
        (*softmaxes)[row] = Softmax(peak, before.total * fade, before.sum * fade);
        weights[thread][row] = exp(scores[row] - peak);
    }
    value_starts[thread] = values_entry(page, kv_head_of(group), entry);
    workgroupBarrier();
}

fn add_values(softmaxes: ptr<function, Softmaxes>, count: u32, thread: u32) {
    for (var first = thread / OCTETS; first < count && thread < PHASES * OCTETS; first += BATCH * PHASES) {
        var batch: array<mat2x4<f32>, BATCH>;
        for (var index = 0u; index < BATCH; index++) {
            batch[index] = values_octet(value_starts[min(first + index * PHASES, TILE - 1u)], thread % OCTETS);
        }
        for (var index = 0u; index < BATCH; index++) {
            let entry = first + index * PHASES;
            for (var row = 0u; row < HEADS; row++) {
                let weight = vec4(select(0.0, weights[min(entry, TILE - 1u)][row], entry < TILE));
                let before = (*softmaxes)[row];
                let sum = mat2x4(fma(batch[index][0], weight, before.sum[0]), fma(batch[index][1], weight, before.sum[1]));
                (*softmaxes)[row] = Softmax(before.peak, before.total + weight.x, sum);
            }
        }
    }
}

// Adds up the phases of one head, and stores it at `start`.
fn store_partial(softmax: Softmax, start: u32, thread: u32) {
    workgroupBarrier();
    for (var lane = 0u; lane < 4u; lane++) {
        heads[8u * thread + lane] = softmax.sum[0][lane];
        heads[8u * thread + 4u + lane] = softmax.sum[1][lane];
    }
    heads[8u * THREADS + thread] = softmax.total;
    workgroupBarrier();
    if thread < QUADS {
        var sum = vec4(0.0);
        var total = 0.0;
        for (var phase = 0u; phase < PHASES; phase++) {
            sum += quad_at(phase * STORED_WIDTH + 4u * thread);
            total += heads[8u * THREADS + phase * OCTETS];
        }
        partials[start + thread] = sum;
        if thread == 0u {
            partials[start + QUADS] = vec4(softmax.peak, total, 0.0, 0.0);
        }
    }
}

fn run(group: u32, thread: u32) {
    let index = group / (KV_HEADS * SHARES) % current.columns;
    let split = group / (KV_HEADS * SHARES) / current.columns;
    let range = range_of(current.items[index].column);
    if split >= split_count(range) {
        return;
    }
    if thread < HEADS {
        atomicStore(&peaks[thread], key_of(NO_PEAK));
    }
    load_heads(group, index, split, thread);

    var softmaxes: Softmaxes;
    for (var row = 0u; row < HEADS; row++) {
        softmaxes[row].peak = NO_PEAK;
    }
    for (var tile = (range.x / TILE + split) * TILE; tile < range.y; tile += SPLITS * TILE) {
        weigh(&softmaxes, group, index, tile, thread);
        add_values(&softmaxes, min(range.y - tile, TILE), thread);
    }
    for (var row = 0u; row < HEADS; row++) {
        if group % SHARES * HEADS + row < GROUP {
            store_partial(softmaxes[row], partial_start(index, query_head_of(group, row), split), thread);
        }
    }
}
