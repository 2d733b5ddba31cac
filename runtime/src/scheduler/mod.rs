//! Token sequences on a device: shared steps, prefix reuse, steps in flight and speculation. It knows nothing of text.

mod banks;
mod batch;
mod drafts;
mod runner;
mod sequence;
mod steering;

pub(crate) use batch::{MOST_BANKS, Scheduler};
pub use drafts::Draft;
pub(crate) use drafts::Speculation;
pub(crate) use runner::Runner;
pub(crate) use sequence::{Request, Sequence};
pub use steering::Guide;
pub(crate) use steering::{Odds, Steering};
