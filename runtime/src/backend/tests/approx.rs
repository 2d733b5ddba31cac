//! Numbers that know how far a correct device may be from them, so that no test picks a tolerance.

use std::ops::{Add, Mul};

/// What one f32 operation may lose, relatively: twice a correct rounding, because GPUs are that loose.
pub(super) const EPSILON: f64 = f32::EPSILON as f64;
/// The standard deviations by which a result may be off.
const SIGMAS: f64 = 6.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Approx {
    pub value: f64,
    /// An upper estimate of the standard deviation of a device's error.
    pub sigma: f64,
}

pub(super) fn exact(value: impl Into<f64>) -> Approx {
    Approx { value: value.into(), sigma: 0.0 }
}

impl Approx {
    pub fn tolerance(self) -> f64 {
        SIGMAS * self.sigma
    }

    /// The same value with a further, independent error.
    pub fn blurred(self, sigma: f64) -> Self {
        Self { sigma: (self.sigma * self.sigma + sigma * sigma).sqrt(), ..self }
    }

    /// Applies a function that a device computes to a few units in the last place.
    pub fn through(self, function: impl Fn(f64) -> f64) -> Self {
        let value = function(self.value);
        let moved = |side: f64| (function(self.value + side * self.tolerance()) - value).abs();
        let sigma = moved(-1.0).max(moved(1.0)) / SIGMAS;
        Self { value, sigma }.blurred(2.0 * EPSILON * value)
    }

    /// A device scales the argument to base 2 first, which rounds it.
    pub fn exp(self) -> Self {
        self.blurred(EPSILON * self.value).through(f64::exp)
    }

    /// The nearest multiple of `step`. It is certain, unless a device may be on the other side of a boundary.
    pub fn rounded(self, step: f64) -> Self {
        let round = |value: f64| (value / step).round_ties_even() * step;
        let certain = round(self.value - self.tolerance()) == round(self.value + self.tolerance());
        // Otherwise there are two roundings, the device's and this one, each with a variance of step² / 12.
        let sigma = if certain { 0.0 } else { self.blurred(step / 6f64.sqrt()).sigma };
        Self { value: round(self.value), sigma }
    }
}

/// A sum of products in f32, in any order. The errors of its terms are independent.
pub(super) fn dot(pairs: impl IntoIterator<Item = (Approx, Approx)>) -> Approx {
    let mut value = 0.0;
    let mut variance = 0.0;
    let mut squares = 0.0;
    let mut count = 0f64;
    for (left, right) in pairs {
        let term = left.value * right.value;
        let sigma = product_sigma(left, right);
        value += term;
        variance += sigma * sigma;
        squares += term * term;
        count += 1.0;
    }
    // Each addition rounds a partial sum, which is about as large as the total or as a random walk of the terms.
    let partial = f64::sqrt(squares + value * value);
    Approx { value, sigma: variance.sqrt() }.blurred(EPSILON * (1.0 + count.sqrt() / 3.0) * partial)
}

/// The [`dot`] product of two rows.
pub(super) fn inner(left: &[Approx], right: &[Approx]) -> Approx {
    assert_eq!(left.len(), right.len());
    dot(left.iter().copied().zip(right.iter().copied()))
}

pub(super) fn sum(terms: &[Approx]) -> Approx {
    dot(terms.iter().map(|&term| (term, exact(1))))
}

/// The error that a product inherits from its factors.
fn product_sigma(left: Approx, right: Approx) -> f64 {
    left.sigma * right.value.abs() + right.sigma * left.value.abs() + left.sigma * right.sigma
}

// Two operands may share their errors, as in `x + x`, so these add deviations and not variances.
impl Add for Approx {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let value = self.value + other.value;
        Self { value, sigma: self.sigma + other.sigma }.blurred(EPSILON / 2.0 * value)
    }
}

impl Mul for Approx {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let value = self.value * other.value;
        Self { value, sigma: product_sigma(self, other) }.blurred(EPSILON / 2.0 * value)
    }
}
