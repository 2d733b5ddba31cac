//! Properties of plans. `backend/tests/graphs.rs` runs the same random graphs, to judge what they compute.

mod placement;
pub(crate) mod random;
