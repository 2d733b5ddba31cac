//! Small seeded graphs, each of which takes the kernel of one role down as many of its paths as it can.

use std::{ops::Range, sync::Arc};

use super::super::variants::{HeadShape, Role};
use crate::{
    backend::{Column, NamedRows, Step},
    plan::{
        Angles, Cache, Expr, Function, Graph, Heads, MAX_DECODE_RUN, Norm, Op, Rope, Softmax, Target, Value, optimize,
    },
    weights::{Format, Random, Stack, UNIT},
};

/// The columns of a GEMM. They go past the first tile of most kernels, and leave the last tile ragged.
const WIDE: usize = 70;
/// The widths are whole blocks of every type. A team of any size has a ragged last round.
const MATVEC_WIDTH: usize = 13 * 256;
const GEMM_WIDTH: usize = 2 * 256;
const ROWS: usize = 37;
const EXPERTS: usize = 3;
/// The tokens before the step. They go past a split of attention, and past the window.
const EARLIER: usize = 158;
const WINDOW: usize = 140;
const CONTEXT: usize = 256;
/// A prompt's attention gets two runs, so that a tile of queries has both. The short one looks both ways, as in
/// an encoder.
const SHORT_RUN: usize = 3;
const LONG_RUN: usize = 16;
/// A 64th of a turn for each position.
const FREQUENCY: u32 = 1 << 26;
const ROTATED_PAIRS: usize = 4;

pub(super) struct SelfCheck {
    /// It has been optimised.
    pub graph: Graph,
    pub stacks: Vec<Stack>,
    /// A step that fills the caches.
    pub earlier: Option<Step>,
    pub step: Step,
    /// The step runs whole, and for decoding also in pieces of each smaller size, which must give the same bits.
    pub sizes: Vec<usize>,
}

impl SelfCheck {
    pub const SLOTS: usize = 2;
    pub const INPUT: &str = "input";
    pub const OUTPUT: &str = "output";

    pub fn new(role: Role, is_routed: bool) -> Self {
        let mut probe = Self {
            graph: Graph::new(CONTEXT),
            stacks: Vec::new(),
            earlier: None,
            step: Step::default(),
            sizes: Vec::new(),
        };
        let random = &mut Random(1);
        let columns = match role {
            Role::Matvec(format) => {
                probe.matmul(format, MATVEC_WIDTH, is_routed, random);
                run(0, 0..MAX_DECODE_RUN)
            }
            Role::Gemm(format) => {
                probe.matmul(format, GEMM_WIDTH, is_routed, random);
                run(0, 0..WIDE)
            }
            Role::DecodeAttention(shape) => {
                probe.attention(shape, random);
                run(1, EARLIER..EARLIER + MAX_DECODE_RUN)
            }
            Role::PromptAttention(shape) => {
                probe.attention(shape, random);
                let mut two_way = run(0, 0..SHORT_RUN);
                two_way.iter_mut().for_each(|column| column.visible.end = SHORT_RUN);
                [two_way, run(1, EARLIER..EARLIER + LONG_RUN)].concat()
            }
        };
        probe.sizes =
            if columns.len() == MAX_DECODE_RUN { (1..=MAX_DECODE_RUN).rev().collect() } else { vec![columns.len()] };
        probe.step = probe.step(columns, random);
        probe
    }

