//! A prepared plan: every buffer and kernel that its steps need, and for decoding the graph that replays them.

use std::sync::Arc;

use tokmill_cuda::{Buffer, Call, Event, Graph, Pinned, Stream};

use super::{Cuda, convert};
use crate::{
    Result,
    backend::{
        Column, OutputColumn, Sampler, Step,
        gpu::{
            launch::Launch,
            memory::{Allocator, Binder, State},
            transfer,
        },
    },
    error::ensure,
    plan::{Extent, Plan},
};

pub(super) struct Program {
    pub plan: Plan,
    pub arena: Arc<Buffer>,
    /// For a decode step. It is dropped before the calls that it uses.
    graph: Option<Graph>,
    pub launches: Vec<(Launch, Call)>,
    /// Mailboxes that no step is using.
    pub free: Vec<Mailbox>,
}

/// Host memory for what one step sends and receives, and the event that ends the step.
pub(super) struct Mailbox {
    pub sent: Pinned,
    pub received: Pinned,
    pub done: Event,
}

impl Program {
    pub fn new(cuda: &Cuda, state: &mut State<Arc<Buffer>>, plan: Plan, lowered: Vec<Launch>) -> Result<Self> {
        let context = &*cuda.context;
        let kernels = context.kernels(&lowered)?;
        let arena = context.zeros("activations", plan.arena_bytes as u64)?;
        let mut binder = Binder::new(context, &cuda.weights, state, &arena);
        let mut launches = Vec::new();
        for (launch, loaded) in lowered.into_iter().zip(kernels) {
            let mut buffers = Vec::new();
            for name in &loaded.bindings {
                let bound = launch.memory(name).map(|memory| binder.bind(memory)).transpose()?;
                // A hand-written kernel's arguments tell it what is absent.
                ensure!(
                    bound.is_some() || launch.arguments.is_some(),
                    Device,
                    "the kernel {} lacks its {name}",
                    launch.code.name()
                );
                buffers.push(bound.map(|(buffer, range)| (buffer, range.map_or(0, |range| range.start))));
            }
            let arguments = launch.arguments.clone();
            // SAFETY: the bindings are the kernel's own, and a launch has the arguments that its variant declares.
            let call = unsafe { Call::new(loaded.kernel.clone(), arguments, buffers) }.map_err(convert)?;
            launches.push((launch, call));
        }
        let mut program = Self { plan, arena, graph: None, launches, free: Vec::new() };
        if program.plan.shape.is_decode(Extent::Columns) {
            let largest = largest_step(&program.plan);
            program.graph = Some(Graph::new(&context.card, program.calls(&largest)).map_err(convert)?);
        }
        program.free = (0..transfer::mailboxes(&program.plan)).map(|_| program.mailbox(cuda)).collect::<Result<_>>()?;
        Ok(program)
    }

    pub fn mailbox(&self, cuda: &Cuda) -> Result<Mailbox> {
        let (card, input) = (&cuda.context.card, transfer::input_bytes(&self.plan));
        let make = || {
            let (sent, received) = (
                Pinned::new(card, transfer::STEP_BYTES + input)?,
                Pinned::new(card, transfer::output_bytes(&self.plan))?,
            );
            Ok(Mailbox { sent, received, done: Event::new(card)? })
        };
        make().map_err(convert)
    }

    fn calls<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = (&'a Call, u32)> {
        self.launches.iter().map(|(launch, call)| (call, launch.groups(step) as u32)).filter(|&(_, groups)| groups > 0)
    }

    pub fn start(&self, stream: &Stream, step: &Step) -> tokmill_cuda::Result<()> {
        match &self.graph {
            Some(graph) => stream.replay(graph),
            None => self.calls(step).try_for_each(|(call, groups)| stream.launch(call, groups)),
        }
    }
}

/// A graph's grids are fixed, so they are those of the step that needs most: each column in a slot of its own, at
/// the end of the context, with a sampler that filters. Groups that another step does not need return at once.
fn largest_step(plan: &Plan) -> Step {
    let column = |slot| Column::causal(None, slot, plan.graph.context - 1);
    let sampler = Sampler { temperature: 1.0, top_k: 1, ..Sampler::GREEDY };
    let outputs = (0..plan.shape.outputs).map(|column| OutputColumn { column, sampler }).collect();
    Step { columns: (0..plan.shape.columns).map(column).collect(), outputs, ..Step::default() }
}
