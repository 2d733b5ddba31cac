//! A plan as kernel launches: which kernel, specialised how, on what memory. It touches no device.

mod attention;
mod matmul;
mod native;
mod recurrent;
mod rows;
mod sample;

use std::{ops::Range, sync::Arc};

pub(super) use attention::cache_bytes;
pub(in crate::backend) use native::{AttentionKind, MatmulKind, Native, Subject};
use serde_json::{Value as Json, json};
use tokmill_shaders::{Features, Kernel, Variant};

use super::memory::Weights;
use crate::{
    Result,
    backend::{Dispatch, Step},
    error::error,
    plan::{CacheId, Extent, Op, Plan, StateId, Value},
    weights::Stack,
};

/// What a kernel's binding refers to.
#[derive(Clone)]
pub(in crate::backend) enum Memory {
    Step,
    Arena(Range<usize>),
    Weights {
        stack: usize,
        shard: usize,
    },
    Floats(Arc<[f32]>),
    Words(Arc<[u32]>),
    Cache(CacheId),
    State(StateId),
    History,
    /// Passes results between the launches of one op. A program has one buffer for each name.
    Scratch {
        name: &'static str,
        bytes: usize,
    },
}

/// Whose hand-written kernels a device takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(all(feature = "cuda", feature = "wgpu")), allow(dead_code))]
pub(in crate::backend) enum Dialect {
    Cuda,
    Metal,
}

/// Workgroups for a step.
type Groups = Box<dyn Fn(&Step) -> usize + Send + Sync>;

pub(in crate::backend) struct Launch {
    pub kernel: &'static str,
    parameters: Json,
    bindings: Vec<(String, Memory)>,
    groups: Groups,
    /// The hand-written kernel that runs instead.
    pub native: Option<Native>,
    /// Whether it writes the op's outputs, and not just scratch.
    finishes: bool,
}

/// Launches with equal keys run the same code.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::backend) enum KernelKey {
    Wgsl(&'static str, String),
    HandWritten(Variant),
}

impl Launch {
    fn new(kernel: &'static str, parameters: Json, groups: impl Fn(&Step) -> usize + Send + Sync + 'static) -> Self {
        Self {
            kernel,
            parameters,
            bindings: vec![("current".into(), Memory::Step)],
            groups: Box::new(groups),
            native: None,
            finishes: true,
        }
    }

    fn bind(mut self, name: impl Into<String>, memory: impl Into<Option<Memory>>) -> Self {
        self.bindings.extend(memory.into().map(|memory| (name.into(), memory)));
        self
    }

    fn preparatory(self) -> Self {
        Self { finishes: false, ..self }
    }

    fn or_native(self, native: Option<Native>) -> Self {
        Self { native, ..self }
    }

    pub fn key(&self) -> KernelKey {
        match &self.native {
            Some(native) => KernelKey::HandWritten(native.variant.clone()),
            None => KernelKey::Wgsl(self.kernel, self.parameters.to_string()),
        }
    }

    pub fn wgsl(&self, features: Features) -> Result<Kernel> {
        tokmill_shaders::specialize(self.kernel, &self.parameters, features)
            .map_err(|cause| error!(Device, "the kernel {} is faulty: {cause}", self.kernel))
    }

    pub fn groups(&self, step: &Step) -> usize {
        self.native.as_ref().map_or(&self.groups, |native| &native.groups)(step)
    }

    pub fn memory(&self, name: &str) -> Option<&Memory> {
        self.bindings.iter().find(|(bound, _)| bound == name).map(|(_, memory)| memory)
    }
}

struct Lowering<'a> {
    plan: &'a Plan,
    stacks: &'a [Stack],
    /// For each stack, the bands that each of its buffers holds.
    shards: &'a [Vec<Range<usize>>],
    dialect: Option<Dialect>,
    /// The choice of experts that was last sorted into tiles.
    grouped: Option<Value>,
}

/// The launches of a plan, in order, each with its description.
pub(in crate::backend) fn lower<B>(
    plan: &Plan,
    weights: &Weights<B>,
    dialect: Option<Dialect>,
) -> Result<Vec<(Launch, Dispatch)>> {
    let (stacks, shards) = (&weights.stacks, &weights.shards);
    let (mut lowering, mut all) = (Lowering { plan, stacks, shards, dialect, grouped: None }, Vec::new());
    for node in &plan.graph.nodes {
        let launches = match &node.op {
            Op::Embed(op) => lowering.embed(op),
            Op::Matmul(op) => lowering.matmul(op),
            Op::Pick(op) => vec![lowering.pick(op)?],
            Op::Map(op) => vec![lowering.map(op)?],
            Op::Dot(op) => vec![lowering.dot(op)],
            Op::Route(op) => vec![lowering.route(op)],
            Op::Rope(op) => vec![lowering.rope(op)],
            Op::Attention(op) => lowering.attention(op),
            Op::Select(op) => lowering.select(op),
            Op::Conv(op) => vec![lowering.conv(op)],
            Op::Delta(op) => vec![lowering.delta(op)],
            Op::Sample(op) => lowering.sample(op),
        };
        let (whole, finishing) =
            (Dispatch::of(node, plan, stacks), launches.iter().filter(|launch| launch.finishes).count());
        all.extend(launches.into_iter().map(|launch| {
            let mut dispatch = Dispatch { weight_bytes: whole.weight_bytes / finishing as u64, ..whole.clone() };
            if !launch.finishes {
                (dispatch.weights, dispatch.weight_bytes, dispatch.outputs) = (Vec::new(), 0, Vec::new());
            }
            if launch.kernel != "map" {
                dispatch.kernel = format!(
                    "{}{}",
                    launch.kernel,
                    whole.kernel.strip_prefix("matmul").filter(|_| launch.finishes).unwrap_or("")
                );
            }
            (launch, dispatch)
        }));
    }
    Ok(all)
}

impl Lowering<'_> {
    fn memory(&self, value: Value) -> Memory {
        Memory::Arena(self.plan.place(value).range())
    }

    /// What a kernel needs to know of a value.
    fn describe(&self, value: Value) -> Json {
        json!({ "type": self.plan.graph.type_of(value), "width": value.width, "stride": value.stride(), "repeat": value.repeat })
    }
}

/// The field of the step that counts a value's rows.
fn extent(value: Value) -> &'static str {
    if value.extent == Extent::Columns { "columns" } else { "outputs" }
}

/// A WGSL literal with exactly this value.
fn float(value: f32) -> String {
    format!("{:e}f", f64::from(value))
}
