//! Runs the segments of a step on the GPU and the CPU in turn, and carries values between them.

use std::{collections::VecDeque, sync::Arc};

use super::state::SplitState;
use crate::{
    Result,
    backend::{Dispatch, Executor, KernelSource, NamedRows, ValidStep},
    error::error,
    plan::{BySide, CROSSING, Cut, Plan, Shape, Side, Wanted},
    wait::BoxFuture,
};

pub(super) struct SplitExecutor {
    state: Arc<SplitState>,
    sides: BySide<Box<dyn Executor>>,
    /// How many programs each side has.
    prepared: BySide<usize>,
    /// The segments of each program, in running order.
    programs: Vec<Vec<Turn>>,
    /// A step is done by the time that it has been submitted, and its outputs wait here.
    finished: VecDeque<NamedRows>,
}

/// A segment of one of a side's programs.
#[derive(Clone, Copy)]
struct Turn {
    side: Side,
    program: usize,
    segment: usize,
}

impl SplitExecutor {
    pub fn new(state: Arc<SplitState>, sides: BySide<Box<dyn Executor>>) -> Self {
        Self { state, sides, prepared: BySide::default(), programs: Vec::new(), finished: VecDeque::new() }
    }
}

impl Executor for SplitExecutor {
    /// Each side prefers its own kernels, so each gets a plan of its own for the shape of `whole`.
    fn prepare(&mut self, whole: Arc<Plan>) -> BoxFuture<'_, Result<Vec<Dispatch>>> {
        Box::pin(async move {
            let Cut { graphs, turns: sides } = self.state.graph.cut_for(whole.shape);
            let programs = self.prepared.clone();
            let mut dispatches = BySide::<Vec<Dispatch>>::default();
            // A step of a prompt may have no work for one side.
            for side in Side::BOTH.into_iter().filter(|side| sides.contains(side)) {
                let preferences = self.state.device.sides[side].capabilities().preferences;
                let shape = Shape { wanted: Wanted::EVERYTHING, preferences, ..whole.shape };
                dispatches[side] = self.sides[side].prepare(Plan::new(&graphs[side], shape)?.into()).await?;
                self.prepared[side] += 1;
            }
            // The sides alternate, so each has every second segment.
            let turn = |(index, &side): (usize, &Side)| Turn { side, program: programs[side], segment: index / 2 };
            let turns: Vec<_> = sides.iter().enumerate().map(turn).collect();
            let dispatches = in_running_order(&turns, &dispatches);
            self.programs.push(turns);
            Ok(dispatches)
        })
    }

    fn sources(&self, program: usize) -> Result<Vec<KernelSource>> {
        let on_gpu = self.programs[program].iter().find(|turn| turn.side == Side::Gpu);
        on_gpu.map_or(Ok(Vec::new()), |turn| self.sides.gpu.sources(turn.program))
    }

    /// It runs the whole step, as the CPU's executor does. Whatever is done to the state next must come after all of it.
    fn submit<'a>(&'a mut self, program: usize, step: ValidStep<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut outputs = NamedRows::default();
            for turn in &self.programs[program] {
                let executor = &mut self.sides[turn.side];
                let received = outputs.take(CROSSING);
                let segment = step.in_segment(turn.segment, bytemuck::cast_slice(&received));
                pollster::block_on(executor.submit(turn.program, segment))?;
                outputs.extend(pollster::block_on(executor.receive())?);
            }
            self.finished.push_back(outputs);
            Ok(())
        })
    }

    fn receive(&mut self) -> BoxFuture<'_, Result<NamedRows>> {
        Box::pin(async move { self.finished.pop_front().ok_or_else(|| error!(Device, "no step is in flight")) })
    }

    #[cfg(test)]
    fn poison(&mut self, program: usize) {
        for turn in self.programs[program].iter().filter(|turn| turn.segment == 0) {
            self.sides[turn.side].poison(turn.program);
        }
    }
}

/// The dispatches of both sides as one list, in which each crossing is one copy that names its destination.
fn in_running_order(turns: &[Turn], dispatches: &BySide<Vec<Dispatch>>) -> Vec<Dispatch> {
    let mut segments = BySide::from_fn(|side| dispatches[side].split(|dispatch| dispatch.kernel == "send"));
    let mut all = Vec::new();
    for turn in turns {
        for mut dispatch in segments[turn.side].next().unwrap_or_default().iter().cloned() {
            if dispatch.kernel == "receive" {
                dispatch.kernel = if turn.side == Side::Gpu { "copy_to_gpu" } else { "copy_to_cpu" }.into();
            }
            all.push(dispatch);
        }
    }
    all
}
