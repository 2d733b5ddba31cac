//! Cuts a graph into one for each side, with ops that carry values from one to the other.

use super::{BySide, Side, SplitGraph};
use crate::plan::{Graph, Node, Op, Shape, Value, passes};

/// A graph for each side. Their segments run in turn, and each receives what the one before it has sent.
pub(crate) struct Cut {
    pub graphs: BySide<Graph>,
    /// The side of each segment, in running order.
    pub turns: Vec<Side>,
}

impl SplitGraph {
    /// Cuts only what a step of this shape needs, so that no side works for an output that the other leaves out.
    pub fn cut_for(&self, shape: Shape) -> Cut {
        let mut needed = self.graph.clone();
        needed.resolve_overlays(shape.overlaid);
        passes::keep_wanted_outputs(&mut needed, shape);
        passes::prune(&mut needed);
        self.cut(&needed)
    }

    /// All that `side` may run for text.
    pub fn graph_on(&self, side: Side) -> Graph {
        let mut graph = self.graph.clone();
        graph.resolve_overlays(false);
        std::mem::take(&mut self.cut(&graph).graphs[side])
    }

    fn cut(&self, graph: &Graph) -> Cut {
        let is_read = BySide::from_fn(|side| self.read_on(side, graph));
        let mut graphs = BySide::from_fn(|side| self.without_nodes(side, graph, &is_read[side]));
        let segments: Vec<_> = graph.nodes.chunk_by(|a, b| self.side_of(a) == self.side_of(b)).collect();
        let turns: Vec<_> = segments.iter().map(|nodes| self.side_of(&nodes[0])).collect();

        for (index, (nodes, &side)) in segments.iter().zip(&turns).enumerate() {
            graphs[side].nodes.extend_from_slice(nodes);
            let Some(next) = segments.get(index + 1) else { break };
            // A value crosses once, as soon as it can, and then stays in the other side's arena while it is needed.
            let written = nodes.iter().flat_map(|node| node.op.outputs());
            let crossing: Vec<Value> = written.filter(|value| is_read[side.other()][value.id]).collect();
            graphs[side].nodes.push(Node { op: Op::Send(crossing.clone()), layer: nodes[nodes.len() - 1].layer });
            graphs[side.other()].nodes.push(Node { op: Op::Receive(crossing), layer: next[0].layer });
        }
        Cut { graphs, turns }
    }

    fn side_of(&self, node: &Node) -> Side {
        node.op.outputs().first().and_then(|output| self.writers[output.id]).unwrap_or(Side::Cpu)
    }

    /// Whether an op of `side` reads each value, by id.
    fn read_on(&self, side: Side, graph: &Graph) -> Vec<bool> {
        let mut is_read = vec![false; graph.types.len()];
        for node in graph.nodes.iter().filter(|node| self.side_of(node) == side) {
            for input in node.op.inputs() {
                is_read[input.id] = true;
            }
        }
        is_read
    }

    /// A graph with the state of `side`, the inputs that it reads and the outputs that it writes.
    fn without_nodes(&self, side: Side, whole: &Graph, is_read: &[bool]) -> Graph {
        let mut graph = whole.clone();
        graph.nodes.clear();
        graph.caches.clone_from(&self.caches.by_side[side]);
        graph.recurrent.clone_from(&self.recurrent.by_side[side]);
        graph.inputs.retain(|input| is_read[input.value.id]);
        graph.outputs.retain(|output| self.writers[output.value.id] == Some(side));
        graph
    }
}
