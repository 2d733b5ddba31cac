//! The stretches of a plan that a device runs without a pause. A plan has several if its model is split,
//! or if its steps run in lockstep.

use std::ops::Range;

use super::{GraphInput, GraphOutput, Node, Op, Plan, Value};

/// Some of a plan's ops, and what the host moves before and after them. All the segments of a plan share its arena.
pub(crate) struct Segment<'a> {
    /// Indices of the plan's nodes.
    pub nodes: Range<usize>,
    /// Only the first segment has the graph's inputs, and only the last has its outputs.
    pub inputs: &'a [GraphInput],
    pub outputs: &'a [GraphOutput],
    /// The values that come from the other side before it runs, and those that go there afterwards.
    pub received: &'a [Value],
    pub sent: &'a [Value],
}

/// The index of each segment's first node.
pub(super) fn starts(nodes: &[Node]) -> Vec<usize> {
    let later = (1..nodes.len()).filter(|&index| matches!(nodes[index].op, Op::Receive(_)));
    [0].into_iter().chain(later).collect()
}

impl Plan {
    pub fn segment(&self, index: usize) -> Segment<'_> {
        let graph = &self.graph;
        let next_start = self.segment_starts.get(index + 1).copied();
        let nodes = self.segment_starts[index]..next_start.unwrap_or(graph.nodes.len());
        let own = &graph.nodes[nodes.clone()];
        Segment {
            nodes,
            inputs: if index == 0 { &graph.inputs } else { &[] },
            outputs: if next_start.is_none() { &graph.outputs } else { &[] },
            received: if let [Node { op: Op::Receive(values), .. }, ..] = own { values } else { &[] },
            sent: if let [.., Node { op: Op::Send(values), .. }] = own { values } else { &[] },
        }
    }

    #[cfg(any(feature = "cuda", feature = "encoders", feature = "wgpu"))]
    pub fn segments(&self) -> impl Iterator<Item = Segment<'_>> {
        (0..self.segment_starts.len()).map(|index| self.segment(index))
    }

    /// Runs `nodes` in the place of the plan's own, to time them. Their values keep their places.
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    pub fn replace_nodes(&mut self, nodes: Vec<Node>) {
        self.segment_starts = starts(&nodes);
        self.graph.nodes = nodes;
    }
}
