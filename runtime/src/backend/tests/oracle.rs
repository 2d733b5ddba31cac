//! Runs a graph as a model built it, before any pass, by the plain formula of each op.

use std::collections::HashMap;

use super::{
    approx::{Approx, EPSILON, dot, exact, inner, sum},
    formulas::{apply, best, center, normalize, odds, rotate, route, turn},
    rounding::Rounding,
};
use crate::{
    backend::{Column, Step},
    plan::*,
    weights::{UNIT, tests::row_of},
};

pub(super) type Row = Vec<Approx>;

/// The state that outlives a step.
#[derive(Default)]
pub(super) struct Oracle {
    /// The heads of each entry.
    caches: HashMap<CacheEntry, Vec<Row>>,
    banks: HashMap<Bank, Vec<Row>>,
}

#[derive(PartialEq, Eq, Hash)]
struct CacheEntry {
    cache: usize,
    slot: usize,
    entry: usize,
}

#[derive(PartialEq, Eq, Hash)]
struct Bank {
    state: usize,
    bank: usize,
}

/// One step on its way through the graph.
struct Pass<'a> {
    oracle: &'a mut Oracle,
    step: &'a Step,
    rounding: &'a Rounding<'a>,
    /// The rows of each value so far, by its id.
    values: HashMap<usize, Vec<Row>>,
}

/// The ops that lead to `wanted` or keep state, in order. A step that only fills a cache need not pay for attention.
fn needed_ops<'a>(graph: &'a Graph, wanted: &[Value]) -> Vec<&'a Op> {
    let mut needed = wanted.to_vec();
    let mut ops = Vec::new();
    for Node { op, .. } in graph.nodes.iter().rev() {
        if op.has_effects() || op.outputs().iter().any(|output| needed.contains(output)) {
            needed.extend(op.inputs());
            ops.push(op);
        }
    }
    ops.reverse();
    ops
}

impl Oracle {
    /// Runs a step, and gives the rows of each of `wanted`.
    pub fn run(&mut self, rounding: &Rounding, step: &Step, wanted: &[Value]) -> Vec<Vec<Row>> {
        let mut pass = Pass { oracle: self, step, rounding, values: HashMap::new() };
        for input in &rounding.graph.inputs {
            let rows = step.inputs.floats(input.name).chunks(input.value.width);
            pass.values.insert(input.value.id, rows.map(exact_row).collect());
        }
        for op in needed_ops(rounding.graph, wanted) {
            for (value, rows) in op.outputs().into_iter().zip(pass.evaluate(op)) {
                let stored = rows.into_iter().map(|row| rounding.store(value, row)).collect();
                pass.values.insert(value.id, stored);
            }
        }
        wanted.iter().map(|value| pass.values[&value.id].clone()).collect()
    }

    fn cached_heads(&self, id: CacheId, slot: usize, entry: usize) -> &[Row] {
        &self.caches[&CacheEntry { cache: id.0, slot, entry }]
    }

    fn cache_heads(&mut self, id: CacheId, slot: usize, entry: usize, heads: Vec<Row>) {
        self.caches.insert(CacheEntry { cache: id.0, slot, entry }, heads);
    }

    fn load_bank(&self, id: StateId, bank: usize) -> Vec<Row> {
        self.banks[&Bank { state: id.0, bank }].clone()
    }

    fn save_bank(&mut self, id: StateId, bank: usize, rows: &[Row]) {
        self.banks.insert(Bank { state: id.0, bank }, rows.to_vec());
    }

    /// Gives the heads that it has copied, entry by entry.
    pub fn copy_cache(&mut self, id: CacheId, from: usize, to: usize, entries: usize) -> Vec<Row> {
        let mut copied = Vec::new();
        for entry in 0..entries {
            let heads = self.cached_heads(id, from, entry).to_vec();
            copied.extend_from_slice(&heads);
            self.cache_heads(id, to, entry, heads);
        }
        copied
    }

