//! Devices that store weights and run plans. They know nothing of models.

mod choose;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod gpu;
mod named_rows;
mod step;
#[cfg(test)]
pub(crate) mod tests;
mod tune;
#[cfg(feature = "wgpu")]
mod wgpu;

use std::sync::Arc;

pub use choose::{Backend, DeviceInfo, devices};
pub(crate) use choose::{DeviceOptions, default_threads, is_strict, open};
pub(crate) use cpu::sample_on_host;
#[cfg(all(feature = "wgpu", target_family = "wasm"))]
pub use gpu::store::browser::{kernel_cache, open_kernel_cache};
pub(crate) use named_rows::NamedRows;
use serde::Serialize;
pub(crate) use step::{Column, NO_TOKEN, OutputColumn, Sampler, Step};
pub(crate) use tune::{Effort, Tune, tune};
pub use tune::{Timing, Tuned};

#[cfg(all(feature = "wgpu", not(target_family = "wasm")))]
pub(crate) use self::wgpu::borrow as borrow_wgpu;
use crate::{
    Result,
    plan::{Graph, Node, Op, Plan, Preferences, Type, Value},
    wait::BoxFuture,
    weights::Stack,
};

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

    /// Allocates a graph's caches for `slots` sequences, and `banks` copies of its recurrent state.
    fn executor(self: Arc<Self>, graph: &Graph, slots: usize, banks: usize)
    -> BoxFuture<'_, Result<Box<dyn Executor>>>;
}

/// Runs steps, in order, on state of its own.
pub(crate) trait Executor: Send {
    /// Makes everything that running `plan` takes. Programs are numbered from 0 as they are prepared.
    fn prepare(&mut self, plan: Plan) -> BoxFuture<'_, Result<Vec<Dispatch>>>;

    /// The kernels that were compiled for a program, each once.
    fn sources(&self, _program: usize) -> Result<Vec<KernelSource>> {
        Ok(Vec::new())
    }

    /// Starts a step. At most [`Capabilities::depth`] may be waiting for [`Self::receive`].
    fn submit(&mut self, program: usize, step: &Step) -> Result<()>;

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
    /// Steps that are worth having in flight.
    pub depth: usize,
    /// Columns of a prompt that a step takes.
    pub prefill_columns: usize,
    pub preferences: Preferences,
    /// The most [work](crate::plan::Work) that one op should be given, since a driver ends a launch that runs for long.
    pub max_op_work: u64,
    /// The most bytes that one value may take.
    pub max_value_bytes: u64,
}

/// A kernel as a GPU's compiler gets it.
#[derive(Clone, Debug, Serialize)]
pub struct KernelSource {
    /// As in its file's name.
    pub name: &'static str,
    /// `wgsl`, `cuda` or `metal`.
    pub language: &'static str,
    /// The text.
    pub source: String,
}

/// One kernel launch of a step.
#[derive(Clone, Debug, Serialize)]
pub struct Dispatch {
    /// What it does.
    pub kernel: String,
    /// Which of the kernel's variants the device has chosen, if it has several.
    pub variant: Option<String>,
    /// `None` before the first layer and after the last.
    pub layer: Option<usize>,
    /// The matrices that it reads, named as in the file.
    pub weights: Vec<String>,
    /// The bytes of those matrices that one token reads.
    pub weight_bytes: u64,
    /// Whether a CUDA or Metal kernel runs in the place of the WGSL one.
    pub hand_written: bool,
    outputs: Vec<Written>,
}

#[derive(Clone, Debug, Serialize)]
struct Written {
    #[serde(rename = "type")]
    kind: &'static str,
    width: usize,
}

impl Dispatch {
    /// A dispatch that does all of `node`.
    fn of(node: &Node, plan: &Plan, stacks: &[Stack]) -> Self {
        let (stack, weight_bytes) = match &node.op {
            Op::Embed(op) => (Some(&stacks[op.stack]), 0),
            Op::Matmul(op) => {
                let (stack, used) = (&stacks[op.stack], op.experts.map_or(1, |experts| experts.width));
                (Some(stack), stack.bytes() / stack.experts() as u64 * used as u64)
            }
            _ => (None, 0),
        };
        let written = |value: Value| Written { kind: plan.graph.type_of(value).name(), width: value.width };
        let quantizes =
            matches!(&node.op, Op::Map(op) if op.rotation.is_none() && plan.graph.type_of(op.output) == Type::Q8);
        Self {
            kernel: if quantizes { "quantize" } else { node.op.name() }.to_owned(),
            variant: None,
            layer: node.layer,
            weights: stack.map(Stack::names).unwrap_or_default(),
            weight_bytes,
            hand_written: false,
            outputs: node.op.outputs().into_iter().map(written).collect(),
        }
    }

    /// The type and width of each value that it writes, such as `f16[1536]`.
    pub fn outputs(&self) -> Vec<String> {
        self.outputs.iter().map(|Written { kind, width }| format!("{kind}[{width}]")).collect()
    }
}
