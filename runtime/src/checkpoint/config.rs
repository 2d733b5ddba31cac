//! A model's settings, whichever file they came from.

use serde_json::Value;

use super::{Metadata, Rope};
use crate::{
    Result,
    error::{bail, ensure},
    plan::{Cache, DeltaShape, Function},
};

/// The graph that a model needs. Within one, the config and the tensors present decide the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Architecture {
    /// Also Mistral, Qwen2, Qwen3 and Qwen3-MoE.
    Llama,
    Gemma3,
    /// Also Qwen3.5-MoE and Bonsai 2.
    Qwen35,
    FlashNext,
}

/// How a layer mixes tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mixer {
    Attention,
    /// Attention over this many tokens, the newest included.
    Window(usize),
    /// GatedDeltaNet.
    Delta,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// The architecture as the file spells it.
    pub name: String,
    pub architecture: Architecture,
    /// One for each layer, the MTP head aside.
    pub mixers: Vec<Mixer>,
    pub width: usize,
    /// Zero when every layer has experts.
    pub ffn_width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_width: usize,
    /// The longest context that the model was trained for.
    pub context: usize,
    pub epsilon: f32,
    pub activation: Function,
    pub attention_scale: f32,
    /// Whether Q and K heads are normed.
    pub head_norms: bool,
    pub rope: Rope,
    pub window_rope: Rope,
    pub logit_cap: Option<f32>,
    /// `None` where the file does not say, and the presence of an output matrix decides.
    pub tied: Option<bool>,

    pub experts: Option<Experts>,
    pub delta: Option<Delta>,
    pub streams: Option<Streams>,
    pub indexer: Option<Indexer>,
    pub ngrams: Option<Ngrams>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Experts {
    pub count: usize,
    pub used: usize,
    pub width: usize,
    pub shared_width: Option<usize>,
    /// Whether the chosen experts' weights are rescaled to sum to 1.
    pub normalized: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Delta {
    pub key_heads: usize,
    pub value_heads: usize,
    pub key_width: usize,
    pub value_width: usize,
    pub taps: usize,
    pub gate: Function,
    /// Whether value head `h` uses key head `h % key_heads`, as in GGUF, and not `h / ratio`.
    pub tiled: bool,
}

/// Hyper-connections.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Streams {
    pub count: usize,
    pub rank: usize,
}

/// What chooses the tokens of sparse attention.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Indexer {
    pub heads: usize,
    pub width: usize,
    /// Tokens that are chosen together.
    pub block: usize,
    /// In tokens.
    pub budget: usize,
}

/// The n-gram embedding.
#[derive(Clone, Debug)]
pub(crate) struct Ngrams {
    pub layers: Vec<usize>,
    pub length: usize,
    pub heads_per_length: usize,
    pub taps: usize,
    pub boundary_token: u32,
    /// The hash multipliers, head offsets and head sizes, where they are settings and not tensors.
    pub hashing: Option<[Vec<u64>; 3]>,
}

// Far above any released model, and low enough that products of sizes cannot overflow.
pub(super) const MAX_LAYERS: usize = 1 << 10;
pub(super) const MAX_HEADS: usize = 1 << 10;
pub(super) const MAX_EXPERTS: usize = 1 << 10;
pub(super) const MAX_WIDTH: usize = 1 << 20;
/// For taps, streams, chosen experts and the like, over which kernels are unrolled.
pub(super) const MAX_SMALL: usize = 32;
/// The widest head that the attention kernels take.
pub(super) const MAX_ATTENTION_WIDTH: usize = Cache::MAX_HEAD_WIDTH;
/// The widest head of the recurrence and of the indexer.
pub(super) const MAX_HEAD_WIDTH: usize = DeltaShape::MAX_HEAD_WIDTH;

impl Metadata {
    /// A size from 1 to `most`.
    pub(super) fn size(&self, key: &str, most: usize) -> Result<usize> {
        let size = self.require::<u64>(key)?;
        let fits = (1..=most as u64).contains(&size);
        ensure!(fits, InvalidModel, "{}: {key} is {size}, but must be from 1 to {most}", self.origin);
        Ok(size as usize)
    }

    pub(super) fn size_or(&self, key: &str, most: usize, default: usize) -> Result<usize> {
        if self.has(key) { self.size(key, most) } else { Ok(default) }
    }

    /// A size for which zero means none.
    pub(super) fn size_if_set(&self, key: &str, most: usize) -> Result<Option<usize>> {
        self.get::<u64>(key)?.filter(|&size| size > 0).map(|_| self.size(key, most)).transpose()
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.values.get(key).is_some_and(|value| !value.is_null())
    }

    /// Refuses settings that we do not implement, unless they have the value that changes nothing.
    pub(super) fn refuse_unless(&self, neutral: &[(&str, Value)]) -> Result<()> {
        for (key, neutral) in neutral.iter().filter(|(key, _)| self.has(key)) {
            let value = &self.values[*key];
            if value != neutral && (value.as_f64().is_none() || value.as_f64() != neutral.as_f64()) {
                bail!(Unsupported, "{}: {key} = {value} is not supported", self.origin);
            }
        }
        Ok(())
    }
}

impl Config {
    /// Checks what the settings must satisfy together.
    pub(super) fn checked(self, origin: &str) -> Result<Self> {
        let Self { heads, kv_heads, head_width, epsilon, .. } = self;
        ensure!(heads % kv_heads == 0, InvalidModel, "{origin}: {heads} query heads cannot share {kv_heads} KV heads");
        let supported = (2..=MAX_ATTENTION_WIDTH).contains(&head_width) && head_width % 2 == 0;
        ensure!(supported, Unsupported, "{origin}: a head width of {head_width} is not supported");
        ensure!((0.0..1.0).contains(&epsilon), InvalidModel, "{origin}: the norm epsilon {epsilon} is out of range");
        let narrowest = self.indexer.map_or(head_width, |indexer| indexer.width.min(head_width));
        self.rope.check(narrowest).and(self.window_rope.check(narrowest)).map_err(|error| error.within(origin))?;
        if let Some(Experts { count, used, .. }) = self.experts {
            ensure!(used <= count, InvalidModel, "{origin}: a token cannot use {used} of {count} experts");
        }
        if let Some(Delta { key_heads, value_heads, key_width, value_width, .. }) = self.delta {
            let divides = value_heads % key_heads == 0;
            ensure!(divides, InvalidModel, "{origin}: {value_heads} value heads cannot share {key_heads} key heads");
            let supported = key_width % 4 == 0 && (1..=MAX_HEAD_WIDTH).contains(&value_width);
            ensure!(
                supported,
                Unsupported,
                "{origin}: recurrent heads of {key_width} by {value_width} are not supported"
            );
        }
        if let Some(Indexer { block, budget, .. }) = self.indexer {
            ensure!(budget >= block, InvalidModel, "{origin}: the indexer's budget of {budget} is less than a block");
        }
        if let Some(ngrams) = &self.ngrams {
            ensure!(ngrams.length > 1, InvalidModel, "{origin}: ngram_size must be at least 2");
            ensure!(
                ngrams.layers.len() == 1,
                Unsupported,
                "{origin}: n-gram embeddings in several layers (ple layers)"
            );
        }
        Ok(self)
    }
}

/// `special` in every layer but each `interval`th.
pub(super) fn interleave(layers: usize, interval: usize, special: Mixer) -> Vec<Mixer> {
    (1..=layers).map(|count| if count % interval == 0 { Mixer::Attention } else { special }).collect()
}
