//! Rotary position embedding: its settings, and the frequencies that they give.

use std::{f64::consts::TAU, sync::Arc};

use super::Builder;
use crate::{
    Result,
    error::ensure,
    plan::{Angles, Axis, Pairing, QueryGrowth},
};

/// [`Angles`] counts in these fractions of a turn.
const STEPS_IN_A_TURN: f64 = (1u64 << 32) as f64;
/// Keeps YaRN's ramp from dividing by zero where it starts and ends at the same pair.
const SHORTEST_RAMP: f64 = 1e-3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rope {
    pub theta: f64,
    /// How many of a head's dimensions are rotated.
    pub width: usize,
    pub pairing: Pairing,
    pub scaling: Scaling,
    /// Multiplies cos and sin.
    pub gain: f64,
    /// The whole name of a tensor that divides each pair's frequency.
    pub divisors: Option<&'static str>,
    /// The tensor that takes its place in a long sequence.
    pub long_divisors: Option<&'static str>,
    /// How many pairs turn, from the first. The others stand still.
    pub turning_pairs: usize,
    pub query_growth: Option<QueryGrowth>,
    pub axes: Axes,
}

/// Which part of a token's position turns each pair.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Axes {
    /// A position is one number.
    Line,
    /// Pairs take time, row and column in turn, until an axis has had its section.
    Interleaved(Sections),
    /// The first half of the pairs turn by a patch's row and the rest by its column, each half as a RoPE of its own.
    #[cfg(feature = "encoders")]
    Grid,
}

/// M-RoPE: how many pairs turn by a token's row in an image, and how many by its column. The others turn by its time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sections {
    pub row: usize,
    pub column: usize,
}

