//! What the GPU back ends share: launches, the buffers that they bind, and the check of hand-written kernels.

pub(super) mod check;
pub(super) mod launch;
pub(super) mod memory;
mod probe;
pub(super) mod store;
pub(super) mod transfer;

use super::{Backend, Capabilities};
use crate::{Error, plan::Graph, weights::Stack};

/// Steps in flight. Two hide the wait for a token, and the third a browser's coarser polling.
const DEPTH: usize = 3;

pub(super) fn capabilities(backend: Backend, name: &str, max_binding: u64) -> Capabilities {
    // Leaves room in the arena for other values.
    let max_value_bytes = max_binding.min(256 << 20);
    Capabilities { backend, name: name.to_owned(), depth: DEPTH, prefill_columns: 256, uniform: false, max_value_bytes }
}

pub(super) fn no_room_for_weights(error: Error, stacks: &[Stack], device: &str) -> Error {
    error.within(format_args!(
        "cannot place {} bytes of weights on {device}",
        stacks.iter().map(Stack::bytes).sum::<u64>()
    ))
}

pub(super) fn no_room_for_context(error: Error, graph: &Graph) -> Error {
    error.within(format_args!("cannot hold a context of {} tokens", graph.context))
}
