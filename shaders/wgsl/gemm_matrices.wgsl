// Weights times the many f16 columns of a prompt, on cooperative matrices with f32 sums. `parts/tiles` has the plan of
// the work.
//
// A round takes a unit of each row through workgroup memory. The next round is fetched while this one is summed.

enable f16;
enable wgpu_cooperative_matrix;

#import "parts/inputs" as inputs
#set takes_subgroup_id = true
#include "parts/kernel"
#include "parts/dense_weights" if weights.is_dense else "parts/quantized_weights"
{{ inputs.quads("input", input) }}
#include "parts/tiles"

const SIDE = {{ matrices.side }}u;
alias Inputs = coop_mat{{ matrices.side }}x{{ matrices.side }}<f16, A>;
alias Weights = coop_mat{{ matrices.side }}x{{ matrices.side }}<f16, B>;
alias Products = coop_mat{{ matrices.side }}x{{ matrices.side }}<f32, C>;

// The subgroups that multiply, each for its own rows and all the columns. Smaller subgroups leave some idle.
const WORKERS = min(THREADS / {{ matrices.most_lanes }}u, TILE_BANDS);
const DOWN = THREADS / WORKERS / SIDE;
const ACROSS = COLUMNS / SIDE;
// Elements from one row to the next. The spare ones spread rows over the banks.
const PITCH = 40u;
// The quads of input that a thread moves in a round. They are of one column.
const OWN_QUADS = 8u * COLUMNS / THREADS;
const COLUMN_THREADS = 8u / OWN_QUADS;

var<workgroup> weight_tile: array<f16, THREADS * PITCH>;
var<workgroup> input_tile: array<f16, COLUMNS * PITCH>;
var<workgroup> results: array<f32, SIDE * THREADS>;

alias Sums = array<array<Products, DOWN>, ACROSS>;

struct Fetched { chunks: array<Chunk, 2>, quads: array<input_words, OWN_QUADS> }

fn fetch(tile: Tile, source: u32, unit: u32, thread: u32) -> Fetched {
    var fetched: Fetched;
    fetched.chunks = array(fetch_weights(tile, thread, 2u * unit), fetch_weights(tile, thread, 2u * unit + 1u));
    for (var index = 0u; index < OWN_QUADS; index++) {
        fetched.quads[index] = input_load(source, 8u * unit + thread % COLUMN_THREADS * OWN_QUADS + index);
    }
    return fetched;
}

fn stage(fetched: ptr<function, Fetched>, source: u32, unit: u32, thread: u32) {
    for (var side = 0u; side < 2u; side++) {
        var decoded = weights_of((*fetched).chunks[side], (2u * unit + side) % (CHUNK / 16u));
        for (var index = 0u; index < 16u; index++) {
            weight_tile[thread * PITCH + 16u * side + index] = f16(decoded[index / 4u][index % 4u]);
        }
    }
    for (var index = 0u; index < OWN_QUADS; index++) {
        let quad = thread % COLUMN_THREADS * OWN_QUADS + index;
        let x = input_decode((*fetched).quads[index], source, 8u * unit + quad);
        for (var lane = 0u; lane < 4u; lane++) {
            input_tile[thread / COLUMN_THREADS * PITCH + 4u * quad + lane] = f16(x[lane]);
        }
    }
}

fn multiply(sums: ptr<function, Sums>, first_row: u32) {
    for (var at = 0u; at < 32u; at += SIDE) {
        for (var across = 0u; across < ACROSS; across++) {
            let x = coopLoadT<Inputs>(&input_tile[across * SIDE * PITCH + at], PITCH);
            for (var down = 0u; down < DOWN; down++) {
                let rows = coopLoad<Weights>(&weight_tile[(first_row + down * SIDE) * PITCH + at], PITCH);
                (*sums)[across][down] = coopMultiplyAdd(x, rows, (*sums)[across][down]);
            }
        }
    }
}

fn store_results(sums: ptr<function, Sums>, across: u32, first_row: u32) {
    for (var down = 0u; down < DOWN; down++) {
        coopStoreT((*sums)[across][down], &results[first_row + down * SIDE], THREADS);
    }
}

fn run(group: u32, thread: u32, subgroup: u32) {
    let tile = tile_of(group);
    if !tile.exists {
        return;
    }
    let source = input_row(tile, thread / COLUMN_THREADS);
    let first_row = subgroup * DOWN * SIDE;
    var sums: Sums;
    var fetched = fetch(tile, source, 0u, thread);
    for (var unit = 0u; unit < UNITS; unit++) {
        stage(&fetched, source, unit, thread);
        workgroupBarrier();
        fetched = fetch(tile, source, min(unit + 1u, UNITS - 1u), thread);
        if subgroup < WORKERS {
            multiply(&sums, first_row);
        }
        workgroupBarrier();
    }

    // Which lane holds which sum is not specified, so they reach the epilogue through workgroup memory.
    for (var across = 0u; across < ACROSS; across++) {
        if subgroup < WORKERS {
            store_results(&sums, across, first_row);
        }
        workgroupBarrier();
        for (var at = 4u * thread; at < SIDE * THREADS; at += 4u * THREADS) {
            let four = vec4(results[at], results[at + 1u], results[at + 2u], results[at + 3u]);
            finish_four(tile, at % THREADS / 4u, across * SIDE + at / THREADS, four);
        }
        workgroupBarrier();
    }
}
