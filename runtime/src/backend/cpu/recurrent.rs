//! The ops whose state lives in banks: the causal convolution and the recurrences of GatedDeltaNet and Mamba-2.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::{
    frame::Frame,
    math, pack,
    pieces::PartMemory,
    pool::Pool,
    rows,
    simd::{LANES, Simd},
};
use crate::{
    plan::{Conv, Delta, DeltaShape, Update},
    weights::UNIT,
};

/// The copies of one recurrent state.
#[derive(Clone, Copy)]
pub(super) struct BankMemory<'a>(pub PartMemory<'a>);

/// The bytes of some elements of a bank.
fn bytes_of(start: usize, count: usize) -> Range<usize> {
    size_of::<f32>() * start..size_of::<f32>() * (start + count)
}

impl<'a> BankMemory<'a> {
    /// Some elements of a bank from which the step loads.
    fn loaded(self, bank: usize, start: usize, count: usize) -> &'a [f32] {
        // SAFETY: a valid step never saves to a bank that it loads.
        cast_slice(unsafe { self.0.read(bank, bytes_of(start, count)) })
    }

    /// Some elements of a bank to which the step saves.
    ///
    /// # Safety
    /// The step saves to `bank`, and no other task has these elements.
    unsafe fn saved(self, bank: usize, start: usize, count: usize) -> &'a mut [f32] {
        // SAFETY: the caller's promise.
        cast_slice_mut(unsafe { self.0.write(bank, bytes_of(start, count)) })
    }
}

pub(super) fn conv<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Conv, banks: BankMemory) {
    let width = op.input.width;
    let columns = &frame.step.columns;
    rows::fill(frame, pool, op.output, |index| {
        let column = columns[index];
        let earlier_in_run = columns[..index].iter().rev().take_while(|other| other.slot == column.slot).count();
        // The input of the token that is `back` before this one is in this step, or in a bank, or before the sequence.
        let read_input = |back: usize, into: &mut [f32]| {
            if back <= earlier_in_run {
                frame.read(op.input, index - back, 0, into);
            } else if let Some(bank) = column.load {
                let age = back - earlier_in_run - 1;
                into.copy_from_slice(banks.loaded(bank, age * width, width));
            } else {
                into.fill(0.0);
            }
        };
        if let Some(bank) = column.save {
            for back in 0..op.reach() {
                // SAFETY: one column saves to each bank, and one task has each column.
                read_input(back, unsafe { banks.saved(bank, back * width, width) });
            }
        }
        let mut sums = op.bias.as_deref().map_or_else(|| vec![0.0; width], <[f32]>::to_vec);
        let mut input = vec![0.0; width];
        frame.simd.vectorized(
            #[inline(always)]
            || {
                for (tap, weights) in op.weights.chunks_exact(width).enumerate() {
                    read_input(op.reach() - tap * op.dilation, &mut input);
                    pack::add_products(&mut sums, &input, weights);
                }
                if let Some(activation) = op.activation {
                    math::apply(activation, &mut sums);
                }
            },
        );
        sums
    });
}

/// A task takes one value head through one run of columns.
pub(super) fn delta<S: Simd>(frame: Frame<S>, pool: &mut Pool, op: &Delta, banks: BankMemory) {
    let runs = frame.step.runs();
    let heads = op.shape.value_heads;
    pool.run(runs.len() * heads, &|task| {
        frame.simd.vectorized(
            #[inline(always)]
            || recur(frame, op, banks, runs[task / heads].clone(), task % heads),
        );
    });
}

const VECTORS_PER_UNIT: usize = UNIT / LANES;

/// What a head's state `M` holds for one dimension of the keys and one unit of the values.
type StateRow = [[f32; LANES]; VECTORS_PER_UNIT];

/// What one token does to one head.
struct Token {
    query: Vec<f32>,
    key: Vec<f32>,
    /// The value, padded to whole units. The update replaces it with the output.
    value: Vec<f32>,
    /// `γ`, the share of the state that is kept.
    decay: f32,
    /// `β`, how far the state moves towards the value.
    strength: f32,
    /// The share of `M k` that is taken off the value: `γ` for the delta rule, and otherwise none.
    correction: f32,
    /// `query · key`
    overlap: f32,
}

