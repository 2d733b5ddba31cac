//! A GPU's decode attention norms and rotates its own heads, which saves a dispatch and repeats little work.

use super::Uses;
use crate::plan::{Attention, Extent, Graph, Op, Rope, Shape, Target};

pub(super) fn fold(graph: &mut Graph, shape: Shape) {
    if shape.preferences.batch_invariant || !shape.is_decode(Extent::Columns) {
        return;
    }
    let uses = Uses::of(graph);
    for mut node in std::mem::take(&mut graph.nodes) {
        if let Op::Attention(op) = &mut node.op
            && let Some(Op::Rope(rope)) = graph.nodes.last().map(|before| &before.op)
            && serves_only(rope, op, &uses)
        {
            op.rope = Some(rope.clone());
            graph.nodes.pop();
        }
        graph.nodes.push(node);
    }
}

fn serves_only(rope: &Rope, op: &Attention, uses: &Uses) -> bool {
    let targets = [Target::Value(op.queries), Target::Cache(op.keys), Target::Cache(op.values)];
    // A mask would be one storage binding more than WebGPU promises.
    rope.sets.iter().map(|set| set.target).eq(targets) && uses.is_private(op.queries) && op.softmax.mask.is_none()
}
