//! Small seeded graphs, each of which takes the kernel of one role down as many of its paths as it can.

use std::{ops::Range, sync::Arc};

use super::{
    super::variants::{HeadShape, Role},
    expected::{AttentionFormula, Formula, MatmulFormula, Projection},
};
use crate::{
    Result,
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
pub(super) const ROWS: usize = 37;
pub(super) const EXPERTS: usize = 3;
pub(super) const CHOSEN_EXPERTS: usize = 2;
pub(super) const INPUT_EPSILON: f32 = 0.1;
pub(super) const HEAD_EPSILON: f32 = 1e-6;
pub(super) const KV_HEADS: usize = 2;
/// The tokens before the step. They go past a split of attention, and past the window.
const EARLIER: usize = 158;
pub(super) const WINDOW: usize = 140;
const CONTEXT: usize = 256;
/// A prompt's attention gets two runs, so that a tile of queries has both. The short one looks both ways, as in
/// an encoder.
const SHORT_RUN: usize = 3;
const LONG_RUN: usize = 16;
/// A 64th of a turn for each position.
pub(super) const FREQUENCY: u32 = 1 << 26;
pub(super) const ROTATED_PAIRS: usize = 4;

pub(super) struct SelfCheck {
    /// It has been optimised.
    pub graph: Graph,
    pub stacks: Vec<Stack>,
    /// A step that fills the caches.
    pub earlier: Option<Step>,
    pub step: Step,
    /// The step runs whole, and for decoding also in pieces of each smaller size, which must give the same bits.
    pub sizes: Vec<usize>,
    formula: Formula,
}

impl SelfCheck {
    pub const SLOTS: usize = 2;
    pub const INPUT: &str = "input";
    pub const OUTPUT: &str = "output";

    pub fn new(role: Role, is_routed: bool) -> Self {
        let mut graph = Graph::new(CONTEXT);
        let mut stacks = Vec::new();
        let random = &mut Random(1);
        let formula = match role {
            Role::Matvec(format) => matmul(&mut graph, &mut stacks, format, MATVEC_WIDTH, is_routed, random),
            Role::Gemm(format) => matmul(&mut graph, &mut stacks, format, GEMM_WIDTH, is_routed, random),
            Role::DecodeAttention(shape) | Role::PromptAttention(shape) => {
                attention(&mut graph, &mut stacks, shape, random)
            }
        };
        let earlier = matches!(formula, Formula::Attention(_)).then(|| step(&graph, run(1, 0..EARLIER), random));
        let columns = columns_of(role);
        let sizes =
            if columns.len() == MAX_DECODE_RUN { (1..=MAX_DECODE_RUN).rev().collect() } else { vec![columns.len()] };
        let step = step(&graph, columns, random);
        Self { graph, stacks, earlier, step, sizes, formula }
    }

    /// The rows that the step should give.
    pub async fn expected(&self) -> Result<Vec<f32>> {
        self.formula.evaluate(self.earlier.as_ref(), &self.step).await
    }
}

fn columns_of(role: Role) -> Vec<Column> {
    match role {
        Role::Matvec(_) => run(0, 0..MAX_DECODE_RUN),
        Role::Gemm(_) => run(0, 0..WIDE),
        Role::DecodeAttention(_) => run(1, EARLIER..EARLIER + MAX_DECODE_RUN),
        Role::PromptAttention(_) => {
            let mut two_way = run(0, 0..SHORT_RUN);
            two_way.iter_mut().for_each(|column| column.visible.end = SHORT_RUN);
            [two_way, run(1, EARLIER..EARLIER + LONG_RUN)].concat()
        }
    }
}

/// A norm, and every epilogue at once: a bias, a residual, and parts that are plain or gated, f16 or f32.
fn matmul(
    graph: &mut Graph,
    stacks: &mut Vec<Stack>,
    format: Format,
    width: usize,
    is_routed: bool,
    random: &mut Random,
) -> Formula {
    let x = graph.input(SelfCheck::INPUT, width);
    // One gain a unit keeps the input on the grid of int8.
    let gains: Arc<[f32]> = random.gains(width / UNIT).iter().flat_map(|&gain| [gain; UNIT]).collect();
    let norm = Norm { input: x.into(), weight: gains.clone(), group: width, epsilon: INPUT_EPSILON, centered: false };
    let input = graph.map(Expr::Norm(norm));
    let stream = graph.map(x.part(1, ROWS));
    graph.precise(stream);
    let mut terms: Vec<Expr> = Vec::new();
    // There is always a dense projection, and perhaps one with experts.
    let mut choices_of_experts = vec![None];
    if is_routed {
        let logits = graph.map(x.part(1, EXPERTS));
        let (chosen, _) = graph.route(logits, CHOSEN_EXPERTS, true);
        choices_of_experts.push(Some(chosen));
    }
    let mut projections = Vec::new();
    for experts in choices_of_experts {
        let three: [Projection; 3] = std::array::from_fn(|_| Projection {
            bias: experts.is_none().then(|| random.values(ROWS)),
            matrix: random.experts(format, experts.map_or(1, |_| EXPERTS), ROWS, width),
        });
        let [plain, gate, up] =
            three.each_ref().map(|part| graph.matmul(part.matrix.clone(), part.bias.clone(), input, experts));
        projections.push(three);
        let product = graph.map(Function::Silu.of(gate) * up);
        for part in [graph.precise(plain), product] {
            terms.extend((0..part.repeat).map(|choice| Expr::from(part.choice(choice))));
        }
    }
    let result = graph.map(Expr::sum(terms.into_iter()) + stream);
    finish(graph, stacks, result);
    for node in &mut graph.nodes {
        if let Op::Matmul(op) = &mut node.op {
            op.residual = op.experts.is_none().then_some(stream);
        }
    }
    Formula::Matmul(MatmulFormula { gains, projections })
}

/// Only the queries are rotated, so that both sides round the cached keys alike.
fn attention(graph: &mut Graph, stacks: &mut Vec<Stack>, shape: HeadShape, random: &mut Random) -> Formula {
    let HeadShape { cache: kind, width, group } = shape;
    let x = graph.input(SelfCheck::INPUT, (group + 2) * KV_HEADS * width);
    let cache = |is_keys| Cache { heads: KV_HEADS, head_width: width, block: 1, kind, is_keys, window: None };
    let caches = [true, false].map(|is_keys| graph.cache(cache(is_keys)));
    let set = |index: usize| {
        let input = x.part(group + index, KV_HEADS * width);
        Heads { input, norm: None, rotate: false, target: Target::Cache(caches[index]) }
    };
    let angles = Angles { frequencies: [FREQUENCY; ROTATED_PAIRS].into(), ..Angles::none() };
    let rope = Rope { sets: vec![set(0), set(1)], head_width: width, epsilon: HEAD_EPSILON, angles };
    let query_gains = random.gains(width);
    let queries = graph.rope(x.part(0, group * KV_HEADS * width), Some(query_gains.clone()), rope);
    let sinks = random.gains(group * KV_HEADS);
    let scale = 1.0 / (width as f32).sqrt();
    let softmax = Softmax { scale, window: Some(WINDOW), mask: None, sinks: Some(sinks.clone()) };
    let result = graph.attention(queries, caches, softmax);
    finish(graph, stacks, result);
    Formula::Attention(AttentionFormula { shape, query_gains, sinks })
}

fn finish(graph: &mut Graph, stacks: &mut Vec<Stack>, result: Value) {
    graph.output(SelfCheck::OUTPUT, result);
    optimize(graph, &[], stacks);
}

/// Each unit of the input is whole multiples of a step, the first of them 127. Rounding it to int8 loses nothing, so
/// int8 and float variants must give the same results.
fn step(graph: &Graph, columns: Vec<Column>, random: &mut Random) -> Step {
    let count = columns.len() * graph.inputs[0].value.width;
    const TOP: usize = i8::MAX as usize;
    const STEP: f32 = 1.0 / 64.0;
    let mut below_top = || random.below(2 * TOP - 1) as f32 - (TOP - 1) as f32;
    let level = |index: usize| if index.is_multiple_of(UNIT) { TOP as f32 } else { below_top() };
    let input = (0..count).map(level).map(|level| level * STEP).collect();
    Step { columns, inputs: NamedRows::of(SelfCheck::INPUT, input), ..Step::default() }
}

fn run(slot: usize, positions: Range<usize>) -> Vec<Column> {
    positions.map(|position| Column::causal(Some(0), slot, position)).collect()
}
