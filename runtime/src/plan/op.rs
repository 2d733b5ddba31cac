//! The ops that a back end runs.

use std::sync::Arc;

use serde::Serialize;

use super::{Axis, CacheId, Expr, Extent, Function, Gate, Norm, StateId, Value, View};
use crate::weights::{Format, PartRows};

#[derive(Clone, Debug)]
pub(crate) enum Op {
    Embed(Embed),
    Pick(Pick),
    Matmul(Matmul),
    Map(Map),
    Dot(Dot),
    Rope(Rope),
    Attention(Attention),
    Select(Select),
    Conv(Conv),
    Delta(Delta),
    Route(Route),
    Sample(Sample),
    /// Ends a segment. If the model is split, the host then carries these values to the other side.
    #[cfg_attr(target_family = "wasm", allow(dead_code))]
    Send(Vec<Value>),
    /// Starts a segment, with the values that the other side has sent.
    #[cfg_attr(target_family = "wasm", allow(dead_code))]
    Receive(Vec<Value>),
}

/// Looks up each column's token, and records it in its slot's history.
#[derive(Clone, Debug)]
pub(crate) struct Embed {
    pub rows: PartRows,
    /// Which of the device's stacks holds the rows.
    pub stack: usize,
    pub scale: f32,
    pub output: Value,
}

/// Copies the columns that a step names as its outputs.
#[derive(Clone, Debug)]
pub(crate) struct Pick {
    pub input: Value,
    pub output: Value,
}

/// Multiplies one input by the weights of each of its parts.
#[derive(Clone, Debug)]
pub(crate) struct Matmul {
    pub input: Value,
    /// An RMS norm of the whole row, which is applied to the input first.
    pub norm: Option<Norm>,
    /// The chosen experts of each column, whose matrices then give a row each.
    pub experts: Option<Value>,
    pub parts: Vec<Projection>,
    /// Which of the device's stacks holds the parts.
    pub stack: usize,
    /// The parts' [`Affine`]s, if any has one. Each band of the stack has its rows' scales, and then their biases.
    pub affine: Option<Arc<[f32]>>,
    /// A value that is added to the output of the only part.
    pub residual: Option<Value>,
}

/// One of the projections that a [`Matmul`] has merged.
#[derive(Clone, Debug)]
pub(crate) struct Projection {
    pub rows: PartRows,
    /// One for each matrix.
    pub affines: Vec<Affine>,
    /// How paired rows give the output.
    pub gate: Option<Gate>,
    /// What is applied to the output of plain rows. Only the CPU is given one.
    pub activation: Option<Function>,
    pub output: Value,
}

/// What follows a matrix: its sums are multiplied by a scale, and then a bias is added.
#[derive(Clone, Debug, Default)]
pub(crate) struct Affine {
    /// One for each expert. A dense matrix counts as one expert.
    pub scales: Option<Vec<f32>>,
    /// By expert, and then by row.
    pub bias: Option<Vec<f32>>,
}

/// Evaluates a formula, then perhaps rotates the result.
#[derive(Clone, Debug)]
pub(crate) struct Map {
    pub formula: Expr,
    pub rotation: Option<Rotation>,
    pub output: Value,
}

/// Signs, then the normalised Walsh-Hadamard transform of each block. The inverse swaps the two.
#[derive(Clone, Debug)]
pub(crate) struct Rotation {
    pub signs: Arc<[f32]>,
    pub block: usize,
    pub inverse: bool,
}

/// The dot products of equal parts of two rows, one for each element of the output.
#[derive(Clone, Debug)]
pub(crate) struct Dot {
    pub left: Value,
    pub right: Value,
    pub output: Value,
}

/// Norms and rotates heads, and stores them for attention.
#[derive(Clone, Debug)]
pub(crate) struct Rope {
    pub sets: Vec<Heads>,
    pub head_width: usize,
    pub epsilon: f32,
    pub angles: Angles,
}

/// How far RoPE turns each pair of dimensions.
#[derive(Clone, Debug)]
pub(crate) struct Angles {
    /// For each pair, in 2⁻³² turns a position. The product wraps, so an angle is as exact at any position.
    pub frequencies: Arc<[u32]>,
    /// As many again, which take their place for a column of a long sequence.
    pub long_frequencies: Option<Arc<[u32]>>,
    /// For each pair, the axis whose position turns it. Without them, time turns all.
    pub axes: Option<Arc<[Axis]>>,
    /// A factor of the sines and cosines.
    pub gain: f32,
    pub pairing: Pairing,
    /// It applies to the first set of heads, which are the queries.
    pub query_growth: Option<QueryGrowth>,
}

