//! Devices that store weights and sequence state, and run plans. They know nothing of models.

mod choose;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod dispatch;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod gpu;
#[cfg(feature = "encoders")]
mod lockstep;
mod named_rows;
mod own_pages;
mod runner;
#[cfg(not(target_family = "wasm"))]
mod split;
mod state;
mod step;
#[cfg(test)]
pub(crate) mod tests;
mod tune;
mod validate;
#[cfg(feature = "wgpu")]
mod wgpu;

use std::sync::Arc;

pub use choose::{Backend, DeviceInfo, devices};
pub(crate) use choose::{DeviceOptions, is_strict, open};
pub(crate) use cpu::threads::default_threads;
#[cfg(target_family = "wasm")]
pub use cpu::threads::{LentThread, report_thread_failure};
pub(crate) use cpu::{bytes_on_cpu, sample_on_host};
pub use dispatch::{Dispatch, KernelSource};
#[cfg(all(feature = "wgpu", target_family = "wasm"))]
pub use gpu::store::browser::{kernel_cache, open_kernel_cache};
#[cfg(feature = "encoders")]
pub(crate) use lockstep::{Lockstep, SliceSize};
pub(crate) use named_rows::NamedRows;
pub(crate) use runner::Runner;
#[cfg(not(target_family = "wasm"))]
pub use split::Split;
#[cfg(not(target_family = "wasm"))]
pub(crate) use split::SplitDevice;
pub(crate) use state::{ByPiece, Piece, Room, Section, StateShape, StateStore};
pub(crate) use step::{Bias, Column, MAX_BIASES, NO_TOKEN, OutputColumn, Sampler, SlotState, Step};
pub(crate) use tune::{Effort, Tune, tune};
pub use tune::{Timing, Tuned};
pub(crate) use validate::{Bounds, ValidStep};

#[cfg(all(feature = "wgpu", not(target_family = "wasm")))]
pub(crate) use self::wgpu::borrow as borrow_wgpu;
#[cfg(all(test, feature = "wgpu"))]
pub(crate) use self::wgpu::tests::open_small as open_small_wgpu;
use crate::{
    Result,
    plan::{Graph, Plan, Preferences},
    wait::BoxFuture,
};

/// The columns of a prompt that a GPU takes in a step. No device takes more.
pub(crate) const GPU_PREFILL_COLUMNS: usize = 256;

/// A device with room for one model's weights, which every session of the model shares.
pub(crate) trait Device: Send + Sync {
    fn capabilities(&self) -> &Capabilities;

    /// Stores whole bands of a stack. Several threads may call it at once.
    fn upload<'a>(&'a self, stack: usize, first_band: usize, bands: &'a [u8]) -> BoxFuture<'a, Result<()>>;

    /// The means to check and time its kernels, if it is a GPU.
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    fn as_gpu(&self) -> Option<&dyn gpu::Gpu> {
        None
    }

    /// Its two sides, if it is a GPU and the CPU together.
    #[cfg(not(target_family = "wasm"))]
    fn as_split(&self) -> Option<&SplitDevice> {
        None
    }

    /// The memories in which it would keep the state of `graphs`.
    fn rooms(&self, graphs: &[&Graph]) -> Vec<Room>;

    /// A store for the state of `graph`, with no pieces.
    fn allocate_state(self: Arc<Self>, graph: &Graph) -> BoxFuture<'static, Result<Arc<dyn StateStore>>>;

    /// Fails unless so many more bytes can be allocated. Not every driver tells, so they are allocated and let go again.
    fn check_room(&self, bytes: u64) -> BoxFuture<'_, Result<()>>;
}

/// Runs steps, in order, on the state that made it.
pub(crate) trait Executor: Send {
    /// Makes everything that running `plan` takes. Programs are numbered from 0 as they are prepared.
    fn prepare(&mut self, plan: Arc<Plan>) -> BoxFuture<'_, Result<Vec<Dispatch>>>;

    /// The kernels that were compiled for a program, each once.
    fn sources(&self, _program: usize) -> Result<Vec<KernelSource>> {
        Ok(Vec::new())
    }

    /// Starts a step. At most [`Capabilities::steps_in_flight`] may be waiting for [`Self::receive`].
    ///
    /// It may wait for memory first. If the future is dropped meanwhile, the step has not started.
    fn submit<'a>(&'a mut self, program: usize, step: ValidStep<'a>) -> BoxFuture<'a, Result<()>>;

    /// Waits for the oldest step. If the future is dropped, that step stays the oldest.
    fn receive(&mut self) -> BoxFuture<'_, Result<NamedRows>>;

    /// Fills a program's arena with NaN, which a correct plan never reads.
    #[cfg(test)]
    fn poison(&mut self, program: usize);
}

#[derive(Clone, Debug)]
pub(crate) struct Capabilities {
    pub backend: Backend,
    pub name: String,
    /// The steps that are worth having in flight.
    pub steps_in_flight: usize,
    /// The columns of a prompt that a step takes.
    pub prefill_columns: usize,
    pub preferences: Preferences,
    /// The most [work](crate::plan::Work) that one op should be given, since a driver ends a launch that runs for long.
    pub max_op_work: u64,
    /// The most bytes that one value may take.
    pub max_value_bytes: u64,
}
