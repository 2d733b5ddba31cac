//! A prepared plan: every buffer, pipeline and bind group that its steps need.

use std::{num::NonZero, sync::Arc};

use tokmill_shaders::Access;
use wgpu::{Buffer, BufferUsages};

use super::{
    WgpuDevice,
    context::Context,
    pipeline::Pipeline,
    receipt::{Counter, RECEIPT_BYTES},
    state::WgpuState,
};
use crate::{
    Result,
    backend::{
        Step, ValidStep,
        gpu::{
            launch::{Launch, Memory},
            memory::{Binder, Binding, DepthScratch, ExecutorBuffers, Fit, ProgramBuffers},
            state::StateBuffers,
            transfer,
        },
    },
    error::error,
    plan::Plan,
};

pub(super) struct Program {
    pub plan: Arc<Plan>,
    pub buffers: ProgramBuffers<Buffer>,
    fit: Fit,
    pub launches: Vec<BoundLaunch>,
    /// Buffers that the host can read, for the receipt and the outputs of a step.
    pub free_mailboxes: Vec<Buffer>,
}

pub(super) struct BoundLaunch {
    pub launch: Launch,
    pipeline: Arc<Pipeline>,
    bind_group: wgpu::BindGroup,
}

/// An idle GPU first gets this share of a step, so that it starts while the rest is encoded.
const HEAD_START: u64 = 8;
/// An app that has lent its device gets this many more chances to draw.
const LENDER_TURNS: u64 = 4;

impl Program {
    pub fn new(
        store: &WgpuState,
        shared: &mut ExecutorBuffers<Buffer>,
        plan: Arc<Plan>,
        lowered: Vec<Launch>,
    ) -> Result<Self> {
        let context = &*store.gpu.context;
        let mut buffers = ProgramBuffers::new(context, &plan)?;
        // Compiling is slow, so it comes before the lock that other executors' steps need.
        let pipelines = lowered.iter().map(|launch| context.pipeline(&launch.code)).collect::<Result<Vec<_>>>()?;
        let state = store.state.lock();
        let fit = Fit::of(&state, &buffers);
        let mut binder = Binder::new(context, &store.gpu.weights, &state, shared, &mut buffers);
        let mut launches = Vec::new();
        for (launch, pipeline) in lowered.into_iter().zip(pipelines) {
            launches.push(BoundLaunch {
                bind_group: bind(context, &launch, &pipeline, &mut binder)?,
                launch,
                pipeline,
            });
        }
        let mut program = Self { plan, buffers, fit, launches, free_mailboxes: Vec::new() };
        for _ in 0..transfer::mailboxes(&program.plan) {
            program.free_mailboxes.push(program.new_mailbox(context)?);
        }
        Ok(program)
    }

    /// Makes the scratch enough for a step of `depth`. If that fails, the program is as it was.
    pub async fn deepen(&mut self, context: &Context, depth: usize) -> Result<()> {
        if depth > self.buffers.by_depth.reach {
            let make =
                || DepthScratch::new(context, &self.plan, self.launches.iter().map(|bound| &bound.launch), depth);
            self.buffers.by_depth = context.guarded(make).await?;
        }
        Ok(())
    }

    /// Binds launches again if the store or the scratch has grown. If that fails, none has changed.
    pub fn refit(
        &mut self,
        gpu: &WgpuDevice,
        state: &StateBuffers<Buffer>,
        shared: &mut ExecutorBuffers<Buffer>,
    ) -> Result<()> {
        let fit = Fit::of(state, &self.buffers);
        if fit == self.fit {
            return Ok(());
        }
        let context = &*gpu.context;
        let mut binder = Binder::new(context, &gpu.weights, state, shared, &mut self.buffers);
        let mut renewed = Vec::new();
        for bound in self.launches.iter_mut().filter(|bound| bound.launch.binds_what_can_change()) {
            renewed.push((bind(context, &bound.launch, &bound.pipeline, &mut binder)?, bound));
        }
        for (bind_group, bound) in renewed {
            bound.bind_group = bind_group;
        }
        self.fit = fit;
        Ok(())
    }

