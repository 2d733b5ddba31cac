//! The oracle's formulas that need only a row of numbers.

use std::f64::consts::PI;

use super::{
    approx::{Approx, EPSILON, exact, inner, sum},
    oracle::Row,
};
use crate::plan::{Angles, Axis, Function, Pairing, Position, Rotation, Route, Scoring};

pub(super) fn apply(function: Function, x: Approx) -> Approx {
    // A device may go by way of `1 + tanh` or `2 sigmoid − 1`, whose error is absolute.
    let saturating = |function: fn(f64) -> f64| x.through(function).blurred(2.0 * EPSILON);
    match function {
        Function::Silu => saturating(|x| x / (1.0 + (-x).exp())),
        Function::GeluTanh => saturating(|x| x / 2.0 * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())),
        Function::GeluErf => saturating(|x| x * normal_distribution(x)),
        Function::Sigmoid => saturating(|x| 1.0 / (1.0 + (-x).exp())),
        Function::Tanh => saturating(f64::tanh),
        Function::SignedRoot => x.through(|x| if x == 0.0 { 0.0 } else { x.signum() * x.abs().max(1e-6).sqrt() }),
    }
}

/// `Φ(x) = 1/2 + φ(x) (x + x³/3 + x⁵/15 + …)`. No device uses this series, so it is an independent reference.
fn normal_distribution(x: f64) -> f64 {
    if x.abs() > 8.0 {
        return if x > 0.0 { 1.0 } else { 0.0 };
    }
    let mut term = x;
    let mut series = 0.0;
    for odd in (3..400).step_by(2) {
        series += term;
        term *= x * x / f64::from(odd);
    }
    0.5 + series * (-x * x / 2.0).exp() / (2.0 * PI).sqrt()
}

pub(super) fn center(group: &[Approx]) -> Row {
    let negated_mean = sum(group) * exact(-1.0 / group.len() as f64);
    group.iter().map(|&x| x + negated_mean).collect()
}

pub(super) fn normalize(values: &[Approx], gains: &[f32], group: usize, epsilon: f32) -> Row {
    let scale = |run| inner(run, run).through(|squares| (squares / group as f64 + f64::from(epsilon)).powf(-0.5));
    let scales: Row = values.chunks(group).map(scale).collect();
    (0..values.len()).map(|at| values[at] * scales[at / group] * exact(gains[at % gains.len()])).collect()
}

pub(super) fn rotate(values: Row, rotation: &Rotation) -> Row {
    let signed =
        |row: Row| -> Row { row.into_iter().zip(&*rotation.signs).map(|(x, &sign)| x * exact(sign)).collect() };
    let transformed = |row: Row| -> Row { row.chunks(rotation.block).flat_map(transform_block).collect() };
    if rotation.inverse { signed(transformed(values)) } else { transformed(signed(values)) }
}

/// The normalised Walsh-Hadamard transform.
fn transform_block(block: &[Approx]) -> Row {
    // A device adds in a tree, so each of its few levels rounds once.
    let levels = f64::from(block.len().ilog2());
    let variance = |x: &Approx| x.sigma.powi(2) + levels * (EPSILON * x.value).powi(2);
    let sigma = block.iter().map(variance).sum::<f64>().sqrt();
    let scale = exact((block.len() as f64).powf(-0.5));
    let values = hadamard(block.iter().map(|x| x.value).collect());
    values.into_iter().map(|value| Approx { value, sigma } * scale).collect()
}

/// Sylvester's construction: `H₂ₙ = [[Hₙ, Hₙ], [Hₙ, −Hₙ]]`.
fn hadamard(values: Vec<f64>) -> Vec<f64> {
    if values.len() == 1 {
        return values;
    }
    let (top, bottom) = values.split_at(values.len() / 2);
    let sums = top.iter().zip(bottom).map(|(a, b)| a + b).collect();
    let differences = top.iter().zip(bottom).map(|(a, b)| a - b).collect();
    [hadamard(sums), hadamard(differences)].concat()
}

/// RoPE of one head.
pub(super) fn turn(head: &[Approx], angles: &Angles, position: Position, is_long: bool) -> Row {
    let frequencies = match &angles.long_frequencies {
        Some(long) if is_long => long,
        _ => &angles.frequencies,
    };
    let mut turned = head.to_vec();
    for (pair, &frequency) in frequencies.iter().enumerate() {
        let (first, second) = match angles.pairing {
            Pairing::Adjacent => (2 * pair, 2 * pair + 1),
            Pairing::Halves => (pair, pair + angles.frequencies.len()),
        };
        let position = match angles.axes.as_ref().map(|axes| axes[pair]) {
            None | Some(Axis::Time) => position.time,
            Some(Axis::Row) => position.row,
            Some(Axis::Column) => position.column,
        };
        let turns = f64::from(frequency) * position as f64 / 2f64.powi(32);
        let angle = 2.0 * PI * turns.fract();
        // A device holds the angle, of up to π, in f32.
        let as_on_device = |x: f64| exact(x).blurred(PI * EPSILON) * exact(angles.gain);
        let sin = as_on_device(angle.sin());
        let cos = as_on_device(angle.cos());
        turned[first] = head[first] * cos + head[second] * sin * exact(-1);
        turned[second] = head[first] * sin + head[second] * cos;
    }
    turned
}

/// The softmax, before it is divided by its sum.
pub(super) fn odds(scores: &[Approx]) -> Row {
    let peak = scores.iter().map(|score| score.value).fold(f64::MIN, f64::max);
    scores.iter().map(|&score| (score + exact(-peak)).exp()).collect()
}

/// The indices of the best `count` scores, in order. The sort is stable, so ties go to the lower one.
pub(super) fn best(scores: &[Approx], count: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].value.partial_cmp(&scores[a].value).unwrap());
    order.truncate(count);
    order
}

/// The chosen experts, and their weights.
pub(super) fn route(op: &Route, logits: &[Approx]) -> (Row, Row) {
    let (all, ranked, floor) = match &op.scoring {
        Scoring::Softmax => (odds(logits), logits.to_vec(), 0.0),
        Scoring::Sigmoid { bias } => {
            let all: Row = logits.iter().map(|&logit| apply(Function::Sigmoid, logit)).collect();
            let ranked = all.iter().zip(&**bias).map(|(&weight, &bias)| weight + exact(bias)).collect();
            (all, ranked, 1e-6)
        }
    };
    let experts = best(&ranked, op.experts.width);
    let chosen: Row = experts.iter().map(|&expert| all[expert]).collect();
    let total = match op.scoring {
        _ if op.normalized => sum(&chosen) + exact(floor),
        Scoring::Softmax => sum(&all),
        Scoring::Sigmoid { .. } => exact(1),
    };
    let indices = experts.iter().map(|&expert| exact(expert as f64)).collect();
    let weights = chosen.iter().map(|&odds| odds * total.through(f64::recip)).collect();
    (indices, weights)
}
