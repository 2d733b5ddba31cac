// The dot products of equal parts of two rows, a workgroup for each.

#import "parts/inputs" as inputs
#include "parts/kernel"
#include "parts/sum"
#for value in values
{{ inputs.scalars("input" ~ loop.index0, value) }}
#endfor
@bind var<storage, read_write> output: array<f32>;

const THREADS = 256u;
const PARTS = {{ output.width }}u;
const STRIDE = {{ output.stride }}u;
const PART = {{ part }}u;

var<workgroup> scratch: array<vec4<f32>, THREADS>;

fn run(group: u32, thread: u32) {
    let row = group / PARTS;
    if row >= current.{{ extent }} {
        return;
    }
    var sum = 0.0;
    for (var i = group % PARTS * PART + thread; i < (group % PARTS + 1u) * PART; i += THREADS) {
        sum = fma({{ left }}, {{ right }}, sum);
    }
    sum = team_sum(sum, thread, THREADS);
    if thread == 0u {
        output[row * STRIDE + group % PARTS] = sum;
    }
}
