// A formula, then a rotation, then int8 quantisation. One of the last two may be missing. A thread takes quads.

#include "parts/kernel"
#include "parts/formula"
#include "parts/quantize" if output.type == "q8" else "parts/output"

const QUADS = SPAN / 4u;

var<workgroup> scratch: array<vec4<f32>, max(QUADS, THREADS)>;

#if output.type != "q8"
fn store_quad(x: vec4<f32>, place: u32, row: u32, index: u32, is_stored: bool) {
    if is_stored {
        store_pair(OUTPUT, row, 4u * index, x.xy);
        store_pair(OUTPUT, row, 4u * index + 2u, x.zw);
    }
}
#endif

#if rotation
@bind var<storage, read> signs: array<vec4<f32>>;
const IS_INVERSE = {{ rotation.inverse | lower }};

// The first two levels of the Walsh-Hadamard transform lie within a quad.
fn before_mixing(x: vec4<f32>, index: u32) -> vec4<f32> {
    let y = select(x * signs[index], x, IS_INVERSE);
    let pairs = vec4(y.x + y.y, y.x - y.y, y.z + y.w, y.z - y.w);
    return vec4(pairs.xy + pairs.zw, pairs.xy - pairs.zw);
}

// The other levels, two between barriers, and a last one alone if their number is odd.
fn mix_quads(thread: u32) {
    var stride = 1u;
    for (; 4u * stride <= QUADS; stride *= 4u) {
        if thread < QUADS / 4u {
            let at = (thread & ~(stride - 1u)) * 4u + (thread & (stride - 1u)) + vec4(0u, 1u, 2u, 3u) * stride;
            let sums = mat2x4(scratch[at.x] + scratch[at.y], scratch[at.z] + scratch[at.w]);
            let differences = mat2x4(scratch[at.x] - scratch[at.y], scratch[at.z] - scratch[at.w]);
            scratch[at.x] = sums[0] + sums[1];
            scratch[at.y] = differences[0] + differences[1];
            scratch[at.z] = sums[0] - sums[1];
            scratch[at.w] = differences[0] - differences[1];
        }
        workgroupBarrier();
    }
    if stride < QUADS {
        for (var at = thread; at < stride; at += THREADS) {
            let first = scratch[at];
            scratch[at] = first + scratch[at + stride];
            scratch[at + stride] = first - scratch[at + stride];
        }
        workgroupBarrier();
    }
}

fn after_mixing(x: vec4<f32>, index: u32) -> vec4<f32> {
    return select(x, x * signs[index], IS_INVERSE) * inverseSqrt(f32(SPAN));
}
#else
fn before_mixing(x: vec4<f32>, index: u32) -> vec4<f32> {
    return x;
}

fn mix_quads(thread: u32) {}

fn after_mixing(x: vec4<f32>, index: u32) -> vec4<f32> {
    return x;
}
#endif

fn run(group: u32, thread: u32) {
    const LAST_QUAD = WIDTH / 4u - 1u;
    let row = group / SPANS;
    if row >= output_rows() {
        return;
    }
    let start = group % SPANS * QUADS;
    let share = thread / TEAM * (SHARE / 4u);
    let statistics = statistics_at(row, 4u * (start + share), thread);
    for (var quad = share + thread % TEAM; quad < share + SHARE / 4u; quad += TEAM) {
        let index = min(start + quad, LAST_QUAD);
        let i = 4u * index;
        let low = vec2(formula(row, i, statistics), formula(row, i + 1u, statistics));
        let high = vec2(formula(row, i + 2u, statistics), formula(row, i + 3u, statistics));
        scratch[quad] = before_mixing(vec4(low, high), index);
    }
    workgroupBarrier();
    mix_quads(thread);

    for (var first = 0u; first < QUADS; first += THREADS) {
        let quad = first + thread;
        let x = after_mixing(scratch[quad], min(start + quad, LAST_QUAD));
        store_quad(x, quad, row, start + quad, quad < QUADS && start + quad <= LAST_QUAD);
    }
}
