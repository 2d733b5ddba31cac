//! The ops whose state lives in banks: the causal convolution and the GatedDeltaNet recurrence.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::{
    frame::Frame,
    math,
    memory::{Memory, Shared},
    pool::Pool,
    rows,
    simd::{LANES, Simd},
};
use crate::{
    plan::{Conv, Delta, DeltaShape, Graph, StateId},
    weights::UNIT,
};

/// The copies of one recurrent state.
#[derive(Clone, Copy)]
pub(super) struct BankMemory<'a> {
    memory: Shared<'a>,
    /// Elements in a bank.
    size: usize,
}

impl<'a> BankMemory<'a> {
    pub fn new(states: &'a mut [Memory], graph: &Graph, id: StateId) -> Self {
        Self { memory: Shared::new(&mut states[id.0]), size: graph.recurrent[id.0].padded_elements() }
    }

    /// Part of a bank from which the step loads.
    fn loaded(self, bank: usize, start: usize, count: usize) -> &'a [f32] {
        // SAFETY: a valid step never saves to a bank that it loads.
        cast_slice(unsafe { self.memory.read(4 * (bank * self.size + start), 4 * count) })
    }

    /// # Safety
    /// The step saves to `bank`, and no other task has this part of it.
    unsafe fn saved(self, bank: usize, start: usize, count: usize) -> &'a mut [f32] {
        // SAFETY: the caller's promise.
        cast_slice_mut(unsafe { self.memory.write(4 * (bank * self.size + start), 4 * count) })
    }
}

pub(super) fn conv<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Conv, banks: BankMemory) {
    let (width, columns) = (op.input.width, &frame.step.columns);
    rows::fill(frame, pool, op.output, |index| {
        let column = columns[index];
        let earlier = columns[..index].iter().rev().take_while(|other| other.slot == column.slot).count();
        let input = |back: usize, into: &mut [f32]| match column.load {
            _ if back <= earlier => frame.read(op.input, index - back, 0, into),
            Some(bank) => into.copy_from_slice(banks.loaded(bank, (back - earlier - 1) * width, width)),
            None => into.fill(0.0),
        };
        for (bank, back) in column.save.into_iter().flat_map(|bank| (0..op.reach()).map(move |back| (bank, back))) {
            // SAFETY: one column saves to each bank, and one task has each column.
            input(back, unsafe { banks.saved(bank, back * width, width) });
        }
        let (mut sums, mut values) = (vec![0.0; width], vec![0.0; width]);
        frame.simd.vectorized(
            #[inline(always)]
            || {
                for (tap, weights) in op.weights.chunks_exact(width).enumerate() {
                    input(op.reach() - tap * op.dilation, &mut values);
                    for ((sum, value), weight) in sums.iter_mut().zip(&values).zip(weights) {
                        *sum += value * weight;
                    }
                }
                if let Some(activation) = op.activation {
                    math::apply(activation, &mut sums);
                }
            },
        );
        sums
    });
}

pub(super) fn delta<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Delta, banks: BankMemory) {
    let (runs, heads) = (frame.step.runs(), op.shape.value_heads);
    pool.run(runs.len() * heads, &|task| {
        frame.simd.vectorized(
            #[inline(always)]
            || recur(frame, op, banks, runs[task / heads].clone(), task % heads),
        );
    });
}

/// What one token does to one head.
struct Token {
    query: Vec<f32>,
    key: Vec<f32>,
    /// The value, and then the output.
    value: Vec<f32>,
    decay: f32,
    strength: f32,
    /// `query · key`
    overlap: f32,
}

