//! The memory that a model will take, from its graphs alone.

use crate::{
    KvCache, Result,
    plan::{Graph, Network, Plan, Preferences, Shape, TOKENS},
    scheduler::MOST_BANKS,
    weights::{Format, FormatSet, Stack},
};

/// The memory that a model takes on its device, in bytes. A tokenizer and a driver take some more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryEstimate {
    /// The weights, which all sessions share.
    pub weights: u64,
    /// Each session or chat, with its context full: the KV cache, recurrent state and activations.
    pub session: u64,
    /// The tokens that a session has room for.
    pub context: usize,
}

impl MemoryEstimate {
    /// The weights and one session.
    pub fn total(&self) -> u64 {
        self.weights.saturating_add(self.session)
    }

    /// `network` has been optimised, which gave `stacks`.
    pub(crate) fn of(network: &Network, stacks: &[Stack]) -> Result<Self> {
        // A GPU's steps are the widest.
        let activations = (WIDE_PLANS * widest_arena(network, 256)?) as u64;
        let weights = stacks.iter().map(Stack::bytes).sum();
        Ok(Self { weights, session: state_bytes(network) + activations, context: network.trunk.context })
    }
}

/// One for the last piece of a prompt, and one for the others.
pub(super) const WIDE_PLANS: usize = 2;

/// The bytes of activations in a step of a prompt.
pub(super) fn widest_arena(network: &Network, columns: usize) -> Result<usize> {
    // Int8 copies of the inputs take the most room.
    let preferences = Preferences { prompt_int8: FormatSet::of(|format| !format.is_float()), ..Preferences::default() };
    let wanted = network.trunk.wanted(&[TOKENS]);
    let shape = Shape { columns, outputs: 1, wanted, batched: false, preferences };
    Ok(Plan::new(&network.trunk, shape)?.arena_bytes)
}

/// A session's KV cache and recurrent state, without the padding that each back end adds.
pub(crate) fn state_bytes(network: &Network) -> u64 {
    let of_graph = |graph: &Graph| {
        let caches = graph.caches.iter().map(|cache| {
            let format = match cache.kind {
                KvCache::F16 => Format::F16,
                KvCache::Q8_0 => Format::Q8_0,
                KvCache::Q4_0 => Format::Q4_0,
            };
            format.bytes(cache.heads * cache.padded_width()) as u64 * (graph.context / cache.block) as u64
        });
        caches.chain(graph.states.iter().map(|&elements| 4 * elements as u64 * MOST_BANKS as u64)).sum::<u64>()
    };
    network.graphs().map(of_graph).sum()
}