    /// Gives what a device keeps of the state that it has copied, in the neutral order.
    pub fn copy_bank(&mut self, id: StateId, state: Recurrent, from: usize, to: usize) -> Vec<Row> {
        let rows = self.load_bank(id, from);
        self.save_bank(id, to, &rows);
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
        let only_output = match op {
            Op::Embed(op) => self.each_row(op.output, |row| {
                let weights = row_of(op.rows.first(), 0, self.step.columns[row].token.unwrap() as usize);
                weights.into_iter().map(|weight| exact(weight) * exact(op.scale)).collect()
            }),
            Op::Pick(op) => self.each_row(op.output, |row| self.row(op.input, self.step.outputs[row].column).clone()),
            Op::Matmul(op) => self.matmul(op),
            Op::Map(op) => self.each_row(op.output, |row| {
                let values = self.formula(&op.formula, op.output, row);
                match &op.rotation {
                    Some(rotation) => rotate(values, rotation),
                    None => values,
                }
            }),
            Op::Dot(op) => self.each_row(op.output, |row| {
                let parts = |value| self.row(value, row).chunks(op.left.width / op.output.width);
                parts(op.left).zip(parts(op.right)).map(|(left, right)| inner(left, right)).collect()
            }),
            Op::Rope(op) => return op.sets.iter().filter_map(|set| self.rope(op, set)).collect(),
            Op::Attention(op) => self.each_row(op.output, |row| self.attention(op, row)),
            Op::Select(op) => self.each_row(op.output, |row| self.select(op, row)),
            Op::Conv(op) => self.recur(op.history, |pass, row, history| pass.conv(op, row, history)),
            Op::Delta(op) => self.recur(op.state, |pass, row, memory| match op.update {
                Update::Corrective { beta } => pass.delta(op, beta, row, memory),
                Update::Additive => pass.mamba(op, row, memory),
            }),
            Op::Route(op) => {
                let (experts, weights) = self.values[&op.logits.id].iter().map(|logits| route(op, logits)).unzip();
                return vec![experts, weights];
            }
            Op::Sample(_) => unreachable!("sampling.rs has its own reference"),
            Op::Send(_) | Op::Receive(_) => unreachable!("these graphs are not split"),
        };
        vec![only_output]
    }

    fn matmul(&self, op: &Matmul) -> Vec<Row> {
        // No pass has run, so there is one part with one matrix.
        let Projection { rows, affines, output, .. } = &op.parts[0];
        let matrix = rows.first();
        let decode = |expert: usize| -> Vec<Row> {
            (0..matrix.rows).map(|row| self.rounding.weights(op, row_of(matrix, expert, row))).collect()
        };
        let Affine { scales, bias } = &affines[0];
        let finish = |sum: Approx, expert: usize, row: usize| {
            let scaled = scales.as_ref().map_or(sum, |scales| sum * exact(scales[expert]));
            scaled + exact(bias.as_ref().map_or(0.0, |bias| bias[expert * matrix.rows + row]))
        };

        let mut decoded_experts = HashMap::new();
        let mut products = Vec::new();
        for row in 0..self.step.rows(*output) {
            let column = row / output.repeat;
            let choice = row % output.repeat;
            let expert = op.experts.map_or(0, |experts| self.row(experts, column)[choice].value as usize);
            let weights = decoded_experts.entry(expert).or_insert_with(|| decode(expert));
            let input_row = if op.input.repeat == 1 { column } else { row };
            let x = self.rounding.input(op, self.row(op.input, input_row));
            let sums = weights.iter().map(|weights| inner(weights, &x));
            products.push(sums.enumerate().map(|(row, sum)| finish(sum, expert, row)).collect());
        }
        products
    }

    fn view(&self, view: &View, row: usize, repeat: usize) -> Row {
        let mut places = vec![view.offset];
        for &(length, stride) in &view.axes {
            places = places.into_iter().flat_map(|at| (0..length).map(move |index| at + index * stride)).collect();
        }
        // A view can reach from its first row into those of the column's other experts.
        let first_row = row * view.value.repeat / repeat;
        let stride = view.value.stride();
        places.into_iter().map(|at| self.row(view.value, first_row + at / stride)[at % stride]).collect()
    }

