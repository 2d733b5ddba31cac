//! The buffers of a model, of an executor and of a program, on any GPU.

use std::{
    collections::{HashMap, hash_map::Entry},
    ops::Range,
};

use bytemuck::cast_slice;

use super::{
    launch::{Launch, Memory},
    slots::SlotBuffers,
    state::StateBuffers,
    transfer::STEP_BYTES,
};
use crate::{
    Result,
    backend::StateShape,
    error::{ensure, error},
    plan::Plan,
    weights::Stack,
};

/// Kernels address bytes with 32 bits.
pub(in crate::backend) const MAX_BINDING: u64 = 1 << 31;

/// The fewest tokens that a program is bound for, if the context has so many.
const MIN_REACH: usize = 4096;

pub(in crate::backend) trait Allocator {
    type Buffer: Clone;

    /// The most bytes in a buffer that a kernel can bind whole.
    fn max_binding(&self) -> u64;
    /// The bytes that the driver says are left for this process, if it says. Drivers grant more, and then run slowly or
    /// fail later.
    fn free_bytes(&self) -> Option<u64>;
    /// Zeros, in at least [`padded`] bytes.
    fn zeros(&self, purpose: &str, bytes: u64) -> Result<Self::Buffer>;
    /// `bytes`, and then zeros. Kernels only read it.
    fn constant(&self, bytes: &[u8]) -> Result<Self::Buffer>;

    /// Fails unless the budget has room for `bytes`.
    fn afford(&self, bytes: u64) -> Result<()> {
        let free = self.free_bytes().unwrap_or(u64::MAX);
        ensure!(bytes <= free, OutOfMemory, "the GPU is out of memory: {bytes} bytes are needed, and {free} are free");
        Ok(())
    }

    fn storage(&self, purpose: &str, bytes: u64) -> Result<Self::Buffer> {
        let most = self.max_binding();
        ensure!(bytes <= most, OutOfMemory, "{purpose} needs a buffer of {bytes} bytes, and this GPU can bind {most}");
        self.zeros(purpose, bytes)
    }

    /// Buffers of `bytes` in all, to find out whether there is room for them.
    fn trial_buffers(&self, bytes: u64) -> Result<Vec<Self::Buffer>> {
        // It is small enough for any device to bind.
        const TRIAL_BUFFER_BYTES: u64 = 4 << 20;
        self.afford(bytes)?;
        let size = bytes.min(TRIAL_BUFFER_BYTES);
        (0..bytes.div_ceil(TRIAL_BUFFER_BYTES)).map(|_| self.zeros("activations", size)).collect()
    }
}

/// The size of a buffer, with room for a last vector or unit that is read whole.
pub(in crate::backend) fn padded(bytes: u64) -> u64 {
    const UNIT_OF_F32_BYTES: u64 = 128;
    bytes.max(1).next_multiple_of(UNIT_OF_F32_BYTES)
}

pub(in crate::backend) struct Weights<B> {
    pub stacks: Vec<Stack>,
    /// For each stack, the bands that each of its buffers holds.
    pub shards: Vec<Vec<Range<usize>>>,
    buffers: Vec<Vec<B>>,
}

impl<B> Weights<B> {
    pub fn new(allocator: &impl Allocator<Buffer = B>, stacks: &[Stack]) -> Result<Self> {
        let shards = stacks.iter().map(|stack| shard(stack, allocator.max_binding())).collect::<Result<Vec<_>>>()?;
        allocator.afford(stacks.iter().map(Stack::bytes).sum())?;
        let allocate = |(stack, shards): (&Stack, &Vec<Range<usize>>)| {
            shards.iter().map(|bands| allocator.storage("weights", (bands.len() * stack.band_bytes()) as u64)).collect()
        };
        let buffers = stacks.iter().zip(&shards).map(allocate).collect::<Result<_>>()?;
        Ok(Self { stacks: stacks.to_vec(), shards, buffers })
    }

