//! Fused SwiGLU: `activation(gate · x) × (up · x)` becomes one matmul whose only output is the product.
//! So does any other [`Gate`].

use super::{Uses, fuse_into_matmuls};
use crate::{
    plan::{Gate, Graph, Map, Matmul, Op, Projection},
    weights::PartRows,
};

pub(super) fn fuse(graph: &mut Graph) {
    fuse_into_matmuls(graph, fused);
}

/// The matmul that can replace the op at `index`, and the two that it makes needless.
fn fused(graph: &Graph, uses: &Uses, index: usize) -> Option<(Matmul, [usize; 2])> {
    let Op::Map(Map { formula, rotation: None, output }) = &graph.nodes[index].op else { return None };
    let (kind, [gate, up]) = Gate::recognize(formula)?;
    let factors = [uses.private_matmul(graph, gate)?, uses.private_matmul(graph, up)?];
    let [Op::Matmul(gate), Op::Matmul(up)] = factors.map(|index| &graph.nodes[index].op) else { return None };
    let PartRows::Plain(gate_rows) = &gate.parts[0].rows else { return None };
    let PartRows::Plain(up_rows) = &up.parts[0].rows else { return None };
    if !gate.can_merge_with(up) {
        return None;
    }
    let part = Projection {
        rows: PartRows::Paired(gate_rows.clone(), up_rows.clone()),
        affines: [&gate.parts[0].affines[..], &up.parts[0].affines].concat(),
        gate: Some(kind),
        activation: None,
        output: *output,
    };
    Some((Matmul { parts: vec![part], ..gate.clone() }, factors))
}
