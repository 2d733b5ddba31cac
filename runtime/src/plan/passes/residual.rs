//! A matmul adds its output to the residual stream itself.

use super::{Uses, fuse_into_matmuls};
use crate::plan::{Expr, Graph, Map, Matmul, Op};

pub(super) fn fuse(graph: &mut Graph) {
    fuse_into_matmuls(graph, fused);
}

/// The matmul that can replace the sum at `index`, and the one that it makes needless.
fn fused(graph: &Graph, uses: &Uses, index: usize) -> Option<(Matmul, [usize; 1])> {
    let Op::Map(Map { formula: Expr::Add(stream, update), rotation: None, output }) = &graph.nodes[index].op else {
        return None;
    };
    let stream = stream.whole()?;
    let projection = uses.private_matmul(graph, update.whole()?)?;
    let Op::Matmul(mut op) = graph.nodes[projection].op.clone() else { return None };
    // WebGPU cannot bind one writable range twice.
    if op.input == stream || op.experts.is_some() {
        return None;
    }
    op.residual = Some(stream);
    op.parts[0].output = *output;
    Some((op, [projection]))
}
