//! The settings of one reply.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{Result, backend::Sampler, error::ensure};

/// How a reply is generated. What is not set takes the model's own default.
///
/// A model with no defaults is greedy. For a greedy model, top-k, top-p or min-p implies a temperature of 1.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GenerateOptions {
    sampling: Sampling,
    seed: Option<u64>,
    pub(super) max_tokens: Option<usize>,
    pub(super) stops: Vec<String>,
    pub(super) cancel: Cancel,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sampling {
    pub temperature: Option<f32>,
    pub top_k: Option<u32>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
}

/// Stops replies from another thread, within one step, in their prompts too. Clones share the signal.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// A signal that has not been given.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the signal. It cannot be taken back.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl GenerateOptions {
    /// The model's own defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Divides the logits. Zero always takes the most likely token.
    pub fn temperature(mut self, temperature: f32) -> Self {
        self.sampling.temperature = Some(temperature);
        self
    }

    /// Keeps this many of the most likely tokens. Zero keeps all.
    pub fn top_k(mut self, count: u32) -> Self {
        self.sampling.top_k = Some(count);
        self
    }

    /// Keeps the most likely tokens that together have this probability, from 0 to 1.
    pub fn top_p(mut self, probability: f32) -> Self {
        self.sampling.top_p = Some(probability);
        self
    }

    /// Keeps the tokens that have at least this share of the top probability, from 0 to 1.
    pub fn min_p(mut self, share: f32) -> Self {
        self.sampling.min_p = Some(share);
        self
    }

    /// Above 1, makes each token of the prompt and the reply so far less likely.
    pub fn repetition_penalty(mut self, penalty: f32) -> Self {
        self.sampling.repetition_penalty = Some(penalty);
        self
    }

    /// Makes sampling repeatable, for one release on one device.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// The most tokens in the reply. The default is what the context has room for.
    pub fn max_tokens(mut self, tokens: usize) -> Self {
        self.max_tokens = Some(tokens);
        self
    }

    /// Adds a text before which the reply ends.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stops.push(text.into());
        self
    }

    /// Ends the reply when `cancel` is signalled.
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.cancel = cancel.clone();
        self
    }

    pub(super) fn sampler(&self, defaults: Sampling) -> Result<Sampler> {
        let own = self.sampling;
        let (top_k, top_p, min_p) =
            (own.top_k.or(defaults.top_k), own.top_p.or(defaults.top_p), own.min_p.or(defaults.min_p));
        let filters =
            |sampling: Sampling| sampling.top_k.is_some() || sampling.top_p.is_some() || sampling.min_p.is_some();
        let default = defaults.temperature.unwrap_or(if filters(defaults) { 1.0 } else { 0.0 });
        let temperature = own.temperature.unwrap_or(if default == 0.0 && filters(own) { 1.0 } else { default });
        let (top_p, min_p) = (top_p.unwrap_or(1.0), min_p.unwrap_or(0.0));
        let penalty = own.repetition_penalty.or(defaults.repetition_penalty).unwrap_or(1.0);
        let ranges = [
            ("temperature", temperature, 0.0..=1e6),
            ("top-p", top_p, 0.0..=1.0),
            ("min-p", min_p, 0.0..=1.0),
            ("repetition penalty", penalty, 1e-6..=1e6),
        ];
        for (name, value, range) in ranges {
            ensure!(
                range.contains(&value),
                InvalidInput,
                "{name} must be from {} to {}, not {value}",
                range.start(),
                range.end()
            );
        }
        Ok(Sampler {
            // Dividing by less could overflow, and would choose the best token anyway.
            temperature: if temperature < 1e-6 { 0.0 } else { temperature },
            top_k: top_k.unwrap_or(0),
            top_p,
            min_p,
            repetition_penalty: penalty,
            seed: self.seed.unwrap_or_else(|| RandomState::new().hash_one(())),
        })
    }
}
