// A causal depthwise convolution. A thread takes two channels of one column.

#import "parts/inputs" as inputs
#include "parts/kernel"
#include "parts/functions"
#include "parts/output"
{{ inputs.scalars("input", input) }}
@bind var<storage, read> weights: array<f32>;
#if has_bias
@bind var<storage, read> bias: array<f32>;
#endif
// For each bank, the latest inputs, the newest first.
@bind var<storage, read_write> state: array<f32>;

const THREADS = 64u;
const WIDTH = {{ input.width }}u;
const STRIDE = {{ input.stride }}u;
const TAPS = {{ taps }}u;
const DILATION = {{ dilation }}u;
const REACH = (TAPS - 1u) * DILATION;
const BANK = {{ bank }}u;
const PARTS = (WIDTH + 2u * THREADS - 1u) / (2u * THREADS);

fn input_back(row: u32, back: u32, channel: u32) -> f32 {
    let column = current.items[row].column;
    if back <= column.earlier {
        return input_at((row - back) * STRIDE + channel);
    }
    if column.load == NONE {
        return 0.0;
    }
    return state[column.load * BANK + (back - column.earlier - 1u) * WIDTH + channel];
}

fn convolve(row: u32, channel: u32) -> f32 {
    if channel >= WIDTH {
        return 0.0;
    }
    let save = current.items[row].column.save;
    for (var back = 0u; back < REACH && save != NONE; back++) {
        state[save * BANK + back * WIDTH + channel] = input_back(row, back, channel);
    }
    var sum = {{ "bias[channel]" if has_bias else "0.0" }};
    for (var tap = 0u; tap < TAPS; tap++) {
        sum = fma(weights[tap * WIDTH + channel], input_back(row, REACH - tap * DILATION, channel), sum);
    }
    return {{ "apply_%s(sum)" | format(activation) if activation else "sum" }};
}

fn run(group: u32, thread: u32) {
    let row = group / PARTS;
    let channel = 2u * (group % PARTS * THREADS + thread);
    if row >= current.columns || channel >= WIDTH {
        return;
    }
    store_pair(OUTPUT, row, channel, vec2(convolve(row, channel), convolve(row, channel + 1u)));
}