/// Sharpens attention at far positions: it multiplies queries by `1 + strength × ln(1 + ⌊position / period⌋)`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueryGrowth {
    pub strength: f32,
    pub period: usize,
}

/// Which two dimensions of a head RoPE turns together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pairing {
    /// Dimension `2i` with `2i + 1`.
    Adjacent,
    /// Dimension `i` with `i + pairs`.
    Halves,
}

/// One set of heads of a [`Rope`], such as the keys.
#[derive(Clone, Debug)]
pub(crate) struct Heads {
    pub input: View,
    pub norm: Option<Arc<[f32]>>,
    pub rotate: bool,
    pub target: Target,
}

/// Where a set of heads goes. Either way, each head is padded with zeros to a whole number of units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Value(Value),
    /// A block's entry is written by its last token, and rotated to the position of its first.
    Cache(CacheId),
}

/// Each column attends to its visible positions. It reads even the newest keys and values from their caches.
#[derive(Clone, Debug)]
pub(crate) struct Attention {
    /// They are never stored if there is a `rope`.
    pub queries: Value,
    /// It runs first, with the queries, the keys and the values as its sets.
    pub rope: Option<Rope>,
    pub keys: CacheId,
    pub values: CacheId,
    pub heads: usize,
    pub softmax: Softmax,
    pub output: Value,
}

/// How attention turns its dot products into weights.
#[derive(Clone, Debug, Default)]
pub(crate) struct Softmax {
    pub scale: f32,
    /// A column attends only to positions that are less than this far from its own.
    pub window: Option<usize>,
    /// The output of a [`Select`], and the tokens in one of its blocks.
    pub mask: Option<(Value, usize)>,
    /// For each head, the score of one more position, whose value is zero.
    pub sinks: Option<Arc<[f32]>>,
}

/// Sets a bit for each of the `count` complete blocks with the highest `Σ relu(query · key)`, and for the
/// unfinished block. Ties go to the earlier block.
#[derive(Clone, Debug)]
pub(crate) struct Select {
    pub queries: Value,
    pub keys: CacheId,
    pub heads: usize,
    pub count: usize,
    pub output: Value,
}

/// A causal depthwise convolution along the sequence.
#[derive(Clone, Debug)]
pub(crate) struct Conv {
    pub input: Value,
    /// The weights lie tap by tap, the oldest first.
    pub weights: Arc<[f32]>,
    pub bias: Option<Arc<[f32]>>,
    pub dilation: usize,
    pub activation: Option<Function>,
    /// The latest inputs, the newest first.
    pub history: StateId,
    pub output: Value,
}

/// A recurrence whose state is a matrix for each head. With `time = softplus(alpha + bias)`, a token keeps
/// `γ = exp(rate × time)` of the state `M`, adds `δ kᵀ`, and gives the new `M q`. The [`Update`] says what `δ` is.
#[derive(Clone, Debug)]
pub(crate) struct Delta {
    pub input: Value,
    pub alpha: Value,
    pub update: Update,
    /// For each value head, its decay rate and the bias of its alpha.
    pub constants: Arc<[f32]>,
    pub shape: DeltaShape,
    pub state: StateId,
    pub output: Value,
}

/// What a token writes into the state of a [`Delta`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum Update {
    /// GatedDeltaNet: `δ = σ(beta) (v − γ M k)`, with normalised queries and keys.
    /// The input has query heads, key heads, and then value heads.
    Corrective { beta: Value },
    /// Mamba-2: `δ = time × v`. The input has value heads, key heads, and then query heads.
    Additive,
}

/// Where the heads of each kind start in a row of a [`Delta`]'s input.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct DeltaOffsets {
    pub queries: usize,
    pub keys: usize,
    pub values: usize,
}

/// The heads of a [`Delta`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DeltaShape {
    pub key_heads: usize,
    /// A multiple of `key_heads`.
    pub value_heads: usize,
    pub key_width: usize,
    pub value_width: usize,
    pub sharing: KeySharing,
}

