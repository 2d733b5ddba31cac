//! Starts steps and reads their outputs back, with several in flight.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use bytemuck::cast_slice;
use tokmill_cuda::{Buffer, Pinned};

use super::{
    convert,
    program::{Mailbox, Program},
    state::CudaState,
};
use crate::{
    Result,
    backend::{
        Dispatch, Executor, KernelSource, NamedRows, ValidStep,
        gpu::{
            launch,
            memory::ExecutorBuffers,
            slots::SlotWrite,
            transfer::{self, OutputCopy},
        },
    },
    error::error,
    plan::Plan,
    wait::BoxFuture,
};

/// CUDA reports work that fails, so a step needs no serial to prove that it ran.
const NO_SERIAL: u32 = 0;

pub(super) struct CudaExecutor {
    store: Arc<CudaState>,
    buffers: ExecutorBuffers<Arc<Buffer>>,
    programs: Vec<Program>,
    in_flight: VecDeque<Flight>,
}

/// A step that has been started, and whose outputs have not been read.
struct Flight {
    program: usize,
    mailbox: Mailbox,
    copies: Vec<OutputCopy>,
}

type SlotWrites<'a> = [SlotWrite<'a, Arc<Buffer>>];

/// Bytes that wait in a mailbox, and where they go on the card.
struct Upload<'a> {
    staged: Range<usize>,
    buffer: &'a Buffer,
    offset: usize,
}

impl CudaExecutor {
    pub fn new(store: Arc<CudaState>, slots: usize) -> Result<Self> {
        let buffers = ExecutorBuffers::new(&*store.cuda.context, &store.state.shape, slots)?;
        Ok(Self { store, buffers, programs: Vec::new(), in_flight: VecDeque::new() })
    }

    /// Puts the step, its inputs and `slots` one after another in `sent`.
    fn stage<'a>(
        &'a self,
        program: &'a Program,
        step: ValidStep,
        slots: &'a SlotWrites,
        sent: &mut Pinned,
    ) -> Vec<Upload<'a>> {
        let mut uploads: Vec<Upload> = Vec::new();
        let mut add = |bytes: &[u8], buffer: &'a Buffer, offset: usize| {
            let start = uploads.last().map_or(0, |before| before.staged.end);
            let staged = start..start + bytes.len();
            sent.bytes()[staged.clone()].copy_from_slice(bytes);
            uploads.push(Upload { staged, buffer, offset });
        };
        add(&transfer::encode(&step, NO_SERIAL), &self.buffers.step, 0);
        for input in transfer::inputs(&program.plan, step) {
            add(&input.padded_rows, &program.buffers.arena, input.arena_offset);
        }
        for write in slots {
            add(cast_slice(write.words), &write.buffer, write.offset);
        }
        uploads
    }

    /// Nothing here waits or allocates on the card.
    ///
    /// # Safety
    ///
    /// The mailbox is left alone until its event has passed, or, after an error, until the stream is idle.
    unsafe fn start(&self, step: ValidStep, slots: &SlotWrites, flight: &mut Flight) -> tokmill_cuda::Result<()> {
        let program = &self.programs[flight.program];
        let mailbox = &mut flight.mailbox;
        let slot_bytes: usize = slots.iter().map(|write| size_of_val(write.words)).sum();
        let bytes = transfer::STEP_BYTES + transfer::input_bytes(&program.plan) + slot_bytes;
        if mailbox.sent.bytes().len() < bytes {
            mailbox.sent = Pinned::new(&self.store.cuda.context.card, bytes.next_power_of_two())?;
        }
        for Upload { staged, buffer, offset } in self.stage(program, step, slots, &mut mailbox.sent) {
            // SAFETY: the caller's promise.
            unsafe { self.store.stream.upload(&mailbox.sent, staged, buffer, offset) }?;
        }
        program.start(&self.store.stream, step)?;
        for OutputCopy { arena_bytes, mailbox_offset, .. } in &flight.copies {
            // SAFETY: the caller's promise.
            unsafe {
                self.store.stream.download(
                    &program.buffers.arena,
                    arena_bytes.clone(),
                    &mailbox.received,
                    *mailbox_offset,
                )
            }?;
        }
        self.store.stream.record(&mailbox.done)
    }

    /// After a failure, copies may still be under way to a mailbox that is about to be dropped.
    fn settle_if_failed(&self, outcome: tokmill_cuda::Result<()>) -> Result<()> {
        if outcome.is_err() {
            _ = self.store.stream.wait();
        }
        outcome.map_err(convert)
    }
}

impl Executor for CudaExecutor {
    fn prepare(&mut self, plan: Arc<Plan>) -> BoxFuture<'_, Result<Vec<Dispatch>>> {
        Box::pin(async move {
            let cuda = &*self.store.cuda;
            let (lowered, dispatches) =
                launch::lower(&plan, &cuda.weights.stacks, &cuda.weights.shards, &cuda.choices)?;
            self.programs.push(Program::new(&self.store, &mut self.buffers, plan, lowered)?);
            Ok(dispatches)
        })
    }

    fn sources(&self, program: usize) -> Result<Vec<KernelSource>> {
        let launches = self.programs[program].launches.iter().map(|bound| &bound.launch);
        launch::sources(launches, |code| Ok(("cuda", self.store.cuda.context.source(code)?.0.text)))
    }

    fn submit<'a>(&'a mut self, index: usize, step: ValidStep<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let program = &mut self.programs[index];
            program.deepen(&self.store.cuda.context, step.depth())?;
            let state = self.store.state.lock();
            program.refit(&self.store.cuda, &state, &mut self.buffers)?;
            let mailbox = match program.free_mailboxes.pop() {
                Some(mailbox) => mailbox,
                None => Mailbox::new(&self.store.cuda.context.card, &program.plan).map_err(convert)?,
            };
            let mut flight = Flight { program: index, mailbox, copies: transfer::outputs(&program.plan, step) };
            let slots = self.buffers.slots.writes(step);
            // SAFETY: the mailbox stays in flight until its event has passed, and an error waits for the stream.
            let started = unsafe { self.start(step, &slots, &mut flight) };
            drop(state);
            if started.is_err() {
                self.buffers.slots.forget_uploads();
            }
            self.settle_if_failed(started)?;
            self.in_flight.push_back(flight);
            Ok(())
        })
    }

    fn receive(&mut self) -> BoxFuture<'_, Result<NamedRows>> {
        Box::pin(async move {
            let mut flight = self.in_flight.pop_front().ok_or_else(|| error!(Device, "no step is in flight"))?;
            self.settle_if_failed(flight.mailbox.done.wait())?;
            let program = &mut self.programs[flight.program];
            let outputs = transfer::decode(&flight.copies, flight.mailbox.received.bytes());
            program.free_mailboxes.push(flight.mailbox);
            Ok(outputs)
        })
    }

    #[cfg(test)]
    fn poison(&mut self, program: usize) {
        self.store.stream.wait().unwrap();
        self.programs[program].buffers.arena.fill(0xff).unwrap();
    }
}

impl Drop for CudaExecutor {
    /// Steps in flight still use their mailboxes and kernels.
    fn drop(&mut self) {
        _ = self.store.stream.wait();
    }
}
