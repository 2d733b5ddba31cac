//! Runs a plan's ops one after another, on the calling thread and the pool.

use std::{
    collections::VecDeque,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, PoisonError},
};

use bytemuck::cast_slice_mut;

use super::{
    Cpu, attention,
    frame::Frame,
    matmul,
    memory::{Memory, Shared, allocate},
    pieces::Pieces,
    pool::Pool,
    recurrent::{self, BankMemory},
    rope, rows,
    sample::sample,
    select,
    simd::Simd,
    state::CpuState,
};
use crate::{
    Result,
    backend::{Column, Dispatch, Executor, NO_TOKEN, NamedRows, StateStore, ValidStep},
    error::error,
    plan::{CROSSING, Embed, Extent, Graph, Node, Op, Plan, Sample, Segment},
    wait::BoxFuture,
};

pub(super) struct CpuExecutor<S> {
    state: Arc<CpuState<S>>,
    /// The tokens of each slot.
    history: Memory,
    programs: Vec<Program>,
    /// A step is done by the time that it has been submitted, and its outputs wait here.
    finished: VecDeque<NamedRows>,
    matmul_scratch: Vec<u32>,
}

struct Program {
    plan: Arc<Plan>,
    arena: Memory,
}

/// What a step has to itself while it runs.
struct RunningStep<'a, S> {
    frame: Frame<'a, S>,
    device: &'a Cpu<S>,
    pool: &'a mut Pool,
    pieces: &'a mut Pieces,
    history: &'a mut [u32],
    history_length: usize,
    matmul_scratch: &'a mut Vec<u32>,
}

impl<S: Simd> CpuExecutor<S> {
    pub fn new(state: Arc<CpuState<S>>, slots: usize) -> Result<Self> {
        let shape = state.shape();
        let bytes = shape.history_bytes(slots).max(size_of::<u32>() as u64);
        let history = allocate(bytes, &format!("a context of {} tokens", shape.context))?;
        Ok(Self { state, history, programs: Vec::new(), finished: VecDeque::new(), matmul_scratch: Vec::new() })
    }
}

impl<S: Simd> Executor for CpuExecutor<S> {
    fn prepare(&mut self, plan: Arc<Plan>) -> BoxFuture<'_, Result<Vec<Dispatch>>> {
        Box::pin(async move {
            let stacks = &self.state.device.stacks;
            let dispatches = plan.graph.nodes.iter().map(|node| Dispatch::of(node, &plan, stacks)).collect();
            let arena = allocate(plan.arena_bytes as u64, "activations")?;
            self.programs.push(Program { plan, arena });
            Ok(dispatches)
        })
    }

    fn submit<'a>(&'a mut self, program: usize, step: ValidStep<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let Program { plan, arena } = &mut self.programs[program];
            let device = &*self.state.device;
            let mut running = RunningStep {
                frame: Frame {
                    simd: device.simd,
                    plan,
                    step: &step,
                    arena: Shared::new(arena),
                    is_for_outputs_only: false,
                },
                device,
                // Sessions of one model take turns, a step each.
                pool: &mut device.pool.lock().unwrap_or_else(PoisonError::into_inner),
                pieces: &mut self.state.lock(),
                history: cast_slice_mut(&mut self.history),
                history_length: self.state.shape().history_length(),
                matmul_scratch: &mut self.matmul_scratch,
            };
            let outputs = catch_unwind(AssertUnwindSafe(|| running.run(step)));
            self.finished
                .push_back(outputs.map_err(|_| error!(Device, "a CPU kernel failed; this is a bug in tokmill"))?);
            Ok(())
        })
    }

    fn receive(&mut self) -> BoxFuture<'_, Result<NamedRows>> {
        Box::pin(async move { self.finished.pop_front().ok_or_else(|| error!(Device, "no step is in flight")) })
    }

    #[cfg(test)]
    fn poison(&mut self, program: usize) {
        self.programs[program].arena.fill(0xff);
    }
}

/// How many of the first nodes count for every column. After the last one that keeps state, a column matters only to its
/// own logits. That leaves most of one layer, and in Gemma 4 all the layers that share an earlier one's cache.
fn nodes_for_all_columns(graph: &Graph) -> usize {
    if graph.is_encoder || graph.output_values().any(|value| value.extent == Extent::Columns) {
        return graph.nodes.len();
    }
    graph.nodes.iter().rposition(|node| node.op.has_effects()).map_or(0, |last| last + 1)
}

