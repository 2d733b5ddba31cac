//! Runs a graph as a model built it, before any pass, by the plain formula of each op.

use std::{collections::HashMap, f64::consts::PI};

use super::{
    approx::{Approx, EPSILON, dot, exact, inner, sum},
    rounding::Rounding,
};
use crate::{
    backend::{Column, Step},
    plan::*,
    weights::tests::row_of,
};

pub(super) type Row = Vec<Approx>;

/// What outlives a step.
#[derive(Default)]
pub(super) struct Oracle {
    /// Heads by cache, slot and entry.
    caches: HashMap<(usize, usize, usize), Vec<Row>>,
    /// By state and bank.
    banks: HashMap<(usize, usize), Vec<Row>>,
}

struct Pass<'a> {
    oracle: &'a mut Oracle,
    step: &'a Step,
    rounding: &'a Rounding<'a>,
    values: HashMap<usize, Vec<Row>>,
}

impl Oracle {
    /// The rows of each of `wanted`.
    pub fn run(&mut self, rounding: &Rounding, step: &Step, wanted: &[Value]) -> Vec<Vec<Row>> {
        // A step that only fills a cache must not pay for attention.
        let (mut needed, mut ops) = (wanted.to_vec(), Vec::new());
        for Node { op, .. } in rounding.graph.nodes.iter().rev() {
            if op.keeps_state() || op.outputs().iter().any(|output| needed.contains(output)) {
                needed.extend(op.inputs());
                ops.push(op);
            }
        }
        let mut pass = Pass { oracle: self, step, rounding, values: HashMap::new() };
        for input in &rounding.graph.inputs {
            let rows = step.inputs.floats(input.name).chunks(input.value.width);
            pass.values.insert(input.value.id, rows.map(exact_row).collect());
        }
        for op in ops.into_iter().rev() {
            for (value, rows) in op.outputs().into_iter().zip(pass.evaluate(op)) {
                pass.values.insert(value.id, rows.into_iter().map(|row| rounding.store(value, row)).collect());
            }
        }
        wanted.iter().map(|value| pass.values[&value.id].clone()).collect()
    }

    /// Gives the heads that it has copied, entry by entry.
    pub fn copy_cache(&mut self, id: CacheId, from: usize, to: usize, entries: usize) -> Vec<Row> {
        let mut copied = Vec::new();
        for entry in 0..entries {
            let heads = self.caches[&(id.0, from, entry)].clone();
            copied.extend_from_slice(&heads);
            self.caches.insert((id.0, to, entry), heads);
        }
        copied
    }

    /// Gives what a device keeps of the state that it has copied, in the neutral order.
    pub fn copy_bank(&mut self, id: StateId, state: Recurrent, from: usize, to: usize) -> Vec<Row> {
        let rows = self.banks[&(id.0, from)].clone();
        self.banks.insert((id.0, to), rows.clone());
        match state {
            Recurrent::Inputs { elements } => rows.iter().rev().take(elements / rows[0].len()).cloned().collect(),
            Recurrent::Matrices(_) => rows,
        }
    }
}

