//! Random graphs, rich in the patterns that the passes look for and in near misses of them.

use proptest::{collection::vec, prelude::*, sample::subsequence, test_runner::RngSeed};

use crate::{
    plan::{Expr, Function, Graph, HIDDEN, Norm, Optimization, Rotation, Value},
    weights::{Format, Random},
};

pub(super) const PASSES: [Optimization; 3] = [Optimization::Merge, Optimization::SwiGlu, Optimization::F16];

/// A few ops that a recipe adds to its graph.
#[derive(Clone, Copy, Debug)]
enum Ingredient {
    Projection,
    Gated,
    Norm,
    Residual,
    Rotation,
    Sum,
}

/// Each ingredient has its own seed for its details, so that a failure shrinks to the few ingredients that matter.
#[derive(Clone, Debug)]
pub(crate) struct Recipe(Vec<(Ingredient, u64)>);

/// The cases are seeded, so that a failure in CI is one that anyone can repeat.
pub(crate) fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

pub(crate) fn recipes(most_ingredients: usize) -> impl Strategy<Value = Recipe> {
    use Ingredient::*;
    let ingredient = prop::sample::select(vec![Projection, Projection, Gated, Norm, Residual, Rotation, Sum]);
    vec((ingredient, any::<u64>().no_shrink()), 1..=most_ingredients).prop_map(Recipe)
}

pub(crate) fn disabled_passes() -> impl Strategy<Value = Vec<Optimization>> {
    prop_oneof![Just(Vec::new()), subsequence(PASSES.to_vec(), 1..=3)]
}

struct Builder {
    graph: Graph,
    /// The values that later ingredients may read.
    values: Vec<Value>,
    random: Random,
}

impl Recipe {
    pub fn build(&self) -> Graph {
        let mut graph = Graph::new(16);
        let mut builder = Builder { values: vec![graph.input("x", 128)], graph, random: Random(0) };
        for &(ingredient, seed) in &self.0 {
            builder.random = Random(seed);
            let value = builder.add(ingredient);
            builder.values.push(value);
        }
        builder.finish()
    }
}

impl Builder {
    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.below(choices.len())]
    }

    /// Half of the time it picks one of the last two values, which makes chains. Otherwise it picks any, which makes
    /// long lifetimes.
    fn value(&mut self) -> Value {
        let count = self.values.len();
        let candidates = self.one_of(&[count.min(2), count]);
        let age = self.random.below(candidates);
        self.values[count - 1 - age]
    }

    /// Any value of the same width as `like`.
    fn value_like(&mut self, like: Value) -> Value {
        let candidates: Vec<_> = self.values.iter().copied().filter(|value| value.width == like.width).collect();
        self.one_of(&candidates)
    }

    fn one_time_in(&mut self, times: usize) -> bool {
        self.random.below(times) == 0
    }

    /// A format whose blocks fit the width of `x`.
    fn format(&mut self, x: Value) -> Format {
        let format = self.one_of(&[Format::F16, Format::F16, Format::F32, Format::Q4_0, Format::PTQ1_0]);
        if x.width.is_multiple_of(format.block_weights()) { format } else { Format::F16 }
    }

    fn project(&mut self, format: Format, rows: usize, x: Value) -> Value {
        let bias = self.one_time_in(3).then(|| self.random.values(rows));
        let output = self.graph.matmul(self.random.matrix(format, rows, x.width), bias, x, None);
        // Sometimes the output can get a second reader, which must stop a fusion.
        if self.one_time_in(5) {
            self.values.push(output);
        }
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

    /// A gate and an up. Half of the time, up may differ in its format or its input, which stops their fusion.
    fn gated(&mut self, format: Format, rows: usize, x: Value) -> Value {
        let other_input = self.value_like(x);
        let other_format = self.format(x);
        let (up_format, up_input) = self.one_of(&[(format, x), (format, x), (other_format, x), (format, other_input)]);
        let gate = self.project(format, rows, x);
        let up = self.project(up_format, rows, up_input);
        let function = self.one_of(&[Function::Silu, Function::GeluTanh]);
        self.graph.map(function.of(gate) * up)
    }

    fn add(&mut self, ingredient: Ingredient) -> Value {
        let x = self.value();
        let rows = self.one_of(&[1, 40, 64, 128, 128]);
        let format = self.format(x);
        match ingredient {
            Ingredient::Projection => self.project(format, rows, x),
            Ingredient::Gated => self.gated(format, rows, x),
            Ingredient::Rotation if x.width.is_multiple_of(64) => {
                let rotation = Rotation { signs: self.random.signs(x.width), block: 64, inverse: rows == 1 };
                self.graph.map_and_rotate(x.into(), Some(rotation))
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

    /// Joins every value that nothing reads into the hidden result, and sends one value through a model's head.
    fn finish(mut self) -> Graph {
        let read: Vec<_> = self.graph.nodes.iter().flat_map(|node| node.op.inputs()).collect();
        let unread = self.values.iter().copied().filter(|value| !read.contains(value));
        let hidden = unread.reduce(|all, value| self.graph.map(Expr::Join(all.into(), value.into()))).unwrap();
        self.graph.output(HIDDEN, hidden);
        let x = self.value();
        let picked = self.graph.pick(x);
        let normed = self.norm(picked, x.width);
        let format = self.format(x);
        let logits = self.project(format, 50, normed);
        self.graph.sample(logits);
        self.graph
    }
}
