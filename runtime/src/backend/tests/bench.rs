//! Runs a graph on a device and through the oracle, and compares the two.

use std::{ops::Range, sync::Arc};

use pollster::block_on;

use super::{
    devices::{Arithmetic, Target},
    oracle::{Oracle, Row},
    pages::ScatteredPages,
    rounding::Rounding,
};
use crate::{
    Result,
    backend::{Column, Device, NamedRows, OutputColumn, Piece, Runner, Sampler, Section, StateStore, Step},
    engine::upload,
    plan::{
        CacheId, Expr, Graph, HIDDEN, LOGITS, MAX_DECODE_COLUMNS, MAX_DECODE_RUN, Norm, Op, Optimization, Plan, Shape,
        StateId, TOKENS, Type, Value, View, optimize,
    },
    weights::{Random, Stack},
};
#[cfg(feature = "encoders")]
use crate::{
    backend::{Lockstep, SliceSize},
    plan::Wanted,
};

/// The input of a [`graph`].
pub(crate) const INPUT: &str = "input";
/// The slots of a graph that keeps state. Any other has enough for the widest decode step.
pub(super) const SLOTS: usize = 2;
pub(super) const BANKS: usize = 8;
/// The columns of a prompt that leaves a ragged last tile for any size of tile, and goes past the first tile of most.
pub(crate) const WIDE: usize = 39;
/// The largest tolerance, relative to the results, under which a comparison still says something.
const MAX_RELATIVE_TOLERANCE: f64 = 0.02;
/// The columns in each step of [`Bench::fill`].
const FILL_COLUMNS: usize = 500;

pub(crate) struct Bench {
    #[cfg_attr(not(feature = "encoders"), expect(dead_code))]
    device: Arc<dyn Device>,
    state: Arc<dyn StateStore>,
    pub(super) pages: ScatteredPages,
    runner: Runner,
    /// A comparison fails if its tolerance is larger than this, relative to the results.
    pub max_relative_tolerance: f64,
    name: String,
    arithmetic: Arithmetic,
    /// The graph as it was built, which the oracle runs.
    graph: Graph,
    optimized: Arc<Graph>,
    oracle: Oracle,
    random: Random,
}

/// A graph whose result is what `build` makes of a host input of `width`.
pub(crate) fn graph(width: usize, build: impl FnOnce(&mut Graph, Value, &mut Random) -> Value) -> Graph {
    let mut graph = Graph::new(2048);
    let input = graph.input(INPUT, width);
    let result = build(&mut graph, input, &mut Random(width as u64));
    graph.output(HIDDEN, result);
    graph
}

pub(crate) fn norm(input: impl Into<View>, group: usize, weight: Arc<[f32]>) -> Expr {
    Expr::Norm(Norm { input: input.into(), weight, group, epsilon: 1e-5, centered: false })
}

/// A run that starts from the state in `load`, and saves the state after its last columns in `saves`.
pub(crate) fn resumed(slot: usize, positions: Range<usize>, load: Option<usize>, saves: &[usize]) -> Vec<Column> {
    let column = |position| Column { load, ..Column::causal(Some(0), slot, position) };
    let mut columns: Vec<_> = positions.map(column).collect();
    for (column, &bank) in columns.iter_mut().rev().zip(saves.iter().rev()) {
        column.save = Some(bank);
    }
    columns
}

/// A run that neither loads nor saves recurrent state.
pub(crate) fn run(slot: usize, positions: Range<usize>) -> Vec<Column> {
    resumed(slot, positions, None, &[])
}

pub(crate) fn greedy(columns: impl IntoIterator<Item = usize>) -> Vec<OutputColumn> {
    columns.into_iter().map(|column| OutputColumn { column, sampler: Sampler::GREEDY }).collect()
}

/// Multiplies each of a step's first rows of [`INPUT`], which have `width` elements, by one of `factors`.
pub(super) fn scale_rows(step: &mut Step, width: usize, factors: &[f32]) {
    for (row, factor) in step.inputs.floats_mut(INPUT).chunks_mut(width).zip(factors) {
        for x in row {
            *x *= factor;
        }
    }
}