/// Which value heads share a key head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeySharing {
    /// Neighbouring value heads share one.
    Grouped,
    /// Value heads take the key heads in turn.
    Tiled,
}

/// Chooses experts, the best first, and gives their weights. Ties go to the lower index.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub logits: Value,
    pub scoring: Scoring,
    /// Whether the chosen experts' weights are rescaled to sum to 1.
    pub normalized: bool,
    pub experts: Value,
    pub weights: Value,
}

/// How a router's logits become weights.
#[derive(Clone, Debug)]
pub(crate) enum Scoring {
    Softmax,
    /// Each expert weighs the sigmoid of its logit. It ranks by that plus its `bias`.
    Sigmoid {
        bias: Arc<[f32]>,
    },
}

/// Draws a token for each output, and records it in its slot's history at the next index.
#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub logits: Value,
    pub output: Value,
}

impl Affine {
    pub fn is_identity(&self) -> bool {
        self.scales.is_none() && self.bias.is_none()
    }

    /// Multiplies the results of each of so many `experts` by `factor`.
    pub fn multiply(&mut self, factor: f32, experts: usize) {
        let scales = self.scales.get_or_insert_with(|| vec![1.0; experts]);
        for value in scales.iter_mut().chain(self.bias.iter_mut().flatten()) {
            *value *= factor;
        }
    }
}

impl Matmul {
    pub fn format(&self) -> Format {
        self.parts[0].rows.first().format()
    }

    /// Whether one dispatch can do both: they read the same rows, with weights of one type.
    pub fn can_merge_with(&self, other: &Self) -> bool {
        self.input == other.input && self.experts == other.experts && self.format() == other.format()
    }

    /// The rows of weights that one column meets.
    pub fn rows_read(&self) -> u64 {
        let matrices = self.parts.iter().flat_map(|part| part.rows.matrices());
        matrices.map(|matrix| matrix.rows as u64).sum::<u64>() * self.parts[0].output.repeat as u64
    }

    pub fn weight_bytes(&self) -> u64 {
        self.rows_read() * self.format().bytes(self.input.width) as u64
    }

    pub fn extent(&self) -> Extent {
        self.parts[0].output.extent
    }
}

impl Angles {
    /// No rotation at all, for a layer without RoPE.
    pub fn none() -> Self {
        Self {
            frequencies: [].into(),
            long_frequencies: None,
            axes: None,
            gain: 1.0,
            pairing: Pairing::Halves,
            query_growth: None,
        }
    }
}

impl DeltaShape {
    /// The widest head that the kernels take.
    pub const MAX_HEAD_WIDTH: usize = 256;

    pub fn key_head_of(self, value_head: usize) -> usize {
        match self.sharing {
            KeySharing::Grouped => value_head / (self.value_heads / self.key_heads),
            KeySharing::Tiled => value_head % self.key_heads,
        }
    }
}

impl Delta {
    pub fn beta(&self) -> Option<Value> {
        if let Update::Corrective { beta } = self.update { Some(beta) } else { None }
    }

    pub fn offsets(&self) -> DeltaOffsets {
        let key_rows = self.shape.key_heads * self.shape.key_width;
        let value_rows = self.shape.value_heads * self.shape.value_width;
        match self.update {
            Update::Corrective { .. } => DeltaOffsets { queries: 0, keys: key_rows, values: 2 * key_rows },
            Update::Additive => DeltaOffsets { values: 0, keys: value_rows, queries: value_rows + key_rows },
        }
    }
}

impl Scoring {
    /// It is added to the sum of sigmoid weights before they are divided by it.
    pub const SIGMOID_EPSILON: f32 = 1e-6;
}

impl Conv {
    pub fn taps(&self) -> usize {
        self.weights.len() / self.input.width
    }

    /// Earlier inputs that the history holds.
    pub fn reach(&self) -> usize {
        (self.taps() - 1) * self.dilation
    }
}