impl Pass<'_> {
    fn row(&self, value: Value, row: usize) -> &Row {
        &self.values[&value.id][row]
    }

    fn each_row(&self, output: Value, row: impl Fn(usize) -> Row) -> Vec<Row> {
        (0..self.step.rows(output)).map(row).collect()
    }

    /// The rows of each output.
    fn evaluate(&mut self, op: &Op) -> Vec<Vec<Row>> {
        vec![match op {
            Op::Embed(op) => self.each_row(op.output, |row| {
                let weights = row_of(op.rows.first(), 0, self.step.columns[row].token.unwrap() as usize);
                weights.into_iter().map(|weight| exact(weight) * exact(op.scale)).collect()
            }),
            Op::Pick(op) => self.each_row(op.output, |row| self.row(op.input, self.step.outputs[row].column).clone()),
            Op::Matmul(op) => self.matmul(op),
            Op::Map(op) => self.each_row(op.output, |row| {
                let values = self.formula(&op.formula, op.output, row);
                op.rotation.iter().fold(values, rotate)
            }),
            Op::Dot(op) => self.each_row(op.output, |row| {
                let parts = |value| self.row(value, row).chunks(op.left.width / op.output.width);
                parts(op.left).zip(parts(op.right)).map(|(left, right)| inner(left, right)).collect()
            }),
            Op::Rope(op) => return op.sets.iter().filter_map(|set| self.rope(op, set)).collect(),
            Op::Attention(op) => self.each_row(op.output, |row| self.attention(op, row)),
            Op::Select(op) => self.each_row(op.output, |row| self.select(op, row)),
            Op::Conv(op) => self.recur(op.history, |pass, row, history| pass.conv(op, row, history)),
            Op::Delta(op) => self.recur(op.state, |pass, row, memory| pass.delta(op, row, memory)),
            Op::Route(op) => {
                let (experts, weights) = self.values[&op.logits.id].iter().map(|logits| route(op, logits)).unzip();
                return vec![experts, weights];
            }
            Op::Sample(_) => unreachable!("sampling.rs has its own reference"),
        }]
    }

    fn matmul(&self, op: &Matmul) -> Vec<Row> {
        let Projection { rows, biases, output, .. } = &op.parts[0];
        let (matrix, mut experts) = (rows.first(), HashMap::new());
        let product = |row: usize| {
            let (column, choice) = (row / output.repeat, row % output.repeat);
            let expert = op.experts.map_or(0, |experts| self.row(experts, column)[choice].value as usize);
            let x = self.row(op.input, if op.input.repeat == 1 { column } else { row });
            let x = self.rounding.input(op, x);
            let weights: &Vec<Row> = experts.entry(expert).or_insert_with(|| {
                (0..matrix.rows).map(|row| self.rounding.weights(op, row_of(matrix, expert, row))).collect()
            });
            let bias = |index: usize| exact(biases[0].as_ref().map_or(0.0, |bias| bias[index]));
            weights.iter().enumerate().map(|(index, weights)| inner(weights, &x) + bias(index)).collect()
        };
        (0..self.step.rows(*output)).map(product).collect()
    }

    fn view(&self, view: &View, row: usize, repeat: usize) -> Row {
        let mut places = vec![view.offset];
        for &(length, stride) in &view.axes {
            places = places.into_iter().flat_map(|at| (0..length).map(move |index| at + index * stride)).collect();
        }
        let (rows, stride) = (&self.values[&view.value.id][row * view.value.repeat / repeat..], view.value.stride());
        places.into_iter().map(|at| rows[at / stride][at % stride]).collect()
    }

    fn formula(&self, formula: &Expr, output: Value, row: usize) -> Row {
        let (view, of) = (|view| self.view(view, row, output.repeat), |part| self.formula(part, output, row));
        match formula {
            Expr::Read(input) => view(input),
            Expr::Norm(norm) if norm.centered => {
                let centered: Row = view(&norm.input).chunks(norm.group).flat_map(center).collect();
                normalize(&centered, &norm.weight, norm.group, norm.epsilon)
            }
            Expr::Norm(norm) => normalize(&view(&norm.input), &norm.weight, norm.group, norm.epsilon),
            Expr::Join(first, second) => [view(first), view(second)].concat(),
            Expr::Constant(constant) => vec![exact(*constant); output.width],
            Expr::Vector(vector) => (0..output.width).map(|at| exact(vector[at % vector.len()])).collect(),
            &Expr::Clamp { ref argument, low, high } => {
                let clamp = |x: Approx| Approx { value: x.value.clamp(low.into(), high.into()), ..x };
                of(argument).into_iter().map(clamp).collect()
            }
            Expr::Add(left, right) => of(left).into_iter().zip(of(right)).map(|(a, b)| a + b).collect(),
            Expr::Mul(left, right) => of(left).into_iter().zip(of(right)).map(|(a, b)| a * b).collect(),
            Expr::Apply(function, argument) => of(argument).into_iter().map(|x| apply(*function, x)).collect(),
        }
    }

    fn rope(&mut self, op: &Rope, set: &Heads) -> Option<Vec<Row>> {
        let mut rows = Vec::new();
        for (row, &Column { slot, cache_index, rope_position, .. }) in self.step.columns.iter().enumerate() {
            let values = self.view(&set.input, row, 1);
            let values =
                set.norm.iter().fold(values, |values, gains| normalize(&values, gains, op.head_width, op.epsilon));
            let heads = |position: usize| {
                values.chunks(op.head_width).map(move |head| {
                    let mut head = if set.rotate { turn(head, &op.angles, position) } else { head.to_vec() };
                    head.resize(op.head_width.next_multiple_of(32), exact(0));
                    head
                })
            };
            let Target::Cache(CacheId(id)) = set.target else {
                rows.push(heads(rope_position).flatten().collect());
                continue;
            };
            let Cache { block, kind, .. } = self.rounding.graph.caches[id];
            if cache_index % block == block - 1 {
                let heads = heads(rope_position + 1 - block).map(|head| self.rounding.cache(kind, &head)).collect();
                self.oracle.caches.insert((id, slot, cache_index / block), heads);
            }
        }
        matches!(set.target, Target::Value(_)).then_some(rows)
    }

    fn attention(&self, op: &Attention, row: usize) -> Row {
        let Column { slot, cache_index, visible, .. } = self.step.columns[row];
        let cache = self.rounding.graph.caches[op.keys.0];
        let Softmax { scale, window, mask, sinks } = &op.softmax;
        let near = |at: &usize| window.is_none_or(|window| cache_index.abs_diff(*at) < window);
        let chosen = |at: &usize| mask.is_none_or(|(mask, block)| self.row(mask, row)[at / block].value == 1.0);
        let seen: Vec<_> = (visible.start..visible.end).filter(near).filter(chosen).collect();
        let mut output = Vec::new();
        for (head, query) in self.row(op.queries, row).chunks(cache.padded_width()).enumerate() {
            let entries = |id: CacheId| -> Vec<Row> {
                let stored = |&at| &self.oracle.caches[&(id.0, slot, at)][head * cache.heads / op.heads];
                seen.iter().map(|at| self.rounding.cached(cache.kind, stored(at))).collect()
            };
            let mut scores: Row = entries(op.keys).iter().map(|key| inner(query, key) * exact(*scale)).collect();
            scores.extend(sinks.as_ref().map(|sinks| exact(sinks[head])));
            let odds = odds(&scores);
            let share = sum(&odds).through(f64::recip);
            let weights: Row = odds.into_iter().map(|odds| self.rounding.attention_weight(odds)).collect();
            let values = entries(op.values);
            let mixed = |at: usize| dot(weights.iter().zip(&values).map(|(&weight, value)| (weight, value[at])));
            output.extend((0..cache.head_width).map(|at| mixed(at) * share));
        }
        output
    }

    /// One or zero for each block.
    fn select(&self, op: &Select, row: usize) -> Row {
        let (Column { slot, cache_index, .. }, cache) = (self.step.columns[row], self.rounding.graph.caches[op.keys.0]);
        let score = |block| {
            let (key, queries) = (&self.oracle.caches[&(op.keys.0, slot, block)][0], self.row(op.queries, row));
            exact(queries.chunks(key.len()).map(|query| inner(query, key).value.max(0.0)).sum::<f64>())
        };
        let scores: Row = (0..(cache_index + 1) / cache.block).map(score).collect();
        let best = best(&scores, op.count);
        (0..=scores.len()).map(|block| exact(u8::from(block == scores.len() || best.contains(&block)))).collect()
    }

    /// Takes each run's columns in turn through `advance`, which changes the state. No state is an empty one.
    fn recur(&mut self, id: StateId, advance: impl Fn(&Self, usize, &mut Vec<Row>) -> Row) -> Vec<Row> {
        let (mut rows, mut state, columns) = (Vec::new(), Vec::new(), &self.step.columns);
        for (row, column) in columns.iter().enumerate() {
            if row == 0 || columns[row - 1].slot != column.slot {
                state = column.load.map_or(Vec::new(), |bank| self.oracle.banks[&(id.0, bank)].clone());
            }
            rows.push(advance(self, row, &mut state));
            self.oracle.banks.extend(column.save.map(|bank| ((id.0, bank), state.clone())));
        }
        rows
    }

    /// `history` is every input so far.
    fn conv(&self, op: &Conv, row: usize, history: &mut Vec<Row>) -> Row {
        history.push(self.row(op.input, row).clone());
        let taps = || op.weights.chunks(op.input.width).rev().zip(history.iter().rev().step_by(op.dilation));
        let channel = |at: usize| dot(taps().map(|(weights, input)| (exact(weights[at]), input[at])));
        (0..op.input.width)
            .map(|at| op.activation.iter().fold(channel(at), |x, &function| apply(function, x)))
            .collect()
    }

    /// `memory` has a row of key width for each element of the output.
    fn delta(&self, op: &Delta, row: usize, memory: &mut Vec<Row>) -> Row {
        let (shape, mut output) = (op.shape, Vec::new());
        memory.resize(op.output.width, vec![exact(0); shape.key_width]);
        let (queries_and_keys, values) = self.row(op.input, row).split_at(2 * shape.key_heads * shape.key_width);
        let unit_vector = |index: usize| -> Row {
            let head = &queries_and_keys[index * shape.key_width..][..shape.key_width];
            let scale = inner(head, head).through(|squares| (squares + 1e-6).powf(-0.5));
            head.iter().map(|&x| x * scale).collect()
        };
        for (head, memory) in memory.chunks_mut(shape.value_width).enumerate() {
            let shared = if shape.sharing == KeySharing::Tiled {
                head % shape.key_heads
            } else {
                head * shape.key_heads / shape.value_heads
            };
            let (query, key) = (unit_vector(shared), unit_vector(shape.key_heads + shared));
            let time = self.row(op.alpha, row)[head] + exact(op.constants[2 * head + 1]);
            let softplus = time.through(|time| time.exp().ln_1p()).blurred(EPSILON);
            let decay = (exact(op.constants[2 * head]) * softplus).exp();
            let strength = apply(Function::Sigmoid, self.row(op.beta, row)[head]);
            for (memory, &value) in memory.iter_mut().zip(&values[head * shape.value_width..]) {
                let change = strength * (value + exact(-1) * decay * inner(memory, &key));
                memory.iter_mut().zip(&key).for_each(|(x, &key)| *x = dot([(decay, *x), (change, key)]));
                output.push(inner(memory, &query) * exact((shape.key_width as f64).powf(-0.5)));
            }
        }
        output
    }
}

