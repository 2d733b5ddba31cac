//! The launch that rotates heads, and writes them to the KV cache.

use std::sync::Arc;

use serde::Serialize;

use super::{
    Launch, Lowering, Memory,
    formula::Inputs,
    parameters::{Literal, ValueLayout},
};
use crate::{
    Result,
    backend::{Piece, gpu::cache_layout::CacheLayout},
    error::ensure,
    plan::{CacheId, Heads, PAGE, Pairing, Rope, Target},
};

const ROPE_THREADS: usize = 32;

/// What `parts/heads.wgsl` reads.
#[derive(Serialize)]
pub(super) struct HeadParameters {
    inputs: Vec<ValueLayout>,
    /// For each set, an expression for its element `i`.
    elements: Vec<String>,
    width: usize,
    pairs: usize,
    /// Its index among the constants, if the op has frequencies for long sequences.
    first_long_frequency: Option<usize>,
    /// Likewise, if its pairs have axes.
    first_axis: Option<usize>,
    adjacent: bool,
    gain: Literal,
    epsilon: Literal,
    growth: Option<GrowthParameters>,
    /// A bit for each set.
    normed: u32,
    rotated: u32,
    team: usize,
}

#[derive(Serialize)]
struct GrowthParameters {
    strength: Literal,
    period: usize,
}

#[derive(Serialize)]
struct RopeParameters {
    rope: HeadParameters,
    sets: Vec<SetParameters>,
    heads: usize,
    /// It is absent if no set goes to a cache.
    pages: Option<usize>,
    output: Option<ValueLayout>,
}

#[derive(Serialize)]
struct SetParameters {
    index: usize,
    first_head: usize,
    cache: Option<CacheLayout>,
}

impl Lowering<'_> {
    pub(super) fn cache(&self, id: CacheId) -> CacheLayout {
        CacheLayout::of(&self.plan.graph.caches[id.0])
    }

    /// The length of a slot's part of the page table.
    pub(super) fn pages(&self) -> usize {
        self.plan.graph.context.div_ceil(PAGE)
    }

    /// The kind of page that has a cache.
    pub(super) fn piece(&self, id: CacheId) -> Piece {
        Piece::of(&self.plan.graph.caches[id.0])
    }

    pub(super) fn rope(&self, op: &Rope) -> Result<Launch> {
        let mut piece = None;
        let mut sets = Vec::new();
        let mut targets = Vec::new();
        let mut output = None;
        let mut heads = 0;
        for (index, set) in op.sets.iter().enumerate() {
            let cache = match set.target {
                Target::Cache(id) => {
                    let is_alike = *piece.get_or_insert(self.piece(id)) == self.piece(id);
                    ensure!(is_alike, Unsupported, "one op cannot store in caches with and without a window");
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
        let pages = piece.map(|_| self.pages());
        let code = self.wgsl("rope", &RopeParameters { rope, sets, heads, pages, output });
        let mut launch =
            Launch::new(code, move |step| step.columns.len() * heads).bind("pages", piece.map(Memory::Pages));
        launch.bindings.extend(targets);
        Ok(self.bind_heads(launch, op, &inputs))
    }

    /// `team` is the number of threads that have one head.
    pub(super) fn heads(&self, op: &Rope, team: usize) -> (HeadParameters, Inputs) {
        let mut inputs = Inputs::default();
        let elements = op.sets.iter().map(|set| inputs.read(&set.input, 1, "i")).collect();
        let bits = |has: fn(&Heads) -> bool| (0..).zip(&op.sets).map(|(index, set)| u32::from(has(set)) << index).sum();
        let growth = op.angles.query_growth;
        let end_of_gains = op.angles.frequencies.len() + op.sets.len() * op.head_width;
        let end_of_frequencies = end_of_gains + op.angles.long_frequencies.as_ref().map_or(0, |long| long.len());
        let parameters = HeadParameters {
            inputs: self.layouts(&inputs),
            elements,
            width: op.head_width,
            pairs: op.angles.frequencies.len(),
            first_long_frequency: op.angles.long_frequencies.is_some().then_some(end_of_gains),
            first_axis: op.angles.axes.is_some().then_some(end_of_frequencies),
            adjacent: op.angles.pairing == Pairing::Adjacent,
            gain: Literal(op.angles.gain),
            epsilon: Literal(op.epsilon),
            growth: growth.map(|growth| GrowthParameters { strength: Literal(growth.strength), period: growth.period }),
            normed: bits(|set| set.norm.is_some()),
            rotated: bits(|set| set.rotate),
            team,
        };
        (parameters, inputs)
    }

    pub(super) fn bind_heads(&self, launch: Launch, op: &Rope, inputs: &Inputs) -> Launch {
        let gain = |set: &Heads, index: usize| set.norm.as_ref().map_or(1.0, |norm| norm[index]).to_bits();
        let gains = op.sets.iter().flat_map(|set| (0..op.head_width).map(move |index| gain(set, index)));
        let long_frequencies = op.angles.long_frequencies.as_deref().unwrap_or_default().iter().copied();
        let axes = op.angles.axes.as_deref().unwrap_or_default().iter().map(|&axis| axis as u32);
        let constants: Arc<[u32]> =
            op.angles.frequencies.iter().copied().chain(gains).chain(long_frequencies).chain(axes).collect();
        self.bind_inputs(launch, inputs).bind("rope_constants", Memory::Words(constants))
    }
}
