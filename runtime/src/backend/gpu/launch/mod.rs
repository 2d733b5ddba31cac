//! A plan as kernel launches: which kernel, specialised how, on what memory. It touches no device.

mod attention;
mod codebook;
mod formula;
mod matmul;
mod native;
mod parameters;
mod recurrent;
mod rope;
mod rows;
mod sample;
#[cfg(test)]
mod snapshots;

use std::{ops::Range, sync::Arc};

use serde::Serialize;
use tokmill_shaders::{Features, NativeKernel, Rendered, WgslKernel};

use super::variants::{Choices, Variant};
use crate::{
    Result,
    backend::{Dispatch, KernelSource, Piece, Step},
    error::error,
    plan::{CacheId, Op, Plan, StateId, Value, Work},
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
    /// The page table of each slot, for one kind of page.
    Pages(Piece),
    State(StateId),
    History,
    Biases,
    /// It passes results between the launches of one op. An executor has one buffer for each name and size.
    Scratch {
        name: &'static str,
        bytes: usize,
    },
    /// Scratch that has `bytes` for each so many `tokens` of a step's depth.
    ScratchByDepth {
        name: &'static str,
        bytes: usize,
        tokens: usize,
    },
}

/// What a launch runs. Launches with equal code share a pipeline.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::backend) enum Code {
    Wgsl(WgslKernel),
    Native(NativeKernel),
}

/// Gives the number of workgroups that a step needs.
type GroupCount = Box<dyn Fn(&Step) -> usize + Send + Sync>;

pub(in crate::backend) struct Launch {
    pub code: Code,
    /// The `Arguments` struct of a hand-written kernel.
    pub arguments: Option<Arc<[u32]>>,
    bindings: Vec<(String, Memory)>,
    groups: GroupCount,
    /// What `tokmill plan` calls it, if not by the name of its op.
    label: Option<&'static str>,
    variant: Option<Variant>,
    /// Whether it writes the op's outputs, and not just scratch.
    finishes: bool,
    /// Whether it has a share of the op's work.
    is_heavy: bool,
    pub work: Work,
    /// Which of the plan's segments it belongs to.
    pub segment: usize,
}

impl Memory {
    /// Whether a later step may need another buffer for it.
    pub fn can_change(&self) -> bool {
        matches!(self, Self::Cache(_) | Self::State(_) | Self::ScratchByDepth { .. })
    }
}

impl Code {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Wgsl(kernel) => kernel.name(),
            Self::Native(kernel) => kernel.kernel.name(),
        }
    }
}

impl Launch {
    fn new(code: Code, groups: impl Fn(&Step) -> usize + Send + Sync + 'static) -> Self {
        Self {
            code,
            arguments: None,
            bindings: vec![("current".into(), Memory::Step)],
            groups: Box::new(groups),
            label: None,
            variant: None,
            finishes: true,
            is_heavy: false,
            work: Work::default(),
            segment: 0,
        }
    }

    fn bind(mut self, name: impl Into<String>, memory: impl Into<Option<Memory>>) -> Self {
        self.bindings.extend(memory.into().map(|memory| (name.into(), memory)));
        self
    }

    fn labelled(self, label: &'static str) -> Self {
        Self { label: Some(label), ..self }
    }

    /// It does the main work of its op, and is the `variant` that the device has chosen for that.
    fn heavy(self, label: &'static str, variant: Variant) -> Self {
        Self { variant: Some(variant), is_heavy: true, ..self.labelled(label) }
    }

    /// It writes only scratch memory.
    fn preparatory(self) -> Self {
        Self { finishes: false, ..self }
    }

    pub fn groups(&self, step: &Step) -> usize {
        (self.groups)(step)
    }

    pub fn memory(&self, name: &str) -> Option<&Memory> {
        self.bindings.iter().find(|(bound, _)| bound == name).map(|(_, memory)| memory)
    }

    pub fn memories(&self) -> impl Iterator<Item = &Memory> {
        self.bindings.iter().map(|(_, memory)| memory)
    }

    pub fn binds_what_can_change(&self) -> bool {
        self.memories().any(Memory::can_change)
    }