    /// Where whole bands of a stack go: a buffer, an offset in it, and its share of them.
    pub fn destinations<'a>(
        &'a self,
        stack: usize,
        first_band: usize,
        bands: &'a [u8],
    ) -> impl Iterator<Item = (&'a B, usize, &'a [u8])> {
        let band_bytes = self.stacks[stack].band_bytes();
        self.shards[stack].iter().zip(&self.buffers[stack]).filter_map(move |(shard, buffer)| {
            let start = shard.start.max(first_band);
            let end = shard.end.min(first_band + bands.len() / band_bytes);
            let share = || &bands[(start - first_band) * band_bytes..(end - first_band) * band_bytes];
            (start < end).then(|| (buffer, (start - shard.start) * band_bytes, share()))
        })
    }
}

/// Splits a stack that is over the binding limit into as few shards as will do, of about equal size.
fn shard(stack: &Stack, limit: u64) -> Result<Vec<Range<usize>>> {
    // A shard has whole rows, or whole experts.
    let bands_per_item = if stack.experts() > 1 { stack.bands_per_expert() } else { 1 };
    let items = stack.bands() / bands_per_item;
    let bytes = (bands_per_item * stack.band_bytes()) as u64;
    ensure!(
        bytes <= limit,
        OutOfMemory,
        "{} needs a buffer of {bytes} bytes, and this GPU can bind {limit}",
        stack.names()[0]
    );
    let shards = items.div_ceil((limit / bytes) as usize);
    let size = bands_per_item * items.div_ceil(shards);
    Ok((0..stack.bands()).step_by(size).map(|start| start..stack.bands().min(start + size)).collect())
}

/// The buffers that all programs of an executor share.
pub(in crate::backend) struct ExecutorBuffers<B> {
    pub step: B,
    pub slots: SlotBuffers<B>,
    /// The graph's vectors, by address. The entry keeps the vector alive, so the address is never reused.
    constants: HashMap<usize, (Memory, B)>,
    /// Programs run one after another, so they can share it.
    scratch: Scratch<B>,
}

impl<B: Clone> ExecutorBuffers<B> {
    pub fn new(allocator: &impl Allocator<Buffer = B>, shape: &StateShape, slots: usize) -> Result<Self> {
        let slots = SlotBuffers::new(allocator, shape, slots)
            .map_err(|error| error.within(format_args!("cannot hold a context of {} tokens", shape.context)))?;
        Ok(Self {
            step: allocator.constant(&[0; STEP_BYTES])?,
            slots,
            constants: HashMap::new(),
            scratch: HashMap::new(),
        })
    }

    #[cfg(feature = "wgpu")]
    pub fn forget_cached(&mut self) {
        self.constants.clear();
        self.scratch.clear();
    }
}

/// The buffers that a program has to itself.
pub(in crate::backend) struct ProgramBuffers<B> {
    pub arena: B,
    pub by_depth: DepthScratch<B>,
}

/// Buffers by name and size.
type Scratch<B> = HashMap<(&'static str, usize), B>;

impl<B> ProgramBuffers<B> {
    pub fn new(allocator: &impl Allocator<Buffer = B>, plan: &Plan) -> Result<Self> {
        allocator.afford(plan.arena_bytes as u64)?;
        let arena = allocator.zeros("activations", plan.arena_bytes as u64)?;
        Ok(Self { arena, by_depth: DepthScratch::empty(0, plan) })
    }
}

/// A program's [`Memory::ScratchByDepth`].
pub(in crate::backend) struct DepthScratch<B> {
    /// The greatest depth of a step. It doubles as steps need, so that no cost follows the length of the context.
    pub reach: usize,
    buffers: Scratch<B>,
}

impl<B> DepthScratch<B> {
    fn empty(depth: usize, plan: &Plan) -> Self {
        Self { reach: depth.next_power_of_two().max(MIN_REACH).min(plan.graph.context), buffers: HashMap::new() }
    }

    /// All that `launches` need for a step of `depth`.
    pub fn new<'a>(
        allocator: &impl Allocator<Buffer = B>,
        plan: &Plan,
        launches: impl Iterator<Item = &'a Launch>,
        depth: usize,
    ) -> Result<Self> {
        let mut made = Self::empty(depth, plan);
        for memory in launches.flat_map(Launch::memories) {
            if let &Memory::ScratchByDepth { name, bytes, tokens } = memory {
                made.buffer(allocator, name, bytes, tokens)?;
            }
        }
        Ok(made)
    }

    fn buffer(
        &mut self,
        allocator: &impl Allocator<Buffer = B>,
        name: &'static str,
        bytes: usize,
        tokens: usize,
    ) -> Result<&B> {
        scratch(allocator, &mut self.buffers, name, bytes.saturating_mul(self.reach.div_ceil(tokens)))
    }
}

