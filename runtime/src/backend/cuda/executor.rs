//! Starts steps and reads their results back, with several in flight.

use std::{collections::VecDeque, sync::Arc};

use bytemuck::cast_slice;
use tokmill_cuda::{Buffer, Stream};

use super::{
    Cuda, convert,
    program::{Mailbox, Program},
};
use crate::{
    Result,
    backend::{
        Dispatch, Executor, KernelSource, NamedRows, Step,
        gpu::{self, launch, memory::State, transfer},
    },
    error::error,
    plan::{Graph, Plan},
    wait::BoxFuture,
};

pub(super) struct CudaExecutor {
    cuda: Arc<Cuda>,
    stream: Stream,
    state: State<Arc<Buffer>>,
    programs: Vec<Program>,
    in_flight: VecDeque<Flight>,
}

struct Flight {
    program: usize,
    mailbox: Mailbox,
    copies: Vec<transfer::OutputCopy>,
}

impl CudaExecutor {
    pub fn new(cuda: Arc<Cuda>, graph: &Graph, slots: usize, banks: usize) -> Result<Self> {
        let state =
            State::new(&*cuda.context, graph, slots, banks).map_err(|error| gpu::no_room_for_context(error, graph))?;
        let stream = Stream::new(&cuda.context.card).map_err(convert)?;
        Ok(Self { cuda, stream, state, programs: Vec::new(), in_flight: VecDeque::new() })
    }

    /// Nothing here waits or allocates on the card.
    ///
    /// # Safety
    ///
    /// The mailbox is left alone until its event has passed, or, after an error, until the stream is idle.
    unsafe fn start(&self, program: &Program, step: &Step, mailbox: &mut Mailbox) -> tokmill_cuda::Result<()> {
        // CUDA reports work that fails, so a step needs no serial.
        let encoded = transfer::encode(step, 0);
        let inputs = transfer::inputs(&program.plan, step);
        let mut uploads: Vec<(&[u8], &Buffer, usize)> = vec![(&encoded, &self.state.step, 0)];
        for input in &inputs {
            uploads.push((cast_slice(&input.padded_rows), &program.arena, input.arena_offset));
        }
        let mut staged = Vec::new();
        let mut end = 0;
        for (bytes, ..) in &uploads {
            mailbox.sent.bytes()[end..][..bytes.len()].copy_from_slice(bytes);
            staged.push(end..end + bytes.len());
            end += bytes.len();
        }
        let stream = &self.stream;
        // SAFETY: the caller's promise.
        unsafe {
            for (staged, (_, buffer, offset)) in staged.into_iter().zip(uploads) {
                stream.upload(&mailbox.sent, staged, buffer, offset)?;
            }
            program.start(stream, step)?;
            for copy in transfer::outputs(&program.plan, step) {
                stream.download(&program.arena, copy.arena_bytes, &mailbox.received, copy.mailbox_offset)?;
            }
        }
        stream.record(&mailbox.done)
    }
}

impl Executor for CudaExecutor {
    fn prepare(&mut self, plan: Plan) -> BoxFuture<'_, Result<Vec<Dispatch>>> {
        Box::pin(async move {
            let cuda = &*self.cuda;
            let (lowered, dispatches) =
                launch::lower(&plan, &cuda.weights.stacks, &cuda.weights.shards, &cuda.choices)?;
            self.programs.push(Program::new(cuda, &mut self.state, plan, lowered)?);
            Ok(dispatches)
        })
    }

    fn sources(&self, program: usize) -> Result<Vec<KernelSource>> {
        let launches = self.programs[program].launches.iter().map(|(launch, _)| launch);
        launch::sources(launches, |code| Ok(("cuda", self.cuda.context.source(code)?.0.text)))
    }

    fn submit(&mut self, index: usize, step: &Step) -> Result<()> {
        let spare = self.programs[index].free.pop();
        let program = &self.programs[index];
        let mut mailbox = spare.map_or_else(|| program.mailbox(&self.cuda), Ok)?;
        // SAFETY: the mailbox stays in flight until its event has passed, and an error waits for the stream.
        unsafe { self.start(program, step, &mut mailbox) }.inspect_err(|_| _ = self.stream.wait()).map_err(convert)?;
        self.in_flight.push_back(Flight { program: index, mailbox, copies: transfer::outputs(&program.plan, step) });
        Ok(())
    }

    fn receive(&mut self) -> BoxFuture<'_, Result<NamedRows>> {
        Box::pin(async move {
            let oldest = self.in_flight.pop_front().ok_or_else(|| error!(Device, "no step is in flight"))?;
            let (program, mut mailbox) = (&mut self.programs[oldest.program], oldest.mailbox);
            mailbox.done.wait().inspect_err(|_| _ = self.stream.wait()).map_err(convert)?;
            let result = transfer::decode(&program.plan, &oldest.copies, mailbox.received.bytes());
            program.free.push(mailbox);
            Ok(result)
        })
    }

    #[cfg(test)]
    fn poison(&mut self, program: usize) {
        self.stream.wait().and_then(|()| self.programs[program].arena.fill(0xff)).unwrap();
    }
}

impl Drop for CudaExecutor {
    /// Steps in flight still use their mailboxes and kernels.
    fn drop(&mut self) {
        let _ = self.stream.wait();
    }
}
