//! Submits steps and reads their outputs back, with several in flight.

use std::{collections::VecDeque, sync::Arc};

use bytemuck::cast_slice;
use futures_channel::oneshot;

use super::{
    context::Context,
    program::Program,
    receipt::{Counter, RECEIPT_BYTES},
    state::WgpuState,
};
use crate::{
    Error, Result,
    backend::{
        Dispatch, Executor, KernelSource, NamedRows, ValidStep,
        gpu::{
            launch::{self, Code},
            memory::ExecutorBuffers,
            slots::SlotWrite,
            transfer::{self, OutputCopy},
        },
    },
    error::error,
    plan::Plan,
    wait::BoxFuture,
};

pub(super) struct WgpuExecutor {
    context: Arc<Context>,
    store: Arc<WgpuState>,
    buffers: ExecutorBuffers<wgpu::Buffer>,
    counter: Counter,
    programs: Vec<Program>,
    in_flight: VecDeque<Flight>,
}

/// A step that has been submitted, and whose outputs have not been read.
struct Flight {
    program: usize,
    submission: Option<wgpu::SubmissionIndex>,
    mailbox: wgpu::Buffer,
    mapped: oneshot::Receiver<Result<(), wgpu::BufferAsyncError>>,
    copies: Vec<OutputCopy>,
    /// What the counter must hold after this step.
    receipt: u32,
}

fn lost() -> Error {
    error!(Device, "the GPU did not return a step's results")
}

/// How much of its mailbox a step fills. A browser copies all that is mapped.
fn filled_bytes(copies: &[OutputCopy]) -> u64 {
    RECEIPT_BYTES + copies.iter().map(|copy| copy.arena_bytes.len() as u64).sum::<u64>()
}

impl WgpuExecutor {
    pub async fn new(store: Arc<WgpuState>, slots: usize) -> Result<Self> {
        let context = store.gpu.context.clone();
        let buffers = context.guarded(|| ExecutorBuffers::new(&*context, &store.state.shape, slots)).await?;
        let counter = context.guarded(|| Ok(store.counter.for_steps(&context, &buffers.step))).await?;
        Ok(Self { context, store, buffers, counter, programs: Vec::new(), in_flight: VecDeque::new() })
    }

    fn start(&mut self, index: usize, step: ValidStep) -> Result<Flight> {
        let context = &*self.context;
        let program = &mut self.programs[index];
        let state = self.store.state.lock();
        program.refit(&self.store.gpu, &state, &mut self.buffers)?;
        for SlotWrite { buffer, offset, words } in self.buffers.slots.writes(step) {
            context.queue.write_buffer(&buffer, offset as u64, cast_slice(words));
        }
        context.queue.write_buffer(&self.buffers.step, 0, &transfer::encode(&step, self.counter.next_serial()));
        for input in transfer::inputs(&program.plan, step) {
            context.queue.write_buffer(&program.buffers.arena, input.arena_offset as u64, &input.padded_rows);
        }
        let mailbox = match program.free_mailboxes.pop() {
            Some(mailbox) => mailbox,
            None => program.new_mailbox(context)?,
        };
        let is_busy = !self.in_flight.is_empty();
        let submission = program.submit(context, &self.counter, step, &mailbox, is_busy);
        let (done, mapped) = oneshot::channel();
        let copies = transfer::outputs(&program.plan, step);
        mailbox.map_async(wgpu::MapMode::Read, ..filled_bytes(&copies), move |outcome| _ = done.send(outcome));
        Ok(Flight { program: index, submission, mailbox, mapped, copies, receipt: self.counter.expected() })
    }

    /// Reads the mailbox of a step that has ended, and frees it for another.
    fn finish(&mut self, flight: Flight) -> Result<NamedRows> {
        let program = &mut self.programs[flight.program];
        let bytes = flight.mailbox.get_mapped_range(..filled_bytes(&flight.copies)).map_err(|_| lost())?;
        let (receipt, copied) = bytes.split_at(RECEIPT_BYTES as usize);
        self.context.ensure_ran(receipt == flight.receipt.to_le_bytes())?;
        let outputs = transfer::decode(&flight.copies, copied);
        drop(bytes);
        self.context.without_panic(|| {
            flight.mailbox.unmap();
            Ok(())
        })?;
        program.free_mailboxes.push(flight.mailbox);
        Ok(outputs)
    }
}

/// A browser would free the buffers only when its garbage collector comes by.
#[cfg(target_family = "wasm")]
impl Drop for WgpuExecutor {
    fn drop(&mut self) {
        for program in &self.programs {
            program.buffers.arena.destroy();
        }
    }
}

impl Executor for WgpuExecutor {
    fn prepare(&mut self, plan: Arc<Plan>) -> BoxFuture<'_, Result<Vec<Dispatch>>> {
        Box::pin(async move {
            let gpu = &*self.store.gpu;
            let (lowered, dispatches) = launch::lower(&plan, &gpu.weights.stacks, &gpu.weights.shards, &gpu.choices)?;
            let made = self.context.guarded(|| Program::new(&self.store, &mut self.buffers, plan, lowered)).await;
            if made.is_err() {
                // What was cached on the way may be what failed.
                self.buffers.forget_cached();
                self.context.forget_pipelines();
            }
            self.programs.push(made?);
            Ok(dispatches)
        })
    }

    fn sources(&self, program: usize) -> Result<Vec<KernelSource>> {
        launch::sources(self.programs[program].launches.iter().map(|bound| &bound.launch), |code| match code {
            Code::Wgsl(kernel) => Ok(("wgsl", launch::render(kernel)?.source)),
            Code::Native(kernel) => Ok(("metal", super::pipeline::msl(kernel))),
        })
    }

    fn submit<'a>(&'a mut self, program: usize, step: ValidStep<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let context = self.context.clone();
            self.programs[program].deepen(&context, step.depth()).await?;
            let flight = context.without_panic(|| self.start(program, step))?;
            context.check()?;
            self.in_flight.push_back(flight);
            Ok(())
        })
    }

    fn receive(&mut self) -> BoxFuture<'_, Result<NamedRows>> {
        Box::pin(async move {
            // The step leaves the queue only after the wait, since this future may be dropped during it.
            let oldest = self.in_flight.front_mut().ok_or_else(lost)?;
            let mapped = match self.context.wait(oldest.submission.clone()) {
                Ok(()) => (&mut oldest.mapped).await.ok().and_then(Result::ok).ok_or_else(lost),
                failed => failed,
            };
            let flight = self.in_flight.pop_front().ok_or_else(lost)?;
            // A fault of the device names the cause better.
            self.context.check()?;
            mapped?;
            self.finish(flight)
        })
    }

    #[cfg(test)]
    fn poison(&mut self, program: usize) {
        let arena = &self.programs[program].buffers.arena;
        self.context.queue.write_buffer(arena, 0, &vec![0xff; arena.size() as usize]);
    }
}
