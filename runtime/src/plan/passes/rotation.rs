//! A rotation evaluates the formula that feeds it, so that norm, signs and transform are one kernel.

use super::Uses;
use crate::{
    plan::{Expr, Graph, Map, Op},
    weights::UNIT,
};

/// With the output, the norm's weight and the signs, this fills WebGPU's eight storage bindings.
pub(super) const MAX_READS: usize = 5;

pub(super) fn absorb_formulas(graph: &mut Graph) {
    let uses = Uses::of(graph);
    for index in 0..graph.nodes.len() {
        if let Some(formula) = feeding_formula(graph, &uses, index)
            && let Op::Map(map) = &mut graph.nodes[index].op
        {
            map.formula = formula;
        }
    }
}

fn feeding_formula(graph: &Graph, uses: &Uses, index: usize) -> Option<Expr> {
    let Op::Map(Map { formula, rotation: Some(rotation), output }) = &graph.nodes[index].op else { return None };
    let Op::Map(Map { formula, rotation: None, .. }) = uses.writer(graph, formula.whole()?)? else { return None };
    // A workgroup takes one block, which must lie inside a group of the norm or be made of whole ones.
    let nests = formula.norm().is_none_or(|norm| {
        norm.group.is_multiple_of(rotation.block) || norm.group >= UNIT && rotation.block.is_multiple_of(norm.group)
    });
    // A product of two projections is for the SwiGLU pass.
    let projected = |value| matches!(uses.writer(graph, value), Some(Op::Matmul(_)));
    let gated = formula.views().iter().all(|view| projected(view.value)) && matches!(formula, Expr::Mul(..));
    (nests && !gated && formula.reads() <= MAX_READS && output.repeat == 1).then(|| formula.clone())
}
