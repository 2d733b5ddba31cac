//! A list of ops in running order, and the means to build one.

use std::sync::Arc;

use super::{
    Cache, CacheId, Expr, Extent, Function, GraphInput, GraphOutput, LOGITS, Overlay, Recurrent, StateId, TOKENS, Type,
    Value, View, op::*,
};
use crate::weights::{Matrix, PartRows, UNIT};

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub op: Op,
    pub layer: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    /// The type of each value, by id.
    pub(super) types: Vec<Type>,
    /// Values that must keep the range and precision of f32, by id.
    pub(super) precise: Vec<bool>,
    /// Values that need the range of f32, but not its precision, by id.
    pub(super) unbounded: Vec<bool>,
    pub caches: Vec<Cache>,
    pub recurrent: Vec<Recurrent>,
    /// The most tokens in a sequence.
    pub context: usize,
    /// A sequence of more tokens than this takes LongRoPE's long factors, for all its tokens.
    pub long_rope_after: Option<usize>,
    pub inputs: Vec<GraphInput>,
    pub overlays: Vec<Overlay>,
    pub outputs: Vec<GraphOutput>,
    /// Whether it takes each sequence whole, and so never decodes.
    pub is_encoder: bool,
    /// The layer to which new ops belong.
    pub layer: Option<usize>,
}

impl Graph {
    pub fn new(context: usize) -> Self {
        Self { context, ..Self::default() }
    }

    pub fn type_of(&self, value: Value) -> Type {
        self.types[value.id]
    }

    pub(super) fn value(&mut self, width: usize, repeat: usize, extent: Extent, kind: Type) -> Value {
        self.types.push(kind);
        self.precise.push(false);
        self.unbounded.push(false);
        Value { id: self.types.len() - 1, width, repeat, extent }
    }

    /// A new float value with a row for each column.
    pub(super) fn column_value(&mut self, width: usize) -> Value {
        self.value(width, 1, Extent::Columns, Type::F32)
    }

    /// A new value with the rows of `like`.
    fn beside(&mut self, like: Value, width: usize) -> Value {
        self.value(width, like.repeat, like.extent, Type::F32)
    }

    fn push(&mut self, op: Op) {
        self.nodes.push(Node { op, layer: self.layer });
    }

    /// Keeps `value` in f32.
    pub fn precise(&mut self, value: Value) -> Value {
        self.precise[value.id] = true;
        value
    }

    /// Lets `value` pass the range of f16.
    pub fn unbounded(&mut self, value: Value) -> Value {
        self.unbounded[value.id] = true;
        value
    }

    pub fn cache(&mut self, cache: Cache) -> CacheId {
        self.caches.push(cache);
        CacheId(self.caches.len() - 1)
    }

    fn state(&mut self, state: Recurrent) -> StateId {
        self.recurrent.push(state);
        StateId(self.recurrent.len() - 1)
    }

    pub fn embed(&mut self, table: Matrix, scale: f32) -> Value {
        let output = self.column_value(table.width());
        self.push(Op::Embed(Embed { rows: PartRows::Plain(table), stack: 0, scale, output }));
        self.precise(output)
    }

    /// Keeps only the rows of the step's output columns.
    pub fn pick(&mut self, input: Value) -> Value {
        let output = self.value(input.width, 1, Extent::Outputs, Type::F32);
        self.precise(input);
        self.push(Op::Pick(Pick { input, output }));
        self.precise(output)
    }

    #[cfg(any(test, feature = "cuda", feature = "wgpu"))]
    pub fn matmul(&mut self, matrix: Matrix, bias: Option<Vec<f32>>, input: Value, experts: Option<Value>) -> Value {
        self.affine_matmul(matrix, Affine { scales: None, bias }, input, experts)
    }

    pub fn affine_matmul(&mut self, matrix: Matrix, affine: Affine, input: Value, experts: Option<Value>) -> Value {
        let rows_per_column = experts.map_or(1, |chosen| chosen.width);
        let output = self.value(matrix.rows, rows_per_column, input.extent, Type::F32);
        let parts = vec![Projection {
            rows: PartRows::Plain(matrix),
            affines: vec![affine],
            gate: None,
            activation: None,
            output,
        }];
        self.push(Op::Matmul(Matmul { input, norm: None, experts, parts, stack: 0, affine: None, residual: None }));
        output
    }

    /// `formula` must read at least one value.
    pub fn map(&mut self, formula: impl Into<Expr>) -> Value {
        self.map_and_rotate(formula.into(), None)
    }

    /// A new state of the residual stream. Real ones pass f16's range, and so do the terms added to them.
    pub fn residual(&mut self, formula: impl Into<Expr>) -> Value {
        let formula = formula.into();
        for view in formula.views() {
            self.precise(view.value);
        }
        let output = self.map(formula);
        self.precise(output)
    }