pub(crate) fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

impl Bench {
    pub fn new(target: &Target, graph: &Graph) -> Self {
        Self::without(&[], target, graph)
    }

    /// As [`Self::new`], with some optimisations switched off.
    pub fn without(disabled: &[Optimization], target: &Target, graph: &Graph) -> Self {
        let mut optimized = graph.clone();
        let mut stacks = Vec::new();
        optimize(&mut optimized, disabled, &mut stacks);
        let optimized = Arc::new(optimized);
        let device = (target.open)(&stacks).unwrap();
        block_on(upload(&*device, &stacks, 1, &|_, _| Ok(()))).unwrap();
        let weights: Vec<_> = stacks.iter().map(Stack::names).collect();
        // A graph that knows positions may have a long context, which many slots could not hold.
        let knows_positions = graph.nodes.iter().any(|node| node.op.has_effects() || matches!(node.op, Op::Rope(_)));
        let slots = if knows_positions { SLOTS } else { MAX_DECODE_COLUMNS };
        let state = block_on(device.clone().allocate_state(&optimized)).unwrap();
        block_on(state.grow(Piece::Bank, BANKS)).unwrap();
        Self {
            runner: block_on(Runner::new(&*device, optimized.clone(), state.clone(), slots)).unwrap(),
            pages: ScatteredPages::new(state.clone(), optimized.window()),
            device,
            state,
            max_relative_tolerance: MAX_RELATIVE_TOLERANCE,
            name: format!("{} with {weights:?} and {:?}", target.name, graph.caches),
            arithmetic: target.arithmetic,
            graph: graph.clone(),
            optimized,
            oracle: Oracle::default(),
            random: Random(7),
        }
    }

    /// A step with random input and no outputs.
    pub fn step(&mut self, columns: Vec<Column>) -> Step {
        let mut inputs = NamedRows::default();
        for input in &self.graph.inputs {
            *inputs.floats_mut(input.name) = self.random.values(columns.len() * input.value.width);
        }
        Step { columns, inputs, ..Step::default() }
    }

