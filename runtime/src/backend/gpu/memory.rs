//! The buffers of a model, of a session and of a program, on any GPU.

use std::{
    collections::{HashMap, hash_map::Entry},
    ops::Range,
};

use bytemuck::cast_slice;

use super::launch::{Memory, cache_bytes, page_table};
use crate::{Result, error::ensure, plan::Graph, weights::Stack};

/// Kernels address bytes with 32 bits.
pub(in crate::backend) const MAX_BINDING: u64 = 1 << 31;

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
}

/// With room for a last vector or unit that is read whole.
pub(in crate::backend) fn padded(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(128)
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
            let (start, end) = (shard.start.max(first_band), shard.end.min(first_band + bands.len() / band_bytes));
            let share = || &bands[(start - first_band) * band_bytes..(end - first_band) * band_bytes];
            (start < end).then(|| (buffer, (start - shard.start) * band_bytes, share()))
        })
    }
}

/// Splits a stack that is over the binding limit by rows, or by whole experts.
fn shard(stack: &Stack, limit: u64) -> Result<Vec<Range<usize>>> {
    let unit = if stack.experts() > 1 { stack.bands_per_expert() } else { 1 };
    let (units, bytes) = (stack.bands() / unit, (unit * stack.band_bytes()) as u64);
    ensure!(
        bytes <= limit,
        OutOfMemory,
        "{} needs a buffer of {bytes} bytes, and this GPU can bind {limit}",
        stack.names()[0]
    );
    let size = unit * units.div_ceil(units.div_ceil((limit / bytes) as usize));
    Ok((0..stack.bands()).step_by(size).map(|start| start..stack.bands().min(start + size)).collect())
}

/// The buffers that all programs of an executor share.
pub(in crate::backend) struct State<B> {
    pub step: B,
    history: B,
    pages: B,
    pub caches: Vec<B>,
    pub banks: Vec<B>,
    /// The graph's vectors, by address. The entry keeps the vector alive, so the address is never reused.
    pub constants: HashMap<usize, (Memory, B)>,
}

impl<B> State<B> {
    pub fn new(allocator: &impl Allocator<Buffer = B>, graph: &Graph, slots: usize, banks: usize) -> Result<Self> {
        let cache_total: u64 = graph.caches.iter().map(|cache| cache_bytes(cache, graph.context)).sum();
        let bank_total: u64 = graph.states.iter().map(|&elements| 4 * elements as u64).sum();
        allocator.afford(cache_total * slots as u64 + bank_total * banks as u64)?;
        let cache = |cache| allocator.storage("the KV cache", cache_bytes(cache, graph.context) * slots as u64);
        let bank = |&elements| allocator.storage("recurrent state", 4 * elements as u64 * banks as u64);
        let caches = graph.caches.iter().map(cache).collect::<Result<_>>()?;
        Ok(Self {
            step: allocator.constant(&[0; super::transfer::STEP_BYTES])?,
            history: allocator.storage("the history", 4 * (graph.context as u64 + 1) * slots as u64)?,
            pages: allocator.constant(cast_slice(&page_table(graph.context, slots)))?,
            caches,
            banks: graph.states.iter().map(bank).collect::<Result<_>>()?,
            constants: HashMap::new(),
        })
    }
}

/// Finds or makes the buffers that one program's launches bind.
pub(in crate::backend) struct Binder<'a, A: Allocator> {
    allocator: &'a A,
    weights: &'a Weights<A::Buffer>,
    state: &'a mut State<A::Buffer>,
    arena: &'a A::Buffer,
    scratch: HashMap<(&'static str, usize), A::Buffer>,
}

impl<'a, A: Allocator> Binder<'a, A> {
    pub fn new(
        allocator: &'a A,
        weights: &'a Weights<A::Buffer>,
        state: &'a mut State<A::Buffer>,
        arena: &'a A::Buffer,
    ) -> Self {
        Self { allocator, weights, state, arena, scratch: HashMap::new() }
    }

    /// A buffer, and the part of it that is meant if not all is.
    pub fn bind(&mut self, memory: &Memory) -> Result<(A::Buffer, Option<Range<usize>>)> {
        let buffer = match memory {
            Memory::Arena(range) => {
                let bytes = range.len();
                ensure!(
                    bytes as u64 <= self.allocator.max_binding(),
                    OutOfMemory,
                    "a step needs {bytes} bytes in one binding, more than this GPU allows"
                );
                return Ok((self.arena.clone(), Some(range.clone())));
            }
            Memory::Step => &self.state.step,
            Memory::Weights { stack, shard } => &self.weights.buffers[*stack][*shard],
            Memory::Floats(values) => self.constant(memory, cast_slice(values))?,
            Memory::Words(values) => self.constant(memory, cast_slice(values))?,
            Memory::Cache(id) => &self.state.caches[id.0],
            Memory::Pages => &self.state.pages,
            Memory::State(id) => &self.state.banks[id.0],
            Memory::History => &self.state.history,
            &Memory::Scratch { name, bytes } => {
                if !self.scratch.contains_key(&(name, bytes)) {
                    self.scratch.insert((name, bytes), self.allocator.storage(name, bytes as u64)?);
                }
                &self.scratch[&(name, bytes)]
            }
        };
        Ok((buffer.clone(), None))
    }

    fn constant(&mut self, memory: &Memory, bytes: &[u8]) -> Result<&A::Buffer> {
        let (_, buffer) = match self.state.constants.entry(bytes.as_ptr().addr()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert((memory.clone(), self.allocator.constant(bytes)?)),
        };
        Ok(buffer)
    }
}