    /// As [`Self::map`], followed by a Hadamard rotation if there is one.
    pub fn map_and_rotate(&mut self, formula: Expr, rotation: Option<Rotation>) -> Value {
        let views = formula.views();
        let repeat = views.iter().map(|view| view.value.repeat).min().unwrap_or(1);
        let output = self.value(formula.width(), repeat, views[0].value.extent, Type::F32);
        self.unbounded[output.id] = formula.whole().is_some_and(|input| self.unbounded[input.id]);
        self.push(Op::Map(Map { formula, rotation, output }));
        output
    }

    pub fn dot(&mut self, left: Value, right: Value, parts: usize) -> Value {
        let output = self.beside(left, parts);
        self.push(Op::Dot(Dot { left, right, output }));
        self.precise(output)
    }

    /// Rotates `queries`, which it returns, and stores the sets in `cached`.
    pub fn rope(&mut self, queries: View, norm: Option<Arc<[f32]>>, mut cached: Rope) -> Value {
        let heads = queries.width() / cached.head_width;
        let output = self.beside(queries.value, heads * cached.head_width.next_multiple_of(UNIT));
        cached.sets.insert(0, Heads { input: queries, norm, rotate: true, target: Target::Value(output) });
        self.push(Op::Rope(cached));
        output
    }

    pub fn attention(&mut self, queries: Value, [keys, values]: [CacheId; 2], softmax: Softmax) -> Value {
        let cache = self.caches[values.0];
        let heads = queries.width / cache.padded_width();
        let output = self.beside(queries, heads * cache.head_width);
        self.push(Op::Attention(Attention { queries, rope: None, keys, values, heads, softmax, output }));
        for id in [keys, values] {
            self.caches[id.0].window = self.window_of(id);
        }
        output
    }

    /// The widest window of the ops that read a cache, if each has one.
    fn window_of(&self, id: CacheId) -> Option<usize> {
        let mut widest = 0;
        for node in &self.nodes {
            match &node.op {
                Op::Attention(op) if op.keys == id || op.values == id => widest = widest.max(op.softmax.window?),
                _ => {}
            }
        }
        Some(widest)
    }

    pub fn select(&mut self, queries: Value, keys: CacheId, count: usize) -> Value {
        let cache = self.caches[keys.0];
        // The mask has a bit for each complete block, and one for the unfinished block.
        let blocks = self.context / cache.block + 1;
        let output = self.value(blocks.div_ceil(u32::BITS as usize), 1, Extent::Columns, Type::U32);
        self.precise(queries);
        self.push(Op::Select(Select { queries, keys, heads: queries.width / cache.padded_width(), count, output }));
        output
    }

    pub fn conv(
        &mut self,
        input: Value,
        weights: Arc<[f32]>,
        bias: Option<Arc<[f32]>>,
        dilation: usize,
        activation: Option<Function>,
    ) -> Value {
        // It holds an input for each tap but the newest. A buffer cannot be empty.
        let earlier_taps = weights.len() - input.width;
        let history = self.state(Recurrent::Inputs { elements: earlier_taps.max(1) * dilation });
        let output = self.beside(input, input.width);
        self.push(Op::Conv(Conv { input, weights, bias, dilation, activation, history, output }));
        output
    }

    pub fn delta(
        &mut self,
        input: Value,
        alpha: Value,
        update: Update,
        constants: Arc<[f32]>,
        shape: DeltaShape,
    ) -> Value {
        let state = self.state(Recurrent::Matrices(shape));
        let output = self.beside(input, shape.value_heads * shape.value_width);
        self.precise(alpha);
        if let Update::Corrective { beta } = update {
            self.precise(beta);
        }
        self.push(Op::Delta(Delta { input, alpha, update, constants, shape, state, output }));
        // Before its norm, the output is often small enough to be an f16 subnormal.
        self.precise(output)
    }

    #[cfg(any(test, feature = "cuda", feature = "wgpu"))]
    pub fn route(&mut self, logits: Value, used: usize, normalized: bool) -> (Value, Value) {
        self.route_by(Scoring::Softmax, logits, used, normalized)
    }

    /// The chosen experts and their weights.
    pub fn route_by(&mut self, scoring: Scoring, logits: Value, used: usize, normalized: bool) -> (Value, Value) {
        let experts = self.value(used, 1, logits.extent, Type::U32);
        let weights = self.beside(logits, used);
        self.precise(logits);
        self.push(Op::Route(Route { logits, scoring, normalized, experts, weights }));
        (experts, self.precise(weights))
    }

    /// Ends the graph: `logits` and the tokens drawn from them become its outputs.
    pub fn sample(&mut self, logits: Value) {
        let output = self.value(1, 1, logits.extent, Type::U32);
        self.push(Op::Sample(Sample { logits, output }));
        self.output(TOKENS, output);
        self.output(LOGITS, logits);
    }
}
