//! From a model's graph to what one step runs: fuse first, place buffers second, then verify.

mod expr;
mod gate;
mod graph;
mod network;
mod op;
mod passes;
mod place;
mod ports;
mod shape;
mod state;
#[cfg(test)]
pub(crate) mod tests;
mod value;
mod verify;
#[cfg_attr(not(any(feature = "cuda", feature = "wgpu")), allow(dead_code))]
mod work;

pub(crate) use expr::{Expr, Function, Norm};
pub(crate) use gate::Gate;
pub(crate) use graph::{Graph, Node};
pub(crate) use network::Network;
pub(crate) use op::*;
pub use passes::Optimization;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) use passes::QUANTIZED_SPAN;
pub(crate) use passes::optimize;
pub(crate) use ports::{GraphInput, GraphOutput, HIDDEN, LOGITS, TOKENS, TokenRows, Wanted};
pub(crate) use shape::{MAX_COLUMNS, MAX_DECODE_COLUMNS, MAX_DECODE_RUN, MAX_EXACT_COUNT, Preferences, Shape};
pub use state::KvCache;
pub(crate) use state::{Cache, CacheId, EntryPlace, PAGE, Recurrent, StateId};
pub(crate) use value::{Extent, Place, Type, Value, View};
pub(crate) use work::{Load, Work};

use crate::Result;

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub shape: Shape,
    /// Only the ops and outputs that the shape needs.
    pub graph: Graph,
    /// Where each value lies in the arena, by id.
    offsets: Vec<usize>,
    pub arena_bytes: usize,
}

impl Plan {
    /// `graph` must have been through [`optimize`].
    pub fn new(graph: &Graph, shape: Shape) -> Result<Self> {
        let mut plan = Self { shape, graph: passes::specialize(graph, shape), offsets: Vec::new(), arena_bytes: 0 };
        place::place(&mut plan);
        verify::verify(&plan)?;
        Ok(plan)
    }

    /// Rows of `value` that the arena has room for.
    pub fn rows(&self, value: Value) -> usize {
        value.repeat * self.shape.count(value.extent)
    }

    fn bytes(&self, value: Value) -> usize {
        self.rows(value) * self.graph.type_of(value).row_bytes(value.width)
    }

    pub fn place(&self, value: Value) -> Place {
        Place { value, kind: self.graph.type_of(value), offset: self.offsets[value.id], bytes: self.bytes(value) }
    }
}
