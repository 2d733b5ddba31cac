//! The settings of sampling, and how a caller's combine with a model's own.

use std::{
    hash::{BuildHasher, RandomState},
    mem,
    ops::RangeInclusive,
    sync::Arc,
};

use crate::{
    Result,
    backend::{Bias, Sampler},
    error::ensure,
};

const TEMPERATURES: RangeInclusive<f32> = 0.0..=1e6;
const PROBABILITIES: RangeInclusive<f32> = 0.0..=1.0;
const REPETITION_PENALTIES: RangeInclusive<f32> = 1e-6..=1e6;
const REPLY_PENALTIES: RangeInclusive<f32> = -100.0..=100.0;
/// A larger bias, such as a ban, is cut to this, so that scores stay finite. No penalty or temperature makes up for it.
const MAX_BIAS: f32 = 1e15;
/// Dividing by a lower temperature could overflow, and would choose the best token anyway.
const GREEDY_BELOW: f32 = 1e-6;

/// The settings that a caller, or a model's files, have given.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sampling {
    pub temperature: Option<f32>,
    pub top_k: Option<u32>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
    pub repetition_window: Option<usize>,
    pub presence_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
}

impl Sampling {
    /// Fills what the caller has not set from the model's `defaults`, and checks the result.
    pub fn sampler(self, defaults: Self, seed: Option<u64>) -> Result<Sampler> {
        let temperature = self.temperature.unwrap_or_else(|| self.implied_temperature(defaults));
        let top_p = self.top_p.or(defaults.top_p).unwrap_or(1.0);
        let min_p = self.min_p.or(defaults.min_p).unwrap_or(0.0);
        let repetition_penalty = self.repetition_penalty.or(defaults.repetition_penalty).unwrap_or(1.0);
        let presence_penalty = self.presence_penalty.or(defaults.presence_penalty).unwrap_or(0.0);
        let frequency_penalty = self.frequency_penalty.or(defaults.frequency_penalty).unwrap_or(0.0);
        check_range("temperature", temperature, TEMPERATURES)?;
        check_range("top-p", top_p, PROBABILITIES)?;
        check_range("min-p", min_p, PROBABILITIES)?;
        check_range("repetition penalty", repetition_penalty, REPETITION_PENALTIES)?;
        check_range("presence penalty", presence_penalty, REPLY_PENALTIES)?;
        check_range("frequency penalty", frequency_penalty, REPLY_PENALTIES)?;
        Ok(Sampler {
            temperature: if temperature < GREEDY_BELOW { 0.0 } else { temperature },
            top_k: self.top_k.or(defaults.top_k).unwrap_or(0),
            top_p,
            min_p,
            repetition_penalty,
            repetition_window: self.repetition_window.unwrap_or(usize::MAX),
            presence_penalty,
            frequency_penalty,
            seed: seed.unwrap_or_else(|| RandomState::new().hash_one(())),
            ..Sampler::GREEDY
        })
    }

    /// The temperature for a caller that sets none. A filter does nothing to greedy decoding, so it implies sampling.
    fn implied_temperature(self, defaults: Self) -> f32 {
        let models_own = defaults.temperature.unwrap_or(if defaults.has_filter() { 1.0 } else { 0.0 });
        if models_own == 0.0 && self.has_filter() { 1.0 } else { models_own }
    }

    /// Whether these settings decide between greedy decoding and sampling.
    pub fn chooses_how_to_draw(self) -> bool {
        self.temperature.is_some() || self.has_filter()
    }

    fn has_filter(self) -> bool {
        self.top_k.is_some() || self.top_p.is_some() || self.min_p.is_some()
    }
}

/// One bias for each token: the last that the caller has `given`, or else a ban if the model's files suppress it.
pub(super) fn biases(given: &[Bias], suppressed: &[u32], vocabulary: usize) -> Result<Arc<[Bias]>> {
    if given.is_empty() && suppressed.is_empty() {
        return Ok(Arc::default());
    }
    let known = suppressed.iter().filter(|&&token| (token as usize) < vocabulary);
    let bans = known.map(|&token| Bias { token, amount: f32::NEG_INFINITY });
    let mut has_bias = vec![false; vocabulary];
    let mut biases = Vec::new();
    for Bias { token, amount } in given.iter().rev().copied().chain(bans) {
        let is_known = (token as usize) < vocabulary;
        ensure!(
            is_known,
            InvalidInput,
            "token {token} has a logit bias, but is outside the vocabulary of {vocabulary}"
        );
        ensure!(!amount.is_nan(), InvalidInput, "the logit bias of token {token} is not a number");
        if !mem::replace(&mut has_bias[token as usize], true) {
            biases.push(Bias { token, amount: amount.clamp(-MAX_BIAS, MAX_BIAS) });
        }
    }
    Ok(biases.into())
}

fn check_range(name: &str, value: f32, range: RangeInclusive<f32>) -> Result<()> {
    let (lowest, highest) = range.clone().into_inner();
    ensure!(range.contains(&value), InvalidInput, "{name} must be from {lowest} to {highest}, not {value}");
    Ok(())
}
