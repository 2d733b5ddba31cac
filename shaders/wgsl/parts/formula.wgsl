// A formula over the elements of a row, with the scale of its norm if it has one.
// A workgroup takes a span of one row. The span lies inside one group of the norm, or has a team for each.

#import "parts/inputs" as inputs
#include "parts/functions"
#include "parts/sum"
#for value in values
{{ inputs.scalars("input" ~ loop.index0, value) }}
#endfor

const THREADS = {{ threads }}u;
const WIDTH = {{ output.width }}u;
const SPAN = {{ span }}u;
const SPANS = (WIDTH + SPAN - 1u) / SPAN;
// A team's threads, and its elements.
const TEAM = THREADS / {{ teams }}u;
const SHARE = SPAN / {{ teams }}u;

fn output_rows() -> u32 {
    return current.{{ extent }} * {{ output.repeat }}u;
}

fn formula(row: u32, i: u32, norm_scale: f32) -> f32 {
    return {{ formula }};
}

#if norm
@bind var<storage, read> norm_weight: array<f32>;

// Of the group that holds element `at`. All threads take part.
fn norm_scale_at(row: u32, at: u32, thread: u32) -> f32 {
    const GROUP = {{ norm.group }}u;
    let first = min(at, WIDTH - 1u) / GROUP * GROUP;
    var squares = 0.0;
    for (var turn = 0u; turn < (GROUP + TEAM - 1u) / TEAM; turn++) {
        let index = turn * TEAM + thread % TEAM;
        let i = first + min(index, GROUP - 1u);
        let element = select(0.0, {{ norm.element }}, index < GROUP);
        squares = fma(element, element, squares);
    }
    return inverseSqrt(team_sum(squares, thread, TEAM) / f32(GROUP) + {{ norm.epsilon }});
}
#else
fn norm_scale_at(row: u32, at: u32, thread: u32) -> f32 {
    return 1.0;
}
#endif
