//! Merged projections: matmuls that read the same activation become one, for each weight type among them.

use crate::plan::{Graph, Matmul, Node, Op};

/// A later matmul moves up to the first of its group. That is always safe, as its inputs are the same.
pub(super) fn merge(graph: &mut Graph) {
    for mut node in std::mem::take(&mut graph.nodes) {
        if let Op::Matmul(op) = &mut node.op
            && let Some(first) = first_of_group(&mut graph.nodes, op)
        {
            first.parts.append(&mut op.parts);
        } else {
            graph.nodes.push(node);
        }
    }
}

fn first_of_group<'a>(earlier: &'a mut [Node], op: &Matmul) -> Option<&'a mut Matmul> {
    earlier.iter_mut().rev().find_map(|node| match &mut node.op {
        Op::Matmul(other) if other.can_merge_with(op) => Some(other),
        _ => None,
    })
}
