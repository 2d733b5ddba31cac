//! A prepared plan: every buffer, pipeline and bind group that its steps need.

use std::{num::NonZero, sync::Arc};

use tokmill_shaders::Access;
use wgpu::{Buffer, BufferUsages};

use super::{
    WgpuDevice,
    context::{Context, Pipeline},
    receipt::{Counter, RECEIPT_BYTES},
};
use crate::{
    Result,
    backend::{
        Step,
        gpu::{
            launch::{Launch, Memory},
            memory::{Allocator, Binder, State},
            transfer,
        },
    },
    error::error,
    plan::Plan,
};

pub(super) struct Program {
    pub plan: Plan,
    pub arena: Buffer,
    pub launches: Vec<Bound>,
    /// Buffers for reading results back that no step is using.
    pub free: Vec<Buffer>,
}

pub(super) struct Bound {
    pub launch: Launch,
    pipeline: Arc<Pipeline>,
    bind_group: wgpu::BindGroup,
}

/// An idle GPU first gets this share of a step, so that it starts while the rest is encoded.
const HEAD_START: u64 = 8;
/// An app that has lent its device gets this many more chances to draw.
const LENDER_TURNS: u64 = 4;

impl Program {
    pub fn new(gpu: &WgpuDevice, state: &mut State<Buffer>, plan: Plan, lowered: Vec<Launch>) -> Result<Self> {
        let context = &*gpu.context;
        context.afford(plan.arena_bytes as u64)?;
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let arena = context.buffer("activations", plan.arena_bytes as u64, usage)?;
        let mut binder = Binder::new(context, &gpu.weights, state, &arena);
        let mut launches = Vec::new();
        for launch in lowered {
            let pipeline = context.pipeline(&launch.code)?;
            let bind = |(name, access): &(String, Access)| binder.bind(&memory(&launch, name, *access)?);
            let buffers = pipeline.bindings.iter().map(bind).collect::<Result<Vec<_>>>()?;
            let bindings = buffers.iter().map(|(buffer, range)| {
                let (offset, bytes) = range.as_ref().map_or((0, 0), |range| (range.start as u64, range.len() as u64));
                wgpu::BufferBinding { buffer, offset, size: NonZero::new(bytes) }
            });
            let bind_group = context.bind_group(&pipeline, bindings.collect());
            launches.push(Bound { launch, pipeline, bind_group });
        }
        let mut program = Self { plan, arena, launches, free: Vec::new() };
        program.free =
            (0..transfer::mailboxes(&program.plan)).map(|_| program.readback(context)).collect::<Result<_>>()?;
        Ok(program)
    }

    pub fn readback(&self, context: &Context) -> Result<Buffer> {
        let bytes = RECEIPT_BYTES + transfer::output_bytes(&self.plan) as u64;
        context.buffer("results", bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
    }

    /// Submits the launches, and a copy into `readback` of the count and then the results.
    pub fn submit(
        &self,
        context: &Context,
        counter: &mut Counter,
        step: &Step,
        readback: &Buffer,
        is_busy: bool,
    ) -> Option<wgpu::SubmissionIndex> {
        let load = step.load();
        let works: Vec<_> = self.launches.iter().map(|bound| bound.launch.work.under(load)).collect();
        let budget = context.profile.submission_work() / if context.borrowed { LENDER_TURNS } else { 1 };
        let first_budget = if is_busy { budget } else { budget.min(works.iter().sum::<u64>() / HEAD_START) };
        let mut start = 0;
        let mut submission = None;
        for end in cuts(&works, first_budget, budget) {
            let mut encoder = context.device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            self.launches[start..end].iter().for_each(|bound| bound.dispatch(&mut pass, context, step));
            counter.end_submission(&mut pass);
            drop(pass);
            if end == self.launches.len() {
                counter.copy_to(&mut encoder, readback);
                for transfer::OutputCopy { arena_bytes: bytes, mailbox_offset: offset } in
                    transfer::outputs(&self.plan, step)
                {
                    let destination = RECEIPT_BYTES + offset as u64;
                    encoder.copy_buffer_to_buffer(
                        &self.arena,
                        bytes.start as u64,
                        readback,
                        destination,
                        bytes.len() as u64,
                    );
                }
            }
            submission = context.submit(encoder);
            start = end;
        }
        submission
    }
}

impl Bound {
    fn dispatch(&self, pass: &mut wgpu::ComputePass, context: &Context, step: &Step) {
        let groups = self.launch.groups(step);
        if groups > 0 {
            let folds = groups.div_ceil(context.longest_grid);
            pass.set_pipeline(&self.pipeline.pipeline);
            pass.set_bind_group(0, &self.bind_group, &[]);
            pass.dispatch_workgroups(groups.div_ceil(folds) as u32, folds as u32, 1);
        }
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
