//! The keys that GGUF files of most families have in common.

use serde_json::{Value, json};

use super::{Decoder, all_but_every, by_layer, limits::*, ollama};
use crate::{
    Result,
    blocks::{Attention, Experts, Head, Mlp, Ramp, RmsNorm, Rope, Scaling, vocabulary},
    checkpoint::{Tensors, layer_prefix},
    error::{bail, ensure},
    metadata::Metadata,
    plan::{DeltaShape, Function, KeySharing, Pairing},
};

/// GGUF holds Llama 3's scaling of RoPE as a divisor for each frequency.
const ROPE_DIVISORS: &str = "rope_freqs.weight";
const KV_HEADS: &str = "attention.head_count_kv";

/// A GGUF file as a family reads it.
pub(crate) struct Gguf<'a> {
    /// The architecture's own keys, without its name in front.
    pub keys: Metadata,
    pub tensors: &'a mut Tensors,
}

impl<'a> Gguf<'a> {
    pub fn new(metadata: &Metadata, architecture: &str, tensors: &'a mut Tensors) -> Self {
        let mut keys = metadata.under(&format!("{architecture}."));
        ollama::translate_keys(&mut keys);
        Self { keys, tensors }
    }

    /// Runs after the family has read the file. A family that implements one of these keys removes it from `keys`.
    pub fn refuse_unknown_maths(&self) -> Result<()> {
        self.keys.refuse_unless(&[
            ("attention.causal", json!(true)),
            ("attention.max_alibi_bias", json!(0)),
            ("attention.clamp_kqv", json!(0)),
            ("attention.temperature_scale", json!(0)),
            ("attention.output_scale", json!(1)),
            ("attention.value_scale", json!(1)),
            ("attention.shared_kv_layers", json!(0)),
            ("attention.sliding_window", json!(0)),
            ("attention.rope_pattern", Value::Null),
            ("attn_logit_softcapping", json!(0)),
            ("router_logit_softcapping", json!(0)),
            ("embedding_scale", json!(1)),
            ("residual_scale", json!(1)),
            ("logit_scale", json!(1)),
            ("use_parallel_residual", json!(false)),
            ("pooling_type", json!(0)),
            ("expert_count", json!(0)),
            ("expert_weights_scale", json!(1)),
            ("expert_gating_func", json!(1)),
            ("expert_group_count", json!(1)),
            ("rope.scaling.alpha", json!(1)),
            ("rope.scaling.mscale", json!(1)),
            ("rope.scaling.yarn_ext_factor", json!(1)),
        ])
    }

    pub fn decoder(&self) -> Result<Decoder> {
        let keys = &self.keys;
        let mtp_layers = keys.size_if_set("nextn_predict_layers", MAX_LAYERS)?.unwrap_or(0);
        let layers = keys.size("block_count", MAX_LAYERS)?.saturating_sub(mtp_layers);
        ensure!(layers > 0, InvalidModel, "{}: block_count leaves no layers beside nextn_predict_layers", keys.origin);

        let norm = RmsNorm { epsilon: keys.require("attention.layer_norm_rms_epsilon")? };
        norm.check().map_err(|error| error.within(&keys.origin))?;
        let head = Head::new(!self.tensors.has(vocabulary::OUTPUT), self.nonzero("final_logit_softcapping")?);
        Ok(Decoder {
            layers,
            width: keys.size("embedding_length", MAX_WIDTH)?,
            context: keys.size("context_length", MAX_POSITIONS)?,
            norm,
            head,
        })
    }

    /// Full attention with RoPE. Files do not record the `pairing`, which depends on the family's converter.
    pub fn attention(&self, decoder: &Decoder, pairing: Pairing) -> Result<Attention> {
        let keys = &self.keys;
        let heads = self.common_size("attention.head_count", MAX_HEADS)?;
        let kv_heads = if keys.has(KV_HEADS) { self.common_size(KV_HEADS, MAX_HEADS)? } else { heads };
        let head_width = keys.size_or("attention.key_length", MAX_WIDTH, decoder.width / heads)?;
        keys.refuse_unless(&[("attention.value_length", json!(head_width))])?;

        let mut attention = Attention::plain(heads, kv_heads, head_width);
        attention.rope = Some(self.rope(head_width, decoder.context, pairing)?);
        if let Some(scale) = self.attention_scale()? {
            attention.scale = scale;
        }
        attention.check().map_err(|error| error.within(&keys.origin))?;
        Ok(attention)
    }

    pub fn attention_scale(&self) -> Result<Option<f32>> {
        self.nonzero("attention.scale")
    }

