//! Merged projections: matmuls that read the same activation become one, for each weight type among them.

use crate::plan::{Graph, Matmul, Node, Op};

/// A later matmul moves up to the first of its group. That is always safe, as its inputs are the same.
pub(super) fn merge(graph: &mut Graph) {
    let key = |op: &Matmul| (op.input, op.experts, op.format());
    let mut merged: Vec<Node> = Vec::new();
    for node in std::mem::take(&mut graph.nodes) {
        let first = merged.iter_mut().rev().find_map(|earlier| match (&mut earlier.op, &node.op) {
            (Op::Matmul(earlier), Op::Matmul(op)) if key(earlier) == key(op) => Some(earlier),
            _ => None,
        });
        match (first, node) {
            (Some(first), Node { op: Op::Matmul(op), .. }) => first.parts.extend(op.parts),
            (_, node) => merged.push(node),
        }
    }
    graph.nodes = merged;
}
