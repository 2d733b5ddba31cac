//! The launches that read the KV cache.

use serde::Serialize;

use super::{
    Launch, Lowering, Memory,
    parameters::{Literal, ValueLayout},
    rope::HeadParameters,
};
use crate::{
    backend::{
        Step,
        gpu::{
            cache_layout::CacheLayout,
            variants::{BySize, HeadShape, Role, Size, Variant},
        },
    },
    plan::{Attention, Extent, MAX_DECODE_COLUMNS, Select, Type},
};

/// The threads in a workgroup of decode attention, which is also how many cache entries it takes at a time.
const DECODE_TILE: usize = 128;
/// The floats of workgroup memory for its queries, a key and a value.
const HEAD_FLOATS: usize = 2048;
/// The rows of workgroup memory that the key and the value take.
const KEY_AND_VALUE_ROWS: usize = 2;
/// The most threads that share one head, as they norm and rotate it.
const MAX_HEAD_TEAM: usize = 32;
/// The most query heads that share a workgroup of decode attention.
const MAX_SHARED_HEADS: BySize = BySize { small: 4, large: 8 };
const MAX_SPLITS: usize = 64;
/// A partial result ends in a quad that has its highest score and its sum of weights.
const PARTIAL_TAIL_FLOATS: usize = 4;
/// The room for the partial results of the widest decode step. Many wide heads get fewer splits.
const MAX_PARTIAL_BYTES: usize = 64 << 20;
/// The queries in a workgroup of a prompt.
const PROMPT_QUERIES: usize = 32;
/// The fewest dimensions of the output that such a workgroup has.
const MIN_PROMPT_SLICE: usize = 64;
const MAX_PROMPT_SLICE: BySize = BySize { small: 128, large: 256 };
/// The blocks that a workgroup of `block_scores` takes.
const SCORED_BLOCKS: usize = 64;
/// This is longer than any context.
const NO_WINDOW: usize = 1 << 30;

/// What every attention kernel is told.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Layer {
    pub heads: usize,
    pub width: usize,
    pub keys: CacheLayout,
    values: CacheLayout,
    pub pages: usize,
    pub scale: Literal,
    pub window: usize,
    pub mask: Option<Mask>,
    pub has_sinks: bool,
    pub queries: ValueLayout,
    pub output: ValueLayout,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Mask {
    pub block: usize,
    pub stride: usize,
}

#[derive(Serialize)]
struct DecodeParameters {
    #[serde(flatten)]
    layer: Layer,
    rope: Option<HeadParameters>,
    /// The query heads of a workgroup.
    shared: usize,
    splits: usize,
}

#[derive(Serialize)]
struct CombineParameters {
    #[serde(flatten)]
    layer: Layer,
    splits: usize,
    threads: usize,
}

#[derive(Serialize)]
struct PromptParameters {
    #[serde(flatten)]
    layer: Layer,
    /// The dimensions of the output that a workgroup has.
    slice: usize,
}

#[derive(Serialize)]
struct SelectParameters {
    queries: ValueLayout,
    output: ValueLayout,
    keys: CacheLayout,
    pages: usize,
    heads: usize,
    count: usize,
}

impl Layer {
    /// The workgroups of a prompt kernel, each of which has so many queries and so many dimensions of their output.
    pub fn prompt_groups(self, queries: usize, slice: usize) -> impl Fn(&Step) -> usize + use<> {
        let group = self.heads / self.keys.heads;
        let slices = self.keys.width.div_ceil(slice);
        move |step| {
            let query_tiles = (step.columns.len() * group).div_ceil(queries);
            query_tiles * self.keys.heads * slices
        }
    }
}

/// The query heads that a workgroup of decode attention takes: as many as it has room for, in equal shares.
fn shared_heads(shape: HeadShape, size: Size) -> usize {
    let most = size.pick(MAX_SHARED_HEADS).min(HEAD_FLOATS / shape.width - KEY_AND_VALUE_ROWS);
    let shares = shape.group.div_ceil(most);
    shape.group.div_ceil(shares)
}

