// A formula over the elements of a row, with the statistics of its norm if it has one.
// A workgroup takes a span of one row. The span lies inside one group of the norm, or has a team for each.

#import "parts/inputs" as inputs
#include "parts/functions"
#include "parts/sum"
#for value in values
{{ inputs.scalars("input" ~ loop.index0, value) }}
#endfor
#if has_vectors
@bind var<storage, read> vectors: array<f32>;
#endif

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

// A norm subtracts the mean of a group, and multiplies it by the scale.
struct Statistics { mean: f32, scale: f32 }

fn formula(row: u32, i: u32, statistics: Statistics) -> f32 {
    return {{ formula }};
}

#if norm
@bind var<storage, read> norm_weight: array<f32>;

const GROUP = {{ norm.group }}u;
const IS_CENTERED = {{ norm.centered | lower }};

// The mean of `x − center`, or of its square, over the group that starts at `first`. All threads take part.
fn mean_over_group(row: u32, first: u32, center: f32, is_squared: bool, thread: u32) -> f32 {
    var sum = 0.0;
    for (var turn = 0u; turn < (GROUP + TEAM - 1u) / TEAM; turn++) {
        let index = turn * TEAM + thread % TEAM;
        let i = first + min(index, GROUP - 1u);
        let element = select(0.0, {{ norm.element }} - center, index < GROUP);
        sum = fma(element, select(1.0, element, is_squared), sum);
    }
    return team_sum(sum, thread, TEAM) / f32(GROUP);
}

// The statistics of the group that holds element `at`. The mean has a pass of its own, so that a large one does not
// cancel the variance.
fn statistics_at(row: u32, at: u32, thread: u32) -> Statistics {
    let first = min(at, WIDTH - 1u) / GROUP * GROUP;
    var mean = 0.0;
    if IS_CENTERED {
        mean = mean_over_group(row, first, 0.0, false, thread);
    }
    return Statistics(mean, inverseSqrt(mean_over_group(row, first, mean, true, thread) + {{ norm.epsilon }}));
}
#else
fn statistics_at(row: u32, at: u32, thread: u32) -> Statistics {
    return Statistics(0.0, 1.0);
}
#endif
