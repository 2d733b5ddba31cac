// Merges the splits of `attention_decode`, in order. A workgroup takes one head of one column, and a thread a quad.

#include "parts/kernel"
#include "parts/attention"
#include "parts/sinks"
#include "parts/splits"
#include "parts/quantize" if output.type == "q8" else "parts/output"
@bind var<storage, read> partials: array<vec4<f32>>;

// No fewer than the splits.
const THREADS = {{ threads }}u;

var<workgroup> scratch: array<vec4<f32>, THREADS>;
var<workgroup> shares: array<f32, SPLITS>;

fn run(group: u32, thread: u32) {
    let column = group / QUERY_HEADS;
    let head = group % QUERY_HEADS;
    if column >= current.columns {
        return;
    }
    let count = split_count(range_of(current.items[column].column));
    let own = partials[partial_start(column, head, min(thread, count - 1u)) + QUADS];
    scratch[thread] = own;
    workgroupBarrier();
    var peak = max(sink_of(head), NO_PEAK);
    for (var split = 0u; split < count; split++) {
        peak = max(peak, scratch[split].x);
    }
    if thread < count {
        shares[thread] = exp(own.x - peak);
    }
    workgroupBarrier();

    var total = exp(sink_of(head) - peak);
    var sum = vec4(0.0);
    for (var split = 0u; split < count; split++) {
        total = fma(scratch[split].y, shares[split], total);
        sum = fma(partials[partial_start(column, head, split) + min(thread, QUADS - 1u)], vec4(shares[split]), sum);
    }
    let mixed = sum / total;
#if output.type == "q8"
    workgroupBarrier();
    store_quad(mixed, thread, column, head * QUADS + thread, thread < QUADS);
#else
    if 4u * thread < HEAD_WIDTH {
        store_pair(OUTPUT, column, head * HEAD_WIDTH + 4u * thread, mixed.xy);
    }
    if 4u * thread + 2u < HEAD_WIDTH {
        store_pair(OUTPUT, column, head * HEAD_WIDTH + 4u * thread + 2u, mixed.zw);
    }
#endif
}
