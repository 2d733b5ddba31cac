//! A softmax that meets its scores a span at a time.

use super::{
    cache::SPAN,
    math, pack,
    simd::{LANES, Simd},
};

/// What a softmax knows of the scores so far. A score's weight is `exp(score − peak)`.
#[derive(Clone, Copy)]
pub(super) struct OnlineSoftmax {
    /// The highest score.
    peak: f32,
    /// The sum of the weights in each lane. Summing across lanes is slow, so it is left to the end.
    totals: [f32; LANES],
}

/// A softmax over the scores of several, which gives each its share.
#[derive(Clone, Copy)]
pub(super) struct MergedSoftmax {
    peak: f32,
    total: f32,
}

impl OnlineSoftmax {
    /// The peak is finite, so that subtracting it from a masked score gives no NaN.
    pub const EMPTY: Self = Self { peak: f32::MIN, totals: [0.0; LANES] };

    /// Turns scores into weights. If one is a new peak, it first rescales the totals and the `sums` so far.
    #[inline(always)]
    pub fn weigh<S: Simd>(&mut self, simd: S, scores: &mut [f32; SPAN], sums: &mut [f32]) {
        // A new peak is rare, and a loop that could stop early would not be vectorised.
        if scores.iter().fold(false, |any, &score| any | (score > self.peak)) {
            let highest = math::max(scores);
            let rescale = math::exp(self.peak - highest);
            self.peak = highest;
            pack::update(&mut self.totals, |total| total * rescale);
            pack::update(sums, |sum| sum * rescale);
        }
        let peak = self.peak;
        pack::update(
            scores,
            #[inline(always)]
            |score| math::exp_of(score - peak),
        );
        let mut totals = simd.load(&self.totals);
        for weights in scores.as_chunks().0 {
            totals = simd.add(totals, simd.load(weights));
        }
        self.totals = simd.store(totals);
    }
}

impl MergedSoftmax {
    /// `sink` is the score of an attention sink, if there is one.
    pub fn of<'a>(parts: impl Iterator<Item = &'a OnlineSoftmax> + Clone, sink: Option<f32>) -> Self {
        let peak = parts.clone().map(|part| part.peak).fold(sink.unwrap_or(f32::MIN), f32::max);
        let total: f32 = parts.map(|part| math::exp(part.peak - peak) * math::sum(&part.totals)).sum();
        let sink_weight = sink.map_or(0.0, |sink| math::exp(sink - peak));
        Self { peak, total: total + sink_weight }
    }

    /// What turns the weights of one of its parts into probabilities.
    pub fn factor_for(self, part: &OnlineSoftmax) -> f32 {
        math::exp(part.peak - self.peak) / self.total
    }
}
