//! A prepared plan: every buffer and kernel that its steps need, and for decoding the graph that replays them.

use std::sync::Arc;

use tokmill_cuda::{Buffer, Call, Card, Event, Graph, Pinned, Stream};

use super::{
    context::{Context, Loaded},
    convert,
    state::CudaState,
};
use crate::{
    Result,
    backend::{
        Column, OutputColumn, Sampler, Step,
        gpu::{
            launch::Launch,
            memory::{Allocator, Binder, Binding, ExecutorBuffers},
            transfer,
        },
    },
    error::ensure,
    plan::{Extent, Plan},
};

pub(super) struct Program {
    pub plan: Arc<Plan>,
    pub arena: Arc<Buffer>,
    pub launches: Vec<BoundLaunch>,
    /// A decode step has one. It is so short that launching its kernels one by one would take longer than running them.
    graph: Option<Graph>,
    pub free_mailboxes: Vec<Mailbox>,
}

pub(super) struct BoundLaunch {
    pub launch: Launch,
    call: Call,
}

/// Host memory for what one step sends and receives, and the event that ends the step.
pub(super) struct Mailbox {
    pub sent: Pinned,
    pub received: Pinned,
    pub done: Event,
}

impl Mailbox {
    pub fn new(card: &Arc<Card>, plan: &Plan) -> tokmill_cuda::Result<Self> {
        Ok(Self {
            sent: Pinned::new(card, transfer::STEP_BYTES + transfer::input_bytes(plan))?,
            received: Pinned::new(card, transfer::output_bytes(plan))?,
            done: Event::new(card)?,
        })
    }
}

impl Program {
    pub fn new(
        state: &CudaState,
        buffers: &mut ExecutorBuffers<Arc<Buffer>>,
        plan: Arc<Plan>,
        lowered: Vec<Launch>,
    ) -> Result<Self> {
        let context = &*state.cuda.context;
        let kernels = context.kernels(&lowered)?;
        let arena = context.zeros("activations", plan.arena_bytes as u64)?;
        let mut binder = Binder::new(context, &state.cuda.weights, &state.buffers, buffers, &arena);
        let mut launches = Vec::new();
        for (launch, loaded) in lowered.into_iter().zip(kernels) {
            launches.push(BoundLaunch { call: bind(&launch, &loaded, &mut binder)?, launch });
        }

        let mut program = Self { plan, arena, launches, graph: None, free_mailboxes: Vec::new() };
        if program.plan.shape.is_decode(Extent::Columns) {
            let largest = largest_step(&program.plan);
            program.graph = Some(Graph::new(&context.card, program.calls(&largest)).map_err(convert)?);
        }
        for _ in 0..transfer::mailboxes(&program.plan) {
            program.free_mailboxes.push(Mailbox::new(&context.card, &program.plan).map_err(convert)?);
        }
        Ok(program)
    }

    /// The calls that have work in this step, each with its count of groups.
    fn calls<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = (&'a Call, u32)> {
        let calls = self.launches.iter().map(|bound| (&bound.call, bound.launch.groups(step) as u32));
        calls.filter(|&(_, groups)| groups > 0)
    }

    pub fn start(&self, stream: &Stream, step: &Step) -> tokmill_cuda::Result<()> {
        match &self.graph {
            Some(graph) => stream.replay(graph),
            None => self.calls(step).try_for_each(|(call, groups)| stream.launch(call, groups)),
        }
    }
}

fn bind(launch: &Launch, loaded: &Loaded, binder: &mut Binder<Context>) -> Result<Call> {
    let mut buffers = Vec::new();
    for name in &loaded.bindings {
        let Some(memory) = launch.memory(name) else {
            // A hand-written kernel's arguments tell it what is absent.
            ensure!(launch.arguments.is_some(), Device, "the kernel {} lacks its {name}", launch.code.name());
            buffers.push(None);
            continue;
        };
        let Binding { buffer, range } = binder.bind(memory)?;
        buffers.push(Some((buffer, range.map_or(0, |range| range.start))));
    }
    // SAFETY: the bindings are the kernel's own, and a launch has the arguments that its variant declares.
    unsafe { Call::new(loaded.kernel.clone(), launch.arguments.clone(), buffers) }.map_err(convert)
}

/// A graph's grids are fixed, so they are those of the step that needs most: each column in a slot of its own, at
/// the end of the context, with a sampler that filters. Groups that another step does not need return at once.
fn largest_step(plan: &Plan) -> Step {
    let column = |slot| Column::causal(None, slot, plan.graph.context.saturating_sub(1));
    let sampler = Sampler { temperature: 1.0, top_k: 1, ..Sampler::GREEDY };
    let outputs = (0..plan.shape.outputs).map(|column| OutputColumn { column, sampler }).collect();
    Step { columns: (0..plan.shape.columns).map(column).collect(), outputs, ..Step::default() }
}