impl Token {
    #[inline(always)]
    fn read<S: Simd>(frame: Frame<S>, op: &Delta, column: usize, head: usize) -> Self {
        let DeltaShape { key_width, value_width, .. } = op.shape;
        let offsets = op.offsets();
        let key_start = op.shape.key_head_of(head) * key_width;
        let mut query = vec![0.0; key_width];
        let mut key = vec![0.0; key_width];
        let mut value = vec![0.0; value_width.next_multiple_of(UNIT)];
        frame.read(op.input, column, offsets.queries + key_start, &mut query);
        frame.read(op.input, column, offsets.keys + key_start, &mut key);
        frame.read(op.input, column, offsets.values + head * value_width, &mut value[..value_width]);

        let decay_rate = op.constants[2 * head];
        let alpha_bias = op.constants[2 * head + 1];
        let time = softplus(frame.element(op.alpha, column, head) + alpha_bias);
        let decay = math::exp(decay_rate * time);
        let mut strength = time;
        let mut correction = 0.0;
        if let Update::Corrective { beta } = op.update {
            // The query also takes attention's factor of `1 / √width`.
            normalize(&mut query, key_width as f32);
            normalize(&mut key, 1.0);
            strength = math::sigmoid(frame.element(beta, column, head));
            correction = decay;
        }
        let overlap = math::dot(&query, &key);
        Self { query, key, value, decay, strength, correction, overlap }
    }
}

/// Scales a query or a key to a length of `1 / √divisor`.
#[inline(always)]
fn normalize(vector: &mut [f32], divisor: f32) {
    const EPSILON: f32 = 1e-6;
    let scale = ((math::dot(vector, vector) + EPSILON) * divisor).sqrt().recip();
    pack::update(vector, |element| element * scale);
}

/// `ln(1 + eˣ)`, in a form that cannot overflow.
#[inline(always)]
fn softplus(x: f32) -> f32 {
    x.max(0.0) + math::exp(-x.abs()).ln_1p()
}

/// Takes one head through a run of columns.
///
/// A bank holds a head's state by unit of values, and then by dimension of the keys. The units are independent, so each
/// goes through the whole run while it is in the L1 cache.
#[inline(always)]
fn recur<S: Simd>(frame: Frame<S>, op: &Delta, banks: BankMemory, run: Range<usize>, head: usize) {
    let columns = &frame.step.columns[run.clone()];
    let value_width = op.shape.value_width;
    let units = value_width.div_ceil(UNIT);
    let unit_elements = op.shape.key_width * UNIT;

    let mut tokens = Vec::with_capacity(run.len());
    for column in run.clone() {
        tokens.push(Token::read(frame, op, column, head));
    }
    let mut state = vec![0.0; unit_elements];
    for unit in 0..units {
        let start = (head * units + unit) * unit_elements;
        match columns[0].load {
            Some(bank) => state.copy_from_slice(banks.loaded(bank, start, unit_elements)),
            None => state.fill(0.0),
        }
        for (token, column) in tokens.iter_mut().zip(columns) {
            let vectors = state.as_chunks_mut::<LANES>().0;
            update(frame.simd, vectors.as_chunks_mut().0, token, unit);
            if let Some(bank) = column.save {
                // SAFETY: one column saves to each bank, and one task has each head of a run.
                unsafe { banks.saved(bank, start, unit_elements) }.copy_from_slice(&state);
            }
        }
    }
    for (token, column) in tokens.iter().zip(run) {
        // SAFETY: one task has each head of a run.
        unsafe { frame.write(frame.plan.place(op.output), column, head * value_width, &token.value[..value_width]) };
    }
}

/// Applies one token to one unit of the state.
///
/// With `δ = β (v − correction × M k)`, the new state is `γ M + δ kᵀ` and the output is `γ M q + δ (k · q)`. So the
/// state is read twice, and the output needs no third pass.
#[inline(always)]
fn update<S: Simd>(simd: S, state: &mut [StateRow], token: &mut Token, unit: usize) {
    let mut times_key = [simd.splat(0.0); VECTORS_PER_UNIT];
    let mut times_query = [simd.splat(0.0); VECTORS_PER_UNIT];
    for ((row, &key), &query) in state.iter().zip(&token.key).zip(&token.query) {
        for half in 0..VECTORS_PER_UNIT {
            times_key[half] = simd.fma(simd.load(&row[half]), simd.splat(key), times_key[half]);
            times_query[half] = simd.fma(simd.load(&row[half]), simd.splat(query), times_query[half]);
        }
    }

    let decay = simd.splat(token.decay);
    let values = &mut token.value.as_chunks_mut::<LANES>().0[VECTORS_PER_UNIT * unit..][..VECTORS_PER_UNIT];
    let mut deltas = [simd.splat(0.0); VECTORS_PER_UNIT];
    for half in 0..VECTORS_PER_UNIT {
        let error = simd.fma(times_key[half], simd.splat(-token.correction), simd.load(&values[half]));
        deltas[half] = simd.mul(error, simd.splat(token.strength));
        let output = simd.fma(deltas[half], simd.splat(token.overlap), simd.mul(times_query[half], decay));
        values[half] = simd.store(output);
    }

    for (row, &key) in state.iter_mut().zip(&token.key) {
        for half in 0..VECTORS_PER_UNIT {
            let decayed = simd.mul(simd.load(&row[half]), decay);
            row[half] = simd.store(simd.fma(deltas[half], simd.splat(key), decayed));
        }
    }
}
