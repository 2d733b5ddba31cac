// Looks up each column's token, if this shard of the table has it. A thread decodes eight weights.

#import "parts/values" as values
#include "parts/kernel"
#include "parts/weights"
{{ values.output() }}
@bind var<storage, read_write> history: array<u32>;

const THREADS = 64u;
const OCTETS = {{ output.stride // 8 }}u;
const PARTS = (OCTETS + THREADS - 1u) / THREADS;

fn run(group: u32, thread: u32, subgroup: u32) {
    let index = group / PARTS;
    let octet = group % PARTS * THREADS + thread;
    if index >= current.columns || octet >= OCTETS {
        return;
    }
    let column = current.items[index].column;
    let recorded = column.slot * {{ context + 1 }}u + column.position;
    var token = column.token;
    if token == NONE {
        token = history[recorded];
    } else if octet == 0u {
        history[recorded] = token;
    }
    let band = token / 32u - {{ first_band }}u;
    if band >= {{ bands }}u {
        return;
    }
    let chunk = load_chunk(band, token % 32u, 8u * octet / CHUNK);
    for (var half = 0u; half < 2u; half++) {
        let weights = weights_of(chunk, 8u * octet % CHUNK / 4u + half) * {{ scale }};
        let at = 8u * (index * OCTETS + octet) + 4u * half;
{{ values.put(output.type, "at", "weights.xy") }}
{{ values.put(output.type, "at + 2u", "weights.zw") }}
    }
}
