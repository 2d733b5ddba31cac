//! Gives each value memory in one arena, for as long as it is needed.

use std::ops::Range;

use super::{Plan, Value};

/// The coarsest alignment that a WebGPU device may ask of a binding.
const ALIGNMENT: usize = 256;

/// Offsets by value id, and the arena's size. An op's outputs lie side by side, so one binding covers them.
pub(super) fn place(plan: &Plan) -> (Vec<usize>, usize) {
    let graph = &plan.graph;
    let mut last_use = vec![0; graph.types.len()];
    for (time, node) in graph.nodes.iter().enumerate() {
        node.op.inputs().iter().for_each(|input| last_use[input.id] = time + 1);
    }
    graph.output_values().for_each(|result| last_use[result.id] = usize::MAX);

    let (mut offsets, mut size) = (vec![0; last_use.len()], 0);
    // In address order.
    let mut taken: Vec<(Range<usize>, Value)> = Vec::new();
    let births =
        [Vec::from_iter(graph.input_values())].into_iter().chain(graph.nodes.iter().map(|node| node.op.outputs()));
    for (time, outputs) in births.enumerate() {
        taken.retain(|(_, value)| last_use[value.id] >= time);
        let room = |value: Value| plan.bytes(value).next_multiple_of(ALIGNMENT);
        let needed: usize = outputs.iter().copied().map(room).sum();
        let (mut start, mut index) = (0, 0);
        while index < taken.len() && taken[index].0.start < start + needed {
            start = taken[index].0.end;
            index += 1;
        }
        for (nth, output) in outputs.into_iter().enumerate() {
            offsets[output.id] = start;
            taken.insert(index + nth, (start..start + room(output), output));
            start += room(output);
        }
        size = size.max(start);
    }
    (offsets, size)
}
