//! A plan as kernel launches: which kernel, specialised how, on what memory. It touches no device.

mod attention;
mod matmul;
mod recurrent;
mod rows;
mod sample;

use std::{ops::Range, sync::Arc};

pub(super) use attention::cache_bytes;
use serde_json::{Value as Json, json};

use crate::{
    Result,
    backend::{Dispatch, Step},
    plan::{CacheId, Extent, Op, Plan, StateId, Value},
    weights::Stack,
};

/// What a kernel's binding refers to.
#[derive(Clone)]
pub(super) enum Memory {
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

pub(super) struct Launch {
    pub kernel: &'static str,
    pub parameters: Json,
    bindings: Vec<(String, Memory)>,
    /// Workgroups for a step.
    pub groups: Box<dyn Fn(&Step) -> usize + Send + Sync>,
    /// Whether it writes the op's outputs, and not just scratch.
    finishes: bool,
}

impl Launch {
    fn new(kernel: &'static str, parameters: Json, groups: impl Fn(&Step) -> usize + Send + Sync + 'static) -> Self {
        Self {
            kernel,
            parameters,
            bindings: vec![("current".into(), Memory::Step)],
            groups: Box::new(groups),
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

    pub fn memory(&self, name: &str) -> Option<&Memory> {
        self.bindings.iter().find(|(bound, _)| bound == name).map(|(_, memory)| memory)
    }
}

struct Lowering<'a> {
    plan: &'a Plan,
    stacks: &'a [Stack],
    /// For each stack, the bands that each of its buffers holds.
    shards: &'a [Vec<Range<usize>>],
    /// The choice of experts that was last sorted into tiles.
    grouped: Option<Value>,
}

/// The launches of a plan, in order, each with its description.
pub(super) fn lower(plan: &Plan, stacks: &[Stack], shards: &[Vec<Range<usize>>]) -> Result<Vec<(Launch, Dispatch)>> {
    let (mut lowering, mut all) = (Lowering { plan, stacks, shards, grouped: None }, Vec::new());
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
