//! Grouped-query attention, with the options that models add: norms, a window, sinks, a gate, an indexer.

use std::sync::Arc;

use super::{Builder, MatrixRole, RmsNorm, Rope, norm};
use crate::{
    Result,
    error::{ensure, error},
    plan::{self, Angles, Cache, CacheId, Function, Heads, KvCache, Softmax, Target, Value},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Attention {
    pub heads: usize,
    pub kv_heads: usize,
    pub head_width: usize,
    /// Multiplies the scores before the softmax.
    pub scale: f32,
    pub rope: Option<Rope>,
    /// How many tokens a token attends to, itself included.
    pub window: Option<usize>,
    /// Norms each head of the queries and the keys.
    pub head_norm: Option<RmsNorm>,
    /// Whether `head_norm` also norms each head of the values, with no weight.
    pub norms_values: bool,
    pub keys_and_values: KeysAndValues,
    /// Whether each head has a learnt score that takes part in its softmax.
    pub has_sinks: bool,
    /// Whether each head's query is followed by a gate for that head's output.
    pub gated: bool,
    pub indexer: Option<Indexer>,
}

/// Where a layer's keys and values come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeysAndValues {
    /// Each has a projection.
    Projected,
    /// One projection gives both.
    Tied,
    /// They are those of an earlier layer, which has heads of the same shape.
    OfLayer(usize),
}

/// What chooses the tokens of sparse attention.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Indexer {
    pub heads: usize,
    pub head_width: usize,
    pub head_norm: RmsNorm,
    /// The tokens that are chosen together.
    pub block: usize,
    /// The most tokens that a column chooses.
    pub budget: usize,
}

/// A layer's queries, and what they attend to.
struct Projections {
    q: Value,
    /// The keys and values that the layer stores.
    sets: Vec<Heads>,
    caches: [CacheId; 2],
}

impl Attention {
    /// Attention with the usual scale and none of the options.
    pub fn plain(heads: usize, kv_heads: usize, head_width: usize) -> Self {
        Self {
            heads,
            kv_heads,
            head_width,
            scale: Self::scale_for(head_width as f32),
            rope: None,
            window: None,
            head_norm: None,
            norms_values: false,
            keys_and_values: KeysAndValues::Projected,
            has_sinks: false,
            gated: false,
            indexer: None,
        }
    }

    /// The usual scale for heads of `width`.
    pub fn scale_for(width: f32) -> f32 {
        width.sqrt().recip()
    }

    pub fn check(&self) -> Result<()> {
        let &Self { heads, kv_heads, head_width, .. } = self;
        ensure!(heads.is_multiple_of(kv_heads), InvalidModel, "{heads} query heads cannot share {kv_heads} KV heads");
        let supported = (2..=Cache::MAX_HEAD_WIDTH).contains(&head_width) && head_width.is_multiple_of(2);
        ensure!(supported, Unsupported, "a head width of {head_width} is not supported");

        let mut narrowest_head = head_width;
        if let Some(Indexer { head_width, block, budget, .. }) = self.indexer {
            ensure!(budget >= block, InvalidModel, "the indexer's budget of {budget} is less than a block");
            narrowest_head = narrowest_head.min(head_width);
        }
        if let Some(rope) = self.rope {
            rope.check(narrowest_head)?;
        }
        Ok(())
    }

    pub fn apply(&self, model: &mut Builder, x: Value) -> Result<Value> {
        self.check().map_err(|error| error.within(&model.tensors.origin))?;
        let &Self { heads, head_width, .. } = self;
        let query_stride = if self.gated { 2 * head_width } else { head_width };
        let Projections { q, sets, caches } = self.project(model, x, heads * query_stride)?;
        let of_each_head = |offset| q.view(offset, &[(heads, query_stride), (head_width, 1)]);

        let angles = match self.rope {
            Some(rope) => rope.angles(model)?,
            None => Angles::none(),
        };
        let mask = match self.indexer {
            Some(indexer) => Some((indexer.choose_blocks(model, x, angles.clone())?, indexer.block)),
            None => None,
        };

        let q_norm = self.head_norm_weight(model, "attn_q_norm")?;
        let epsilon = self.head_norm.map_or(0.0, |norm| norm.epsilon);
        let queries = model.graph.rope(of_each_head(0), q_norm, plan::Rope { sets, head_width, epsilon, angles });

        let sinks = if self.has_sinks { Some(norm::weight(model, "attn_sinks", heads)?) } else { None };
        let softmax = Softmax { scale: self.scale, window: self.window, mask, sinks };
        let mut mixed = model.graph.attention(queries, caches, softmax);
        if self.gated {
            let gate = of_each_head(head_width);
            mixed = model.graph.map(mixed * Function::Sigmoid.of(gate));
        }
        model.project("attn_output", mixed, x.width)
    }

