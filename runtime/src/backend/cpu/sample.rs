//! Draws a token from a row of logits, as [`Sampler`] describes.

use super::{
    math,
    simd::{BASELINE, Simd},
};
use crate::backend::{NO_TOKEN, Sampler, step::mix};

/// For logits that have come back from any device.
pub(crate) fn sample_on_host(logits: Vec<f32>, sampler: &Sampler, history: &[u32]) -> u32 {
    sample(BASELINE, logits, sampler, history)
}

/// `history` is the sequence up to the token that gave the logits.
pub(super) fn sample<S: Simd>(simd: S, mut logits: Vec<f32>, sampler: &Sampler, history: &[u32]) -> u32 {
    let (mut seen, penalty) = (Vec::new(), sampler.repetition_penalty);
    if penalty != 1.0 {
        seen.extend(history.iter().filter_map(|&token| Some((token as usize, *logits.get(token as usize)?))));
    }
    for (token, logit) in seen {
        logits[token] = if logit > 0.0 { logit / penalty } else { logit * penalty };
    }
    let (best, finite) = simd.vectorized(
        #[inline(always)]
        || {
            let (vectors, rest) = logits.as_chunks::<16>();
            let best = rest.iter().fold(math::max(vectors.as_flattened()), |best, &logit| best.max(logit));
            (best, logits.iter().fold(true, |finite, logit| finite & logit.is_finite()))
        },
    );
    if !finite {
        return NO_TOKEN;
    }
    if sampler.temperature == 0.0 {
        return logits.iter().position(|&logit| logit == best).map_or(NO_TOKEN, |token| token as u32);
    }

    // Each candidate is its distance below the best, and its token. Those that tie with the last one kept stay.
    let distances = logits.iter().zip(0..).map(|(logit, token)| ((best - logit) / sampler.temperature, token));
    let mut candidates: Vec<(f32, u32)> = distances.filter(|&(distance, _)| distance <= Sampler::HORIZON).collect();
    let closer = |a: &(f32, u32), b: &(f32, u32)| a.0.total_cmp(&b.0);
    if (1..candidates.len()).contains(&(sampler.top_k as usize)) {
        let limit = candidates.select_nth_unstable_by(sampler.top_k as usize - 1, closer).1.0;
        candidates.retain(|&(distance, _)| distance <= limit);
    }
    let mut limit = sampler.reach();
    if sampler.top_p < 1.0 {
        limit = limit.min(nucleus_edge(&mut candidates, sampler.top_p));
    }
    let stream = sampler.stream(history.len() - 1);
    let noisy = candidates.into_iter().filter(|&(distance, _)| distance <= limit).map(|(distance, token)| {
        let uniform = ((mix(stream ^ mix(token)) >> 9) as f32 + 0.5) / (1 << 23) as f32;
        (distance + (-uniform.ln()).ln(), token)
    });
    noisy.min_by(|a, b| closer(a, b).then(a.1.cmp(&b.1))).map_or(NO_TOKEN, |(_, token)| token)
}

/// The distance of the candidate at which the closest ones reach `share` of the probability.
fn nucleus_edge(mut candidates: &mut [(f32, u32)], share: f32) -> f32 {
    let mass = |candidates: &[(f32, u32)]| {
        candidates.iter().map(|&(distance, _)| f64::from(math::exp(-distance))).sum::<f64>()
    };
    let mut missing = f64::from(share) * mass(candidates);
    // Halving takes linear time, where a sort of the whole vocabulary would cost as much as a small model's step.
    while candidates.len() > 1 {
        let middle = candidates.len() / 2;
        candidates.select_nth_unstable_by(middle, |a, b| a.0.total_cmp(&b.0));
        let (near, far) = candidates.split_at_mut(middle);
        let near_mass = mass(near);
        (candidates, missing) = if near_mass >= missing { (near, missing) } else { (far, missing - near_mass) };
    }
    candidates[0].0
}
