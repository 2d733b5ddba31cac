//! The state of a model's sequences: their histories, KV caches and recurrent state. It knows nothing of text.

mod banks;
mod pool;

pub(crate) use banks::Banks;
pub(crate) use pool::StatePool;
