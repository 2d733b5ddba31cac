//! Small seeded graphs, each of which takes one hand-written kernel down as many of its paths as it can.

use std::ops::Range;

use super::launch::{AttentionKind, MatmulKind, Subject};
use crate::{
    backend::{Column, Step},
    plan::{
        Angles, Cache, Expr, Function, Graph, Heads, KvCache, Map, NARROW, Norm, Op, Rope, Rotation, Target, Type,
        Value, optimize,
    },
    weights::{Format, Random, Stack},
};

/// Past a tile of the GEMM, and ragged.
const WIDE: usize = 70;
/// Positions before the step: past a split of attention.
const EARLIER: usize = 158;

pub(super) struct Probe {
    /// It has been optimised.
    pub graph: Graph,
    pub stacks: Vec<Stack>,
    /// Fills the caches.
    pub earlier: Option<Step>,
    /// One run of four columns, or wide.
    pub step: Step,
}

impl Probe {
    pub const SLOTS: usize = 2;

    pub fn new(subject: &Subject) -> Self {
        let (graph, stacks) = (Graph::new(256), Vec::new());
        let (mut probe, random) = (Self { graph, stacks, earlier: None, step: Step::default() }, &mut Random(1));
        match subject {
            Subject::Matmul(kind) => probe.matmul(kind, random),
            Subject::Attention(kind) => probe.attention(kind, random),
            Subject::Rotation(op, inputs) => probe.rotation(op, inputs, random),
        }
        probe
    }

    /// Every epilogue at once: a bias, a residual, and parts that are plain or gated, f16 or f32.
    fn matmul(&mut self, kind: &MatmulKind, random: &mut Random) {
        const ROWS: usize = 37;
        let (graph, width, count) = (&mut self.graph, kind.width, if kind.routed { 3 } else { 1 });
        let x = graph.host_input(width);
        let mut input = match kind.input {
            Type::Q8 => {
                graph.rotate(x.into(), Some(Rotation { signs: random.signs(width), block: 128, inverse: false }))
            }
            Type::F16 => graph.map(x),
            _ => x,
        };
        if kind.norm {
            let norm = Norm { input: input.into(), weight: random.gains(width), group: width, epsilon: 0.1 };
            input = graph.map(Expr::Norm(norm));
        }
        let stream = graph.map(x.part(1, ROWS));
        graph.precise(stream);
        let experts = kind.routed.then(|| {
            let logits = graph.map(x.part(0, count));
            graph.route(logits, 2, true).0
        });
        let [plain, gate, up, other_gate, other_up] = [(); 5].map(|()| {
            let bias = (!kind.routed).then(|| random.values(ROWS));
            graph.matmul(random.experts(kind.format, count, ROWS, width), bias, input, experts)
        });
        let parts =
            [plain, graph.map(Function::Silu.of(gate) * up), graph.map(Function::Gelu.of(other_gate) * other_up)];
        graph.precise(parts[1]);
        let terms = parts.iter().flat_map(|part| (0..part.repeat).map(|choice| part.choice(choice).into()));
        let result = graph.map(Expr::sum(terms) + stream);
        self.finish(result);
        for node in self.graph.nodes.iter_mut().filter(|_| !kind.routed) {
            if let Op::Matmul(op) = &mut node.op {
                op.residual = Some(stream);
            }
        }
        self.step = self.step(run(0, 0..if kind.wide { WIDE } else { NARROW }), random);
    }

    fn attention(&mut self, kind: &AttentionKind, random: &mut Random) {
        let (graph, width) = (&mut self.graph, kind.width);
        let x = graph.host_input((2 * kind.heads + 4) * width);
        let rope = |sets| {
            let angles = Angles { frequencies: [1 << 26; 4].into(), gain: 1.0, adjacent: false };
            Rope { sets, head_width: width, epsilon: 1e-6, angles }
        };
        let set = |input, cache| Heads { input, norm: None, rotate: false, target: Target::Cache(cache) };
        let mask = kind.masked.then(|| {
            let keys = graph.cache(Cache { heads: 1, head_width: width, block: 4, kind: KvCache::F16, is_keys: true });
            let queries = graph.rope(x.part(0, 2 * width), None, rope(vec![set(x.part(2, width), keys)]));
            (graph.select(queries, keys, 20), 4)
        });
        let caches = [true, false]
            .map(|is_keys| graph.cache(Cache { heads: 2, head_width: width, block: 1, kind: kind.cache, is_keys }));
        let sets = (0..2).map(|index| set(x.part(kind.heads + index, 2 * width), caches[index])).collect();
        let queries = graph.rope(x.part(0, 2 * kind.heads * width), None, rope(sets));
        if kind.queries == Type::F32 {
            graph.precise(queries);
        }
        let mixed = graph.attention(queries, caches, 2.0 / (width as f32).sqrt(), Some(140), mask);
        let result = graph.map(mixed);
        self.finish(result);
        self.earlier = Some(self.step(run(1, 0..EARLIER), random));
        let more = if kind.wide {
            [run(0, 0..3), run(1, EARLIER..EARLIER + 8)].concat()
        } else {
            run(1, EARLIER..EARLIER + NARROW)
        };
        self.step = self.step(more, random);
    }

    /// The model's own op, since its formula is compiled in. A matrix reads the int8.
    fn rotation(&mut self, op: &Map, inputs: &[(Value, Type)], random: &mut Random) {
        let graph = &mut self.graph;
        // All the rows of a column, as one.
        let width = |value: Value| value.stride() * value.repeat;
        let x = graph.host_input(inputs.iter().map(|&(value, _)| width(value)).max().unwrap_or(0) + inputs.len());
        let stand_in = |(offset, &(value, kind)): (usize, &(Value, Type))| {
            let own = graph.map(x.view(offset, &[(width(value), 1)]));
            if kind == Type::F32 { graph.precise(own) } else { own }
        };
        let own: Vec<_> = inputs.iter().enumerate().map(stand_in).collect();
        let mut formula = op.formula.clone();
        formula.for_each_view(&|view| {
            view.value = inputs.iter().position(|input| input.0 == view.value).map_or(view.value, |index| own[index]);
        });
        // A factor keeps the passes from absorbing a lone input. It goes once they have run.
        let rotated = graph.rotate(formula.clone() * 1.0, op.rotation.clone());
        let result = graph.matmul(random.matrix(Format::Q8_0, 32, rotated.width), None, rotated, None);
        self.finish(result);
        for node in &mut self.graph.nodes {
            if let Op::Map(map @ Map { rotation: Some(_), .. }) = &mut node.op {
                map.formula = formula.clone();
            }
        }
        self.step = self.step(run(0, 0..NARROW), random);
    }

    fn finish(&mut self, result: Value) {
        self.graph.results.hidden = Some(self.graph.precise(result));
        optimize(&mut self.graph, &[], &mut self.stacks);
    }

    fn step(&self, columns: Vec<Column>, random: &mut Random) -> Step {
        let input = random.values(columns.len() * self.graph.input.map_or(0, |input| input.width));
        Step { columns, outputs: Vec::new(), input }
    }
}

fn run(slot: usize, positions: Range<usize>) -> Vec<Column> {
    positions.map(|position| Column { token: Some(0), slot, position, load: None, save: None }).collect()
}
