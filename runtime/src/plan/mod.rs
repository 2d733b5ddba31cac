//! From a model's graph to what one step runs: fuse first, place buffers second, then verify.

mod expr;
mod graph;
mod op;
mod passes;
mod place;
#[cfg(test)]
pub(crate) mod tests;
mod value;
mod verify;

pub(crate) use expr::{Expr, Function, Norm};
pub use graph::KvCache;
pub(crate) use graph::{Cache, CacheId, Graph, Node, Results, StateId};
pub(crate) use op::*;
pub use passes::Optimization;
pub(crate) use passes::optimize;
pub(crate) use value::{Extent, Place, Type, Value, View};

use crate::Result;

/// The most columns that take the mat-vec path, on which a column's bits do not depend on its neighbours.
pub(crate) const NARROW: usize = 4;
/// The most columns in any step.
pub(crate) const MAX_COLUMNS: usize = 512;

/// What a plan is specialised for. A count over [`NARROW`] is a capacity; a step may use less of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub columns: usize,
    /// Columns that go on to the output matrix.
    pub outputs: usize,
    pub wanted: Wanted,
    /// A wide step rounds just as a narrow one does.
    pub uniform: bool,
}

/// The results that the host reads after a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Wanted {
    pub tokens: bool,
    pub logits: bool,
    pub hidden: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub shape: Shape,
    /// Only the ops and results that the shape needs.
    pub graph: Graph,
    /// Where each value lies in the arena, by id.
    offsets: Vec<usize>,
    pub arena_bytes: usize,
}

impl Plan {
    /// `graph` has been through [`optimize`].
    pub fn new(graph: &Graph, shape: Shape) -> Result<Self> {
        let mut plan = Self { shape, graph: passes::specialize(graph, shape), offsets: Vec::new(), arena_bytes: 0 };
        (plan.offsets, plan.arena_bytes) = place::place(&plan);
        verify::verify(&plan)?;
        Ok(plan)
    }

    /// Rows of `value` that the arena has room for.
    pub fn rows(&self, value: Value) -> usize {
        value.repeat * if value.extent == Extent::Columns { self.shape.columns } else { self.shape.outputs }
    }

    fn bytes(&self, value: Value) -> usize {
        self.rows(value) * self.graph.type_of(value).row_bytes(value.width)
    }

    pub fn place(&self, value: Value) -> Place {
        Place { value, kind: self.graph.type_of(value), offset: self.offsets[value.id], bytes: self.bytes(value) }
    }
}

impl Shape {
    /// Whether a matmul norms its own input.
    pub fn fuses_norms(self, extent: Extent) -> bool {
        self.uniform || self.is_narrow(extent)
    }

    pub fn is_narrow(self, extent: Extent) -> bool {
        NARROW >= if extent == Extent::Columns { self.columns } else { self.outputs }
    }
}