    /// `whole` describes the op, of which `finishing` launches write the outputs.
    fn describe(&self, whole: &Dispatch, finishing: usize) -> Dispatch {
        let mut dispatch = whole.clone();
        dispatch.weight_bytes /= finishing as u64;
        dispatch.hand_written = matches!(self.code, Code::Native(_));
        dispatch.variant = self.variant.map(|variant| variant.to_string());
        if !self.finishes {
            dispatch.weights.clear();
            dispatch.outputs.clear();
            dispatch.weight_bytes = 0;
        }
        if let Some(label) = self.label {
            let is_gated = self.finishes && whole.kernel.ends_with("_swiglu");
            dispatch.kernel = if is_gated { format!("{label}_swiglu") } else { label.into() };
        }
        dispatch
    }
}

struct Lowering<'a> {
    plan: &'a Plan,
    stacks: &'a [Stack],
    /// For each stack, the bands that each of its buffers holds.
    shards: &'a [Vec<Range<usize>>],
    choices: &'a Choices,
    /// The choice of experts that was last sorted into tiles.
    grouped: Option<Value>,
}

/// The launches of a plan, in order, and the description of each.
pub(in crate::backend) fn lower(
    plan: &Plan,
    stacks: &[Stack],
    shards: &[Vec<Range<usize>>],
    choices: &Choices,
) -> Result<(Vec<Launch>, Vec<Dispatch>)> {
    let mut lowering = Lowering { plan, stacks, shards, choices, grouped: None };
    let mut all = Vec::new();
    let mut dispatches = Vec::new();
    let mut segment = 0;
    for node in &plan.graph.nodes {
        let mut launches = lowering.lower(&node.op)?;
        let whole = Dispatch::of(node, plan, stacks);
        let finishing = launches.iter().filter(|launch| launch.finishes).count();
        dispatches.extend(launches.iter().map(|launch| launch.describe(&whole, finishing)));
        let heavy = launches.iter().filter(|launch| launch.is_heavy).count();
        for launch in launches.iter_mut().filter(|launch| launch.is_heavy) {
            launch.work = Work::of(&node.op, &plan.graph).shared_among(heavy);
        }
        all.extend(launches.into_iter().map(|launch| Launch { segment, ..launch }));
        if let Op::Send(_) | Op::Receive(_) = node.op {
            dispatches.push(whole);
            segment += usize::from(matches!(node.op, Op::Send(_)));
        }
    }
    Ok((all, dispatches))
}

pub(in crate::backend) fn render(kernel: &WgslKernel) -> Result<Rendered> {
    kernel.render().map_err(|cause| error!(Device, "the kernel {} is faulty: {cause}", kernel.name()))
}

/// The text of each kernel among `launches`, once.
pub(in crate::backend) fn sources<'a>(
    launches: impl Iterator<Item = &'a Launch>,
    text_of: impl Fn(&Code) -> Result<(&'static str, String)>,
) -> Result<Vec<KernelSource>> {
    let mut seen = Vec::new();
    let mut sources = Vec::new();
    for launch in launches {
        if !seen.contains(&&launch.code) {
            seen.push(&launch.code);
            let (language, source) = text_of(&launch.code)?;
            sources.push(KernelSource { name: launch.code.name(), language, source });
        }
    }
    Ok(sources)
}

/// The kernel that ends a submission, to prove that it ran.
#[cfg(feature = "wgpu")]
pub(in crate::backend) fn count_submission() -> Code {
    #[derive(Serialize)]
    struct NoParameters {}

    Code::Wgsl(WgslKernel::new("count_submission", &NoParameters {}, Features::NONE))
}

impl Lowering<'_> {
    fn lower(&mut self, op: &Op) -> Result<Vec<Launch>> {
        Ok(match op {
            Op::Embed(op) => self.embed(op),
            Op::Matmul(op) => self.matmul(op),
            Op::Pick(op) => vec![self.pick(op)?],
            Op::Map(op) => vec![self.map(op)?],
            Op::Dot(op) => vec![self.dot(op)],
            Op::Route(op) => vec![self.route(op)],
            Op::Rope(op) => vec![self.rope(op)?],
            Op::Attention(op) => self.attention(op),
            Op::Select(op) => self.select(op),
            Op::Conv(op) => vec![self.conv(op)],
            Op::Delta(op) => vec![self.delta(op)],
            Op::Sample(op) => self.sample(op),
            // These are copies, which the executor makes.
            Op::Send(_) | Op::Receive(_) => Vec::new(),
        })
    }

    fn features(&self) -> Features {
        self.choices.features
    }

    fn wgsl(&self, name: &'static str, parameters: &impl Serialize) -> Code {
        Code::Wgsl(WgslKernel::new(name, parameters, self.features()))
    }

    fn memory(&self, value: Value) -> Memory {
        Memory::Arena(self.plan.place(value).range())
    }
}
