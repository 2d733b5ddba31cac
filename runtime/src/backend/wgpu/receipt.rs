//! Proof that every submission on a store ran. wgpu takes a Metal command buffer that failed for one that succeeded.
//!
//! Each submission of a step or of a page's copy ends with a kernel that adds a serial to the store's count, which comes
//! back with every step's results.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use wgpu::{Buffer, BufferUsages};

use super::{context::Context, pipeline::Pipeline};
use crate::{
    Result,
    backend::{
        Step,
        gpu::{launch, memory::Allocator, transfer},
    },
};

pub(super) const RECEIPT_BYTES: u64 = 4;
/// What a submission that is no step adds.
const COPY_SERIAL: u32 = 1;

/// A store and its executors share one. They use it under the store's lock, so the host and the GPU add in one order.
struct Count {
    buffer: Buffer,
    pipeline: Arc<Pipeline>,
    /// What the buffer holds once all that has been submitted has run.
    expected: AtomicU32,
}

pub(super) struct Counter {
    count: Arc<Count>,
    bind_group: wgpu::BindGroup,
    /// The number of the latest step, which is never 0.
    serial: u32,
}

impl Counter {
    /// A store's counter, with a new count.
    pub fn new(context: &Context) -> Result<Self> {
        let buffer = context.buffer("a counter", RECEIPT_BYTES, BufferUsages::STORAGE | BufferUsages::COPY_SRC)?;
        let pipeline = context.pipeline(&launch::count_submission())?;
        let mut step = transfer::encode(&Step::default(), COPY_SERIAL);
        step.resize(transfer::STEP_BYTES, 0);
        let count = Count { buffer, pipeline, expected: 0.into() };
        Ok(Self::adding_to(count.into(), context, &context.constant(&step)?))
    }

    /// An executor's counter, with the same count. `step` is the buffer that holds its current step.
    pub fn for_steps(&self, context: &Context, step: &Buffer) -> Self {
        Self::adding_to(self.count.clone(), context, step)
    }

    fn adding_to(count: Arc<Count>, context: &Context, step: &Buffer) -> Self {
        let bindings = vec![step.as_entire_buffer_binding(), count.buffer.as_entire_buffer_binding()];
        Self { bind_group: context.bind_group(&count.pipeline, bindings), count, serial: COPY_SERIAL }
    }

    pub fn next_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1).max(1);
        self.serial
    }

    pub fn end_submission(&self, pass: &mut wgpu::ComputePass) {
        pass.set_pipeline(&self.count.pipeline.pipeline);
        pass.set_bind_group(0, &self.bind_group, &[]);
        pass.dispatch_workgroups(1, 1, 1);
        self.count.expected.fetch_add(self.serial, Relaxed);
    }

    pub fn expected(&self) -> u32 {
        self.count.expected.load(Relaxed)
    }

    /// Puts the count at the start of `mailbox`.
    pub fn copy_to(&self, encoder: &mut wgpu::CommandEncoder, mailbox: &Buffer) {
        encoder.copy_buffer_to_buffer(&self.count.buffer, 0, mailbox, 0, RECEIPT_BYTES);
    }
}
