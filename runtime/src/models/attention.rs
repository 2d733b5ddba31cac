//! Grouped-query attention, with the options that models add: head norms, a window, a gate, an indexer.

use super::Builder;
use crate::{
    Result,
    checkpoint::{Config, Indexer, Mixer},
    plan::{Angles, Cache, Function, Heads, KvCache, Rope, Softmax, Target, Value},
};

pub(super) fn attention(model: &mut Builder, x: Value, mixer: Mixer) -> Result<Value> {
    let config = model.config;
    let &Config { heads, kv_heads, head_width, epsilon, .. } = config;
    // In hybrid models, each head's query is followed by a gate.
    let gated = config.delta.is_some();
    let head_stride = if gated { 2 * head_width } else { head_width };
    let kv_rows = kv_heads * head_width;
    let parts = [("attn_q", heads * head_stride), ("attn_k", kv_rows), ("attn_v", kv_rows)];
    let [q, k, v] = model.project_each("attn_qkv", parts, x, None)?;
    let per_head = |offset| q.view(offset, &[(heads, head_stride), (head_width, 1)]);

    let window = if let Mixer::Window(window) = mixer { Some(window) } else { None };
    let angles = model.angles(if window.is_some() { &config.window_rope } else { &config.rope })?;
    let mask = config.indexer.map(|indexer| choose_blocks(model, x, indexer, angles.clone())).transpose()?;

    let mut norm = |stem| config.head_norms.then(|| model.norm_weight(stem, head_width)).transpose();
    let (q_norm, k_norm) = (norm("attn_q_norm")?, norm("attn_k_norm")?);
    let kind = model.settings.kv_cache;
    let caches =
        [true, false].map(|is_keys| model.graph.cache(Cache { heads: kv_heads, head_width, block: 1, kind, is_keys }));
    let sets = vec![
        Heads { input: k.into(), norm: k_norm, rotate: true, target: Target::Cache(caches[0]) },
        Heads { input: v.into(), norm: None, rotate: false, target: Target::Cache(caches[1]) },
    ];
    let queries = model.graph.rope(per_head(0), q_norm, Rope { sets, head_width, epsilon, angles });

    let softmax = Softmax { scale: config.attention_scale, window, mask, sinks: None };
    let mut mixed = model.graph.attention(queries, caches, softmax);
    if gated {
        mixed = model.graph.map(mixed * Function::Sigmoid.of(per_head(head_width)));
    }
    model.project("attn_output", mixed, config.width)
}

/// The mask of sparse attention, and the tokens in one of its blocks.
fn choose_blocks(model: &mut Builder, x: Value, indexer: Indexer, angles: Angles) -> Result<(Value, usize)> {
    let Indexer { heads, width, block, budget } = indexer;
    let parts = [("indexer.q_proj", heads * width), ("indexer.k_proj", width)];
    let [q, k] = model.project_each("indexer.qk_proj", parts, x, None)?;
    // A running mean. The cache keeps it where a block ends.
    let pooled = model.graph.conv(k, vec![1.0 / block as f32; block * width].into(), 1, None);

    let (q_norm, k_norm) = (model.norm_weight("indexer.q_norm", width)?, model.norm_weight("indexer.k_norm", width)?);
    let keys = model.graph.cache(Cache { heads: 1, head_width: width, block, kind: KvCache::F16, is_keys: true });
    let sets = vec![Heads { input: pooled.into(), norm: Some(k_norm), rotate: true, target: Target::Cache(keys) }];
    let rope = Rope { sets, head_width: width, epsilon: model.config.epsilon, angles };
    let queries = model.graph.rope(q.into(), Some(q_norm), rope);
    Ok((model.graph.select(queries, keys, budget / block), block))
}