#[inline(always)]
fn token<S: Simd>(frame: Frame<S>, op: &Delta, column: usize, head: usize) -> Token {
    let DeltaShape { key_heads, key_width, value_width, .. } = op.shape;
    let key_head = op.shape.key_head_of(head);
    let [mut query, mut key] = [vec![0.0; key_width], vec![0.0; key_width]];
    for (vector, head, gain) in [(&mut query, key_head, key_width as f32), (&mut key, key_heads + key_head, 1.0)] {
        frame.read(op.input, column, head * key_width, vector);
        let scale = ((math::dot(vector, vector) + 1e-6) * gain).sqrt().recip();
        for element in vector {
            *element *= scale;
        }
    }
    let (mut value, mut alpha, mut beta) = (vec![0.0; value_width.next_multiple_of(UNIT)], [0.0], [0.0]);
    frame.read(op.input, column, 2 * key_heads * key_width + head * value_width, &mut value[..value_width]);
    frame.read(op.alpha, column, head, &mut alpha);
    frame.read(op.beta, column, head, &mut beta);
    let time = alpha[0] + op.constants[2 * head + 1];
    let softplus = time.max(0.0) + math::exp(-time.abs()).ln_1p();
    let (decay, overlap) = (math::exp(op.constants[2 * head] * softplus), math::dot(&query, &key));
    Token { query, key, value, decay, strength: math::sigmoid(beta[0]), overlap }
}

/// The state is kept by unit of values, then by key dimension. A unit takes the whole run while it is in L1.
#[inline(always)]
fn recur<S: Simd>(frame: Frame<S>, op: &Delta, banks: BankMemory, run: Range<usize>, head: usize) {
    let (columns, value_width) = (&frame.step.columns[run.clone()], op.shape.value_width);
    let (size, units) = (op.shape.key_width * UNIT, value_width.div_ceil(UNIT));
    let mut tokens = Vec::with_capacity(run.len());
    for column in run.clone() {
        tokens.push(token(frame, op, column, head));
    }
    let mut scratch = vec![0.0; size];
    for unit in 0..units {
        let start = (head * units + unit) * size;
        match columns[0].load {
            Some(bank) => scratch.copy_from_slice(banks.loaded(bank, start, size)),
            None => scratch.fill(0.0),
        }
        for (token, column) in tokens.iter_mut().zip(columns) {
            update(frame.simd, scratch.as_chunks_mut().0.as_chunks_mut().0, token, unit);
            if let Some(bank) = column.save {
                // SAFETY: one column saves to each bank, and one task has each head of a run.
                unsafe { banks.saved(bank, start, size) }.copy_from_slice(&scratch);
            }
        }
    }
    for (token, column) in tokens.iter().zip(run) {
        // SAFETY: one task has each head of a run.
        unsafe { frame.write(frame.plan.place(op.output), column, head * value_width, &token.value[..value_width]) };
    }
}

/// With `δ = β (v − γ M k)`, the new state is `γ M + δ kᵀ` and the output is `γ M q + δ (k · q)`.
#[inline(always)]
fn update<S: Simd>(simd: S, state: &mut [[[f32; LANES]; 2]], token: &mut Token, unit: usize) {
    let (mut recalled, mut answered) = ([simd.splat(0.0); 2], [simd.splat(0.0); 2]);
    for ((row, &key), &query) in state.iter().zip(&token.key).zip(&token.query) {
        for half in 0..2 {
            recalled[half] = simd.fma(simd.load(&row[half]), simd.splat(key), recalled[half]);
            answered[half] = simd.fma(simd.load(&row[half]), simd.splat(query), answered[half]);
        }
    }
    let (values, decay) = (&mut token.value.as_chunks_mut::<LANES>().0[2 * unit..][..2], simd.splat(token.decay));
    let mut changes = recalled;
    for half in 0..2 {
        let surprise = simd.fma(recalled[half], simd.splat(-token.decay), simd.load(&values[half]));
        changes[half] = simd.mul(surprise, simd.splat(token.strength));
        values[half] = simd.store(simd.fma(changes[half], simd.splat(token.overlap), simd.mul(answered[half], decay)));
    }
    for (row, &key) in state.iter_mut().zip(&token.key) {
        for half in 0..2 {
            row[half] = simd.store(simd.fma(changes[half], simd.splat(key), simd.mul(simd.load(&row[half]), decay)));
        }
    }
}