    pub fn new_mailbox(&self, context: &Context) -> Result<Buffer> {
        let bytes = RECEIPT_BYTES + transfer::output_bytes(&self.plan) as u64;
        context.buffer("results", bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
    }

    /// Submits the launches of the step's segment, and then a copy into `mailbox` of the receipt and the outputs.
    pub fn submit(
        &self,
        context: &Context,
        counter: &Counter,
        step: ValidStep,
        mailbox: &Buffer,
        is_busy: bool,
    ) -> Option<wgpu::SubmissionIndex> {
        let start_of = |segment| self.launches.partition_point(|bound| bound.launch.segment < segment);
        let launches = &self.launches[start_of(step.segment)..start_of(step.segment + 1)];
        let mut start = 0;
        let mut submission = None;
        for end in Self::submission_ends(launches, context, &step, is_busy) {
            let mut encoder = context.device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for bound in &launches[start..end] {
                bound.dispatch(&mut pass, context, &step);
            }
            counter.end_submission(&mut pass);
            drop(pass);
            if end == launches.len() {
                counter.copy_to(&mut encoder, mailbox);
                self.copy_outputs(&mut encoder, step, mailbox);
            }
            submission = context.submit(encoder);
            start = end;
        }
        submission
    }

    /// The launch before which each submission of the step ends.
    fn submission_ends(launches: &[BoundLaunch], context: &Context, step: &Step, is_busy: bool) -> Vec<usize> {
        let load = step.load();
        let works: Vec<_> = launches.iter().map(|bound| bound.launch.work.under(load)).collect();
        let turns = if context.borrowed { LENDER_TURNS } else { 1 };
        let budget = context.profile.submission_work() / turns;
        let first_budget = if is_busy { budget } else { budget.min(works.iter().sum::<u64>() / HEAD_START) };
        cuts(&works, first_budget, budget)
    }

    fn copy_outputs(&self, encoder: &mut wgpu::CommandEncoder, step: ValidStep, mailbox: &Buffer) {
        for copy in transfer::outputs(&self.plan, step) {
            let from = copy.arena_bytes.start as u64;
            let to = RECEIPT_BYTES + copy.mailbox_offset as u64;
            encoder.copy_buffer_to_buffer(&self.buffers.arena, from, mailbox, to, copy.arena_bytes.len() as u64);
        }
    }
}

impl BoundLaunch {
    fn dispatch(&self, pass: &mut wgpu::ComputePass, context: &Context, step: &Step) {
        let groups = self.launch.groups(step);
        if groups > 0 {
            // A grid that is too long for one dimension is folded into two.
            let folds = groups.div_ceil(context.longest_grid);
            pass.set_pipeline(&self.pipeline.pipeline);
            pass.set_bind_group(0, &self.bind_group, &[]);
            pass.dispatch_workgroups(groups.div_ceil(folds) as u32, folds as u32, 1);
        }
    }
}

fn bind(
    context: &Context,
    launch: &Launch,
    pipeline: &Pipeline,
    binder: &mut Binder<Context>,
) -> Result<wgpu::BindGroup> {
    let mut bindings = Vec::new();
    for (name, access) in &pipeline.bindings {
        bindings.push(binder.bind(&memory(launch, name, *access)?)?);
    }
    Ok(context.bind_group(pipeline, bindings.iter().map(buffer_binding).collect()))
}

fn buffer_binding(Binding { buffer, range }: &Binding<Buffer>) -> wgpu::BufferBinding<'_> {
    match range {
        Some(range) => {
            wgpu::BufferBinding { buffer, offset: range.start as u64, size: NonZero::new(range.len() as u64) }
        }
        None => buffer.as_entire_buffer_binding(),
    }
}

/// Where each submission ends. None is over its budget, unless one launch is.
fn cuts(works: &[u64], first_budget: u64, budget: u64) -> Vec<usize> {
    let mut ends = Vec::new();
    let mut sum = 0;
    for (index, &work) in works.iter().enumerate() {
        let allowed = if ends.is_empty() { first_budget } else { budget };
        if sum > 0 && work > 0 && sum + work > allowed {
            ends.push(index);
            sum = 0;
        }
        sum += work;
    }
    ends.push(works.len());
    ends
}

/// Metal's slots count up without gaps, so what a hand-written kernel does not use here is bound too.
fn memory(launch: &Launch, name: &str, access: Access) -> Result<Memory> {
    match (launch.memory(name), &launch.arguments) {
        (Some(memory), _) => Ok(memory.clone()),
        (None, Some(arguments)) if name == "arguments" => Ok(Memory::Words(arguments.clone())),
        // One buffer cannot be both read-only and writable in a dispatch.
        (None, Some(_)) => {
            Ok(Memory::Scratch { name: if access == Access::Read { "unread" } else { "unused" }, bytes: 16 })
        }
        (None, None) => Err(error!(Device, "the kernel {} lacks its {name}", launch.code.name())),
    }
}

#[cfg(test)]
mod tests {
    use super::cuts;

    #[test]
    fn submissions_are_cut_by_work_and_not_by_launches() {
        assert_eq!(cuts(&[1; 500], 1000, 1000), [500]);
        assert_eq!(cuts(&[0, 60, 0, 60, 30, 0, 500, 0, 1], 100, 100), [3, 6, 8, 9]);
        assert_eq!(cuts(&[10; 12], 20, 50), [2, 7, 12]);
        assert_eq!(cuts(&[], 20, 50), [0]);
    }
}