fn exact_row(values: &[f32]) -> Row {
    values.iter().copied().map(exact).collect()
}

fn apply(function: Function, x: Approx) -> Approx {
    // A device may go by way of `1 + tanh` or `2 sigmoid − 1`, whose error is absolute.
    let saturating = |function: fn(f64) -> f64| x.through(function).blurred(2.0 * EPSILON);
    match function {
        Function::Silu => saturating(|x| x / (1.0 + (-x).exp())),
        Function::Gelu => saturating(|x| x / 2.0 * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())),
        Function::GeluErf => saturating(|x| x * normal_distribution(x)),
        Function::Sigmoid => saturating(|x| 1.0 / (1.0 + (-x).exp())),
        Function::Tanh => saturating(f64::tanh),
        Function::SignedRoot => x.through(|x| if x == 0.0 { 0.0 } else { x.signum() * x.abs().max(1e-6).sqrt() }),
    }
}

/// `Φ(x) = 1/2 + φ(x) (x + x³/3 + x⁵/15 + …)`. No device takes this series.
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

fn center(group: &[Approx]) -> Row {
    let negated_mean = sum(group) * exact(-1.0 / group.len() as f64);
    group.iter().map(|&x| x + negated_mean).collect()
}

fn normalize(values: &[Approx], gains: &[f32], group: usize, epsilon: f32) -> Row {
    let scale = |run| inner(run, run).through(|squares| (squares / group as f64 + f64::from(epsilon)).powf(-0.5));
    let scales: Row = values.chunks(group).map(scale).collect();
    (0..values.len()).map(|at| values[at] * scales[at / group] * exact(gains[at % gains.len()])).collect()
}

