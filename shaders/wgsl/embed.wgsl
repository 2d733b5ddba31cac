// Looks up each column's token, if this shard of the table has it. A thread decodes 16 weights.

#include "parts/kernel"
#include "parts/dense_weights" if weights.is_dense else "parts/quantized_weights"
#include "parts/output"
@bind var<storage, read_write> history: array<u32>;

const THREADS = 64u;
const PIECES = OUTPUT.stride / 16u;
const PARTS = (PIECES + THREADS - 1u) / THREADS;
const HISTORY_LENGTH = {{ context + 1 }}u;
const FIRST_BAND = {{ first_band }}u;
const BANDS = {{ bands }}u;
const SCALE = {{ scale }};

fn run(group: u32, thread: u32) {
    let row = group / PARTS;
    let piece = group % PARTS * THREADS + thread;
    if row >= current.columns || piece >= PIECES {
        return;
    }
    let column = current.items[row].column;
    let recorded = column.slot * HISTORY_LENGTH + column.cache_index;
    var token = column.token;
    if token == NONE {
        token = history[recorded];
    } else if piece == 0u {
        history[recorded] = token;
    }
    let band = token / 32u - FIRST_BAND;
    if band >= BANDS {
        return;
    }
    var quads = weights_of(load_chunk(band, token % 32u, piece / (CHUNK / 16u)), piece % (CHUNK / 16u)) * SCALE;
    for (var quad = 0u; quad < 4u; quad++) {
        store_pair(OUTPUT, row, 16u * piece + 4u * quad, quads[quad].xy);
        store_pair(OUTPUT, row, 16u * piece + 4u * quad + 2u, quads[quad].zw);
    }
}