impl Op {
    pub fn inputs(&self) -> Vec<Value> {
        match self {
            Self::Embed(_) | Self::Receive(_) => vec![],
            Self::Send(values) => values.clone(),
            Self::Pick(op) => vec![op.input],
            Self::Matmul(op) => [Some(op.input), op.experts, op.residual].into_iter().flatten().collect(),
            Self::Map(op) => op.formula.views().iter().map(|view| view.value).collect(),
            Self::Dot(op) => vec![op.left, op.right],
            Self::Rope(op) | Self::Attention(Attention { rope: Some(op), .. }) => {
                op.sets.iter().map(|set| set.input.value).collect()
            }
            Self::Attention(op) => [op.queries].into_iter().chain(op.softmax.mask.map(|(mask, _)| mask)).collect(),
            Self::Select(op) => vec![op.queries],
            Self::Conv(op) => vec![op.input],
            Self::Delta(op) => [op.input, op.alpha].into_iter().chain(op.beta()).collect(),
            Self::Route(op) => vec![op.logits],
            Self::Sample(op) => vec![op.logits],
        }
    }

    /// Calls `change` on each of [`Self::inputs`] that holds floats.
    pub(super) fn for_each_float_input(&mut self, change: &impl Fn(&mut Value)) {
        match self {
            Self::Embed(_) | Self::Receive(_) => {}
            Self::Send(values) => values.iter_mut().for_each(change),
            Self::Matmul(op) => [&mut op.input].into_iter().chain(&mut op.residual).for_each(change),
            Self::Map(op) => op.formula.for_each_view(&|view| change(&mut view.value)),
            Self::Dot(op) => [&mut op.left, &mut op.right].into_iter().for_each(change),
            Self::Rope(op) => op.sets.iter_mut().for_each(|set| change(&mut set.input.value)),
            Self::Delta(op) => {
                change(&mut op.input);
                change(&mut op.alpha);
                if let Update::Corrective { beta } = &mut op.update {
                    change(beta);
                }
            }
            Self::Pick(Pick { input, .. })
            | Self::Attention(Attention { queries: input, .. })
            | Self::Select(Select { queries: input, .. })
            | Self::Conv(Conv { input, .. })
            | Self::Route(Route { logits: input, .. })
            | Self::Sample(Sample { logits: input, .. }) => change(input),
        }
    }

    pub fn outputs(&self) -> Vec<Value> {
        match self {
            Self::Matmul(op) => op.parts.iter().map(|part| part.output).collect(),
            Self::Rope(op) => {
                let value = |set: &Heads| if let Target::Value(value) = set.target { Some(value) } else { None };
                op.sets.iter().filter_map(value).collect()
            }
            Self::Route(op) => vec![op.experts, op.weights],
            Self::Send(_) => vec![],
            Self::Receive(values) => values.clone(),
            Self::Embed(Embed { output, .. })
            | Self::Pick(Pick { output, .. })
            | Self::Map(Map { output, .. })
            | Self::Dot(Dot { output, .. })
            | Self::Attention(Attention { output, .. })
            | Self::Select(Select { output, .. })
            | Self::Conv(Conv { output, .. })
            | Self::Delta(Delta { output, .. })
            | Self::Sample(Sample { output, .. }) => vec![*output],
        }
    }

    /// Whether later steps or the other side need it to run, even if its own graph reads none of its outputs.
    pub fn has_effects(&self) -> bool {
        match self {
            Self::Rope(op) => op.sets.iter().any(|set| matches!(set.target, Target::Cache(_))),
            Self::Attention(op) => op.rope.is_some(),
            Self::Send(_) | Self::Receive(_) => true,
            _ => matches!(self, Self::Embed(_) | Self::Conv(_) | Self::Delta(_)),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Embed(_) => "embed",
            Self::Pick(_) => "pick",
            Self::Matmul(op) if op.parts.iter().any(|part| part.gate.is_some()) => "matmul_swiglu",
            Self::Matmul(_) => "matmul",
            Self::Map(Map { rotation: Some(_), .. }) => "rotate",
            Self::Map(op) if op.formula.norm().is_some() => "norm",
            Self::Map(_) => "map",
            Self::Dot(_) => "dot",
            Self::Rope(_) => "rope",
            Self::Attention(_) => "attention",
            Self::Select(_) => "select",
            Self::Conv(_) => "conv",
            Self::Delta(Delta { update: Update::Additive, .. }) => "mamba",
            Self::Delta(_) => "delta",
            Self::Route(_) => "route",
            Self::Sample(_) => "sample",
            Self::Send(_) => "send",
            Self::Receive(_) => "receive",
        }
    }
}
