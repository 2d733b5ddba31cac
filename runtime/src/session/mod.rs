//! Token sequences on a device: prefix reuse, steps in flight and speculation. It knows nothing of text.

mod banks;
mod drafts;
mod runner;
mod sequence;

pub use drafts::Draft;
pub(crate) use drafts::Speculation;
pub(crate) use runner::Runner;
pub(crate) use sequence::{Counts, MOST_BANKS, Request, Sequence};