fn rotate(values: Row, rotation: &Rotation) -> Row {
    let signed = |row: Row| row.into_iter().zip(&*rotation.signs).map(|(x, &sign)| x * exact(sign)).collect::<Row>();
    let transformed = |row: Row| {
        let scale = exact((rotation.block as f64).powf(-0.5));
        let blocks = row.chunks(rotation.block).flat_map(|block| {
            // A device adds in a tree, so each of its few levels rounds once.
            let variance = |x: &Approx| x.sigma.powi(2) + f64::from(block.len().ilog2()) * (EPSILON * x.value).powi(2);
            let sigma = block.iter().map(variance).sum::<f64>().sqrt();
            hadamard(block.iter().map(|x| x.value).collect()).into_iter().map(move |value| Approx { value, sigma })
        });
        blocks.map(|x| x * scale).collect::<Row>()
    };
    if rotation.inverse { signed(transformed(values)) } else { transformed(signed(values)) }
}

/// Sylvester's construction: `H₂ₙ = [[Hₙ, Hₙ], [Hₙ, −Hₙ]]`.
fn hadamard(values: Vec<f64>) -> Vec<f64> {
    if values.len() == 1 {
        return values;
    }
    let (top, bottom) = values.split_at(values.len() / 2);
    [1.0, -1.0].map(|sign| hadamard(top.iter().zip(bottom).map(|(a, b)| a + sign * b).collect())).concat()
}

