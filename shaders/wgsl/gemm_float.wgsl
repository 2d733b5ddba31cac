// Weights times the many float columns of a prompt, in f32. `parts/tiles` has the plan of the work.
//
// A round takes 16 weights of each row through workgroup memory. The next round is fetched while this one is summed.

#import "parts/inputs" as inputs
#include "parts/kernel"
#include "parts/dense_weights" if weights.is_dense else "parts/quantized_weights"
{{ inputs.quads("input", input) }}
#include "parts/tiles"
#include "parts/thread_tiles"
#if repairs
#include "parts/repair"
#endif

const ROUNDS = 2u * UNITS;
// The quads of input that a thread moves in a round. They are of one column.
const OWN_QUADS = (4u * COLUMNS + THREADS - 1u) / THREADS;

var<workgroup> weight_tile: array<RowWords, 16>;
var<workgroup> input_tile: array<ColumnWords, 16>;

struct Fetched { chunk: Chunk, quads: array<input_words, OWN_QUADS> }

fn own_quad(thread: u32, index: u32) -> u32 {
    return thread / COLUMNS * OWN_QUADS + index;
}

fn fetch(tile: Tile, source: u32, round: u32, thread: u32) -> Fetched {
    var fetched: Fetched;
    fetched.chunk = fetch_weights(tile, thread, round);
    for (var index = 0u; index < OWN_QUADS; index++) {
        fetched.quads[index] = input_load(source, 4u * round + own_quad(thread, index) % 4u);
    }
    return fetched;
}

fn stage(fetched: ptr<function, Fetched>, source: u32, round: u32, thread: u32) {
    var decoded = weights_of((*fetched).chunk, round % (CHUNK / 16u));
    for (var quad = 0u; quad < 4u; quad++) {
        for (var lane = 0u; lane < 4u; lane++) {
            weight_tile[4u * quad + lane][thread / 4u][thread % 4u] = bitcast<u32>(decoded[quad][lane]);
        }
    }
    for (var index = 0u; index < OWN_QUADS; index++) {
        let quad = own_quad(thread, index);
        if quad < 4u {
            let x = input_decode((*fetched).quads[index], source, 4u * round + quad);
            for (var lane = 0u; lane < 4u; lane++) {
                input_tile[4u * quad + lane][thread % COLUMNS / OWN_COLUMNS][thread % OWN_COLUMNS] = bitcast<u32>(x[lane]);
            }
        }
    }
}

fn multiply(sums: ptr<function, array<Sums, 2>>, thread: u32) {
    for (var at = 0u; at < 16u; at++) {
        let first = bitcast<vec4<f32>>(vector_of(weight_tile[at][own_four(thread, 0u)]));
        let second = bitcast<vec4<f32>>(vector_of(weight_tile[at][own_four(thread, 1u)]));
        for (var column = 0u; column < OWN_COLUMNS; column++) {
            let x = vec4(bitcast<f32>(input_tile[at][thread / ROW_THREADS][column]));
            (*sums)[0][column] = fma(first, x, (*sums)[0][column]);
            (*sums)[1][column] = fma(second, x, (*sums)[1][column]);
        }
    }
}

fn run(group: u32, thread: u32) {
    let tile = tile_of(group);
    if !tile.exists {
        return;
    }
#if repairs
    if !needs_repair(tile, thread) {
        return;
    }
#endif
    let source = input_row(tile, thread % COLUMNS);
    let has_columns = output_row(tile, first_column(thread)) != NONE;
    var sums: array<Sums, 2>;
    var fetched = fetch(tile, source, 0u, thread);
    for (var round = 0u; round < ROUNDS; round++) {
        stage(&fetched, source, round, thread);
        workgroupBarrier();
        fetched = fetch(tile, source, min(round + 1u, ROUNDS - 1u), thread);
        if has_columns {
            multiply(&sums, thread);
        }
        workgroupBarrier();
    }
    finish_thread(tile, thread, &sums);
}
