// Stores a formula as floats. A thread takes pairs of elements.

#include "parts/kernel"
#include "parts/formula"
#include "parts/output"

// Whether each row is taken from the column that the step names as that output.
const PICKS = {{ picks | lower }};

var<workgroup> scratch: array<vec4<f32>, THREADS>;

fn run(group: u32, thread: u32) {
    let output_row = group / SPANS;
    if output_row >= output_rows() {
        return;
    }
    var row = output_row;
    if PICKS {
        row = current.items[output_row].output.column;
    }
    let start = group % SPANS * SPAN;
    let statistics = statistics_at(row, start, thread);
    for (var i = start + 2u * thread; i < min(start + SPAN, WIDTH); i += 2u * THREADS) {
        let pair = vec2(formula(row, i, statistics), formula(row, min(i + 1u, WIDTH - 1u), statistics));
        store_pair(OUTPUT, output_row, i, pair);
    }
}
