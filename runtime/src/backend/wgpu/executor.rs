//! Submits steps and reads their results back, with several in flight.

use std::{collections::VecDeque, sync::Arc};

use bytemuck::cast_slice;
use futures_channel::oneshot;

use super::{
    WgpuDevice,
    program::Program,
    receipt::{Counter, RECEIPT_BYTES},
};
use crate::{
    Result,
    backend::{
        Dispatch, Executor, KernelSource, NamedRows, Step,
        gpu::{
            self,
            launch::{self, Code},
            memory::State,
            transfer,
        },
    },
    error::error,
    plan::{Graph, Plan},
    wait::BoxFuture,
};

pub(super) struct GpuExecutor {
    gpu: Arc<WgpuDevice>,
    state: State<wgpu::Buffer>,
    counter: Counter,
    programs: Vec<Program>,
    in_flight: VecDeque<Flight>,
}

struct Flight {
    program: usize,
    submission: Option<wgpu::SubmissionIndex>,
    readback: wgpu::Buffer,
    mapped: oneshot::Receiver<Result<(), wgpu::BufferAsyncError>>,
    copies: Vec<transfer::OutputCopy>,
    /// What the counter must hold after this step.
    count: u32,
}

impl GpuExecutor {
    pub async fn new(gpu: Arc<WgpuDevice>, graph: &Graph, slots: usize, banks: usize) -> Result<Self> {
        let state = gpu.context.guarded(|| State::new(&*gpu.context, graph, slots, banks)).await;
        let state = state.map_err(|error| gpu::no_room_for_context(error, graph))?;
        let counter = gpu.context.guarded(|| Counter::new(&gpu.context, &state.step)).await?;
        Ok(Self { gpu, state, counter, programs: Vec::new(), in_flight: VecDeque::new() })
    }
}

/// A browser would free the buffers only when its garbage collector comes by.
#[cfg(target_family = "wasm")]
impl Drop for GpuExecutor {
    fn drop(&mut self) {
        let arenas = self.programs.iter().map(|program| &program.arena);
        self.state.caches.iter().chain(&self.state.banks).chain(arenas).for_each(wgpu::Buffer::destroy);
    }
}

impl Executor for GpuExecutor {
    fn prepare(&mut self, plan: Plan) -> BoxFuture<'_, Result<Vec<Dispatch>>> {
        Box::pin(async move {
            let (gpu, context) = (&*self.gpu, &self.gpu.context);
            let (lowered, dispatches) = launch::lower(&plan, &gpu.weights.stacks, &gpu.weights.shards, &gpu.choices)?;
            let made = context.guarded(|| Program::new(gpu, &mut self.state, plan, lowered)).await;
            // What was cached on the way may be what failed.
            let program = made.inspect_err(|_| {
                self.state.constants.clear();
                context.forget_pipelines();
            })?;
            self.programs.push(program);
            Ok(dispatches)
        })
    }

    fn sources(&self, program: usize) -> Result<Vec<KernelSource>> {
        launch::sources(self.programs[program].launches.iter().map(|bound| &bound.launch), |code| match code {
            Code::Wgsl(kernel) => Ok(("wgsl", launch::render(kernel)?.source)),
            Code::Native(kernel) => Ok(("metal", super::context::msl(kernel))),
        })
    }

    fn submit(&mut self, index: usize, step: &Step) -> Result<()> {
        let (context, program) = (&self.gpu.context, &mut self.programs[index]);
        let flight = context.without_panic(|| {
            context.queue.write_buffer(&self.state.step, 0, &transfer::encode(step, self.counter.next_serial()));
            for input in transfer::inputs(&program.plan, step) {
                context.queue.write_buffer(&program.arena, input.arena_offset as u64, cast_slice(&input.padded_rows));
            }
            let readback = program.free.pop().map_or_else(|| program.readback(context), Ok)?;
            let submission = program.submit(context, &mut self.counter, step, &readback, !self.in_flight.is_empty());
            let (done, mapped) = oneshot::channel();
            readback.map_async(wgpu::MapMode::Read, .., move |outcome| _ = done.send(outcome));
            let copies = transfer::outputs(&program.plan, step);
            Ok(Flight { program: index, submission, readback, mapped, copies, count: self.counter.expected })
        })?;
        context.check().map(|()| self.in_flight.push_back(flight))
    }

    fn receive(&mut self) -> BoxFuture<'_, Result<NamedRows>> {
        Box::pin(async move {
            let (context, lost) = (&self.gpu.context, || error!(Device, "the GPU did not return a step's results"));
            let oldest = self.in_flight.front_mut().ok_or_else(lost)?;
            let mapped = match context.wait(oldest.submission.clone()) {
                Ok(()) => (&mut oldest.mapped).await.ok().and_then(Result::ok).ok_or_else(lost),
                failed => failed,
            };
            let Flight { program, readback, copies, count, .. } = self.in_flight.pop_front().ok_or_else(lost)?;
            context.check().and(mapped)?;

            let program = &mut self.programs[program];
            let result = {
                let bytes = readback.get_mapped_range(..).map_err(|_| lost())?;
                let (receipt, results) = bytes.split_at(RECEIPT_BYTES as usize);
                context.ensure_ran(receipt == count.to_le_bytes())?;
                transfer::decode(&program.plan, &copies, results)
            };
            context.without_panic(|| {
                readback.unmap();
                Ok(())
            })?;
            program.free.push(readback);
            Ok(result)
        })
    }

    #[cfg(test)]
    fn poison(&mut self, program: usize) {
        let arena = &self.programs[program].arena;
        self.gpu.context.queue.write_buffer(arena, 0, &vec![0xff; arena.size() as usize]);
    }
}
