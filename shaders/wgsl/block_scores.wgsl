// The indexer's score of each complete block, a thread for each. `select` follows.

#import "parts/values" as values
#import "parts/cache" as cache
#include "parts/kernel"
{{ values.octets("queries", queries) }}
{{ cache.reader("keys", keys) }}
@bind var<storage, read_write> scores: array<f32>;

const THREADS = 64u;
const OCTETS = {{ keys.width // 8 }}u;

fn run(group: u32, thread: u32, subgroup: u32) {
    let row = group % current.columns;
    let block = group / current.columns * THREADS + thread;
    let column = current.items[row].column;
    if block >= (column.position + 1u) / {{ keys.block }}u {
        return;
    }
#for head in range(heads)
    var sum{{ head }} = 0.0;
#endfor
    for (var octet = 0u; octet < OCTETS; octet++) {
        let key = keys_octet(column.slot, 0u, block, octet);
#for head in range(heads)
        let query{{ head }} = queries_octet(row, {{ head }}u * OCTETS + octet);
        sum{{ head }} += dot(query{{ head }}[0], key[0]) + dot(query{{ head }}[1], key[1]);
#endfor
    }
    var score = 0.0;
#for head in range(heads)
    score += max(sum{{ head }}, 0.0);
#endfor
    scores[row * {{ keys.entries }}u + block] = score;
}