    fn project(&self, model: &mut Builder, x: Value, query_rows: usize) -> Result<Projections> {
        let kv_rows = self.kv_heads * self.head_width;
        let [q, k, v] = match self.keys_and_values {
            KeysAndValues::Projected => {
                let parts = [("attn_q", query_rows), ("attn_k", kv_rows), ("attn_v", kv_rows)];
                model.project_each(MatrixRole::Ordinary, "attn_qkv", parts, x)?
            }
            KeysAndValues::Tied => {
                let q = model.project("attn_q", x, query_rows)?;
                let k = model.project("attn_k", x, kv_rows)?;
                [q, k, k]
            }
            KeysAndValues::OfLayer(layer) => {
                let q = model.project("attn_q", x, query_rows)?;
                return Ok(Projections { q, sets: Vec::new(), caches: self.caches_of(model, layer)? });
            }
        };
        let k_norm = self.head_norm_weight(model, "attn_k_norm")?;
        let v_norm = self.norms_values.then(|| vec![1.0; self.head_width].into());
        let [keys, values] = self.own_caches(model);
        let sets = vec![
            Heads { input: k.into(), norm: k_norm, rotate: true, target: Target::Cache(keys) },
            Heads { input: v.into(), norm: v_norm, rotate: false, target: Target::Cache(values) },
        ];
        Ok(Projections { q, sets, caches: [keys, values] })
    }

    fn caches_of(&self, model: &mut Builder, layer: usize) -> Result<[CacheId; 2]> {
        // Checkpoints often keep these, though nothing reads them.
        for stem in ["attn_k", "attn_v", "attn_k_norm"] {
            for suffix in ["weight", "bias", "scale", "input_scale"] {
                model.ignore(&format!("{stem}.{suffix}"));
            }
        }
        // Where layers take turns at a cache, an earlier one's entries are gone.
        let is_of_use =
            |[keys, _]: &[CacheId; 2]| model.settings.keeps_state && self.suits(&model.graph.caches[keys.0]);
        let caches = model.caches.get(&layer).copied().filter(is_of_use);
        let origin = &model.tensors.origin;
        caches
            .ok_or_else(|| error!(InvalidModel, "{origin}: a layer cannot share the keys and values of layer {layer}"))
    }

    fn head_norm_weight(&self, model: &mut Builder, stem: &str) -> Result<Option<Arc<[f32]>>> {
        if self.head_norm.is_none() {
            return Ok(None);
        }
        norm::weight(model, stem, self.head_width).map(Some)
    }

    fn suits(&self, cache: &Cache) -> bool {
        cache.heads == self.kv_heads && cache.head_width == self.head_width
    }

    /// The caches in which the layer stores its keys and its values.
    fn own_caches(&self, model: &mut Builder) -> [CacheId; 2] {
        let keeps_state = model.settings.keeps_state;
        // A cache of values comes right after that of its keys.
        let shared = model.graph.caches.iter().position(|cache| !cache.is_keys && self.suits(cache));
        if !keeps_state && let Some(values) = shared {
            return [CacheId(values - 1), CacheId(values)];
        }
        // One layer's entries take too little room to be worth rounding.
        let kind = if keeps_state { model.settings.kv_cache } else { KvCache::F16 };
        let keys =
            Cache { heads: self.kv_heads, head_width: self.head_width, block: 1, kind, is_keys: true, window: None };
        let values = Cache { is_keys: false, ..keys };
        let caches = [model.graph.cache(keys), model.graph.cache(values)];
        model.caches.extend(model.graph.layer.map(|layer| (layer, caches)));
        caches
    }
}

impl Indexer {
    /// The mask of sparse attention, with a bit for each block.
    fn choose_blocks(self, model: &mut Builder, x: Value, angles: Angles) -> Result<Value> {
        let Self { heads, head_width, block, .. } = self;
        let parts = [("indexer.q_proj", heads * head_width), ("indexer.k_proj", head_width)];
        let [q, k] = model.project_each(MatrixRole::Ordinary, "indexer.qk_proj", parts, x)?;
        // A block's key is the mean of its tokens' keys. The cache keeps this running mean where a block ends.
        let averaging = vec![1.0 / block as f32; block * head_width];
        let pooled = model.graph.conv(k, averaging.into(), None, 1, None);

        let q_norm = norm::weight(model, "indexer.q_norm", head_width)?;
        let k_norm = norm::weight(model, "indexer.k_norm", head_width)?;
        let keys = Cache { heads: 1, head_width, block, kind: KvCache::F16, is_keys: true, window: None };
        let keys = model.graph.cache(keys);
        let sets = vec![Heads { input: pooled.into(), norm: Some(k_norm), rotate: true, target: Target::Cache(keys) }];
        let rope = plan::Rope { sets, head_width, epsilon: self.head_norm.epsilon, angles };
        let queries = model.graph.rope(q.into(), Some(q_norm), rope);
        Ok(model.graph.select(queries, keys, self.budget / block))
    }
}
