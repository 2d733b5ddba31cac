//! A prepared plan: every buffer, pipeline and bind group that its steps need.

use std::{collections::HashMap, num::NonZero, sync::Arc};

use bytemuck::cast_slice;
use wgpu::{Buffer, BufferUsages};

use super::{
    DEPTH, Gpu,
    context::{Context, Pipeline},
    launch::{self, Launch, Memory, cache_bytes},
    uniform,
};
use crate::{
    Result,
    backend::{Dispatch, Step},
    error::{ensure, error},
    plan::{Graph, NARROW, Plan},
};

/// The buffers that all programs of an executor share.
pub(super) struct State {
    pub step: Buffer,
    history: Buffer,
    caches: Vec<Buffer>,
    banks: Vec<Buffer>,
    /// The graph's vectors, by address. The entry keeps the vector alive, so the address is never reused.
    pub constants: HashMap<usize, (Memory, Buffer)>,
}

impl State {
    pub fn new(context: &Context, graph: &Graph, slots: usize, banks: usize) -> Result<Self> {
        let cache = |cache| context.storage("the KV cache", cache_bytes(cache, graph.context) * slots as u64);
        let bank = |&elements| context.storage("recurrent state", 4 * elements as u64 * banks as u64);
        Ok(Self {
            step: context.buffer("the step", uniform::BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?,
            history: context.storage("the history", 4 * (graph.context as u64 + 1) * slots as u64)?,
            caches: graph.caches.iter().map(cache).collect::<Result<_>>()?,
            banks: graph.states.iter().map(bank).collect::<Result<_>>()?,
            constants: HashMap::new(),
        })
    }

    fn constant(&mut self, context: &Context, memory: &Memory, bytes: &[u8]) -> Result<Buffer> {
        let address = bytes.as_ptr().addr();
        if let Some((_, buffer)) = self.constants.get(&address) {
            return Ok(buffer.clone());
        }
        let usage = BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let buffer = context.buffer("a vector", bytes.len() as u64, usage)?;
        context.queue.write_buffer(&buffer, 0, bytes);
        self.constants.insert(address, (memory.clone(), buffer.clone()));
        Ok(buffer)
    }
}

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
    pub fn new(gpu: &Gpu, state: &mut State, plan: Plan) -> Result<(Self, Vec<Dispatch>)> {
        let context = &gpu.context;
        let (lowered, dispatches): (Vec<_>, _) = launch::lower(&plan, &gpu.stacks, &gpu.shards)?.into_iter().unzip();
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let arena = context.buffer("activations", plan.arena_bytes as u64, usage)?;
        let (mut scratch, mut launches) = (HashMap::new(), Vec::new());
        for launch in lowered {
            let (pipeline, mut buffers) = (context.pipeline(launch.kernel, &launch.parameters)?, Vec::new());
            for name in &pipeline.bindings {
                let memory = launch
                    .memory(name)
                    .ok_or_else(|| error!(Device, "the kernel {} lacks its {name}", launch.kernel))?;
                let buffer = match memory {
                    Memory::Step => state.step.clone(),
                    Memory::Arena(_) => arena.clone(),
                    Memory::Weights { stack, shard } => gpu.weights[*stack][*shard].clone(),
                    Memory::Floats(values) => state.constant(context, memory, cast_slice(values))?,
                    Memory::Words(values) => state.constant(context, memory, cast_slice(values))?,
                    Memory::Cache(id) => state.caches[id.0].clone(),
                    Memory::State(id) => state.banks[id.0].clone(),
                    Memory::History => state.history.clone(),
                    Memory::Scratch { name, bytes } => match scratch.get(&(*name, *bytes)) {
                        Some(buffer) => Buffer::clone(buffer),
                        None => {
                            let buffer = context.storage(name, *bytes as u64)?;
                            scratch.insert((*name, *bytes), buffer.clone());
                            buffer
                        }
                    },
                };
                let range = if let Memory::Arena(range) = memory {
                    range.start as u64..range.end as u64
                } else {
                    0..buffer.size()
                };
                let bytes = range.end - range.start;
                ensure!(
                    bytes <= context.max_binding,
                    OutOfMemory,
                    "a step needs {bytes} bytes in one binding, more than this GPU allows"
                );
                buffers.push((buffer, range.start, NonZero::new(bytes)));
            }
            let bindings =
                buffers.iter().map(|&(ref buffer, offset, size)| wgpu::BufferBinding { buffer, offset, size });
            let bind_group = context.bind_group(&pipeline, bindings.collect());
            launches.push((launch, pipeline, bind_group));
        }
        let mut program = Self { plan, arena, launches, free: Vec::new() };
        // Logits are large, and whoever reads them waits for each step.
        let count = if program.plan.graph.results.logits.is_some() { 1 } else { DEPTH };
        program.free = (0..count).map(|_| program.readback(context)).collect::<Result<_>>()?;
        Ok((program, dispatches))
    }

    pub fn readback(&self, context: &Context) -> Result<Buffer> {
        let bytes = self.plan.graph.results.values().map(|result| self.plan.place(result).bytes as u64).sum();
        context.buffer("results", bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
    }

    /// Submits the launches, and a copy of the results, one after another, into `readback`.
    pub fn submit(&self, context: &Context, step: &Step, readback: &Buffer) -> Option<wgpu::SubmissionIndex> {
        let longest = context.device.limits().max_compute_workgroups_per_dimension as usize;
        let (mut rest, mut count) = (&self.launches[..], FIRST_SUBMISSION);
        loop {
            let mut encoder = context.device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            let (piece, after) = rest.split_at(count.min(rest.len()));
            for (launch, pipeline, bind_group) in piece {
                let groups = (launch.groups)(step);
                let folds = groups.div_ceil(longest).max(1);
                pass.set_pipeline(&pipeline.pipeline);
                pass.set_bind_group(0, bind_group, &[]);
                pass.dispatch_workgroups(groups.div_ceil(folds) as u32, folds as u32, 1);
            }
            drop(pass);
            if after.is_empty() {
                let mut offset = 0;
                for place in self.plan.graph.results.values().map(|result| self.plan.place(result)) {
                    let bytes = (step.rows(place.value) * place.row_bytes()) as u64;
                    encoder.copy_buffer_to_buffer(&self.arena, place.offset as u64, readback, offset, bytes);
                    offset += bytes;
                }
                return context.queue.submit([encoder.finish()]);
            }
            context.queue.submit([encoder.finish()]);
            (rest, count) = (after, if step.columns.len() > NARROW { count } else { 2 * count });
        }
    }
}