impl Sections {
    fn axis(self, pair: usize) -> Axis {
        let round = pair / 3;
        match pair % 3 {
            1 if round < self.row => Axis::Row,
            2 if round < self.column => Axis::Column,
            _ => Axis::Time,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Scaling {
    None,
    /// Slows every pair alike.
    Linear {
        factor: f64,
    },
    /// A ramp that is linear in a pair's number of turns.
    Llama3(Ramp),
    /// A ramp that is linear in a pair's index. With `truncate`, it starts and ends at whole pairs.
    Yarn {
        ramp: Ramp,
        truncate: bool,
    },
}

/// Slows the pairs that turn fewer than `low` times in the original context by `factor`, spares those that turn more
/// than `high` times, and blends in between.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ramp {
    pub factor: f64,
    pub original_context: f64,
    pub low: f64,
    pub high: f64,
}

impl Ramp {
    /// The paper's `beta_slow`.
    pub const YARN_LOW: f64 = 1.0;
    /// The paper's `beta_fast`.
    pub const YARN_HIGH: f64 = 32.0;
}

impl Rope {
    pub const DEFAULT_THETA: f64 = 1e4;

    pub fn plain(theta: f64, width: usize, pairing: Pairing) -> Self {
        let turning_pairs = width / 2;
        Self {
            theta,
            width,
            pairing,
            scaling: Scaling::None,
            gain: 1.0,
            divisors: None,
            long_divisors: None,
            turning_pairs,
            query_growth: None,
            axes: Axes::Line,
        }
    }

    /// The RoPE of a vision tower. `width` is a multiple of 4.
    #[cfg(feature = "encoders")]
    pub fn grid(theta: f64, width: usize) -> Self {
        Self { axes: Axes::Grid, ..Self::plain(theta, width, Pairing::Halves) }
    }

    /// YaRN's formula for [`Self::gain`], whose `strength` is 1 by default.
    pub fn yarn_gain(factor: f64, strength: f64) -> f64 {
        1.0 + 0.1 * strength * factor.max(1.0).ln()
    }

    pub(super) fn check(&self, head_width: usize) -> Result<()> {
        let fits = (2..=head_width).contains(&self.width) && self.width == 2 * self.frequencies().len();
        ensure!(fits, InvalidModel, "RoPE cannot rotate {} dimensions of a head of {head_width}", self.width);
        let is_growth_sound = self.query_growth.is_none_or(|growth| growth.strength.is_finite());
        let sound = is_growth_sound
            && self.gain.is_finite()
            && self.frequencies().iter().all(|rate| rate.is_finite() && *rate > 0.0);
        ensure!(sound, InvalidModel, "the RoPE base or scaling is out of range: {self:?}");
        Ok(())
    }

    pub(super) fn angles(&self, model: &mut Builder) -> Result<Angles> {
        Ok(Angles {
            frequencies: self.steps(model, self.divisors)?,
            long_frequencies: self.long_divisors.map(|name| self.steps(model, Some(name))).transpose()?,
            axes: self.axis_of_each_pair(),
            gain: self.gain as f32,
            pairing: self.pairing,
            query_growth: self.query_growth,
        })
    }

    fn axis_of_each_pair(&self) -> Option<Arc<[Axis]>> {
        let pairs = 0..self.width / 2;
        match self.axes {
            Axes::Line => None,
            Axes::Interleaved(sections) => Some(pairs.map(|pair| sections.axis(pair)).collect()),
            #[cfg(feature = "encoders")]
            Axes::Grid => {
                Some(pairs.map(|pair| if pair < self.width / 4 { Axis::Row } else { Axis::Column }).collect())
            }
        }
    }

    /// Steps a position, for each pair, after division by the tensor `divisors`.
    fn steps(&self, model: &mut Builder, divisors: Option<&str>) -> Result<Arc<[u32]>> {
        let mut frequencies = self.frequencies();
        if let Some(name) = divisors {
            let divisors = model.tensors.vector(name, &[frequencies.len()])?;
            for (frequency, divisor) in frequencies.iter_mut().zip(divisors) {
                *frequency /= f64::from(divisor);
            }
        }
        for frequency in frequencies.iter_mut().skip(self.turning_pairs) {
            *frequency = 0.0;
        }
        // The second cast drops whole turns.
        let in_steps = |radians: f64| (radians / TAU * STEPS_IN_A_TURN).round() as u64 as u32;
        Ok(frequencies.into_iter().map(in_steps).collect())
    }

    /// Radians a position, for each pair.
    fn frequencies(&self) -> Vec<f64> {
        #[cfg(feature = "encoders")]
        if let Axes::Grid = self.axes {
            return Self::plain(self.theta, self.width / 2, self.pairing).frequencies().repeat(2);
        }
        (0..self.width / 2).map(|pair| self.frequency(pair as f64)).collect()
    }

    fn frequency(&self, pair: f64) -> f64 {
        let plain = self.theta.powf(-2.0 * pair / self.width as f64);
        let slowed = |factor: f64, share: f64| {
            let share = share.clamp(0.0, 1.0);
            plain * (1.0 - share + share / factor)
        };
        match self.scaling {
            Scaling::None => plain,
            Scaling::Linear { factor } => slowed(factor, 1.0),
            Scaling::Llama3(ramp) => {
                let turns = ramp.original_context * plain / TAU;
                slowed(ramp.factor, (ramp.high - turns) / (ramp.high - ramp.low))
            }
            Scaling::Yarn { ramp, truncate } => slowed(ramp.factor, self.yarn_share(ramp, truncate, pair)),
        }
    }

    /// How far along YaRN's ramp `pair` lies: 0 at its start, and 1 at its end.
    fn yarn_share(&self, ramp: Ramp, truncate: bool, pair: f64) -> f64 {
        let width = self.width as f64;
        let pair_that_turns =
            |turns: f64| width * (ramp.original_context / (turns * TAU)).ln() / (2.0 * self.theta.ln());
        let mut first = pair_that_turns(ramp.high);
        let mut last = pair_that_turns(ramp.low);
        if truncate {
            first = first.floor();
            last = last.ceil();
        }
        first = first.max(0.0);
        last = last.min(width - 1.0);
        (pair - first) / (last - first).max(SHORTEST_RAMP)
    }
}
