// The indexer's score of each complete block, a thread for each. `select` follows.

#import "parts/inputs" as inputs
#import "parts/cache" as caches
#include "parts/kernel"
#include "parts/from_half"
#include "parts/pages"
#include "parts/block_scores"
{{ inputs.quads("queries", queries) }}
{{ caches.reader("keys", keys) }}
@bind var<storage, read_write> scores: array<f32>;

const THREADS = SCORED_BLOCKS;
const HEADS = {{ heads }}u;
const OCTETS = {{ keys.width // 8 }}u;

fn run(group: u32, thread: u32) {
    let row = group % current.columns;
    let block = group / current.columns * THREADS + thread;
    let column = current.items[row].column;
    if block >= (column.cache_index + 1u) / BLOCK {
        return;
    }
    let last_token = (block + 1u) * BLOCK - 1u;
    let start = keys_entry(page_of(column.slot, last_token), 0u, last_token);
    var sums: array<f32, HEADS>;
    for (var octet = 0u; octet < OCTETS; octet++) {
        let key = keys_octet(start, octet);
        for (var head = 0u; head < HEADS; head++) {
            let quad = 2u * (head * OCTETS + octet);
            sums[head] += dot(queries_quad(row, quad), key[0]) + dot(queries_quad(row, quad + 1u), key[1]);
        }
    }
    var score = 0.0;
    for (var head = 0u; head < HEADS; head++) {
        score += max(sums[head], 0.0);
    }
    scores[score_index(row, block)] = score;
}
