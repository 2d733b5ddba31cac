//! Gives int8 input to the matrices that take it. A value is normed and quantised once, for all that share it.

use std::collections::HashMap;

use super::{Uses, rotation::MAX_READS};
use crate::{
    plan::{Expr, Extent, Graph, Map, Node, Op, Shape, Type, Value},
    weights::UNIT,
};

/// The elements that a workgroup quantises. A smaller group of a norm must divide them.
pub(crate) const QUANTIZED_SPAN: usize = 1024;

pub(super) fn quantize_inputs(graph: &mut Graph, shape: Shape) {
    let uses = Uses::of(graph);
    let original = graph.nodes.clone();
    let takes_int8 = |op: &Op| matches!(op, Op::Matmul(op) if shape.takes_int8(op.format(), op.extent()));
    let mut quantized = HashMap::new();
    for mut node in std::mem::take(&mut graph.nodes) {
        if takes_int8(&node.op)
            && let Op::Matmul(op) = &mut node.op
        {
            let source = op.input;
            let writer = uses.writer[source.id].map(|index| &original[index].op);
            let has_no_other_use = !graph.precise[source.id]
                && uses.readers[source.id].iter().all(|&reader| takes_int8(&original[reader].op));
            if has_no_other_use && writer.is_some_and(|writer| can_write_int8(writer, graph, shape)) {
                graph.types[source.id] = Type::Q8;
            } else if !shape.preferences.batch_invariant {
                op.input = *quantized.entry(source.id).or_insert_with(|| quantize(graph, source, writer, node.layer));
            }
        }
        graph.nodes.push(node);
    }
}

/// A rotation has whole units in one workgroup, and so has the last kernel of a GPU's decode attention.
fn can_write_int8(op: &Op, graph: &Graph, shape: Shape) -> bool {
    match op {
        Op::Map(op) => op.rotation.is_some(),
        Op::Attention(op) => {
            let has_whole_units = graph.caches[op.values.0].head_width.is_multiple_of(UNIT);
            has_whole_units && !shape.preferences.batch_invariant && shape.is_decode(Extent::Columns)
        }
        _ => false,
    }
}

/// Adds the op that quantises `source`. Where it can, it evaluates the formula of `source` itself.
fn quantize(graph: &mut Graph, source: Value, writer: Option<&Op>, layer: Option<usize>) -> Value {
    let formula = match writer {
        Some(Op::Map(Map { formula, rotation: None, .. })) if fits_one_kernel(formula) => formula.clone(),
        _ => source.into(),
    };
    let output = graph.value(source.width, source.repeat, source.extent, Type::Q8);
    graph.nodes.push(Node { op: Op::Map(Map { formula, rotation: None, output }), layer });
    output
}

fn fits_one_kernel(formula: &Expr) -> bool {
    let nests = formula.norm().is_none_or(|norm| {
        norm.group == formula.width() || norm.group >= UNIT && QUANTIZED_SPAN.is_multiple_of(norm.group)
    });
    nests && formula.reads() <= MAX_READS
}