    /// The ops of a step apart from quantisation, so that a test can show that it reaches the fused kernel that it
    /// means to.
    pub fn ops(&self, columns: usize) -> Vec<&'static str> {
        let shape = self.runner.shape(columns, 0, &[HIDDEN]);
        let graph = Plan::new(&self.optimized, shape).unwrap().graph;
        let only_quantizes =
            |op: &Op| matches!(op, Op::Map(op) if op.rotation.is_none() && graph.type_of(op.output) == Type::Q8);
        graph.nodes.iter().map(|node| &node.op).filter(|op| !only_quantizes(op)).map(Op::name).collect()
    }

    /// Runs a step on the device alone, in a poisoned arena. It gets page tables unless it has some.
    pub fn execute(&mut self, step: &Step, wanted: &[&str]) -> NamedRows {
        self.try_to_execute(step, wanted).unwrap()
    }

    pub fn try_to_execute(&mut self, step: &Step, wanted: &[&str]) -> Result<NamedRows> {
        block_on(self.runner.program(self.runner.shape_of(step, wanted)))?;
        self.runner.poison();
        let slots = if step.slots.is_empty() { self.pages.tables(step) } else { step.slots.clone() };
        block_on(self.runner.run(&Step { slots, ..step.clone() }, wanted))
    }

    /// Runs random columns only for the state that they leave.
    pub fn fill(&mut self, columns: Vec<Column>) {
        for columns in columns.chunks(FILL_COLUMNS) {
            let step = self.step(columns.to_vec());
            self.compare(&step, &[]);
        }
    }

    /// Runs random columns, and compares the results with the oracle's.
    #[track_caller]
    pub fn check(&mut self, columns: Vec<Column>) -> NamedRows {
        let step = self.step(columns);
        self.check_step(&step)
    }

    #[track_caller]
    pub fn check_step(&mut self, step: &Step) -> NamedRows {
        // The oracle does not sample, and a step with no outputs has no logits.
        let has_rows = |name| name != TOKENS && (name != LOGITS || !step.outputs.is_empty());
        let wanted: Vec<_> =
            self.graph.outputs.iter().map(|output| output.name).filter(|&name| has_rows(name)).collect();
        assert!(!wanted.is_empty(), "there is nothing to compare");
        self.compare(step, &wanted)
    }

    /// Checks a run of four columns, and that each gives the same bits in any shorter step.
    #[track_caller]
    pub fn check_narrow(&mut self, columns: Vec<Column>) {
        assert_eq!(columns.len(), MAX_DECODE_RUN);
        let step = self.step(columns);
        let together = bits(self.check_step(&step).floats(HIDDEN));
        for cut in 1..MAX_DECODE_RUN {
            self.check_alone(&step, 0..cut, step.columns[0].load, &together);
            self.check_alone(&step, cut..MAX_DECODE_RUN, step.columns[cut - 1].save, &together);
        }
    }

    /// Checks several short runs in one step, and that each gives the bits that it gives alone.
    #[track_caller]
    pub fn check_batched(&mut self, columns: Vec<Column>) {
        let step = self.step(columns);
        let together = bits(self.check_step(&step).floats(HIDDEN));
        for run in step.runs() {
            let load = step.columns[run.start].load;
            self.check_alone(&step, run, load, &together);
        }
    }

    /// Checks that some columns of a prompt give the same bits by themselves. The graph has no recurrent state.
    #[track_caller]
    pub fn check_cut(&mut self, step: &Step, columns: Range<usize>) {
        let step = Step { is_prompt: true, ..step.clone() };
        let together = bits(self.execute(&step, &[HIDDEN]).floats(HIDDEN));
        self.check_alone(&step, columns, None, &together);
    }

    /// Runs some columns of `step` by themselves, from the bank `load`. They must give the bits that they have in
    /// `together`, the result of the whole step.
    #[track_caller]
    fn check_alone(&mut self, step: &Step, range: Range<usize>, load: Option<usize>, together: &[u32]) {
        let columns = step.columns[range.clone()].iter().map(|&column| Column { load, ..column }).collect();
        let inputs = self.inputs_of(step, range.clone());
        let part = Step { columns, inputs, is_prompt: step.is_prompt, ..Step::default() };
        let alone = bits(self.execute(&part, &[HIDDEN]).floats(HIDDEN));
        let per_column = together.len() / step.columns.len();
        let expected = &together[range.start * per_column..range.end * per_column];
        assert!(alone == expected, "{}: columns {range:?} differ", self.name);
    }

    #[cfg(feature = "encoders")]
    pub fn lockstep(&self, size: SliceSize) -> Lockstep {
        block_on(Lockstep::new(&self.device, self.optimized.clone(), size)).unwrap()
    }

    /// Runs whole sequences as an encoder does, in slices of `size` and in poisoned arenas.
    #[cfg(feature = "encoders")]
    pub fn execute_whole(&self, step: &Step, size: SliceSize) -> NamedRows {
        let mut runner = self.lockstep(size);
        block_on(runner.prepare(Wanted::EVERYTHING, step.columns.len())).unwrap();
        runner.poison();
        block_on(runner.run(step.clone(), Wanted::EVERYTHING, &|| Ok(()))).unwrap()
    }

    /// The same, and compares all the outputs with the oracle's.
    #[cfg(feature = "encoders")]
    #[track_caller]
    pub fn check_whole(&mut self, step: &Step, size: SliceSize) -> NamedRows {
        let result = self.execute_whole(step, size);
        let wanted: Vec<_> = self.graph.outputs.iter().map(|output| output.name).collect();
        self.judge(&result, step, size.shape(self.device.capabilities().preferences, Wanted::EVERYTHING), &wanted);
        result
    }

    /// Copies the cache entries of a slot's first tokens by way of the neutral layout, which it checks on the way.
    #[track_caller]
    pub fn copy_caches(&mut self, from: usize, to: usize, tokens: usize) {
        for (index, cache) in self.graph.caches.iter().enumerate() {
            let id = CacheId(index);
            let [source, target] = [from, to].map(|slot| Section::Cache {
                id,
                tokens: 0..tokens,
                pages: self.pages.pages(Piece::of(cache), slot, 0..tokens),
            });
            let neutral = block_on(self.state.read(&source)).unwrap();
            let expected = self.oracle.copy_cache(id, from, to, cache.entries(tokens));
            assert_close(&cache.format().decode(&neutral), &expected, self.max_relative_tolerance, &self.name);
            block_on(self.state.write(&target, &neutral)).unwrap();
        }
    }

    /// Starts the slot `to` from the first tokens of `from`, whose whole pages it shares.
    pub fn share_caches(&mut self, from: usize, to: usize, tokens: usize) {
        self.pages.share(from, to, tokens);
        for (index, cache) in self.graph.caches.iter().enumerate() {
            self.oracle.copy_cache(CacheId(index), from, to, cache.entries(tokens));
        }
    }

    /// Copies a bank by way of the neutral layout, which it checks on the way.
    #[track_caller]
    pub fn copy_bank(&mut self, from: usize, to: usize) {
        for (index, &state) in self.graph.recurrent.iter().enumerate() {
            let id = StateId(index);
            let neutral = block_on(self.state.read(&Section::Bank { id, bank: from })).unwrap();
            let expected = self.oracle.copy_bank(id, state, from, to);
            // A convolution of one tap keeps nothing.
            if !expected.is_empty() {
                assert_close(
                    &bytemuck::pod_collect_to_vec(&neutral),
                    &expected,
                    self.max_relative_tolerance,
                    &self.name,
                );
            }
            block_on(self.state.write(&Section::Bank { id, bank: to }, &neutral)).unwrap();
        }
    }

    /// The rows that some of a step's columns have of each input.
    pub fn inputs_of(&self, step: &Step, columns: Range<usize>) -> NamedRows {
        let mut inputs = NamedRows::default();
        for input in &self.graph.inputs {
            let width = input.value.width;
            let rows = &step.inputs.floats(input.name)[columns.start * width..columns.end * width];
            inputs.floats_mut(input.name).extend_from_slice(rows);
        }
        inputs
    }

    #[track_caller]
    fn compare(&mut self, step: &Step, wanted: &[&str]) -> NamedRows {
        let result = self.execute(step, wanted);
        self.judge(&result, step, self.runner.shape_of(step, wanted), wanted);
        result
    }

    #[track_caller]
    fn judge(&mut self, result: &NamedRows, step: &Step, shape: Shape, wanted: &[&str]) {
        let values: Vec<_> = wanted.iter().map(|name| self.graph.output_named(name).unwrap()).collect();
        let plan = &Plan::new(&self.optimized, shape).unwrap();
        let rounding = Rounding { arithmetic: self.arithmetic, graph: &self.graph, plan };
        let context = format!("{}, {} columns from {}", self.name, step.columns.len(), step.columns[0].cache_index);
        for (expected, name) in self.oracle.run(&rounding, step, &values).iter().zip(wanted) {
            assert_close(result.floats(name), expected, self.max_relative_tolerance, &context);
        }
    }
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[Row], max_relative_tolerance: f64, context: &str) {
    let width = expected[0].len();
    let expected = expected.concat();
    assert_eq!(actual.len(), expected.len(), "{context}");
    for (index, (&actual, expected)) in actual.iter().zip(&expected).enumerate() {
        let row = index / width;
        let element = index % width;
        let value = expected.value;
        let tolerance = expected.tolerance();
        let is_close = (f64::from(actual) - value).abs() <= tolerance;
        assert!(is_close, "{context}: element {element} of row {row} is {actual}, not {value} ± {tolerance:.1e}");
    }
    let total_magnitude: f64 = expected.iter().map(|x| x.value.abs()).sum();
    let total_tolerance: f64 = expected.iter().map(|x| x.tolerance()).sum();
    let relative = total_tolerance / total_magnitude;
    assert!(relative <= max_relative_tolerance, "{context}: a relative tolerance of {relative:.1e} would hide faults");
}
