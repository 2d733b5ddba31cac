//! Random graphs, rich in the patterns that the passes look for and in near misses of them.

use proptest::{collection::vec, prelude::*, sample::subsequence, test_runner::RngSeed};

use crate::{
    plan::{Expr, Function, Graph, HIDDEN, Norm, Optimization, Rotation, Value},
    weights::{Format, Random},
};

pub(super) const PASSES: [Optimization; 3] = [Optimization::Merge, Optimization::SwiGlu, Optimization::F16];

#[derive(Clone, Copy, Debug)]
enum Ingredient {
    Projection,
    Gated,
    Norm,
    Residual,
    Rotation,
    Sum,
}

/// Each piece with the seed of its details, so that a failure shrinks to the few pieces that matter.
#[derive(Clone, Debug)]
pub(crate) struct Recipe(Vec<(Ingredient, u64)>);

/// Seeded, so that a failure in CI is one that anyone can repeat.
pub(crate) fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

pub(crate) fn recipes(most_pieces: usize) -> impl Strategy<Value = Recipe> {
    use Ingredient::*;
    let piece = prop::sample::select(vec![Projection, Projection, Gated, Norm, Residual, Rotation, Sum]);
    vec((piece, any::<u64>().no_shrink()), 1..=most_pieces).prop_map(Recipe)
}

pub(crate) fn disabled_passes() -> impl Strategy<Value = Vec<Optimization>> {
    prop_oneof![Just(Vec::new()), subsequence(PASSES.to_vec(), 1..=3)]
}

struct Builder {
    graph: Graph,
    /// What later pieces may read.
    values: Vec<Value>,
    random: Random,
}

impl Recipe {
    pub fn build(&self) -> Graph {
        let mut graph = Graph::new(16);
        let mut builder = Builder { values: vec![graph.input("x", 128)], graph, random: Random(0) };
        for &(piece, seed) in &self.0 {
            builder.random = Random(seed);
            let value = builder.add(piece);
            builder.values.push(value);
        }
        builder.finish()
    }
}

impl Builder {
    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.below(choices.len())]
    }

    /// Half of the time a recent value, which makes chains, and else any, which makes long lives.
    fn value(&mut self) -> Value {
        let (count, span) = (self.values.len(), self.one_of(&[2, usize::MAX]));
        self.values[count - 1 - self.random.below(span.min(count))]
    }

    fn value_like(&mut self, like: Value) -> Value {
        self.one_of(&self.values.iter().copied().filter(|value| value.width == like.width).collect::<Vec<_>>())
    }

    fn format(&mut self, x: Value) -> Format {
        let format = self.one_of(&[Format::F16, Format::F16, Format::F32, Format::Q4_0, Format::PTQ1_0]);
        if x.width.is_multiple_of(format.block_weights()) { format } else { Format::F16 }
    }

    fn project(&mut self, format: Format, rows: usize, x: Value) -> Value {
        let bias = (self.random.below(3) == 0).then(|| self.random.values(rows));
        let output = self.graph.matmul(self.random.matrix(format, rows, x.width), bias, x, None);
        // A second reader must stop a fusion.
        self.values.extend((self.random.below(5) == 0).then_some(output));
        output
    }

    fn norm(&mut self, x: Value, group: usize) -> Value {
        self.graph.map(Expr::Norm(Norm {
            input: x.into(),
            weight: self.random.gains(group),
            group,
            epsilon: 1e-2,
            centered: false,
        }))
    }

    fn add(&mut self, piece: Ingredient) -> Value {
        let (x, rows) = (self.value(), self.one_of(&[1, 40, 64, 128, 128]));
        let format = self.format(x);
        match piece {
            Ingredient::Projection => self.project(format, rows, x),
            Ingredient::Gated => {
                let (other_input, other_format) = (self.value_like(x), self.format(x));
                let (up_format, y) = self.one_of(&[(format, x), (format, x), (other_format, x), (format, other_input)]);
                let (gate, up) = (self.project(format, rows, x), self.project(up_format, rows, y));
                let function = self.one_of(&[Function::Silu, Function::Gelu]);
                self.graph.map(function.of(gate) * up)
            }
            Ingredient::Rotation if x.width.is_multiple_of(64) => {
                let rotation = Rotation { signs: self.random.signs(x.width), block: 64, inverse: rows == 1 };
                self.graph.rotate(x.into(), Some(rotation))
            }
            Ingredient::Norm | Ingredient::Rotation => {
                let group = self.one_of(&[x.width, x.width, x.width.div_ceil(2)]);
                self.norm(x, group)
            }
            Ingredient::Residual => {
                let stream = self.value();
                let update = self.project(format, stream.width, x);
                self.graph.residual(stream + update)
            }
            Ingredient::Sum => {
                let other = self.value_like(x);
                self.graph.map(other + x)
            }
        }
    }

    /// Every loose end reaches the hidden result, and one value goes through a model's head.
    fn finish(mut self) -> Graph {
        let read: Vec<_> = self.graph.nodes.iter().flat_map(|node| node.op.inputs()).collect();
        let loose = self.values.iter().copied().filter(|value| !read.contains(value));
        let hidden = loose.reduce(|all, value| self.graph.map(Expr::Join(all.into(), value.into()))).unwrap();
        self.graph.output(HIDDEN, hidden);
        let x = self.value();
        let picked = self.graph.pick(x);
        let (normed, format) = (self.norm(picked, x.width), self.format(x));
        let logits = self.project(format, 50, normed);
        self.graph.sample(logits);
        self.graph
    }
}
