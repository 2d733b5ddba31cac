//! A prepared plan: every buffer and kernel that its steps need, and for decoding the graph that replays them.

use std::sync::Arc;

use tokmill_cuda::{Buffer, Call, Card, Event, Graph, Pinned, Stream};

use super::{
    Cuda,
    context::{Context, Loaded},
    convert,
    state::CudaState,
};
use crate::{
    Result,
    backend::{
        Column, OutputColumn, Sampler, Step, ValidStep,
        gpu::{
            launch::Launch,
            memory::{Binder, Binding, DepthScratch, ExecutorBuffers, Fit, ProgramBuffers},
            state::StateBuffers,
            transfer,
        },
    },
    error::ensure,
    plan::{Extent, Plan},
};

/// A mailbox starts with room for this much of page tables and histories, which is more than a steady step has.
const USUAL_SLOT_BYTES: usize = 16 << 10;

pub(super) struct Program {
    pub plan: Arc<Plan>,
    pub buffers: ProgramBuffers<Arc<Buffer>>,
    fit: Fit,
    pub launches: Vec<BoundLaunch>,
    /// A decode step has one for each segment. It is so short that launching its kernels one by one would take longer
    /// than running them.
    graphs: Vec<Graph>,
    pub free_mailboxes: Vec<Mailbox>,
}

pub(super) struct BoundLaunch {
    pub launch: Launch,
    loaded: Arc<Loaded>,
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
            sent: Pinned::new(card, transfer::STEP_BYTES + transfer::input_bytes(plan) + USUAL_SLOT_BYTES)?,
            received: Pinned::new(card, transfer::output_bytes(plan))?,
            done: Event::new(card)?,
        })
    }
}

impl Program {
    pub fn new(
        store: &CudaState,
        shared: &mut ExecutorBuffers<Arc<Buffer>>,
        plan: Arc<Plan>,
        lowered: Vec<Launch>,
    ) -> Result<Self> {
        let context = &*store.cuda.context;
        let kernels = context.kernels(&lowered)?;
        let mut buffers = ProgramBuffers::new(context, &plan)?;
        let state = store.state.lock();
        let fit = Fit::of(&state, &buffers);
        let mut binder = Binder::new(context, &store.cuda.weights, &state, shared, &mut buffers);
        let mut launches = Vec::new();
        for (launch, loaded) in lowered.into_iter().zip(kernels) {
            launches.push(BoundLaunch { call: bind(&launch, &loaded, &mut binder)?, launch, loaded });
        }
        drop(state);

        let graphs = graphs_of(&context.card, &plan, fit, launches.iter().map(|bound| (&bound.launch, &bound.call)))?;
        let mut program = Self { plan, buffers, fit, launches, graphs, free_mailboxes: Vec::new() };
        for _ in 0..transfer::mailboxes(&program.plan) {
            program.free_mailboxes.push(Mailbox::new(&context.card, &program.plan).map_err(convert)?);
        }
        Ok(program)
    }

    /// Makes the scratch enough for a step of `depth`. If that fails, the program is as it was.
    pub fn deepen(&mut self, context: &Context, depth: usize) -> Result<()> {
        if depth > self.buffers.by_depth.reach {
            let launches = self.launches.iter().map(|bound| &bound.launch);
            self.buffers.by_depth = DepthScratch::new(context, &self.plan, launches, depth)?;
        }
        Ok(())
    }

    /// Binds launches again if the store or the scratch has grown. If that fails, none has changed.
    pub fn refit(
        &mut self,
        cuda: &Cuda,
        state: &StateBuffers<Arc<Buffer>>,
        shared: &mut ExecutorBuffers<Arc<Buffer>>,
    ) -> Result<()> {
        let fit = Fit::of(state, &self.buffers);
        if fit == self.fit {
            return Ok(());
        }
        let context = &*cuda.context;
        let mut binder = Binder::new(context, &cuda.weights, state, shared, &mut self.buffers);
        let mut calls = Vec::new();
        for BoundLaunch { launch, loaded, call } in &self.launches {
            calls.push(if launch.binds_what_can_change() { bind(launch, loaded, &mut binder)? } else { call.clone() });
        }
        let launches = self.launches.iter().map(|bound| &bound.launch);
        self.graphs = graphs_of(&context.card, &self.plan, fit, launches.zip(&calls))?;
        for (bound, call) in self.launches.iter_mut().zip(calls) {
            bound.call = call;
        }
        self.fit = fit;
        Ok(())
    }

    pub fn start(&self, stream: &Stream, step: ValidStep) -> tokmill_cuda::Result<()> {
        match self.graphs.get(step.segment) {
            Some(graph) => stream.replay(graph),
            None => {
                let launches = self.launches.iter().map(|bound| (&bound.launch, &bound.call));
                with_work(launches, &step, step.segment).try_for_each(|(call, groups)| stream.launch(call, groups))
            }
        }
    }
}

/// The calls of a segment that have work in `step`, each with its count of groups.
fn with_work<'a>(
    launches: impl Iterator<Item = (&'a Launch, &'a Call)>,
    step: &Step,
    segment: usize,
) -> impl Iterator<Item = (&'a Call, u32)> {
    let own = launches.filter(move |(launch, _)| launch.segment == segment);
    own.map(|(launch, call)| (call, launch.groups(step) as u32)).filter(|&(_, groups)| groups > 0)
}

/// Only a decode step has them.
fn graphs_of<'a>(
    card: &Arc<Card>,
    plan: &Plan,
    fit: Fit,
    launches: impl Iterator<Item = (&'a Launch, &'a Call)> + Clone,
) -> Result<Vec<Graph>> {
    if !plan.shape.is_decode(Extent::Columns) {
        return Ok(Vec::new());
    }
    let largest = largest_step(plan, fit.reach);
    let graph_of = |segment| Graph::new(card, with_work(launches.clone(), &largest, segment)).map_err(convert);
    (0..plan.segments().count()).map(graph_of).collect()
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
/// the end of its `reach`, with a sampler that filters. Groups that another step does not need return at once.
fn largest_step(plan: &Plan, reach: usize) -> Step {
    let column = |slot| Column::causal(None, slot, reach.saturating_sub(1));
    let sampler = Sampler { temperature: 1.0, top_k: 1, ..Sampler::GREEDY };
    let outputs = (0..plan.shape.outputs).map(|column| OutputColumn { column, sampler }).collect();
    Step { columns: (0..plan.shape.columns).map(column).collect(), outputs, ..Step::default() }
}