fn turn(head: &[Approx], angles: &Angles, position: usize) -> Row {
    let mut turned = head.to_vec();
    for (pair, &frequency) in angles.frequencies.iter().enumerate() {
        let (a, b) = if angles.pairing == Pairing::Adjacent {
            (2 * pair, 2 * pair + 1)
        } else {
            (pair, pair + angles.frequencies.len())
        };
        let angle = 2.0 * PI * (f64::from(frequency) * position as f64 / 2f64.powi(32)).fract();
        // A device holds the angle, of up to π, in f32.
        let [sin, cos] = [angle.sin(), angle.cos()].map(|x| exact(x).blurred(PI * EPSILON) * exact(angles.gain));
        turned[a] = head[a] * cos + head[b] * sin * exact(-1);
        turned[b] = head[a] * sin + head[b] * cos;
    }
    turned
}

/// The softmax, before it is divided by its sum.
fn odds(scores: &[Approx]) -> Row {
    let peak = scores.iter().map(|score| score.value).fold(f64::MIN, f64::max);
    scores.iter().map(|&score| (score + exact(-peak)).exp()).collect()
}

/// Indices, the best first. The sort is stable, so ties go to the lower one.
fn best(scores: &[Approx], count: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].value.partial_cmp(&scores[a].value).unwrap());
    order.truncate(count);
    order
}

fn route(op: &Route, logits: &[Approx]) -> (Row, Row) {
    let (experts, all) = (best(logits, op.experts.width), odds(logits));
    let chosen: Row = experts.iter().map(|&expert| all[expert]).collect();
    let share = sum(if op.normalized { &chosen } else { &all }).through(f64::recip);
    (experts.iter().map(|&expert| exact(expert as f64)).collect(), chosen.iter().map(|&odds| odds * share).collect())
}
