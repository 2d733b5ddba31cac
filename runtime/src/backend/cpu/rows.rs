//! Ops that work on each row by itself.

use super::{frame::Frame, math, pool::Pool, simd::Simd};
use crate::plan::{Dot, Expr, Map, Pick, Rotation, Route, Value};

/// Fills each row of `output`, a task a row.
pub(super) fn fill<S: Simd>(frame: Frame<S>, pool: &mut Pool, output: Value, row: impl Fn(usize) -> Vec<f32> + Sync) {
    let place = frame.plan.place(output);
    pool.run(frame.step.rows(output), &|index| {
        // SAFETY: one task has each row.
        unsafe { frame.write(place, index, 0, &row(index)[..output.width]) };
    });
}

pub(super) fn pick<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Pick) {
    fill(frame, pool, op.output, |row| frame.row(op.input, frame.step.outputs[row].column));
}

pub(super) fn dot<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Dot) {
    let part = op.left.width / op.output.width;
    fill(frame, pool, op.output, |row| {
        let (left, right) = (frame.row(op.left, row), frame.row(op.right, row));
        left.chunks_exact(part).zip(right.chunks_exact(part)).map(|(left, right)| math::dot(left, right)).collect()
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

fn evaluate<S: Simd>(frame: Frame<S>, formula: &Expr, output: Value, row: usize) -> Vec<f32> {
    let view = |view| frame.view(view, row, output.repeat);
    let operand = |operand| evaluate(frame, operand, output, row);
    let mut values = match formula {
        Expr::Read(input) => return view(input),
        Expr::Join(first, second) => return [view(first), view(second)].concat(),
        Expr::Constant(constant) => return vec![*constant; output.width],
        Expr::Vector(vector) => return vector.iter().copied().cycle().take(output.width).collect(),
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
            for value in values {
                *value = if *value < low { low } else { *value };
                *value = if *value > high { high } else { *value };
            }
        }
        Expr::Add(..) => {
            for (value, term) in values.iter_mut().zip(second) {
                *value += term;
            }
        }
        Expr::Mul(..) => multiply(values, second, 1.0),
        Expr::Read(_) | Expr::Join(..) | Expr::Constant(_) | Expr::Vector(_) => {}
    }
}

#[inline(always)]
fn multiply(values: &mut [f32], factors: &[f32], scale: f32) {
    for (value, factor) in values.iter_mut().zip(factors) {
        *value *= factor * scale;
    }
}

#[inline(always)]
fn rotate(values: &mut [f32], rotation: &Rotation) {
    let scale = (rotation.block as f32).sqrt().recip();
    if !rotation.inverse {
        multiply(values, &rotation.signs, scale);
    }
    // A block is at least a unit. Strides within a vector are constants, so that they become shuffles.
    for vector in values.as_chunks_mut::<16>().0 {
        *vector = butterflies::<8>(butterflies::<4>(butterflies::<2>(butterflies::<1>(*vector))));
    }
    for stride in (4..rotation.block.ilog2()).map(|level| 1 << level) {
        for pair in values.as_chunks_mut::<16>().0.chunks_exact_mut(stride / 8) {
            let (low, high) = pair.split_at_mut(stride / 16);
            for (low, high) in low.iter_mut().zip(high) {
                let (a, b) = (*low, *high);
                for lane in 0..16 {
                    (low[lane], high[lane]) = (a[lane] + b[lane], a[lane] - b[lane]);
                }
            }
        }
    }
    if rotation.inverse {
        multiply(values, &rotation.signs, scale);
    }
}

#[inline(always)]
fn butterflies<const STRIDE: usize>(vector: [f32; 16]) -> [f32; 16] {
    let mut result = [0.0; 16];
    for lane in 0..16 {
        result[lane] = vector[lane ^ STRIDE] + vector[lane] * if lane & STRIDE == 0 { 1.0 } else { -1.0 };
    }
    result
}

pub(super) fn route<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Route) {
    let (experts, weights) = (frame.plan.place(op.experts), frame.plan.place(op.weights));
    pool.run(frame.step.rows(op.logits), &|row| {
        let (logits, used) = (frame.row(op.logits, row), op.experts.width);
        let mut order: Vec<u32> = (0..op.logits.width as u32).collect();
        let better = |a: &u32, b: &u32| logits[*b as usize].total_cmp(&logits[*a as usize]).then(a.cmp(b));
        order.select_nth_unstable_by(used - 1, better);
        order[..used].sort_unstable_by(better);

        let odds = |expert: &u32| math::exp(logits[*expert as usize] - logits[order[0] as usize]);
        let total: f32 = order[..if op.normalized { used } else { order.len() }].iter().map(odds).sum();
        let shares: Vec<_> = order[..used].iter().map(|expert| odds(expert) / total).collect();
        // SAFETY: one task has each row.
        unsafe {
            frame.write(experts, row, 0, bytemuck::cast_slice(&order[..used]));
            frame.write(weights, row, 0, &shares);
        }
    });
}
