//! Drawing a token on the host, for a reply that follows a grammar, reports its probabilities or has more biases than a
//! device keeps.

use std::sync::Arc;

use crate::{
    Result,
    backend::{Bias, MAX_BIASES, NO_TOKEN, Sampler, sample_on_host},
};

/// Says which tokens may come next.
pub trait Guide: Send + Sync {
    /// A bit for each token, from the lowest bit of the first word on.
    fn allowed(&mut self) -> Result<Vec<u32>>;
    /// Moves past a token that was allowed. An end token leaves only end tokens.
    fn take(&mut self, token: u32) -> Result<()>;
}

/// Natural logarithms of the model's own probabilities, before any bias, penalty, temperature or guide.
#[derive(Clone, Debug)]
pub(crate) struct Logprobs {
    pub token: u32,
    pub logprob: f32,
    /// The likeliest tokens in its place, from the top.
    pub best: Vec<(u32, f32)>,
}

#[derive(Default)]
pub(crate) struct Steering {
    pub guide: Option<Box<dyn Guide>>,
    /// How many tokens [`Logprobs::best`] lists, if logprobs are wanted.
    pub alternatives: Option<usize>,
    /// Each is for another token.
    pub biases: Arc<[Bias]>,
}

/// A score that is out of reach at any temperature, even from a banned token, and still finite after any penalty.
const FORBIDDEN: f32 = -1e30;

impl Steering {
    pub fn needs_logits(&self) -> bool {
        self.guide.is_some() || self.alternatives.is_some() || self.biases.len() > MAX_BIASES
    }

    /// The token after `history`, or [`NO_TOKEN`] if the logits are not finite.
    pub(super) fn draw(
        &mut self,
        logits: &[f32],
        sampler: &Sampler,
        history: &[u32],
    ) -> Result<(u32, Option<Logprobs>)> {
        let mut scores = logits.to_vec();
        if let Some(guide) = &mut self.guide {
            forbid(&mut scores, &guide.allowed()?);
        }
        let token = sample_on_host(scores, sampler, &self.biases, history);
        if token == NO_TOKEN {
            return Ok((token, None));
        }
        if let Some(guide) = &mut self.guide {
            guide.take(token)?;
        }
        Ok((token, self.alternatives.map(|count| logprobs(logits, token, count))))
    }
}

/// Puts out of reach each token that has no bit in `allowed`. A score that is not finite stays, to be reported.
fn forbid(scores: &mut [f32], allowed: &[u32]) {
    let words = allowed.iter().chain(std::iter::repeat(&0));
    for (scores, word) in scores.chunks_mut(u32::BITS as usize).zip(words) {
        for (bit, score) in scores.iter_mut().enumerate() {
            let is_allowed = (word >> bit) & 1 == 1;
            *score = if is_allowed || !score.is_finite() { *score } else { FORBIDDEN };
        }
    }
}

/// Those of `token`, and of the `count` likeliest.
pub(super) fn logprobs(logits: &[f32], token: u32, count: usize) -> Logprobs {
    let peak = logits.iter().copied().fold(f32::MIN, f32::max);
    let log_total = logits.iter().map(|logit| f64::from((logit - peak).exp())).sum::<f64>().ln() as f32;
    let logprob = |logit: f32| logit - peak - log_total;
    let mut best: Vec<(u32, f32)> = Vec::with_capacity(count + 1);
    for (token, logprob) in (0..).zip(logits.iter().copied().map(logprob)) {
        if best.len() < count || best.last().is_some_and(|&(_, least)| logprob > least) {
            best.insert(best.partition_point(|&(_, other)| other >= logprob), (token, logprob));
            best.truncate(count);
        }
    }
    Logprobs { token, logprob: logprob(logits[token as usize]), best }
}
