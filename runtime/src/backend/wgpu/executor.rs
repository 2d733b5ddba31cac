//! Submits steps and reads their results back, with several in flight.

use std::{collections::VecDeque, sync::Arc};

use bytemuck::cast_slice;
use futures_channel::oneshot;

use super::{
    Gpu,
    program::{Program, State},
    uniform,
};
use crate::{
    Result,
    backend::{Dispatch, Executor, Step, StepResult},
    error::error,
    plan::{Graph, Plan, Value},
    source::BoxFuture,
};

pub(super) struct GpuExecutor {
    gpu: Arc<Gpu>,
    state: State,
    programs: Vec<Program>,
    in_flight: VecDeque<Flight>,
}

struct Flight {
    program: usize,
    submission: Option<wgpu::SubmissionIndex>,
    readback: wgpu::Buffer,
    mapped: oneshot::Receiver<Result<(), wgpu::BufferAsyncError>>,
    /// The rows of tokens, logits and hidden states that were copied.
    rows: [usize; 3],
}

impl GpuExecutor {
    pub async fn new(gpu: Arc<Gpu>, graph: &Graph, slots: usize, banks: usize) -> Result<Self> {
        let state = gpu.context.guarded(|| State::new(&gpu.context, graph, slots, banks)).await;
        let state =
            state.map_err(|error| error.within(format_args!("cannot hold a context of {} tokens", graph.context)))?;
        Ok(Self { gpu, state, programs: Vec::new(), in_flight: VecDeque::new() })
    }
}

fn results(plan: &Plan) -> [Option<Value>; 3] {
    let results = plan.graph.results;
    [results.tokens, results.logits, results.hidden]
}

impl Executor for GpuExecutor {
    fn prepare(&mut self, plan: Plan) -> BoxFuture<'_, Result<Vec<Dispatch>>> {
        Box::pin(async move {
            let made = self.gpu.context.guarded(|| Program::new(&self.gpu, &mut self.state, plan)).await;
            // What was cached on the way may be what failed.
            let (program, dispatches) = made.inspect_err(|_| {
                self.state.constants.clear();
                self.gpu.context.forget_pipelines();
            })?;
            self.programs.push(program);
            Ok(dispatches)
        })
    }

    fn submit(&mut self, index: usize, step: &Step) -> Result<()> {
        let (context, program) = (&self.gpu.context, &mut self.programs[index]);
        let flight = context.without_panic(|| {
            context.queue.write_buffer(&self.state.step, 0, cast_slice(&uniform::encode(step)));
            if let Some(input) = program.plan.graph.input {
                let mut rows = vec![0.0; step.columns.len() * input.stride()];
                for (row, values) in rows.chunks_exact_mut(input.stride()).zip(step.input.chunks_exact(input.width)) {
                    row[..input.width].copy_from_slice(values);
                }
                context.queue.write_buffer(&program.arena, program.plan.place(input).offset as u64, cast_slice(&rows));
            }
            let readback = program.free.pop().map_or_else(|| program.readback(context), Ok)?;
            let (submission, (done, mapped)) = (program.submit(context, step, &readback), oneshot::channel());
            readback.map_async(wgpu::MapMode::Read, .., move |outcome| _ = done.send(outcome));
            let rows = results(&program.plan).map(|result| result.map_or(0, |result| step.rows(result)));
            Ok(Flight { program: index, submission, readback, mapped, rows })
        })?;
        context.check().map(|()| self.in_flight.push_back(flight))
    }

    fn receive(&mut self) -> BoxFuture<'_, Result<StepResult>> {
        Box::pin(async move {
            let (context, lost) = (&self.gpu.context, || error!(Device, "the GPU did not return a step's results"));
            let oldest = self.in_flight.front_mut().ok_or_else(lost)?;
            let mapped = match context.wait(oldest.submission.clone()) {
                Ok(()) => (&mut oldest.mapped).await.ok().and_then(Result::ok).ok_or_else(lost),
                failed => failed,
            };
            let Flight { program, readback, rows, .. } = self.in_flight.pop_front().ok_or_else(lost)?;
            context.check().and(mapped)?;

            let (program, view) = (&mut self.programs[program], readback.get_mapped_range(..).map_err(|_| lost())?);
            let (mut words, mut read) = (cast_slice::<_, f32>(&view), [Vec::new(), Vec::new(), Vec::new()]);
            for ((result, rows), into) in results(&program.plan).into_iter().zip(rows).zip(&mut read) {
                let Some(result) = result else { continue };
                let padded = words.split_off(..rows * result.stride()).ok_or_else(lost)?;
                padded.chunks_exact(result.stride()).for_each(|row| into.extend_from_slice(&row[..result.width]));
            }
            drop(view);
            readback.unmap();
            program.free.push(readback);
            let [tokens, logits, hidden] = read;
            Ok(StepResult { tokens: bytemuck::cast_vec(tokens), logits, hidden })
        })
    }

    #[cfg(test)]
    fn poison(&mut self, program: usize) {
        let arena = &self.programs[program].arena;
        self.gpu.context.queue.write_buffer(arena, 0, &vec![0xff; arena.size() as usize]);
    }
}