/// What a program has been bound for. If a step needs another fit, the launches whose memory
/// [can change](Memory::can_change) are bound again first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::backend) struct Fit {
    /// That of the store's buffers.
    generation: u64,
    /// That of the program's [`DepthScratch`].
    pub reach: usize,
}

impl Fit {
    pub fn of<B>(state: &StateBuffers<B>, program: &ProgramBuffers<B>) -> Self {
        Self { generation: state.generation, reach: program.by_depth.reach }
    }
}

/// What a kernel's binding gets.
pub(in crate::backend) struct Binding<B> {
    pub buffer: B,
    /// The bytes that are meant, if not all are.
    pub range: Option<Range<usize>>,
}

/// Finds or makes the buffers that one program's launches bind.
pub(in crate::backend) struct Binder<'a, A: Allocator> {
    allocator: &'a A,
    weights: &'a Weights<A::Buffer>,
    state: &'a StateBuffers<A::Buffer>,
    executor: &'a mut ExecutorBuffers<A::Buffer>,
    program: &'a mut ProgramBuffers<A::Buffer>,
}

impl<'a, A: Allocator> Binder<'a, A> {
    pub fn new(
        allocator: &'a A,
        weights: &'a Weights<A::Buffer>,
        state: &'a StateBuffers<A::Buffer>,
        executor: &'a mut ExecutorBuffers<A::Buffer>,
        program: &'a mut ProgramBuffers<A::Buffer>,
    ) -> Self {
        Self { allocator, weights, state, executor, program }
    }

    pub fn bind(&mut self, memory: &Memory) -> Result<Binding<A::Buffer>> {
        let lacking = || error!(Device, "a kernel binds state that its graph lacks; this is a bug in tokmill");
        let buffer = match memory {
            Memory::Arena(range) => return self.part_of_arena(range),
            Memory::Step => &self.executor.step,
            Memory::Weights { stack, shard } => &self.weights.buffers[*stack][*shard],
            Memory::Floats(values) => self.constant(memory, cast_slice(values))?,
            Memory::Words(values) => self.constant(memory, cast_slice(values))?,
            Memory::Cache(id) => self.state.cache(*id),
            Memory::Pages(piece) => self.executor.slots.tables[*piece].as_ref().ok_or_else(lacking)?,
            Memory::State(id) => self.state.banks(*id),
            Memory::History => self.executor.slots.history.as_ref().ok_or_else(lacking)?,
            Memory::Biases => self.executor.slots.biases.as_ref().ok_or_else(lacking)?,
            &Memory::Scratch { name, bytes } => scratch(self.allocator, &mut self.executor.scratch, name, bytes)?,
            &Memory::ScratchByDepth { name, bytes, tokens } => {
                self.program.by_depth.buffer(self.allocator, name, bytes, tokens)?
            }
        };
        Ok(Binding { buffer: buffer.clone(), range: None })
    }

    fn part_of_arena(&self, range: &Range<usize>) -> Result<Binding<A::Buffer>> {
        let bytes = range.len() as u64;
        let fits = bytes <= self.allocator.max_binding();
        ensure!(fits, OutOfMemory, "a step needs {bytes} bytes in one binding, more than this GPU allows");
        Ok(Binding { buffer: self.program.arena.clone(), range: Some(range.clone()) })
    }

    fn constant(&mut self, memory: &Memory, bytes: &[u8]) -> Result<&A::Buffer> {
        let (_, buffer) = match self.executor.constants.entry(bytes.as_ptr().addr()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert((memory.clone(), self.allocator.constant(bytes)?)),
        };
        Ok(buffer)
    }
}

fn scratch<'a, A: Allocator>(
    allocator: &A,
    known: &'a mut Scratch<A::Buffer>,
    name: &'static str,
    bytes: usize,
) -> Result<&'a A::Buffer> {
    Ok(match known.entry((name, bytes)) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => {
            allocator.afford(bytes as u64)?;
            new.insert(allocator.storage(name, bytes as u64)?)
        }
    })
}
