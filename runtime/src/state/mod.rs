//! The state of a model's sequences: their histories, KV caches and recurrent state. It knows nothing of text.

mod banks;
mod pool;
#[cfg_attr(not(test), allow(dead_code, reason = "no session is saved or shared yet"))]
mod snapshot;
#[cfg(test)]
mod tests;

pub(crate) use banks::Banks;
pub(crate) use pool::{Lease, StatePool};
