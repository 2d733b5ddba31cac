//! A mat-vec norms its own float input, which saves a dispatch. A GPU's GEMM would repeat the work in every tile.

use super::Uses;
use crate::plan::{Expr, Graph, Map, Matmul, Norm, Op, Shape, Type};

pub(super) fn fuse(graph: &mut Graph, shape: Shape) {
    let uses = Uses::of(graph);
    for index in 0..graph.nodes.len() {
        if let Some(norm) = fusible(graph, &uses, index, shape)
            && let Op::Matmul(op) = &mut graph.nodes[index].op
        {
            op.input = norm.input.value;
            op.norm = Some(norm);
        }
    }
}

fn fusible(graph: &Graph, uses: &Uses, index: usize, shape: Shape) -> Option<Norm> {
    let Op::Matmul(Matmul { input, .. }) = graph.nodes[index].op else { return None };
    let Op::Map(Map { formula: Expr::Norm(norm), rotation: None, .. }) = uses.writer(graph, input)? else {
        return None;
    };
    let source = norm.input.whole()?;
    let is_float = graph.type_of(input) != Type::Q8;
    let is_rms_of_row = !norm.centered && norm.group == source.width;
    (is_float && is_rms_of_row && shape.fuses_norms(source.extent)).then(|| norm.clone())
}
