//! A prepared plan: every buffer, pipeline and bind group that its steps need.

use std::{num::NonZero, sync::Arc};

use tokmill_shaders::Access;
use wgpu::{Buffer, BufferUsages};

use super::{
    Gpu,
    context::{Context, Pipeline},
};
use crate::{
    Result,
    backend::{
        Dispatch, Step,
        gpu::{
            launch::{Launch, Memory},
            memory::{Binder, State},
            transfer,
        },
    },
    error::error,
    plan::{NARROW, Plan},
};

pub(super) struct Program {
    pub plan: Plan,
    pub arena: Buffer,
    launches: Vec<(Launch, Arc<Pipeline>, wgpu::BindGroup)>,
    /// Buffers for reading results back that no step is using.
    pub free: Vec<Buffer>,
}

/// The first submission is short, so that the GPU starts while the rest is encoded. Each next one doubles, but not
/// for a prompt: its launches are long, and a driver ends a submission that runs for seconds.
const FIRST_SUBMISSION: usize = 32;

impl Program {
    pub fn new(
        gpu: &Gpu,
        state: &mut State<Buffer>,
        plan: Plan,
        lowered: Vec<(Launch, Dispatch)>,
    ) -> Result<(Self, Vec<Dispatch>)> {
        let (context, (lowered, dispatches)): (_, (Vec<_>, _)) = (&*gpu.context, lowered.into_iter().unzip());
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let arena = context.buffer("activations", plan.arena_bytes as u64, usage)?;
        let (mut binder, mut launches) = (Binder::new(context, &gpu.weights, state, &arena), Vec::new());
        for launch in lowered {
            let pipeline = context.pipeline(&launch)?;
            let bind = |(name, access): &(String, Access)| binder.bind(&memory(&launch, name, *access)?);
            let buffers = pipeline.bindings.iter().map(bind).collect::<Result<Vec<_>>>()?;
            let bindings = buffers.iter().map(|(buffer, range)| {
                let (offset, bytes) = range.as_ref().map_or((0, 0), |range| (range.start as u64, range.len() as u64));
                wgpu::BufferBinding { buffer, offset, size: NonZero::new(bytes) }
            });
            let bind_group = context.bind_group(&pipeline, bindings.collect());
            launches.push((launch, pipeline, bind_group));
        }
        let mut program = Self { plan, arena, launches, free: Vec::new() };
        program.free =
            (0..transfer::mailboxes(&program.plan)).map(|_| program.readback(context)).collect::<Result<_>>()?;
        Ok((program, dispatches))
    }

    pub fn readback(&self, context: &Context) -> Result<Buffer> {
        context.buffer(
            "results",
            transfer::result_bytes(&self.plan) as u64,
            BufferUsages::MAP_READ | BufferUsages::COPY_DST,
        )
    }

    /// Submits the launches, and a copy of the results, one after another, into `readback`.
    pub fn submit(
        &self,
        context: &Context,
        step: &Step,
        readback: &Buffer,
        is_busy: bool,
    ) -> Option<wgpu::SubmissionIndex> {
        let longest = context.device.limits().max_compute_workgroups_per_dimension as usize;
        // A GPU that has a step in hand need not be hurried, unless an app wants to draw between the pieces.
        let at_once = is_busy && step.columns.len() <= NARROW && !context.borrowed;
        let (mut rest, mut count) = (&self.launches[..], if at_once { usize::MAX } else { FIRST_SUBMISSION });
        loop {
            let mut encoder = context.device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            let (piece, after) = rest.split_at(count.min(rest.len()));
            for (launch, pipeline, bind_group) in piece {
                let groups = launch.groups(step);
                let folds = groups.div_ceil(longest).max(1);
                pass.set_pipeline(&pipeline.pipeline);
                pass.set_bind_group(0, bind_group, &[]);
                pass.dispatch_workgroups(groups.div_ceil(folds) as u32, folds as u32, 1);
            }
            drop(pass);
            if after.is_empty() {
                for (bytes, offset) in transfer::results(&self.plan, step) {
                    encoder.copy_buffer_to_buffer(
                        &self.arena,
                        bytes.start as u64,
                        readback,
                        offset as u64,
                        bytes.len() as u64,
                    );
                }
                return context.queue.submit([encoder.finish()]);
            }
            context.queue.submit([encoder.finish()]);
            (rest, count) = (after, if step.columns.len() > NARROW { count } else { 2 * count });
        }
    }
}

/// Metal's slots count up without gaps, so what a hand-written kernel does not use here is bound too.
fn memory(launch: &Launch, name: &str, access: Access) -> Result<Memory> {
    match (launch.memory(name), &launch.native) {
        (Some(memory), _) => Ok(memory.clone()),
        (None, Some(native)) if name == "arguments" => Ok(Memory::Words(native.arguments.clone())),
        // One buffer cannot be both read-only and writable in a dispatch.
        (None, Some(_)) => {
            Ok(Memory::Scratch { name: if access == Access::Read { "unread" } else { "unused" }, bytes: 16 })
        }
        (None, None) => Err(error!(Device, "the kernel {} lacks its {name}", launch.kernel)),
    }
}
