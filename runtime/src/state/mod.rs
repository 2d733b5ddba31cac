//! The state of a model's sequences: one pool of KV pages and recurrent checkpoints, with a tree of the prefixes in it.
//! It knows nothing of text.

#[cfg(not(target_family = "wasm"))]
mod allowance;
mod lease;
mod limits;
mod path;
mod pieces;
mod pool;
mod snapshot;
#[cfg(test)]
mod tests;
mod tree;

#[cfg(not(target_family = "wasm"))]
pub use allowance::Allowance;
pub(crate) use lease::{Lease, Mark, MarkKind};
pub(crate) use limits::{Demand, Limits, Needs};
pub(crate) use path::{Path, SpanKey};
pub(crate) use pool::{Slots, StatePool};
pub(crate) use snapshot::{Export, Import, Outline};