    /// A norm, and every epilogue at once: a bias, a residual, and parts that are plain or gated, f16 or f32.
    fn matmul(&mut self, format: Format, width: usize, is_routed: bool, random: &mut Random) {
        let graph = &mut self.graph;
        let x = graph.input(Self::INPUT, width);
        // One gain a unit keeps the input on the grid of int8.
        let weight: Arc<[f32]> = random.gains(width / UNIT).iter().flat_map(|&gain| [gain; UNIT]).collect();
        let input =
            graph.map(Expr::Norm(Norm { input: x.into(), weight, group: width, epsilon: 0.1, centered: false }));
        let stream = graph.map(x.part(1, ROWS));
        graph.precise(stream);
        let mut terms: Vec<Expr> = Vec::new();
        // There is always a dense projection, and perhaps one with experts.
        let mut choices_of_experts = vec![None];
        if is_routed {
            let logits = graph.map(x.part(1, EXPERTS));
            let (chosen, _) = graph.route(logits, 2, true);
            choices_of_experts.push(Some(chosen));
        }
        for experts in choices_of_experts {
            let mut project = || {
                let bias = experts.is_none().then(|| random.values(ROWS));
                let matrix = random.experts(format, experts.map_or(1, |_| EXPERTS), ROWS, width);
                graph.matmul(matrix, bias, input, experts)
            };
            let plain = project();
            let gate = project();
            let up = project();
            let product = graph.map(Function::Silu.of(gate) * up);
            for part in [graph.precise(plain), product] {
                terms.extend((0..part.repeat).map(|choice| Expr::from(part.choice(choice))));
            }
        }
        let result = graph.map(Expr::sum(terms.into_iter()) + stream);
        self.finish(result);
        for node in &mut self.graph.nodes {
            if let Op::Matmul(op) = &mut node.op {
                op.residual = op.experts.is_none().then_some(stream);
            }
        }
    }

    /// Only the queries are rotated, so that both sides round the cached keys alike.
    fn attention(&mut self, shape: HeadShape, random: &mut Random) {
        const KV_HEADS: usize = 2;
        let HeadShape { cache: kind, width, group } = shape;
        let graph = &mut self.graph;
        let x = graph.input(Self::INPUT, (group + 2) * KV_HEADS * width);
        let cache = |is_keys| Cache { heads: KV_HEADS, head_width: width, block: 1, kind, is_keys, window: None };
        let caches = [true, false].map(|is_keys| graph.cache(cache(is_keys)));
        let set = |index: usize| {
            let input = x.part(group + index, KV_HEADS * width);
            Heads { input, norm: None, rotate: false, target: Target::Cache(caches[index]) }
        };
        let angles = Angles { frequencies: [FREQUENCY; ROTATED_PAIRS].into(), ..Angles::none() };
        let rope = Rope { sets: vec![set(0), set(1)], head_width: width, epsilon: 1e-6, angles };
        let queries = graph.rope(x.part(0, group * KV_HEADS * width), Some(random.gains(width)), rope);
        let sinks = Some(random.gains(group * KV_HEADS));
        let softmax = Softmax { scale: 1.0 / (width as f32).sqrt(), window: Some(WINDOW), mask: None, sinks };
        let result = graph.attention(queries, caches, softmax);
        self.finish(result);
        self.earlier = Some(self.step(run(1, 0..EARLIER), random));
    }

    fn finish(&mut self, result: Value) {
        self.graph.output(Self::OUTPUT, result);
        optimize(&mut self.graph, &[], &mut self.stacks);
    }

    /// Each unit of the input is whole multiples of a step, the first of them 127. Rounding it to int8 loses nothing, so
    /// int8 and float variants must give the same results.
    fn step(&self, columns: Vec<Column>, random: &mut Random) -> Step {
        let count = columns.len() * self.graph.inputs[0].value.width;
        const TOP: usize = i8::MAX as usize;
        const STEP: f32 = 1.0 / 64.0;
        let mut below_top = || random.below(2 * TOP - 1) as f32 - (TOP - 1) as f32;
        let level = |index: usize| if index.is_multiple_of(UNIT) { TOP as f32 } else { below_top() };
        let input = (0..count).map(level).map(|level| level * STEP).collect();
        Step { columns, inputs: NamedRows::of(Self::INPUT, input), ..Step::default() }
    }
}

fn run(slot: usize, positions: Range<usize>) -> Vec<Column> {
    positions.map(|position| Column::causal(Some(0), slot, position)).collect()
}
