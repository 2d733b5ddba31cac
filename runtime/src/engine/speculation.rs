//! The settings of speculative decoding, and how far they let steps run ahead of the host.

use crate::{
    backend::Capabilities,
    plan::{Graph, MAX_DECODE_RUN},
    state::Banks,
};

/// The most drafts that a step verifies, beside the token that they follow.
pub(crate) const MAX_DRAFTS: usize = MAX_DECODE_RUN - 1;
/// The most copies of recurrent state that a sequence keeps. A verify step saves one after each of its columns.
pub(super) const MAX_BANKS: usize = Banks::KEPT + 1 + MAX_DRAFTS;
/// Each step in flight costs every slot a copy of its recurrent state, and two already hide the wait for a token.
const RECURRENT_SERVER_STEPS: usize = 2;

/// Where speculative decoding gets its drafts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Draft {
    /// No speculation.
    #[default]
    None,
    /// The model's multi-token prediction head, in the Qwen3.5 family.
    Mtp,
    /// What followed the latest tokens the last time that they occurred. It works with any model.
    Ngram,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Speculation {
    pub source: Draft,
    /// The drafts in a step. With [`Draft::None`] they are arbitrary, which serves to time such a step.
    pub tokens: usize,
}

impl Speculation {
    pub fn new(source: Draft, tokens: usize) -> Self {
        Self { source, tokens: if source == Draft::None { 0 } else { tokens } }
    }
}

/// How much work a sequence may do that it may have to take back, and the checkpoints that it needs for that.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lookahead {
    pub steps_in_flight: usize,
    pub banks_per_slot: usize,
}

impl Lookahead {
    pub fn new(device: &Capabilities, trunk: &Graph, speculation: Speculation, slots: usize) -> Self {
        let host_needs_each_token = speculation.tokens > 0 || trunk.looks_up_tokens();
        let mut steps_in_flight = if host_needs_each_token { 1 } else { device.steps_in_flight };
        if trunk.recurrent.is_empty() {
            return Self { steps_in_flight, banks_per_slot: 0 };
        }
        if slots > 1 {
            steps_in_flight = steps_in_flight.min(RECURRENT_SERVER_STEPS);
        }
        let unconfirmed_tokens = steps_in_flight.max(1 + speculation.tokens);
        Self { steps_in_flight, banks_per_slot: Banks::KEPT + unconfirmed_tokens }
    }
}
