//! The settings of speculative decoding, and how far they let steps run ahead of the host.

use crate::{
    backend::Capabilities,
    plan::{Graph, MAX_DECODE_RUN},
};

/// The most drafts that a step verifies, beside the token that they follow.
pub(crate) const MAX_DRAFTS: usize = MAX_DECODE_RUN - 1;
/// Each of a head's drafts takes a step of the head, and is less likely to be right than the one before.
const DEFAULT_HEAD_DRAFTS: usize = 2;
/// The copies of recurrent state that no step may overwrite: that of the last sure token, and a checkpoint.
const SETTLED_BANKS: usize = 2;
/// The most copies that a sequence needs. A verify step saves one after each of its columns.
pub(super) const MAX_BANKS: usize = SETTLED_BANKS + 1 + MAX_DRAFTS;

/// Where speculative decoding gets its drafts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Draft {
    /// No speculation.
    #[default]
    None,
    /// The model's multi-token prediction head, in the Qwen3.5 family.
    Mtp,
    /// What followed the latest tokens the last time that they occurred. It works with any model, and drafts only as
    /// many tokens as have lately been worth it.
    Ngram,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Speculation {
    pub source: Draft,
    /// The most drafts in a step. With [`Draft::None`] they are arbitrary, which serves to time such a step.
    pub tokens: usize,
}

impl Speculation {
    pub fn new(source: Draft, tokens: Option<usize>) -> Self {
        let tokens = match source {
            Draft::None => 0,
            Draft::Mtp => tokens.unwrap_or(DEFAULT_HEAD_DRAFTS),
            Draft::Ngram => tokens.unwrap_or(MAX_DRAFTS),
        };
        Self { source, tokens }
    }
}

/// How much work a sequence may do that it may have to take back, and the copies of recurrent state that it needs for that.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lookahead {
    pub steps_in_flight: usize,
    pub banks: usize,
}

impl Lookahead {
    pub fn new(device: &Capabilities, trunk: &Graph, speculation: Speculation) -> Self {
        let host_needs_each_token = speculation.tokens > 0 || trunk.looks_up_tokens();
        let steps_in_flight = if host_needs_each_token { 1 } else { device.steps_in_flight };
        let unconfirmed_tokens = steps_in_flight.max(1 + speculation.tokens);
        let banks = if trunk.recurrent.is_empty() { 0 } else { SETTLED_BANKS + unconfirmed_tokens };
        Self { steps_in_flight, banks }
    }
}
