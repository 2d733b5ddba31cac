//! Proof that every submission of an executor ran. wgpu takes a Metal command buffer that failed for one that succeeded.
//!
//! Each submission ends with a kernel that adds the step's serial to a counter, which comes back with the results.

use std::sync::Arc;

use wgpu::{Buffer, BufferUsages};

use super::{context::Context, pipeline::Pipeline};
use crate::{Result, backend::gpu::launch};

pub(super) const RECEIPT_BYTES: u64 = 4;

pub(super) struct Counter {
    buffer: Buffer,
    pipeline: Arc<Pipeline>,
    bind_group: wgpu::BindGroup,
    /// The number of the latest step, which is never 0.
    serial: u32,
    /// What the counter holds once all that has been submitted has run.
    pub expected: u32,
}

impl Counter {
    /// `step` is the buffer that holds the current step.
    pub fn new(context: &Context, step: &Buffer) -> Result<Self> {
        let buffer = context.buffer("a counter", RECEIPT_BYTES, BufferUsages::STORAGE | BufferUsages::COPY_SRC)?;
        let pipeline = context.pipeline(&launch::count_submission())?;
        let bindings = vec![step.as_entire_buffer_binding(), buffer.as_entire_buffer_binding()];
        let bind_group = context.bind_group(&pipeline, bindings);
        Ok(Self { buffer, pipeline, bind_group, serial: 0, expected: 0 })
    }

    pub fn next_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1).max(1);
        self.serial
    }

    pub fn end_submission(&mut self, pass: &mut wgpu::ComputePass) {
        pass.set_pipeline(&self.pipeline.pipeline);
        pass.set_bind_group(0, &self.bind_group, &[]);
        pass.dispatch_workgroups(1, 1, 1);
        self.expected = self.expected.wrapping_add(self.serial);
    }

    /// Puts the count at the start of `mailbox`.
    pub fn copy_to(&self, encoder: &mut wgpu::CommandEncoder, mailbox: &Buffer) {
        encoder.copy_buffer_to_buffer(&self.buffer, 0, mailbox, 0, RECEIPT_BYTES);
    }
}
