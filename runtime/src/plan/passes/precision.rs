//! The types of activations. Kernels read and write any of them, so no cast is ever dispatched.

use super::Uses;
use crate::plan::{Graph, Map, Op, Type};

/// f16 activations: every float that the graph does not hold to f32.
pub(super) fn narrow_to_f16(graph: &mut Graph) {
    for (kind, precise) in graph.types.iter_mut().zip(&graph.precise) {
        if *kind == Type::F32 && !precise {
            *kind = Type::F16;
        }
    }
}

/// A rotation that feeds only integer matrices also quantises, once for them all.
pub(super) fn quantize_rotations(graph: &mut Graph) {
    let uses = Uses::of(graph);
    for node in &graph.nodes {
        let Op::Map(Map { rotation: Some(_), output, .. }) = node.op else { continue };
        let takes_int8 = |&reader: &usize| match &graph.nodes[reader].op {
            Op::Matmul(op) => op.parts[0].rows.first().format().layout().takes_int8(),
            _ => false,
        };
        if !graph.precise[output.id] && uses.readers[output.id].iter().all(takes_int8) {
            graph.types[output.id] = Type::Q8;
        }
    }
}
