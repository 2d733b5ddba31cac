//! The hand-written attention.

use tokmill_shaders::{HandWritten, Variant};

use super::{
    super::{
        Lowering,
        attention::{Grid, bits, entries},
    },
    Native, Subject, THREADS, macros, type_code,
};
use crate::plan::{Attention, KvCache, Type};

/// A warp has a lane for every eight dimensions.
const MAX_WIDTH: usize = 256;

pub(in crate::backend) struct AttentionKind {
    pub cache: KvCache,
    pub width: usize,
    /// Query heads in a group of threads.
    pub heads: usize,
    pub queries: Type,
    pub masked: bool,
    pub wide: bool,
}

impl Lowering<'_> {
    pub(in super::super) fn native_attention(&self, op: &Attention, grid: Grid) -> Option<Native> {
        let (graph, cache) = (&self.plan.graph, self.plan.graph.caches[op.keys.0]);
        if self.dialect.is_none() || cache.head_width > MAX_WIDTH || graph.caches[op.values.0].kind != cache.kind {
            return None;
        }
        let (queries, (mask_block, mask_stride)) =
            (graph.type_of(op.queries), op.mask.map_or((0, 0), |(mask, block)| (block, mask.stride())));
        let arguments = [
            [op.heads, cache.heads, entries(&cache, graph.context), cache.head_width].map(|word| word as u32),
            [
                op.queries.stride() as u32,
                op.output.stride() as u32,
                type_code(graph.type_of(op.output)),
                op.scale.to_bits(),
            ],
            [grid.window.unwrap_or(u32::MAX as usize), mask_block, mask_stride, grid.splits.unwrap_or(1)]
                .map(|word| word as u32),
        ];
        let macros = macros![
            WIDTH: cache.padded_width(), BITS: bits(&cache), HEADS: grid.shared, COLUMNS: grid.columns,
            IS_SPLIT: u8::from(grid.splits.is_some()), INPUT: type_code(queries),
        ];
        let (masked, wide) = (op.mask.is_some(), grid.splits.is_none());
        let kind =
            AttentionKind { cache: cache.kind, width: cache.padded_width(), heads: grid.shared, queries, masked, wide };
        Some(Native {
            variant: Variant { kernel: HandWritten::Attention, threads: THREADS as u32, macros },
            arguments: arguments.as_flattened().into(),
            groups: Box::new(move |step| grid.groups(step)),
            subject: Subject::Attention(kind),
        })
    }
}
