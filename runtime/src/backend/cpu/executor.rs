//! Runs a plan's ops one after another, on the calling thread and the pool.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, PoisonError},
};

use bytemuck::cast_slice_mut;

use super::{
    Cpu, attention,
    cache::Pages,
    frame::Frame,
    matmul,
    memory::{Memory, Shared, allocate},
    pool::Pool,
    recurrent::{self, Banks},
    rope, rows,
    sample::sample,
    select,
    simd::Simd,
};
use crate::{
    Result,
    backend::{Dispatch, Executor, NO_TOKEN, NamedRows, Step},
    error::error,
    plan::{Graph, Node, Op, Plan},
    wait::BoxFuture,
};

pub(super) struct CpuExecutor<S> {
    state: State<S>,
    /// Each plan with its arena.
    programs: Vec<(Plan, Memory)>,
    results: VecDeque<NamedRows>,
}

struct State<S> {
    device: Arc<Cpu<S>>,
    /// The token at each position of each slot, and one more.
    history: Memory,
    caches: Vec<Memory>,
    banks: Vec<Memory>,
    scratch: Vec<u32>,
}

impl<S: Simd> CpuExecutor<S> {
    pub fn new(device: Arc<Cpu<S>>, graph: &Graph, slots: usize, banks: usize) -> Result<Self> {
        let purpose = &format!("a context of {} tokens", graph.context);
        let cache = |&cache| {
            allocate(Pages::new(cache, graph.context).head_bytes() as u64 * (slots * cache.heads) as u64, purpose)
        };
        let bank = |&elements| allocate(4 * elements as u64 * banks as u64, "recurrent state");
        let state = State {
            device,
            history: allocate(4 * (graph.context as u64 + 1) * slots as u64, purpose)?,
            caches: graph.caches.iter().map(cache).collect::<Result<_>>()?,
            banks: graph.states.iter().map(bank).collect::<Result<_>>()?,
            scratch: Vec::new(),
        };
        Ok(Self { state, programs: Vec::new(), results: VecDeque::new() })
    }
}

impl<S: Simd> Executor for CpuExecutor<S> {
    fn prepare(&mut self, plan: Plan) -> BoxFuture<'_, Result<Vec<Dispatch>>> {
        Box::pin(async move {
            let dispatches =
                plan.graph.nodes.iter().map(|node| Dispatch::of(node, &plan, &self.state.device.stacks)).collect();
            let arena = allocate(plan.arena_bytes as u64, "activations")?;
            self.programs.push((plan, arena));
            Ok(dispatches)
        })
    }

    fn submit(&mut self, program: usize, step: &Step) -> Result<()> {
        let ((plan, arena), device) = (&mut self.programs[program], self.state.device.clone());
        let frame = Frame { simd: device.simd, plan, step, arena: Shared::new(arena) };
        // Sessions of one model take turns, a step each.
        let mut pool = device.pool.lock().unwrap_or_else(PoisonError::into_inner);
        let result = catch_unwind(AssertUnwindSafe(|| self.state.run(frame, &mut pool)));
        self.results.push_back(result.map_err(|_| error!(Device, "a CPU kernel failed; this is a bug in tokmill"))?);
        Ok(())
    }

    fn receive(&mut self) -> BoxFuture<'_, Result<NamedRows>> {
        Box::pin(async move { self.results.pop_front().ok_or_else(|| error!(Device, "no step is in flight")) })
    }

    #[cfg(test)]
    fn poison(&mut self, program: usize) {
        self.programs[program].1.fill(0xff);
    }
}

impl<S: Simd> State<S> {
    fn run(&mut self, frame: Frame<S>, pool: &mut Pool) -> NamedRows {
        let (graph, step) = (&frame.plan.graph, frame.step);
        for input in &graph.inputs {
            let given = step.inputs.floats(input.name);
            let width = input.value.width;
            rows::fill(frame, pool, input.value, |row| given[row * width..][..width].to_vec());
        }
        for (index, node) in graph.nodes.iter().enumerate() {
            self.dispatch(frame, pool, &node.op, &graph.nodes[index + 1..]);
        }
        let mut outputs = NamedRows::default();
        for output in &graph.outputs {
            let rows = outputs.floats_mut(output.name);
            rows.resize(step.rows(output.value) * output.value.width, 0.0);
            for (row, into) in rows.chunks_exact_mut(output.value.width).enumerate() {
                frame.read(output.value, row, 0, into);
            }
        }
        outputs
    }

    fn dispatch(&mut self, frame: Frame<S>, pool: &mut Pool, op: &Op, later: &[Node]) {
        let (graph, columns, device) = (&frame.plan.graph, &frame.step.columns, &*self.device);
        let (history, length) = (cast_slice_mut::<_, u32>(&mut self.history), graph.context + 1);
        let weights = |stack: usize| device.weights[stack].read().unwrap_or_else(PoisonError::into_inner);
        match op {
            Op::Embed(op) => {
                for column in columns {
                    let known = &mut history[column.slot * length + column.cache_index];
                    *known = column.token.unwrap_or(*known);
                }
                let table = weights(op.stack);
                rows::fill(frame, pool, op.output, |index| {
                    let token = history[columns[index].slot * length + columns[index].cache_index] as usize;
                    let row = matmul::row(frame.simd, &device.stacks[op.stack], &table, token);
                    row.into_iter().map(|weight| weight * op.scale).collect()
                });
            }
            Op::Sample(op) => {
                let mut tokens = vec![0; frame.step.outputs.len()];
                pool.for_each(frame.step.outputs.iter().zip(&mut tokens), |row, (output, token)| {
                    let (column, mut logits) = (columns[output.column], frame.row(op.logits, row));
                    logits.truncate(op.logits.width);
                    *token = sample(
                        frame.simd,
                        logits,
                        &output.sampler,
                        &history[column.slot * length..][..=column.cache_index],
                    );
                });
                for (row, (output, token)) in frame.step.outputs.iter().zip(tokens).enumerate() {
                    let column = columns[output.column];
                    history[column.slot * length + column.cache_index + 1] = if token == NO_TOKEN { 0 } else { token };
                    // SAFETY: no task is running.
                    unsafe { frame.write(frame.plan.place(op.output), row, 0, &[f32::from_bits(token)]) };
                }
            }
            Op::Matmul(op) => {
                let next =
                    later.iter().find_map(|node| if let Op::Matmul(next) = &node.op { Some(next) } else { None });
                // Which experts it will read is not known yet.
                let next = next.filter(|next| next.experts.is_none()).map(|next| weights(next.stack).as_ptr_range());
                let next = next.map_or(0..0, |bytes| bytes.start.addr()..bytes.end.addr());
                matmul::matmul(frame, pool, op, &device.stacks[op.stack], &weights(op.stack), next, &mut self.scratch)
            }
            Op::Pick(op) => rows::pick(frame, pool, op),
            Op::Map(op) => rows::map(frame, pool, op),
            Op::Dot(op) => rows::dot(frame, pool, op),
            Op::Route(op) => rows::route(frame, pool, op),
            Op::Rope(op) => rope::rope(frame, pool, op, &mut self.caches),
            Op::Attention(op) => attention::attention(frame, pool, op, &self.caches),
            Op::Select(op) => select::select(frame, pool, op, &self.caches),
            Op::Conv(op) => recurrent::conv(frame, pool, op, Banks::new(&mut self.banks, graph, op.history)),
            Op::Delta(op) => recurrent::delta(frame, pool, op, Banks::new(&mut self.banks, graph, op.state)),
        }
    }
}
