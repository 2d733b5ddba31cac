//! Draws a token from a row of logits, as [`Sampler`] describes.
//!
//! Every filter becomes a limit on a token's distance below the best logit, so tokens that tie are kept or dropped
//! together, and the vocabulary is never sorted.

use std::{cmp::Ordering, mem};

use super::{
    math,
    simd::{LANES, Simd},
};
use crate::backend::{Bias, NO_TOKEN, Sampler, step::mix};

#[derive(Clone, Copy)]
struct Candidate {
    /// How far its logit is below the best, after the temperature. Its probability is proportional to `exp(−distance)`.
    distance: f32,
    token: u32,
}

impl Candidate {
    fn by_distance(&self, other: &Self) -> Ordering {
        self.distance.total_cmp(&other.distance)
    }
}

/// Samples from logits that have come back from any device.
#[inline(never)] // Keeps it fast in the npm package: see the profile `web`.
pub(crate) fn sample_on_host(logits: Vec<f32>, sampler: &Sampler, biases: &[Bias], history: &[u32]) -> u32 {
    sample_with(&max_if_all_finite, logits, sampler, biases, history)
}

/// `history` is the sequence up to the token that gave the logits.
pub(super) fn sample<S: Simd>(simd: S, logits: Vec<f32>, sampler: &Sampler, biases: &[Bias], history: &[u32]) -> u32 {
    let find_best = |logits: &[f32]| {
        simd.vectorized(
            #[inline(always)]
            || max_if_all_finite(logits),
        )
    };
    sample_with(&find_best, logits, sampler, biases, history)
}

/// Only `find_best` gains by an instruction set, so all of them share the rest.
fn sample_with(
    find_best: &dyn Fn(&[f32]) -> Option<f32>,
    mut logits: Vec<f32>,
    sampler: &Sampler,
    biases: &[Bias],
    history: &[u32],
) -> u32 {
    for bias in biases {
        if let Some(logit) = logits.get_mut(bias.token as usize) {
            *logit += bias.amount;
        }
    }
    if sampler.repetition_penalty != 1.0 {
        penalize_history(&mut logits, &history[sampler.repetition_start(history.len())..], sampler.repetition_penalty);
    }
    if sampler.presence_penalty != 0.0 || sampler.frequency_penalty != 0.0 {
        penalize_reply(&mut logits, history.get(sampler.reply_start..).unwrap_or_default(), sampler);
    }
    let Some(best) = find_best(&logits) else { return NO_TOKEN };
    if sampler.temperature == 0.0 {
        return logits.iter().position(|&logit| logit == best).map_or(NO_TOKEN, |token| token as u32);
    }

    let mut candidates = Vec::new();
    for (token, logit) in (0..).zip(&logits) {
        let distance = (best - logit) / sampler.temperature;
        if distance <= Sampler::HORIZON {
            candidates.push(Candidate { distance, token });
        }
    }
    keep_top_k(&mut candidates, sampler.top_k as usize);
    let mut limit = sampler.reach();
    if sampler.top_p < 1.0 {
        limit = limit.min(top_p_limit(&mut candidates, sampler.top_p));
    }
    draw(&candidates, limit, sampler.stream(history.len() - 1))
}

fn penalize_history(logits: &mut [f32], history: &[u32], penalty: f32) {
    // All the logits are read before any is written, so that a token that came twice is penalised once.
    let mut seen = Vec::new();
    for &token in history {
        if let Some(&logit) = logits.get(token as usize) {
            seen.push((token as usize, logit));
        }
    }
    for (token, logit) in seen {
        logits[token] = if logit > 0.0 { logit / penalty } else { logit * penalty };
    }
}

fn penalize_reply(logits: &mut [f32], reply: &[u32], sampler: &Sampler) {
    let mut counts = vec![0_u32; logits.len()];
    for &token in reply {
        if let Some(count) = counts.get_mut(token as usize) {
            *count += 1;
        }
    }
    for &token in reply {
        // A token's first occurrence takes its whole count.
        if let Some(count @ 1..) = counts.get_mut(token as usize).map(mem::take) {
            logits[token as usize] -= count as f32 * sampler.frequency_penalty + sampler.presence_penalty;
        }
    }
}

#[inline(always)]
fn max_if_all_finite(logits: &[f32]) -> Option<f32> {
    let (vectors, rest) = logits.as_chunks::<LANES>();
    let mut best = math::max(vectors.as_flattened());
    for &logit in rest {
        best = best.max(logit);
    }
    // A loop that could stop early would not be vectorised.
    let all_finite = logits.iter().fold(true, |all, logit| all & logit.is_finite());
    all_finite.then_some(best)
}

/// Keeps the closest `count`, and those that tie with the last of them. A count of zero keeps all.
fn keep_top_k(candidates: &mut Vec<Candidate>, count: usize) {
    if count == 0 || count >= candidates.len() {
        return;
    }
    let (_, last_kept, _) = candidates.select_nth_unstable_by(count - 1, Candidate::by_distance);
    let limit = last_kept.distance;
    candidates.retain(|candidate| candidate.distance <= limit);
}

/// The distance of the candidate at which the closest ones reach `share` of the probability.
fn top_p_limit(mut candidates: &mut [Candidate], share: f32) -> f32 {
    let mut missing = f64::from(share) * mass(candidates);
    // Halving takes linear time, where a sort of the whole vocabulary would cost as much as a small model's step.
    while candidates.len() > 1 {
        let middle = candidates.len() / 2;
        candidates.select_nth_unstable_by(middle, Candidate::by_distance);
        let (near, far) = candidates.split_at_mut(middle);
        let near_mass = mass(near);
        if near_mass >= missing {
            candidates = near;
        } else {
            candidates = far;
            missing -= near_mass;
        }
    }
    candidates[0].distance
}

/// Their probability, relative to that of the best token.
fn mass(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|candidate| f64::from(math::exp(-candidate.distance))).sum()
}

/// Of the candidates within `limit`, the token that is closest once each has its noise. Ties go to the lower token.
fn draw(candidates: &[Candidate], limit: f32, stream: u32) -> u32 {
    let allowed = candidates.iter().filter(|candidate| candidate.distance <= limit);
    let noisy =
        allowed.map(|&Candidate { distance, token }| Candidate { distance: distance - gumbel(stream, token), token });
    let winner = noisy.min_by(|a, b| a.by_distance(b).then(a.token.cmp(&b.token)));
    winner.map_or(NO_TOKEN, |winner| winner.token)
}

/// A token's Gumbel noise.
fn gumbel(stream: u32, token: u32) -> f32 {
    // An f32 holds this many bits and a half exactly, so the uniform draw is never 0 or 1.
    const UNIFORM_BITS: u32 = 23;
    let bits = mix(stream ^ mix(token)) >> (u32::BITS - UNIFORM_BITS);
    let uniform = (bits as f32 + 0.5) / (1 << UNIFORM_BITS) as f32;
    -(-uniform.ln()).ln()
}
