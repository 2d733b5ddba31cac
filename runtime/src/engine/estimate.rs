//! The memory that a model will take, from its graphs alone.

use super::speculation::MAX_BANKS;
use crate::{
    Backend, Result,
    backend::{GPU_PREFILL_COLUMNS, Piece, bytes_on_cpu},
    plan::{Network, PAGE, Plan, Preferences, Shape, TOKENS},
    state::Needs,
    weights::{FormatSet, Stack},
};

/// A session has two plans for prompts: one for the last chunk, which has an output, and one for the others.
const PROMPT_PLANS: u64 = 2;

/// The memory that a model takes on its device, in bytes. A tokenizer and a driver take some more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryEstimate {
    /// The weights, which all sessions share. Ternary ones take more on the CPU, which counts unless a GPU is asked for.
    pub weights: u64,
    /// Each session or chat, with its context full: the KV cache, recurrent state and activations. The cache starts
    /// empty, and grows with the tokens.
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
    pub(crate) fn of(network: &Network, stacks: &[Stack], context: usize, backend: Backend) -> Result<Self> {
        // A GPU's steps are the widest.
        let activations = activation_bytes(network, GPU_PREFILL_COLUMNS)?;
        Ok(Self {
            weights: weight_bytes(stacks, backend),
            session: state_bytes(network, context) + activations,
            context,
        })
    }
}

/// The most that the weights take on `backend`, which may be left to choose.
pub(super) fn weight_bytes(stacks: &[Stack], backend: Backend) -> u64 {
    match backend {
        Backend::Auto | Backend::Cpu => bytes_on_cpu(stacks),
        _ => stacks.iter().map(Stack::bytes).sum(),
    }
}

/// The bytes of a session's activations, if a step takes so many columns of a prompt. Decoding adds little.
pub(super) fn activation_bytes(network: &Network, columns: usize) -> Result<u64> {
    let wanted = network.trunk.wanted(&[TOKENS]);
    let shape = Shape { columns, outputs: 1, wanted, preferences: roomiest_preferences(), ..Shape::default() };
    Ok(PROMPT_PLANS * Plan::new(&network.trunk, shape)?.arena_bytes as u64)
}

/// Int8 copies of the inputs take the most room.
pub(super) fn roomiest_preferences() -> Preferences {
    Preferences { prompt_int8: FormatSet::of(|format| !format.is_float()), ..Preferences::default() }
}

/// The KV cache and recurrent state of a sequence of so many tokens, without the padding that each back end adds.
pub(crate) fn state_bytes(network: &Network, tokens: usize) -> u64 {
    let window_pages = Needs { window: network.window(), banks: MAX_BANKS }.at(tokens)[Piece::WindowPage];
    let mut bytes = 0;
    for graph in network.graphs() {
        for cache in &graph.caches {
            let kept = if cache.window.is_some() { tokens.min(window_pages * PAGE) } else { tokens };
            bytes += cache.entry_bytes() as u64 * cache.entries(kept) as u64;
        }
        for state in &graph.recurrent {
            bytes += state.padded_bytes() as u64 * MAX_BANKS as u64;
        }
    }
    bytes
}
