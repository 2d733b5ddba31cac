//! f16 activations. Kernels read and write any type, so no cast is ever dispatched.

use crate::plan::{Graph, Type};

/// Every float that the graph does not hold to f32.
pub(super) fn narrow_to_f16(graph: &mut Graph) {
    for (id, kind) in graph.types.iter_mut().enumerate() {
        if *kind == Type::F32 && !graph.precise[id] {
            *kind = if graph.unbounded[id] { Type::EscapingF16 } else { Type::F16 };
        }
    }
}