    pub fn rope(&self, head_width: usize, context: usize, pairing: Pairing) -> Result<Rope> {
        let keys = &self.keys;
        let theta = keys.get("rope.freq_base")?.unwrap_or(Rope::DEFAULT_THETA);
        let width = keys.size_or("rope.dimension_count", MAX_WIDTH, head_width)?;
        let mut rope = Rope::plain(theta, width, pairing);
        if self.tensors.has(ROPE_DIVISORS) {
            rope.divisors = Some(ROPE_DIVISORS);
        }

        let factor = keys.get("rope.scaling.factor")?.or(keys.get("rope.scale_linear")?);
        let factor = factor.filter(|&factor| factor != 0.0).unwrap_or(1.0);
        match keys.get("rope.scaling.type")?.unwrap_or("linear") {
            "none" => {}
            "linear" => rope.scaling = Scaling::Linear { factor },
            "yarn" => {
                let ramp = Ramp {
                    factor,
                    original_context: keys.get("rope.scaling.original_context_length")?.unwrap_or(context as f64),
                    low: keys.get("rope.scaling.yarn_beta_slow")?.unwrap_or(Ramp::YARN_LOW),
                    high: keys.get("rope.scaling.yarn_beta_fast")?.unwrap_or(Ramp::YARN_HIGH),
                };
                let truncate = keys.get("rope.scaling.yarn_truncate")?.unwrap_or(true);
                rope.scaling = Scaling::Yarn { ramp, truncate };
                let overall_strength = keys.get("rope.scaling.yarn_log_multiplier")?.unwrap_or(0.0);
                let usual_gain = Rope::yarn_gain(factor, 1.0) / Rope::yarn_gain(factor, overall_strength);
                rope.gain = keys.get("rope.scaling.yarn_attn_factor")?.unwrap_or(usual_gain);
            }
            other => bail!(Unsupported, "{}: rope.scaling.type = {other} is not supported", keys.origin),
        }
        rope.gain *= keys.get("rope.scaling.attn_factor")?.unwrap_or(1.0);
        Ok(rope)
    }

    /// `attention` for each layer. If the file has a window, every layer has it unless a pattern says otherwise.
    pub fn with_windows(&mut self, attention: Attention, layers: usize) -> Result<Vec<Attention>> {
        self.full_or_sliding(attention, attention, vec![true; layers])
    }

    /// For each layer, `full`, or `sliding` with the file's window. `slides` serves if the file has no pattern.
    pub fn full_or_sliding(
        &mut self,
        full: Attention,
        sliding: Attention,
        slides: Vec<bool>,
    ) -> Result<Vec<Attention>> {
        const WINDOW: &str = "attention.sliding_window";
        const PATTERN: &str = "attention.sliding_window_pattern";
        let layers = slides.len();
        let window = self.keys.size_if_set(WINDOW, MAX_POSITIONS)?;
        self.keys.remove(WINDOW);
        if window.is_none() {
            return Ok(vec![full; layers]);
        }
        let slides = self.layer_flags(PATTERN, PATTERN, layers)?.unwrap_or(slides);
        Ok(by_layer(&slides, Attention { window, ..sliding }, full))
    }

    /// A flag for each layer. A file either lists them, or gives the interval of the layers whose flag is clear.
    pub fn layer_flags(&self, list_key: &str, interval_key: &str, layers: usize) -> Result<Option<Vec<bool>>> {
        let keys = &self.keys;
        if keys.values.get(list_key).is_some_and(Value::is_array) {
            return self.listed_flags(list_key, layers);
        }
        if keys.has(interval_key) {
            return Ok(Some(all_but_every(keys.size(interval_key, MAX_LAYERS)?, layers)));
        }
        Ok(None)
    }

    /// A flag for each layer, if the file has this key.
    pub fn listed_flags(&self, key: &str, layers: usize) -> Result<Option<Vec<bool>>> {
        let Some(mut flags) = self.keys.get::<Vec<bool>>(key)? else { return Ok(None) };
        ensure!(flags.len() >= layers, InvalidModel, "{}: {key} does not cover all {layers} layers", self.keys.origin);
        flags.truncate(layers);
        Ok(Some(flags))
    }

    /// A size for each layer, whether the file lists them or has one for all. Zero means that a layer lacks the block.
    pub fn sizes_by_layer(&self, key: &str, most: usize, layers: usize) -> Result<Vec<usize>> {
        let Some(mut sizes) = self.listed_sizes(key, most)? else {
            return Ok(vec![self.keys.size(key, most)?; layers]);
        };
        ensure!(sizes.len() >= layers, InvalidModel, "{}: {key} does not cover all {layers} layers", self.keys.origin);
        sizes.truncate(layers);
        Ok(sizes)
    }

