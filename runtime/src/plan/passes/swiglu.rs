//! Fused SwiGLU: `activation(gate · x) × (up · x)` becomes one matmul whose only output is the product.

use super::{Uses, fuse_into_matmuls};
use crate::{
    plan::{Expr, Graph, Map, Matmul, Op, Projection},
    weights::PartRows,
};

pub(super) fn fuse(graph: &mut Graph) {
    fuse_into_matmuls(graph, fused);
}

/// The matmul that can replace the op at `index`, and the two that it makes needless.
fn fused(graph: &Graph, uses: &Uses, index: usize) -> Option<(Matmul, [usize; 2])> {
    let Op::Map(Map { formula: Expr::Mul(gate, up), rotation: None, output }) = &graph.nodes[index].op else {
        return None;
    };
    let Expr::Apply(activation, gate) = &**gate else { return None };
    let factors = [uses.private_matmul(graph, gate.whole()?)?, uses.private_matmul(graph, up.whole()?)?];
    let [Op::Matmul(gate), Op::Matmul(up)] = factors.map(|index| &graph.nodes[index].op) else { return None };
    let PartRows::Plain(gate_rows) = &gate.parts[0].rows else { return None };
    let PartRows::Plain(up_rows) = &up.parts[0].rows else { return None };
    if !gate.can_merge_with(up) {
        return None;
    }
    let part = Projection {
        rows: PartRows::Paired(gate_rows.clone(), up_rows.clone()),
        biases: [&gate.parts[0].biases[..], &up.parts[0].biases].concat(),
        activation: Some(*activation),
        output: *output,
    };
    Some((Matmul { parts: vec![part], ..gate.clone() }, factors))
}
