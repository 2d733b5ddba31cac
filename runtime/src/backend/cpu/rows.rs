//! Ops that work on each row by itself.

use super::{frame::Frame, hadamard::hadamard, math, pack, pool::Pool, simd::Simd};
use crate::plan::{Dot, Expr, Map, Pick, Rotation, Route, Scoring, Value};

/// Sets each row of `output` to what `row` gives for its index, with one task for each.
pub(super) fn fill<S: Simd>(frame: Frame<S>, pool: &mut Pool, output: Value, row: impl Fn(usize) -> Vec<f32> + Sync) {
    let place = frame.plan.place(output);
    pool.run(frame.step.rows(output), &|index| {
        if !frame.needs_row(output, index) {
            return;
        }
        let values = row(index);
        // SAFETY: one task has each row.
        unsafe { frame.write(place, index, 0, &values[..output.width]) };
    });
}

pub(super) fn pick<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Pick) {
    fill(frame, pool, op.output, |row| frame.row(op.input, frame.step.outputs[row].column));
}

pub(super) fn dot<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Dot) {
    let part_width = op.left.width / op.output.width;
    fill(frame, pool, op.output, |row| {
        let left = frame.row(op.left, row);
        let right = frame.row(op.right, row);
        let parts = left.chunks_exact(part_width).zip(right.chunks_exact(part_width));
        parts.map(|(left, right)| math::dot(left, right)).collect()
    });
}

pub(super) fn map<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Map) {
    fill(frame, pool, op.output, |row| {
        let mut values = evaluate(frame, &op.formula, op.output, row);
        if let Some(rotation) = &op.rotation {
            frame.simd.vectorized(
                #[inline(always)]
                || rotate(&mut values, rotation),
            );
        }
        values
    });
}

/// One row of a formula. Each operation works in place on the row of its first operand.
fn evaluate<S: Simd>(frame: Frame<S>, formula: &Expr, output: Value, row: usize) -> Vec<f32> {
    let view = |view| frame.view(view, row, output.repeat);
    let operand = |operand| evaluate(frame, operand, output, row);
    let mut values = match formula {
        Expr::Read(input) => return view(input),
        Expr::Join(first, second) => return [view(first), view(second)].concat(),
        Expr::Constant(constant) => return vec![*constant; output.width],
        Expr::Vector(vector) => {
            let mut values = vector.repeat(output.width.div_ceil(vector.len()));
            values.truncate(output.width);
            return values;
        }
        Expr::Norm(norm) => view(&norm.input),
        Expr::Apply(_, first) | Expr::Clamp { argument: first, .. } | Expr::Add(first, _) | Expr::Mul(first, _) => {
            operand(first)
        }
    };
    let second = match formula {
        Expr::Add(_, second) | Expr::Mul(_, second) => operand(second),
        _ => Vec::new(),
    };
    frame.simd.vectorized(
        #[inline(always)]
        || operate(formula, &mut values, &second),
    );
    values
}

/// Does the outermost operation of `formula` in place. `values` are its first operand.
#[inline(always)]
fn operate(formula: &Expr, values: &mut [f32], second: &[f32]) {
    match *formula {
        Expr::Norm(ref norm) => {
            if norm.centered {
                math::center(values, norm.group);
            }
            math::normalize(values, &norm.weight, norm.group, norm.epsilon);
        }
        Expr::Apply(function, _) => math::apply(function, values),
        Expr::Clamp { low, high, .. } => {
            // Comparisons leave a NaN as it is, which `min` and `max` would not.
            for value in values {
                *value = if *value < low { low } else { *value };
                *value = if *value > high { high } else { *value };
            }
        }
        Expr::Add(..) => pack::update_with(values, second, |value, term| value + term),
        Expr::Mul(..) => multiply(values, second, 1.0),
        Expr::Read(_) | Expr::Join(..) | Expr::Constant(_) | Expr::Vector(_) => {}
    }
}

#[inline(always)]
fn multiply(values: &mut [f32], factors: &[f32], scale: f32) {
    pack::update_with(values, factors, |value, factor| value * (factor * scale));
}

/// Applies the signs and the Walsh-Hadamard transform, in the order that the rotation's direction says.
#[inline(always)]
fn rotate(values: &mut [f32], rotation: &Rotation) {
    let scale = (rotation.block as f32).sqrt().recip();
    if !rotation.inverse {
        multiply(values, &rotation.signs, scale);
    }
    hadamard(values, rotation.block);
    if rotation.inverse {
        multiply(values, &rotation.signs, scale);
    }
}

pub(super) fn route<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Route) {
    let experts_place = frame.plan.place(op.experts);
    let weights_place = frame.plan.place(op.weights);
    let used = op.experts.width;
    pool.run(frame.step.rows(op.logits), &|row| {
        let logits = frame.row(op.logits, row);
        let logits = &logits[..op.logits.width];
        let (chosen, weights) = match &op.scoring {
            Scoring::Softmax => route_by_softmax(logits, used, op.normalized),
            Scoring::Sigmoid { bias } => route_by_sigmoid(logits, bias, used, op.normalized),
        };
        // SAFETY: one task has each row.
        unsafe {
            frame.write(experts_place, row, 0, bytemuck::cast_slice(&chosen));
            frame.write(weights_place, row, 0, &weights);
        }
    });
}

/// The chosen experts, and their weights.
fn route_by_softmax(logits: &[f32], used: usize, normalized: bool) -> (Vec<u32>, Vec<f32>) {
    let experts = best_first(logits, used);
    let chosen = &experts[..used];
    let best = logits[chosen[0] as usize];
    let odds = |expert: &u32| math::exp(logits[*expert as usize] - best);
    let in_softmax = if normalized { chosen } else { &experts };
    let total: f32 = in_softmax.iter().map(odds).sum();
    (chosen.to_vec(), chosen.iter().map(|expert| odds(expert) / total).collect())
}

/// The chosen experts, and their weights.
fn route_by_sigmoid(logits: &[f32], bias: &[f32], used: usize, normalized: bool) -> (Vec<u32>, Vec<f32>) {
    let scores: Vec<_> = logits.iter().zip(bias).map(|(&logit, bias)| math::sigmoid(logit) + bias).collect();
    let chosen = &best_first(&scores, used)[..used];
    let weight = |expert: &u32| math::sigmoid(logits[*expert as usize]);
    let total = if normalized { chosen.iter().map(weight).sum::<f32>() + Scoring::SIGMOID_EPSILON } else { 1.0 };
    (chosen.to_vec(), chosen.iter().map(|expert| weight(expert) / total).collect())
}

/// All the indices of `logits`. The first `count` are the best, in order, and ties go to the lower index.
fn best_first(logits: &[f32], count: usize) -> Vec<u32> {
    let better = |a: &u32, b: &u32| logits[*b as usize].total_cmp(&logits[*a as usize]).then(a.cmp(b));
    let mut indices: Vec<u32> = (0..logits.len() as u32).collect();
    indices.select_nth_unstable_by(count - 1, better);
    indices[..count].sort_unstable_by(better);
    indices
}
