//! Gives each value memory in one arena, for as long as it is needed.

use std::ops::Range;

use super::{Graph, Plan, Value};
use crate::sort::sort_by_key;

/// The coarsest alignment that a WebGPU device may ask of a binding.
const ALIGNMENT: usize = 256;

/// A value that is still needed, and the bytes of the arena that it has.
struct Live {
    value: Value,
    bytes: Range<usize>,
}

/// Sets the plan's offsets and the size of its arena. An op's outputs lie side by side, so one binding covers them.
pub(super) fn place(plan: &mut Plan) {
    let last_use = last_uses(&plan.graph);
    let mut writes: Vec<Vec<Value>> = vec![plan.graph.input_values().collect()];
    writes.extend(plan.graph.nodes.iter().map(|node| node.op.outputs()));

    let room = |value: Value| plan.bytes(value).next_multiple_of(ALIGNMENT);
    let mut offsets = vec![0; last_use.len()];
    let mut arena_bytes = 0;
    let mut live: Vec<Live> = Vec::new();
    for (time, written) in writes.into_iter().enumerate() {
        live.retain(|live| last_use[live.value.id] >= time);
        let mut start = first_gap(&live, written.iter().copied().map(room).sum());
        for value in written {
            offsets[value.id] = start;
            live.push(Live { value, bytes: start..start + room(value) });
            start += room(value);
        }
        sort_by_key(&mut live, |live| (live.bytes.start, live.bytes.end));
        arena_bytes = arena_bytes.max(start);
    }
    plan.offsets = offsets;
    plan.arena_bytes = arena_bytes;
}

/// For each value, the time at which it is last read. The host writes the inputs at time 0, and the ops count from 1.
fn last_uses(graph: &Graph) -> Vec<usize> {
    let mut last_use = vec![0; graph.types.len()];
    for (node, time) in graph.nodes.iter().zip(1..) {
        for input in node.op.inputs() {
            last_use[input.id] = time;
        }
    }
    for output in graph.output_values() {
        last_use[output.id] = usize::MAX;
    }
    last_use
}

/// The lowest offset at which `bytes` are free. `live` is in address order.
fn first_gap(live: &[Live], bytes: usize) -> usize {
    let mut start = 0;
    for taken in live {
        if start + bytes <= taken.bytes.start {
            break;
        }
        start = taken.bytes.end;
    }
    start
}
