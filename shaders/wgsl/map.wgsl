// A formula over the elements of a row. With all its options it is norm, signs, Hadamard transform and int8
// quantisation in one.
//
// A workgroup takes a span of one row. The span lies inside one group of the norm, or has a team for each.

#import "parts/values" as values
#include "parts/kernel"
#include "parts/functions"
#include "parts/sum"
#for type in inputs
{{ values.scalars("input" ~ loop.index0, type) }}
#endfor
{{ values.output() }}
#if norm
@bind var<storage, read> norm_weight: array<f32>;
#endif
#if rotation
@bind var<storage, read> signs: array<vec2<f32>>;
#endif

const THREADS = {{ threads }}u;
const WIDTH = {{ output.width }}u;
const SPAN = {{ span }}u;
const SPANS = (WIDTH + SPAN - 1u) / SPAN;
const TEAM = THREADS / {{ teams }}u;
const SHARE = SPAN / {{ teams }}u;

var<workgroup> scratch: array<f32, {{ span if rotation else threads }}>;

fn formula(row: u32, i: u32, norm_scale: f32) -> f32 {
    return {{ formula }};
}

#if rotation
fn rotated(start: u32, at: u32) -> vec2<f32> {
    let pair = vec2(scratch[at], scratch[at + 1u]) * inverseSqrt(f32(SPAN));
    return pair{{ " * signs[(start + at) / 2u]" if rotation.inverse else "" }};
}
#endif

#if output.type == "q8"
fn quantize(row: u32, start: u32, first: u32) {
    let blocks = (WIDTH + 127u) / 128u;
    let unit = (start + first) / 32u;
    var largest = 0u;
    // Each thread starts elsewhere in its unit, or they would all meet in one bank of workgroup memory.
    for (var pair = unit; pair < unit + 16u; pair++) {
        let at = first + pair % 16u * 2u;
        // As integers, so that a NaN is the largest and shows in the scale.
        let sizes = bitcast<vec2<u32>>(rotated(start, at)) & vec2(0x7fffffffu);
        largest = max(largest, max(sizes.x, sizes.y));
    }
    let inverse = select(0.0, 127.0 / bitcast<f32>(largest), bitcast<f32>(largest) > 1e-30);
    var sum = 0;
    for (var turn = unit; turn < unit + 8u; turn++) {
        let quad = turn % 8u;
        let at = first + 4u * quad;
        let codes = vec4<i32>(round(vec4(rotated(start, at), rotated(start, at + 2u)) * inverse));
        let bytes = (bitcast<vec4<u32>>(codes) & vec4(255u)) << vec4(0u, 8u, 16u, 24u);
        let plane = unit % 4u * 2u + quad / 4u;
        output[4u * ((10u * row + plane) * blocks + unit / 4u) + quad % 4u] = bytes.x | bytes.y | bytes.z | bytes.w;
        sum += codes.x + codes.y + codes.z + codes.w;
    }
    output[4u * (10u * row + 8u) * blocks + unit] = bitcast<u32>(bitcast<f32>(largest) / 127.0);
    output[4u * (10u * row + 9u) * blocks + unit] = bitcast<u32>(sum);
}
#endif

fn run(group: u32, thread: u32, subgroup: u32) {
    let output_row = group / SPANS;
    if output_row >= current.{{ extent }} * {{ output.repeat }}u {
        return;
    }
    let row = {{ "current.items[output_row].output.column" if picked else "output_row" }};
    let start = group % SPANS * SPAN;
    let share = thread / TEAM * SHARE;

    var norm_scale = 1.0;
#if norm
    let first = (start + share) / {{ norm.group }}u * {{ norm.group }}u;
    var squares = 0.0;
    for (var i = first + thread % TEAM; i < first + {{ norm.group }}u; i += TEAM) {
        let element = {{ norm.input }};
        squares = fma(element, element, squares);
    }
    norm_scale = inverseSqrt(team_sum(squares, thread, TEAM, subgroup) / {{ norm.group }}.0 + {{ norm.epsilon }});
#endif

    for (var at = share + 2u * (thread % TEAM); at < share + SHARE && start + at < WIDTH; at += 2u * TEAM) {
        let i = start + at;
        var pair = vec2(formula(row, i, norm_scale), formula(row, min(i + 1u, WIDTH - 1u), norm_scale));
#if not rotation
{{ values.put(output.type, "output_row * %du + i" | format(output.stride), "pair") }}
    }
#else
#if not rotation.inverse
        pair *= signs[i / 2u];
#endif
        scratch[at] = pair.x + pair.y;
        scratch[at + 1u] = pair.x - pair.y;
    }

    // Two levels of the transform between barriers, and a last one alone if their number is odd.
    var stride = 2u;
    for (; 4u * stride <= SPAN; stride *= 4u) {
        workgroupBarrier();
        for (var index = thread; index < SPAN / 4u; index += THREADS) {
            let at = ((index & ~(stride - 1u)) * 4u + (index & (stride - 1u))) + vec4(0u, 1u, 2u, 3u) * stride;
            let x = vec4(scratch[at.x], scratch[at.y], scratch[at.z], scratch[at.w]);
            let sums = x.xz + x.yw;
            let differences = x.xz - x.yw;
            scratch[at.x] = sums.x + sums.y;
            scratch[at.y] = differences.x + differences.y;
            scratch[at.z] = sums.x - sums.y;
            scratch[at.w] = differences.x - differences.y;
        }
    }
    workgroupBarrier();
    if stride < SPAN {
        for (var at = thread; at < stride; at += THREADS) {
            let x = vec2(scratch[at], scratch[at + stride]);
            scratch[at] = x.x + x.y;
            scratch[at + stride] = x.x - x.y;
        }
        workgroupBarrier();
    }

#if output.type == "q8"
    if thread < SPAN / 32u {
        quantize(output_row, start, 32u * thread);
    }
#else
    for (var at = 2u * thread; at < SPAN; at += 2u * THREADS) {
{{ values.put(output.type, "output_row * %du + start + at" | format(output.stride), "rotated(start, at)") }}
    }
#endif
#endif
}
