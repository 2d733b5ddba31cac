// The dot products of equal parts of two rows, a workgroup for each.

#import "parts/values" as values
#include "parts/kernel"
#include "parts/sum"
#for type in inputs
{{ values.scalars("input" ~ loop.index0, type) }}
#endfor
@bind var<storage, read_write> output: array<f32>;

const THREADS = 256u;
const PARTS = {{ output.width }}u;
const PART = {{ part }}u;

var<workgroup> scratch: array<f32, THREADS>;

fn run(group: u32, thread: u32, subgroup: u32) {
    let row = group / PARTS;
    if row >= current.{{ extent }} {
        return;
    }
    var sum = 0.0;
    for (var i = group % PARTS * PART + thread; i < (group % PARTS + 1u) * PART; i += THREADS) {
        sum = fma({{ left }}, {{ right }}, sum);
    }
    sum = team_sum(sum, thread, THREADS, subgroup);
    if thread == 0u {
        output[row * {{ output.stride }}u + group % PARTS] = sum;
    }
}