impl<S: Simd> RunningStep<'_, S> {
    fn run(&mut self, step: ValidStep) -> NamedRows {
        let plan = self.frame.plan;
        let segment = plan.segment(step.segment);
        if let Some(step) = step.if_starting() {
            self.pieces.touch_written(step);
            self.write_histories();
        }
        self.write_inputs(&segment);
        for (offset, bytes) in step.received(plan) {
            // SAFETY: no task is running.
            unsafe { self.frame.arena.write(offset, bytes.len()) }.copy_from_slice(bytes);
        }
        let nodes = &plan.graph.nodes[segment.nodes.clone()];
        let for_all_columns = nodes_for_all_columns(&plan.graph);
        for (index, node) in nodes.iter().enumerate() {
            self.frame.is_for_outputs_only = segment.nodes.start + index >= for_all_columns;
            self.dispatch(&node.op, &nodes[index + 1..]);
        }
        self.read_outputs(&segment)
    }

    fn write_histories(&mut self) {
        if self.history_length == 0 {
            return;
        }
        for (run, state) in self.frame.step.runs_with_state() {
            self.history[run[0].slot * self.history_length..][..state.history.len()].copy_from_slice(&state.history);
        }
    }

    fn write_inputs(&mut self, segment: &Segment) {
        for input in segment.inputs {
            let given = self.frame.step.input(input.name);
            let width = input.value.width;
            rows::fill(self.frame, self.pool, input.value, |row| {
                given.get(row * width..(row + 1) * width).map_or_else(|| vec![0.0; width], <[f32]>::to_vec)
            });
        }
    }

    fn read_outputs(&self, segment: &Segment) -> NamedRows {
        let mut outputs = NamedRows::default();
        for output in segment.outputs {
            let rows = outputs.floats_mut(output.name);
            *rows = vec![0.0; self.frame.step.rows(output.value) * output.value.width];
            for (row, into) in rows.chunks_exact_mut(output.value.width).enumerate() {
                self.frame.read(output.value, row, 0, into);
            }
        }
        for &value in segment.sent {
            let filled = self.frame.step.filled(self.frame.plan.place(value));
            // SAFETY: no task is running.
            let bytes = unsafe { self.frame.arena.read(filled.start, filled.len()) };
            outputs.floats_mut(CROSSING).extend_from_slice(bytemuck::cast_slice(bytes));
        }
        outputs
    }

    fn dispatch(&mut self, op: &Op, later: &[Node]) {
        let frame = self.frame;
        let pieces = &*self.pieces;
        match op {
            Op::Embed(op) => self.embed(op),
            Op::Sample(op) => self.sample(op),
            Op::Matmul(op) => {
                let stack = &self.device.stacks[op.stack];
                let next = self.next_weights(later);
                matmul::matmul(frame, self.pool, op, stack, &self.device.weights(op.stack), next, self.matmul_scratch)
            }
            // Their values are moved before and after the segment's ops.
            Op::Send(_) | Op::Receive(_) => {}
            Op::Pick(op) => rows::pick(frame, self.pool, op),
            Op::Map(op) => rows::map(frame, self.pool, op),
            Op::Dot(op) => rows::dot(frame, self.pool, op),
            Op::Route(op) => rows::route(frame, self.pool, op),
            Op::Rope(op) => rope::rope(frame, self.pool, op, pieces),
            Op::Attention(op) => attention::attention(frame, self.pool, op, pieces),
            Op::Select(op) => select::select(frame, self.pool, op, pieces),
            Op::Conv(op) => recurrent::conv(frame, self.pool, op, BankMemory(pieces.banks(op.history))),
            Op::Delta(op) => recurrent::delta(frame, self.pool, op, BankMemory(pieces.banks(op.state))),
        }
    }

    /// The addresses of the weights that the next matmul reads, for idle threads to prefetch.
    fn next_weights(&self, later: &[Node]) -> Range<usize> {
        let next = later.iter().find_map(|node| if let Op::Matmul(next) = &node.op { Some(next) } else { None });
        match next {
            Some(next) if next.experts.is_none() => {
                let bytes = self.device.weights(next.stack).as_ptr_range();
                bytes.start.addr()..bytes.end.addr()
            }
            // It is not known yet which experts a matmul will read.
            _ => 0..0,
        }
    }

    fn embed(&mut self, op: &Embed) {
        let frame = self.frame;
        let history = &mut *self.history;
        let mut tokens = Vec::new();
        for column in &frame.step.columns {
            let recorded = &mut history[column.slot * self.history_length + column.cache_index];
            *recorded = column.token.unwrap_or(*recorded);
            tokens.push(*recorded as usize);
        }
        let stack = &self.device.stacks[op.stack];
        let table = self.device.weights(op.stack);
        rows::fill(frame, self.pool, op.output, |index| {
            matmul::row(frame.simd, stack, &table, tokens[index]).into_iter().map(|weight| weight * op.scale).collect()
        });
    }

    fn sample(&mut self, op: &Sample) {
        let frame = self.frame;
        let history = &mut *self.history;
        let up_to = |column: Column| {
            let start = column.slot * self.history_length;
            start..start + column.cache_index + 1
        };
        let mut tokens = vec![0; frame.step.outputs.len()];
        self.pool.for_each(frame.step.outputs.iter().zip(&mut tokens), |row, (output, token)| {
            let mut logits = frame.row(op.logits, row);
            logits.truncate(op.logits.width);
            let history = &history[up_to(frame.step.columns[output.column])];
            *token = sample(frame.simd, logits, &output.sampler, frame.step.biases(output.column), history);
        });
        for (row, (output, token)) in frame.step.outputs.iter().zip(tokens).enumerate() {
            // A step in flight may look this token up, so it must be in the vocabulary even if the draw has failed.
            history[up_to(frame.step.columns[output.column]).end] = if token == NO_TOKEN { 0 } else { token };
            // SAFETY: no task is running.
            unsafe { frame.write(frame.plan.place(op.output), row, 0, &[f32::from_bits(token)]) };
        }
    }
}