impl Lowering<'_> {
    pub(super) fn attention(&self, op: &Attention) -> Vec<Launch> {
        let layer = Layer {
            heads: op.heads,
            width: self.plan.graph.caches[op.keys.0].head_width,
            keys: self.cache(op.keys),
            values: self.cache(op.values),
            pages: self.pages(),
            scale: Literal(op.softmax.scale),
            window: op.softmax.window.map_or(NO_WINDOW, |window| window.min(NO_WINDOW)),
            mask: op.softmax.mask.map(|(mask, block)| Mask { block, stride: mask.stride() }),
            has_sinks: op.softmax.sinks.is_some(),
            queries: self.layout(op.queries),
            output: self.layout(op.output),
        };
        let shape = HeadShape::of(op, &self.plan.graph);
        if self.plan.shape.is_decode(Extent::Columns) {
            self.decode_attention(op, layer, shape)
        } else {
            vec![self.prompt_attention(op, layer, shape)]
        }
    }

    fn decode_attention(&self, op: &Attention, layer: Layer, shape: HeadShape) -> Vec<Launch> {
        let variant = self.choices.of(Role::DecodeAttention(shape));
        let shared = shared_heads(shape, variant.size);
        let split_bytes = size_of::<f32>() * layer.heads * (shape.width + PARTIAL_TAIL_FLOATS);
        let affordable = (MAX_PARTIAL_BYTES / (MAX_DECODE_COLUMNS * split_bytes)).clamp(1, MAX_SPLITS);
        // A window reaches both ways for a column that is not causal, and need not start at a tile.
        let reach = self.plan.graph.context.min(layer.window + DECODE_TILE);
        let splits = reach.div_ceil(DECODE_TILE).min(affordable);
        let partials = Memory::Scratch { name: "partials", bytes: self.plan.shape.columns * splits * split_bytes };

        let team = (DECODE_TILE / (shared + KEY_AND_VALUE_ROWS).next_power_of_two()).min(MAX_HEAD_TEAM);
        let (rope, inputs) = op.rope.as_ref().map(|rope| self.heads(rope, team)).unzip();
        let per_split = layer.keys.heads * shape.group.div_ceil(shared);
        let groups = move |step: &Step| {
            let active_splits = step.depth().div_ceil(DECODE_TILE).min(splits);
            per_split * active_splits * step.columns.len()
        };
        let attend =
            Launch::new(self.wgsl("attention_decode", &DecodeParameters { layer, rope, shared, splits }), groups);
        let attend = match op.rope.as_ref().zip(inputs) {
            Some((rope, inputs)) => self.bind_heads(attend, rope, &inputs),
            None => attend.bind("queries", self.memory(op.queries)),
        };
        let attend = self.bind_caches(attend, op).bind("partials", partials.clone());

        // It needs a thread for each quad of a head, and one for each split.
        let threads = (shape.width / 4).next_power_of_two().max(MAX_SPLITS);
        let code = self.wgsl("attention_combine", &CombineParameters { layer, splits, threads });
        let combine = Launch::new(code, move |step| step.columns.len() * layer.heads).bind("partials", partials);
        vec![
            attend.heavy("attention", variant).preparatory(),
            self.bind_result(combine, op).labelled("attention_combine"),
        ]
    }

    fn prompt_attention(&self, op: &Attention, layer: Layer, shape: HeadShape) -> Launch {
        let mut variant = self.choices.of(Role::PromptAttention(shape));
        // Tensor cores would round queries of any other type.
        if variant.hand_written && self.plan.graph.type_of(op.queries) != Type::F16 {
            variant = Variant::PLAIN;
        }
        let launch = if variant.hand_written {
            self.native_attention(layer)
        } else {
            let slice = shape.width.next_power_of_two().clamp(MIN_PROMPT_SLICE, variant.size.pick(MAX_PROMPT_SLICE));
            let code = self.wgsl("attention_prompt", &PromptParameters { layer, slice });
            Launch::new(code, layer.prompt_groups(PROMPT_QUERIES, slice))
        };
        let launch = self.bind_caches(launch, op).bind("queries", self.memory(op.queries));
        self.bind_result(launch, op).heavy("attention", variant)
    }

    fn bind_caches(&self, launch: Launch, op: &Attention) -> Launch {
        launch
            .bind("pages", Memory::Pages(self.piece(op.keys)))
            .bind("keys", Memory::Cache(op.keys))
            .bind("values", Memory::Cache(op.values))
            .bind("mask", op.softmax.mask.map(|(mask, _)| self.memory(mask)))
    }

    fn bind_result(&self, launch: Launch, op: &Attention) -> Launch {
        launch.bind("sinks", op.softmax.sinks.clone().map(Memory::Floats)).bind("output", self.memory(op.output))
    }

    pub(super) fn select(&self, op: &Select) -> Vec<Launch> {
        let cache = self.plan.graph.caches[op.keys.0];
        let parameters = SelectParameters {
            queries: self.layout(op.queries),
            output: self.layout(op.output),
            keys: self.cache(op.keys),
            pages: self.pages(),
            heads: op.heads,
            count: op.count,
        };
        let tokens = cache.block * SCORED_BLOCKS;
        let bytes = size_of::<f32>() * self.plan.shape.columns * SCORED_BLOCKS;
        let scores = Memory::ScratchByDepth { name: "block scores", bytes, tokens };
        let groups = move |step: &Step| step.columns.len() * step.depth().div_ceil(tokens);
        let score = Launch::new(self.wgsl("block_scores", &parameters), groups)
            .bind("queries", self.memory(op.queries))
            .bind("pages", Memory::Pages(self.piece(op.keys)))
            .bind("keys", Memory::Cache(op.keys))
            .bind("scores", scores.clone());
        let select = Launch::new(self.wgsl("select", &parameters), |step| step.columns.len());
        vec![
            score.labelled("block_scores").preparatory(),
            select.bind("scores", scores).bind("output", self.memory(op.output)),
        ]
    }
}