    fn formula(&self, formula: &Expr, output: Value, row: usize) -> Row {
        let view = |view| self.view(view, row, output.repeat);
        let of = |operand| self.formula(operand, output, row);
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

    /// Gives the rows of a set whose target is a value, and caches the heads of any other.
    fn rope(&mut self, op: &Rope, set: &Heads) -> Option<Vec<Row>> {
        let columns = self.step.columns.iter().enumerate();
        let Target::Cache(id) = set.target else {
            return Some(
                columns.map(|(row, column)| self.heads(op, set, row, column.rope_position).concat()).collect(),
            );
        };
        let Cache { block, kind, .. } = self.rounding.graph.caches[id.0];
        for (row, column) in columns {
            let ends_block = column.cache_index % block == block - 1;
            if ends_block {
                let block_position = column.rope_position.back(block - 1);
                let heads = self.heads(op, set, row, block_position);
                let stored = heads.iter().map(|head| self.rounding.cache(kind, head)).collect();
                self.oracle.cache_heads(id, column.slot, column.cache_index / block, stored);
            }
        }
        None
    }

    /// One row's heads of a set: normed, turned to `position` and padded.
    fn heads(&self, op: &Rope, set: &Heads, row: usize, position: Position) -> Vec<Row> {
        let mut values = self.view(&set.input, row, 1);
        if let Some(gains) = &set.norm {
            values = normalize(&values, gains, op.head_width, op.epsilon);
        }
        if let (Some(growth), Target::Value(_)) = (op.angles.query_growth, set.target) {
            let periods = (position.time as f64 / growth.period as f64).floor();
            let factor = exact(1.0 + f64::from(growth.strength) * (1.0 + periods).ln()).blurred(2.0 * EPSILON);
            values = values.into_iter().map(|value| value * factor).collect();
        }
        let is_long = self.step.columns[row].long_rope;
        let mut heads = Vec::new();
        for head in values.chunks(op.head_width) {
            let mut head = if set.rotate { turn(head, &op.angles, position, is_long) } else { head.to_vec() };
            head.resize(op.head_width.next_multiple_of(UNIT), exact(0));
            heads.push(head);
        }
        heads
    }

    /// The entries of the cache that a row attends to.
    fn attended(&self, softmax: &Softmax, row: usize) -> Vec<usize> {
        let Column { cache_index, visible, .. } = self.step.columns[row];
        let is_near = |entry: usize| softmax.window.is_none_or(|window| cache_index.abs_diff(entry) < window);
        let is_chosen =
            |entry: usize| softmax.mask.is_none_or(|(mask, block)| self.row(mask, row)[entry / block].value == 1.0);
        (visible.start..visible.end).filter(|&entry| is_near(entry) && is_chosen(entry)).collect()
    }

    fn attention(&self, op: &Attention, row: usize) -> Row {
        let slot = self.step.columns[row].slot;
        let cache = self.rounding.graph.caches[op.keys.0];
        let attended = self.attended(&op.softmax, row);
        let mut output = Vec::new();
        for (head, query) in self.row(op.queries, row).chunks(cache.padded_width()).enumerate() {
            let kv_head = head * cache.heads / op.heads;
            let read = |id: CacheId| -> Vec<Row> {
                let stored = attended.iter().map(|&entry| &self.oracle.cached_heads(id, slot, entry)[kv_head]);
                stored.map(|head| self.rounding.cached(cache.kind, head)).collect()
            };
            let mut scores: Row = read(op.keys).iter().map(|key| inner(query, key) * exact(op.softmax.scale)).collect();
            // A sink has a score but no value, so it counts only in the total.
            if let Some(sinks) = &op.softmax.sinks {
                scores.push(exact(sinks[head]));
            }
            let odds = odds(&scores);
            let inverse_total = sum(&odds).through(f64::recip);
            let weights: Row = odds.into_iter().map(|odds| self.rounding.attention_weight(odds)).collect();
            let values = read(op.values);
            for dimension in 0..cache.head_width {
                let terms = weights.iter().zip(&values).map(|(&weight, value)| (weight, value[dimension]));
                output.push(dot(terms) * inverse_total);
            }
        }
        output
    }

    /// A one for each block that is chosen, and a zero for each other.
    fn select(&self, op: &Select, row: usize) -> Row {
        let column = self.step.columns[row];
        let queries = self.row(op.queries, row);
        let complete_blocks = (column.cache_index + 1) / self.rounding.graph.caches[op.keys.0].block;
        let score = |block| {
            let key = &self.oracle.cached_heads(op.keys, column.slot, block)[0];
            exact(queries.chunks(key.len()).map(|query| inner(query, key).value.max(0.0)).sum::<f64>())
        };
        let scores: Row = (0..complete_blocks).map(score).collect();
        let mut chosen = vec![exact(0); complete_blocks];
        for block in best(&scores, op.count) {
            chosen[block] = exact(1);
        }
        // The unfinished block is always chosen.
        chosen.push(exact(1));
        chosen
    }

    /// Takes each run's columns in turn through `advance`, which changes the state. A new sequence's state has no rows.
    fn recur(&mut self, id: StateId, advance: impl Fn(&Self, usize, &mut Vec<Row>) -> Row) -> Vec<Row> {
        let columns = &self.step.columns;
        let mut rows = Vec::new();
        let mut state = Vec::new();
        for (row, column) in columns.iter().enumerate() {
            let starts_run = row == 0 || columns[row - 1].slot != column.slot;
            if starts_run {
                state = column.load.map(|bank| self.oracle.load_bank(id, bank)).unwrap_or_default();
            }
            rows.push(advance(self, row, &mut state));
            if let Some(bank) = column.save {
                self.oracle.save_bank(id, bank, &state);
            }
        }
        rows
    }

    /// `history` is every input so far.
    fn conv(&self, op: &Conv, row: usize, history: &mut Vec<Row>) -> Row {
        history.push(self.row(op.input, row).clone());
        let mut output = Vec::new();
        for channel in 0..op.input.width {
            // Both go back from the newest. Taps that reach before the sequence have no input, and are left out.
            let weights = op.weights.chunks(op.input.width).rev();
            let inputs = history.iter().rev().step_by(op.dilation);
            let bias = op.bias.as_ref().map(|bias| (exact(bias[channel]), exact(1)));
            let sum =
                dot(weights.zip(inputs).map(|(weights, input)| (exact(weights[channel]), input[channel])).chain(bias));
            output.push(op.activation.map_or(sum, |function| apply(function, sum)));
        }
        output
    }

    /// `memory` has a row of key width for each element of the output.
    fn delta(&self, op: &Delta, beta: Value, row: usize, memory: &mut Vec<Row>) -> Row {
        let DeltaShape { key_heads, value_heads, key_width, value_width, sharing } = op.shape;
        memory.resize(op.output.width, vec![exact(0); key_width]);
        let (queries_and_keys, values) = self.row(op.input, row).split_at(2 * key_heads * key_width);
        let unit_vector = |index: usize| -> Row {
            let head = &queries_and_keys[index * key_width..][..key_width];
            let scale = inner(head, head).through(|squares| (squares + 1e-6).powf(-0.5));
            head.iter().map(|&x| x * scale).collect()
        };
        let mut output = Vec::new();
        for (head, memory) in memory.chunks_mut(value_width).enumerate() {
            let key_head = match sharing {
                KeySharing::Tiled => head % key_heads,
                KeySharing::Grouped => head * key_heads / value_heads,
            };
            let query = unit_vector(key_head);
            let key = unit_vector(key_heads + key_head);
            let decay = (exact(op.constants[2 * head]) * self.time_step(op, row, head)).exp();
            let strength = apply(Function::Sigmoid, self.row(beta, row)[head]);
            for (memory, &value) in memory.iter_mut().zip(&values[head * value_width..]) {
                let change = strength * (value + exact(-1) * decay * inner(memory, &key));
                for (element, &key) in memory.iter_mut().zip(&key) {
                    *element = dot([(decay, *element), (change, key)]);
                }
                output.push(inner(memory, &query) * exact((key_width as f64).powf(-0.5)));
            }
        }
        output
    }

    fn mamba(&self, op: &Delta, row: usize, memory: &mut Vec<Row>) -> Row {
        let DeltaShape { key_heads: groups, value_heads: heads, key_width, value_width, .. } = op.shape;
        memory.resize(op.output.width, vec![exact(0); key_width]);
        let (x, b_and_c) = self.row(op.input, row).split_at(op.output.width);
        let (b, c) = b_and_c.split_at(groups * key_width);
        let mut output = Vec::new();
        for (channel, memory) in memory.iter_mut().enumerate() {
            let head = channel / value_width;
            let group_start = head * groups / heads * key_width;
            let time = self.time_step(op, row, head);
            let decay = (exact(op.constants[2 * head]) * time).exp();
            for (element, &b) in memory.iter_mut().zip(&b[group_start..]) {
                *element = dot([(decay, *element), (time * x[channel], b)]);
            }
            output.push(inner(memory, &c[group_start..][..key_width]));
        }
        output
    }

    fn time_step(&self, op: &Delta, row: usize, head: usize) -> Approx {
        let time = self.row(op.alpha, row)[head] + exact(op.constants[2 * head + 1]);
        time.through(|time| time.exp().ln_1p()).blurred(EPSILON)
    }
}

fn exact_row(values: &[f32]) -> Row {
    values.iter().copied().map(exact).collect()
}
