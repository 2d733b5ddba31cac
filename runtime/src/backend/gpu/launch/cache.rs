//! The layout of the KV cache, and the launch that writes it.

use std::sync::Arc;

use serde::Serialize;

use super::{
    Launch, Lowering, Memory,
    formula::Inputs,
    parameters::{Literal, ValueLayout},
};
use crate::{
    plan::{Cache, CacheId, Heads, KvCache, Pairing, Rope, Target},
    weights::UNIT,
};

/// The entries in a page of a cache.
pub(super) const PAGE: usize = 64;
const ROPE_THREADS: usize = 32;

/// As `parts/cache.wgsl` reads it.
#[derive(Clone, Copy, Serialize)]
pub(super) struct CacheLayout {
    pub bits: usize,
    pub heads: usize,
    pub width: usize,
    pub block: usize,
    cells: usize,
    is_keys: bool,
}

/// As `parts/heads.wgsl` reads it.
#[derive(Serialize)]
pub(super) struct HeadParameters {
    inputs: Vec<ValueLayout>,
    /// For each set, an expression for its element `i`.
    elements: Vec<String>,
    width: usize,
    pairs: usize,
    adjacent: bool,
    gain: Literal,
    epsilon: Literal,
    /// A bit for each set.
    normed: u32,
    rotated: u32,
    team: usize,
}

#[derive(Serialize)]
struct RopeParameters {
    rope: HeadParameters,
    sets: Vec<SetParameters>,
    heads: usize,
    pages: usize,
    output: Option<ValueLayout>,
}

#[derive(Serialize)]
struct SetParameters {
    index: usize,
    first_head: usize,
    cache: Option<CacheLayout>,
}

impl CacheLayout {
    pub fn of(cache: &Cache) -> Self {
        let width = cache.padded_width();
        let bits = match cache.kind {
            KvCache::F16 => 16,
            KvCache::Q8_0 => 8,
            KvCache::Q4_0 => 4,
        };
        let cells = if bits == 16 { width / 8 } else { width * bits / 32 + (width / UNIT).div_ceil(2) };
        Self { bits, heads: cache.heads, width, block: cache.block, cells, is_keys: cache.is_keys }
    }

    fn page_bytes(self) -> usize {
        let cell_bytes = if self.bits == 16 { 16 } else { 4 };
        self.heads * PAGE * self.cells * cell_bytes
    }
}

/// The pages that a slot has of a cache.
pub(super) fn pages_of(cache: &Cache, context: usize) -> usize {
    context.div_ceil(cache.block).div_ceil(PAGE)
}

/// For one slot.
pub(in crate::backend::gpu) fn cache_bytes(cache: &Cache, context: usize) -> u64 {
    CacheLayout::of(cache).page_bytes() as u64 * pages_of(cache, context) as u64
}

/// For each slot, the page that holds each [`PAGE`] of its entries. Slots take turns, so that one table also serves the
/// caches that have an entry only for each block of tokens.
pub(in crate::backend::gpu) fn page_table(context: usize, slots: usize) -> Vec<u32> {
    let of_slot = |slot| (0..context.div_ceil(PAGE)).map(move |page| (page * slots + slot) as u32);
    (0..slots).flat_map(of_slot).collect()
}

impl Lowering<'_> {
    pub(super) fn cache(&self, id: CacheId) -> CacheLayout {
        CacheLayout::of(&self.plan.graph.caches[id.0])
    }

    /// The length of a slot's part of the page table.
    pub(super) fn pages(&self) -> usize {
        self.plan.graph.context.div_ceil(PAGE)
    }

    pub(super) fn rope(&self, op: &Rope) -> Launch {
        let mut sets = Vec::new();
        let mut targets = Vec::new();
        let mut output = None;
        let mut heads = 0;
        for (index, set) in op.sets.iter().enumerate() {
            let cache = match set.target {
                Target::Cache(id) => {
                    targets.push((format!("cache{index}"), Memory::Cache(id)));
                    Some(self.cache(id))
                }
                Target::Value(value) => {
                    targets.push(("output".into(), self.memory(value)));
                    output = Some(self.layout(value));
                    None
                }
            };
            sets.push(SetParameters { index, first_head: heads, cache });
            heads += set.input.width() / op.head_width;
        }
        let (rope, inputs) = self.heads(op, ROPE_THREADS);
        let code = self.wgsl("rope", &RopeParameters { rope, sets, heads, pages: self.pages(), output });
        let mut launch = Launch::new(code, move |step| step.columns.len() * heads).bind("pages", Memory::Pages);
        launch.bindings.extend(targets);
        self.bind_heads(launch, op, &inputs)
    }

    /// `team` is the number of threads that have one head.
    pub(super) fn heads(&self, op: &Rope, team: usize) -> (HeadParameters, Inputs) {
        let mut inputs = Inputs::default();
        let elements = op.sets.iter().map(|set| inputs.read(&set.input, 1, "i")).collect();
        let bits = |has: fn(&Heads) -> bool| op.sets.iter().rev().fold(0, |bits, set| 2 * bits + u32::from(has(set)));
        let parameters = HeadParameters {
            inputs: self.layouts(&inputs),
            elements,
            width: op.head_width,
            pairs: op.angles.frequencies.len(),
            adjacent: op.angles.pairing == Pairing::Adjacent,
            gain: Literal(op.angles.gain),
            epsilon: Literal(op.epsilon),
            normed: bits(|set| set.norm.is_some()),
            rotated: bits(|set| set.rotate),
            team,
        };
        (parameters, inputs)
    }

    pub(super) fn bind_heads(&self, launch: Launch, op: &Rope, inputs: &Inputs) -> Launch {
        let gain = |set: &Heads, index: usize| set.norm.as_ref().map_or(1.0, |norm| norm[index]).to_bits();
        let gains = op.sets.iter().flat_map(|set| (0..op.head_width).map(move |index| gain(set, index)));
        let constants: Arc<[u32]> = op.angles.frequencies.iter().copied().chain(gains).collect();
        self.bind_inputs(launch, inputs).bind("rope_constants", Memory::Words(constants))
    }
}
