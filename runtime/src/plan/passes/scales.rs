//! A matmul applies the constant factor of what it adds to the residual stream, so that it can also do the adding.

use super::Uses;
use crate::plan::{Expr, Graph, Map, Op, Value};

pub(super) fn absorb_factors(graph: &mut Graph) {
    let uses = Uses::of(graph);
    for index in 0..graph.nodes.len() {
        let Some((update, factor)) = scaled_update(&graph.nodes[index].op) else { continue };
        let Some(projection) = uses.private_matmul(graph, update) else { continue };
        if let [Op::Matmul(matmul), Op::Map(Map { formula: Expr::Add(_, term), .. })] = ops(graph, projection, index) {
            let part = &mut matmul.parts[0];
            part.affines[0].multiply(factor, part.rows.first().experts.len());
            **term = update.into();
        }
    }
}

/// The update and its factor, if `op` is `stream + update × factor`.
fn scaled_update(op: &Op) -> Option<(Value, f32)> {
    let Op::Map(Map { formula: Expr::Add(_, term), .. }) = op else { return None };
    let Expr::Mul(update, factor) = &**term else { return None };
    let Expr::Constant(factor) = **factor else { return None };
    Some((update.whole()?, factor))
}

fn ops(graph: &mut Graph, earlier: usize, later: usize) -> [&mut Op; 2] {
    let (before, rest) = graph.nodes.split_at_mut(later);
    [&mut before[earlier].op, &mut rest[0].op]
}
