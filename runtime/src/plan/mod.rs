//! From a model's graph to what one step runs: fuse first, place buffers second, then verify.

mod expr;
mod gate;
mod graph;
mod network;
mod op;
mod overlay;
mod passes;
#[cfg(feature = "encoders")]
mod pauses;
mod place;
mod ports;
mod position;
mod segment;
mod shape;
#[cfg(not(target_family = "wasm"))]
mod split;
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
pub(crate) use overlay::Overlay;
pub use passes::Optimization;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) use passes::QUANTIZED_SPAN;
pub(crate) use passes::optimize;
pub(crate) use ports::{CROSSING, GraphInput, GraphOutput, HIDDEN, LOGITS, TOKENS, TokenRows, Wanted};
pub(crate) use position::{Axis, Position};
pub(crate) use segment::Segment;
pub(crate) use shape::{MAX_COLUMNS, MAX_DECODE_COLUMNS, MAX_DECODE_RUN, MAX_EXACT_COUNT, Preferences, Shape};
#[cfg(not(target_family = "wasm"))]
pub(crate) use split::{BySide, Cut, Partition, Placement, Side, SplitGraph};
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
    /// The first node of each segment.
    segment_starts: Vec<usize>,
}

impl Plan {
    /// `graph` must have been through [`optimize`].
    pub fn new(graph: &Graph, shape: Shape) -> Result<Self> {
        let graph = passes::specialize(graph, shape);
        let segment_starts = segment::starts(&graph.nodes);
        let mut plan = Self { shape, graph, offsets: Vec::new(), arena_bytes: 0, segment_starts };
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