    /// The size that every layer with the block has, whether or not the file lists it by layer.
    pub fn common_size(&self, key: &str, most: usize) -> Result<usize> {
        let Some(mut sizes) = self.listed_sizes(key, most)? else { return self.keys.size(key, most) };
        sizes.retain(|&size| size != 0);
        sizes.dedup();
        ensure!(sizes.len() == 1, Unsupported, "{}: {key} must have one size for all layers", self.keys.origin);
        Ok(sizes[0])
    }

    fn listed_sizes(&self, key: &str, most: usize) -> Result<Option<Vec<usize>>> {
        if !self.keys.values.get(key).is_some_and(Value::is_array) {
            return Ok(None);
        }
        let sizes: Vec<usize> = self.keys.require(key)?;
        let fit = sizes.iter().all(|&size| size <= most);
        ensure!(fit, InvalidModel, "{}: {key} lists a size above {most}", self.keys.origin);
        Ok(Some(sizes))
    }

    /// Whether each layer lacks attention, if the file says so by listing no KV heads for it.
    pub fn recurrent_layers(&self, layers: usize) -> Result<Option<Vec<bool>>> {
        if self.listed_sizes(KV_HEADS, MAX_HEADS)?.is_none() {
            return Ok(None);
        }
        Ok(Some(self.sizes_by_layer(KV_HEADS, MAX_HEADS, layers)?.into_iter().map(|heads| heads == 0).collect()))
    }

    /// The heads of Mamba-2 or GatedDeltaNet.
    pub fn recurrent_shape(&self, sharing: KeySharing) -> Result<DeltaShape> {
        let keys = &self.keys;
        let value_heads = keys.size("ssm.time_step_rank", MAX_HEADS)?;
        Ok(DeltaShape {
            key_heads: keys.size("ssm.group_count", MAX_HEADS)?,
            value_heads,
            key_width: keys.size("ssm.state_size", DeltaShape::MAX_HEAD_WIDTH)?,
            value_width: keys.size("ssm.inner_size", MAX_WIDTH)? / value_heads,
            sharing,
        })
    }

    /// The size under `key`. If that is missing, the width of the first matrix that a layer has under `stem`.
    pub fn size_or_width_of(&self, key: &str, stem: &str) -> Result<usize> {
        let is_missing = self.keys.values.get(key).is_none_or(|size| *size == 0);
        match self.width_of(stem) {
            Some(width) if is_missing => Ok(width),
            _ => self.common_size(key, MAX_WIDTH),
        }
    }

    /// The width of the first matrix that a layer has under `stem`.
    pub fn width_of(&self, stem: &str) -> Option<usize> {
        let shape_in = |layer| self.tensors.shape(&format!("{}{stem}.weight", layer_prefix(layer)));
        let width = *(0..MAX_LAYERS).find_map(shape_in)?.last()?;
        (1..=MAX_WIDTH as u64).contains(&width).then_some(width as usize)
    }

    pub fn has_experts(&self) -> Result<bool> {
        Ok(self.keys.size_if_set("expert_count", MAX_EXPERTS)?.is_some())
    }

    /// Removes a key that the family implements, and gives its value unless that is zero.
    pub fn take_nonzero(&mut self, key: &str) -> Result<Option<f32>> {
        let value = self.nonzero(key)?;
        self.keys.remove(key);
        Ok(value)
    }

    pub fn mlp(&self, activation: Function) -> Result<Mlp> {
        Ok(Mlp::new(self.common_size("feed_forward_length", MAX_WIDTH)?, activation))
    }

    /// Routed experts of the width that `width_key` gives, without a shared one.
    pub fn experts(&mut self, width_key: &str, activation: Function) -> Result<Experts> {
        let expert = Mlp::new(self.size_or_width_of(width_key, "ffn_down_exps")?, activation);
        let keys = &mut self.keys;
        let count = keys.size("expert_count", MAX_EXPERTS)?;
        let mut experts = Experts::plain(count, keys.size("expert_used_count", MAX_UNROLLED)?, expert);
        experts.normalized = keys.get("expert_weights_norm")?.unwrap_or(true);
        keys.remove("expert_count");
        experts.check().map_err(|error| error.within(&keys.origin))?;
        Ok(experts)
    }

    /// Converters write zero for a setting that is not in use.
    fn nonzero(&self, key: &str) -> Result<Option<f32>> {
        Ok(self.keys.get(key)?.filter(|&value| value != 0.0))
    }
}
