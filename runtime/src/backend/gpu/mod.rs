//! What the GPU back ends share: launches, the buffers that they bind, and the choice among kernel variants.

mod cache_layout;
pub(super) mod launch;
pub(super) mod memory;
pub(super) mod profile;
pub(super) mod slots;
pub(super) mod state;
pub(crate) mod store;
pub(super) mod transfer;
pub(super) mod tuning;
pub(super) mod variants;

use std::{sync::Arc, time::Duration};

use profile::Profile;
use variants::Choices;

use super::{Backend, Capabilities, Device, GPU_PREFILL_COLUMNS};
use crate::{Error, Result, wait::BoxFuture, weights::Stack};

/// Two steps hide the wait for a token, and the third a browser's coarser polling.
const STEPS_IN_FLIGHT: usize = 3;
/// This leaves room in the arena for other values.
const MAX_VALUE_BYTES: u64 = 256 << 20;
/// One op may take as long as this many submissions should.
const SUBMISSIONS_PER_OP: u64 = 4;

/// A device that can try out its kernels.
pub(crate) trait Gpu: Sync {
    fn profile(&self) -> &Profile;

    /// The same device and weights, with other kernels.
    fn with_choices(&self, choices: Choices) -> Arc<dyn Device>;

    /// The same device, with other weights.
    fn with_stacks<'a>(&'a self, stacks: &'a [Stack], choices: Choices) -> BoxFuture<'a, Result<Arc<dyn Device>>>;

    /// How long it takes to copy `bytes` from one buffer to another, `times` times over.
    fn time_copies(&self, bytes: u64, times: u32) -> BoxFuture<'_, Result<Duration>>;
}

pub(super) fn capabilities(backend: Backend, choices: &Choices, max_binding: u64) -> Capabilities {
    Capabilities {
        backend,
        name: choices.profile.name.clone(),
        steps_in_flight: STEPS_IN_FLIGHT,
        prefill_columns: GPU_PREFILL_COLUMNS,
        preferences: choices.preferences(),
        max_op_work: SUBMISSIONS_PER_OP * choices.profile.submission_work(),
        max_value_bytes: max_binding.min(MAX_VALUE_BYTES),
    }
}

/// Bytes with which to time a copy, since a card may compress zeros.
pub(super) fn noise(bytes: u64) -> Vec<u8> {
    const GOLDEN_RATIO: u32 = 0x9e37_79b9;
    (0..bytes as u32 / 4).flat_map(|index| index.wrapping_mul(GOLDEN_RATIO).to_le_bytes()).collect()
}

pub(super) fn no_room_for_weights(error: Error, stacks: &[Stack], device: &str) -> Error {
    let bytes: u64 = stacks.iter().map(Stack::bytes).sum();
    error.within(format_args!("cannot place {bytes} bytes of weights on {device}"))
}
