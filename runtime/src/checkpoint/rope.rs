//! Rotary position embedding: its settings, and the frequencies that they give.

use std::f64::consts::TAU;

use crate::{Result, error::ensure};

#[derive(Clone, Debug)]
pub(crate) struct Rope {
    pub theta: f64,
    /// How many of a head's dimensions are rotated.
    pub width: usize,
    pub scaling: Scaling,
    /// Multiplies cos and sin.
    pub gain: f64,
    /// Whether dimension `2i` pairs with `2i + 1`, as in Llama GGUF files, and not `i` with `i + width / 2`.
    pub adjacent: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Scaling {
    None,
    Linear {
        factor: f64,
    },
    /// Slows waves that turn fewer than `low` times in the original context, and spares those over `high`.
    Llama3 {
        factor: f64,
        original: f64,
        low: f64,
        high: f64,
    },
    /// The same idea, with a ramp that is linear in the dimension's index.
    Yarn {
        factor: f64,
        original: f64,
        low: f64,
        high: f64,
        truncate: bool,
    },
}

/// YaRN's default for [`Rope::gain`].
pub(super) fn yarn_gain(factor: f64, strength: f64) -> f64 {
    1.0 + 0.1 * strength * factor.max(1.0).ln()
}

impl Rope {
    pub(super) fn plain(theta: f64, width: usize) -> Self {
        Self { theta, width, scaling: Scaling::None, gain: 1.0, adjacent: false }
    }

    pub(super) fn check(&self, head_width: usize) -> Result<()> {
        let fits = (2..=head_width).contains(&self.width) && self.width.is_multiple_of(2);
        ensure!(fits, InvalidModel, "RoPE cannot rotate {} dimensions of a head of {head_width}", self.width);
        let sound = self.gain.is_finite() && self.frequencies().iter().all(|rate| rate.is_finite() && *rate > 0.0);
        ensure!(sound, InvalidModel, "the RoPE base or scaling is out of range: {self:?}");
        Ok(())
    }

    /// Radians a position, for each pair.
    pub fn frequencies(&self) -> Vec<f64> {
        let width = self.width as f64;
        let frequency = |pair: usize| {
            let plain = self.theta.powf(-2.0 * pair as f64 / width);
            let (factor, slowed) = match self.scaling {
                Scaling::None => return plain,
                Scaling::Linear { factor } => (factor, 1.0),
                Scaling::Llama3 { factor, original, low, high } => {
                    (factor, (high - original * plain / TAU) / (high - low))
                }
                Scaling::Yarn { factor, original, low, high, truncate } => {
                    let pair_that_turns =
                        |turns: f64| width * (original / (turns * TAU)).ln() / (2.0 * self.theta.ln());
                    let (first, last) = (pair_that_turns(high), pair_that_turns(low));
                    let (first, last) = if truncate { (first.floor(), last.ceil()) } else { (first, last) };
                    let (first, last) = (first.max(0.0), last.min(width - 1.0));
                    (factor, (pair as f64 - first) / (last - first).max(1e-3))
                }
            };
            let slowed = slowed.clamp(0.0, 1.0);
            plain * (1.0 - slowed + slowed / factor)
        };
        (0..self.width / 2).map(frequency).collect()
    }
}
