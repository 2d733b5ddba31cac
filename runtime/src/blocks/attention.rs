//! Grouped-query attention, with the options that models add: head norms, a window, a gate, an indexer.

use std::sync::Arc;

use super::{Builder, MatrixRole, RmsNorm, Rope, norm};
use crate::{
    Result,
    error::ensure,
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
    /// Whether each head's query is followed by a gate for that head's output.
    pub gated: bool,
    pub indexer: Option<Indexer>,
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
        let &Self { heads, kv_heads, head_width, .. } = self;
        let query_stride = if self.gated { 2 * head_width } else { head_width };
        let kv_rows = kv_heads * head_width;
        let parts = [("attn_q", heads * query_stride), ("attn_k", kv_rows), ("attn_v", kv_rows)];
        let [q, k, v] = model.project_each(MatrixRole::Ordinary, "attn_qkv", parts, x)?;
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
        let k_norm = self.head_norm_weight(model, "attn_k_norm")?;
        let [keys, values] = self.new_caches(model);
        let sets = vec![
            Heads { input: k.into(), norm: k_norm, rotate: true, target: Target::Cache(keys) },
            Heads { input: v.into(), norm: None, rotate: false, target: Target::Cache(values) },
        ];
        let epsilon = self.head_norm.map_or(0.0, |norm| norm.epsilon);
        let queries = model.graph.rope(of_each_head(0), q_norm, plan::Rope { sets, head_width, epsilon, angles });

        let softmax = Softmax { scale: self.scale, window: self.window, mask, sinks: None };
        let mut mixed = model.graph.attention(queries, [keys, values], softmax);
        if self.gated {
            let gate = of_each_head(head_width);
            mixed = model.graph.map(mixed * Function::Sigmoid.of(gate));
        }
        model.project("attn_output", mixed, x.width)
    }

    fn head_norm_weight(&self, model: &mut Builder, stem: &str) -> Result<Option<Arc<[f32]>>> {
        if self.head_norm.is_none() {
            return Ok(None);
        }
        norm::weight(model, stem, self.head_width).map(Some)
    }

    /// The caches of the keys and of the values.
    fn new_caches(&self, model: &mut Builder) -> [CacheId; 2] {
        let kind = model.settings.kv_cache;
        let keys = Cache { heads: self.kv_heads, head_width: self.head_width, block: 1, kind, is_keys: true };
        let values = Cache { is_keys: false, ..keys };
        [model.graph.cache(keys), model.graph.cache(values)]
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
        let pooled = model.graph.conv(k, averaging.into(), 1, None);

        let q_norm = norm::weight(model, "indexer.q_norm", head_width)?;
        let k_norm = norm::weight(model, "indexer.k_norm", head_width)?;
        let keys = model.graph.cache(Cache { heads: 1, head_width, block, kind: KvCache::F16, is_keys: true });
        let sets = vec![Heads { input: pooled.into(), norm: Some(k_norm), rotate: true, target: Target::Cache(keys) }];
        let rope = plan::Rope { sets, head_width, epsilon: self.head_norm.epsilon, angles };
        let queries = model.graph.rope(q.into(), Some(q_norm), rope);
        Ok(model.graph.select(queries, keys, self.budget / block))
    }
}
