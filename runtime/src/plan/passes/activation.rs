//! On the CPU, an encoder's matmul applies the activation function that follows it, which saves a trip through memory.

use super::{Uses, fuse_into_matmuls};
use crate::plan::{Expr, Graph, Map, Matmul, Op, Shape};

pub(super) fn fuse(graph: &mut Graph, shape: Shape) {
    if graph.is_encoder && shape.preferences.batch_invariant {
        fuse_into_matmuls(graph, fused);
    }
}

/// The matmul that can replace the function at `index`, and the one that it makes needless.
fn fused(graph: &Graph, uses: &Uses, index: usize) -> Option<(Matmul, [usize; 1])> {
    let Op::Map(Map { formula: Expr::Apply(function, argument), rotation: None, output }) = &graph.nodes[index].op
    else {
        return None;
    };
    let projection = uses.private_matmul(graph, argument.whole()?)?;
    let Op::Matmul(mut op) = graph.nodes[projection].op.clone() else { return None };
    let part = &mut op.parts[0];
    if part.gate.is_some() || part.activation.is_some() {
        return None;
    }
    part.activation = Some(*function);
    part.output = *output;
    Some((op, [projection]))
}
