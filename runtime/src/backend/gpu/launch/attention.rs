//! The launches that write and read the KV cache.

use serde_json::{Value as Json, json};

use super::{Launch, Lowering, Memory, float, rows::Inputs};
use crate::{
    backend::Step,
    plan::{Attention, Cache, CacheId, Extent, KvCache, Rope, Select, Target},
    weights::UNIT,
};

/// Positions that a workgroup takes at a time.
const TILE: usize = 64;
/// Query rows that a workgroup has registers for.
const MAX_ROWS: usize = 8;
/// Positions that a split takes before the next one has its turn.
const SPLIT: usize = 2 * TILE;
const MAX_SPLITS: usize = 128;

pub(super) fn bits(cache: &Cache) -> usize {
    match cache.kind {
        KvCache::F16 => 16,
        KvCache::Q8_0 => 8,
        KvCache::Q4_0 => 4,
    }
}

/// The cells of an entry and the bytes of a cell, as `parts/cache.wgsl` lays them out.
fn cells(cache: &Cache) -> (usize, usize) {
    let width = cache.padded_width();
    if cache.kind == KvCache::F16 {
        (width / 8, 16)
    } else {
        (width * bits(cache) / 32 + (width / UNIT).div_ceil(2), 4)
    }
}

pub(super) fn entries(cache: &Cache, context: usize) -> usize {
    context.div_ceil(cache.block).next_multiple_of(TILE)
}

/// For one slot.
pub(in crate::backend::gpu) fn cache_bytes(cache: &Cache, context: usize) -> u64 {
    (cache.heads * cells(cache).0 * cells(cache).1) as u64 * entries(cache, context) as u64
}

/// One past the furthest position in a step.
fn length(step: &Step) -> usize {
    step.columns.iter().map(|column| column.position + 1).max().unwrap_or(0)
}

/// How attention is shared among workgroups.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    heads: usize,
    /// The query heads and the columns of a workgroup.
    pub shared: usize,
    pub columns: usize,
    pub window: Option<usize>,
    /// The most parts into which a narrow step splits the context.
    pub splits: Option<usize>,
}

impl Grid {
    pub fn groups(self, step: &Step) -> usize {
        let splits = self.splits.map_or(1, |splits| length(step).div_ceil(SPLIT).min(splits));
        self.heads / self.shared * step.columns.len().div_ceil(self.columns) * splits
    }
}

impl Lowering<'_> {
    fn cache(&self, id: CacheId) -> Json {
        let (cache, context) = (&self.plan.graph.caches[id.0], self.plan.graph.context);
        json!({
            "bits": bits(cache), "heads": cache.heads, "width": cache.padded_width(), "block": cache.block,
            "entries": entries(cache, context), "cells": cells(cache).0, "is_keys": cache.is_keys,
        })
    }

    pub(super) fn rope(&self, op: &Rope) -> Launch {
        let heads: usize = op.sets.iter().map(|set| set.input.width() / op.head_width).sum();
        let parameters = json!({
            "heads": heads, "width": op.head_width, "epsilon": float(op.epsilon),
            "pairs": op.angles.frequencies.len(), "gain": float(op.angles.gain), "adjacent": op.angles.adjacent,
        });
        let launch = Launch::new("rope", parameters, move |step| step.columns.len() * heads);
        let mut launch = launch.bind("frequencies", Memory::Words(op.angles.frequencies.clone()));
        let (mut inputs, mut sets, mut first) = (Inputs::default(), Vec::new(), 0);
        for (index, set) in op.sets.iter().enumerate() {
            let (cache, heads) = (
                if let Target::Cache(id) = set.target { Some(self.cache(id)) } else { None },
                set.input.width() / op.head_width,
            );
            sets.push(json!({
                "first": first, "heads": heads, "input": inputs.read(&set.input, 1, "i"), "norm": set.norm.is_some(),
                "rotate": set.rotate, "cache": cache,
            }));
            first += heads;
            launch = launch.bind(format!("norm{index}"), set.norm.clone().map(Memory::Floats));
            launch = match set.target {
                Target::Cache(id) => launch.bind(format!("cache{index}"), Memory::Cache(id)),
                Target::Value(output) => {
                    launch.parameters["output"] = self.describe(output);
                    launch.bind("output", self.memory(output))
                }
            };
        }
        launch.parameters["sets"] = sets.into();
        self.with_inputs(launch, inputs)
    }

    pub(super) fn attention(&self, op: &Attention) -> Vec<Launch> {
        let (cache, context, heads) = (self.plan.graph.caches[op.keys.0], self.plan.graph.context, op.heads);
        let narrow = self.plan.shape.is_narrow(Extent::Columns);
        let shared = (1..=MAX_ROWS).rfind(|&shared| (heads / cache.heads).is_multiple_of(shared)).unwrap_or(1);
        let columns = if narrow { 1 } else { MAX_ROWS / shared };

        let window = op.window.filter(|&window| window < context);
        let splits = window.map_or(context.div_ceil(SPLIT), |window| window.div_ceil(SPLIT) + 1).min(MAX_SPLITS);
        let parameters = json!({
            "queries": self.describe(op.queries), "output": self.describe(op.output), "keys": self.cache(op.keys),
            "values_cache": self.cache(op.values), "heads": heads, "width": cache.head_width, "shared": shared,
            "columns": columns, "scale": float(op.scale), "window": window, "split": narrow.then_some(SPLIT), "splits": splits,
            "mask": op.mask.map(|(mask, block)| json!({ "block": block, "stride": mask.stride() })),
        });
        let grid = Grid { heads, shared, columns, window, splits: narrow.then_some(splits) };
        let attend = Launch::new("attention", parameters.clone(), move |step| grid.groups(step))
            .or_native(self.native_attention(op, grid))
            .bind("queries", self.memory(op.queries))
            .bind("keys", Memory::Cache(op.keys))
            .bind("values", Memory::Cache(op.values))
            .bind("mask", op.mask.map(|(mask, _)| self.memory(mask)));
        if !narrow {
            return vec![attend.bind("output", self.memory(op.output))];
        }
        let bytes = self.plan.shape.columns * heads * splits * 4 * (cache.padded_width() + 4);
        let partials = Memory::Scratch { name: "partials", bytes };
        let combine = Launch::new("attention_combine", parameters, move |step| step.columns.len() * heads);
        vec![
            attend.bind("partials", partials.clone()).preparatory(),
            combine.bind("partials", partials).bind("output", self.memory(op.output)),
        ]
    }

    pub(super) fn select(&self, op: &Select) -> Vec<Launch> {
        let cache = self.plan.graph.caches[op.keys.0];
        let parameters = json!({
            "queries": self.describe(op.queries), "output": self.describe(op.output), "keys": self.cache(op.keys),
            "heads": op.heads, "count": op.count,
        });
        let scores = Memory::Scratch {
            name: "block scores",
            bytes: 4 * self.plan.shape.columns * entries(&cache, self.plan.graph.context),
        };
        let score = Launch::new("block_scores", parameters.clone(), move |step| {
            step.columns.len() * length(step).div_ceil(cache.block * TILE)
        });
        let select = Launch::new("select", parameters, |step| step.columns.len());
        vec![
            score
                .bind("queries", self.memory(op.queries))
                .bind("keys", Memory::Cache(op.keys))
                .bind("scores", scores.clone())
                .preparatory(),
            select.bind("scores", scores).bind("output", self.memory(op.output)),
        ]
    }
}
