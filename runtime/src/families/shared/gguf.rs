//! The keys that GGUF files of most families have in common.

use serde_json::{Value, json};

use super::{Decoder, all_but_every, by_layer, limits::*};
use crate::{
    Result,
    blocks::{Attention, Experts, Head, Mlp, Ramp, RmsNorm, Rope, Scaling, vocabulary},
    checkpoint::Tensors,
    error::{bail, ensure},
    metadata::Metadata,
    plan::{Function, Pairing},
};

/// GGUF holds Llama 3's scaling of RoPE as a divisor for each frequency.
const ROPE_DIVISORS: &str = "rope_freqs.weight";

/// A GGUF file as a family reads it.
pub(crate) struct Gguf<'a> {
    /// The architecture's own keys, without its name in front.
    pub keys: Metadata,
    pub tensors: &'a mut Tensors,
}

impl<'a> Gguf<'a> {
    pub fn new(metadata: &Metadata, architecture: &str, tensors: &'a mut Tensors) -> Self {
        Self { keys: metadata.under(&format!("{architecture}.")), tensors }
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
            ("rope.scaling.yarn_log_multiplier", json!(0)),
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
        let head =
            Head { tied: !self.tensors.has(vocabulary::OUTPUT), logit_cap: self.nonzero("final_logit_softcapping")? };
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
        let heads = keys.size("attention.head_count", MAX_HEADS)?;
        let kv_heads = keys.size_or("attention.head_count_kv", MAX_HEADS, heads)?;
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
                rope.gain = keys.get("rope.scaling.yarn_attn_factor")?.unwrap_or(Rope::yarn_gain(factor, 1.0));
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

    pub fn mlp(&self, activation: Function) -> Result<Mlp> {
        Ok(Mlp { width: self.keys.size("feed_forward_length", MAX_WIDTH)?, activation })
    }

    /// Routed experts of the width that `width_key` gives, without a shared one.
    pub fn experts(&mut self, width_key: &str, activation: Function) -> Result<Experts> {
        let keys = &mut self.keys;
        let experts = Experts {
            count: keys.size("expert_count", MAX_EXPERTS)?,
            used: keys.size("expert_used_count", MAX_UNROLLED)?,
            expert: Mlp { width: keys.size(width_key, MAX_WIDTH)?, activation },
            normalized: keys.get("expert_weights_norm")?.unwrap_or(true),
            shared: None,
        };
        keys.remove("expert_count");
        experts.check().map_err(|error| error.within(&keys.origin))?;
        Ok(experts)
    }

    /// Converters write zero for a setting that is not in use.
    fn nonzero(&self, key: &str) -> Result<Option<f32>> {
        Ok(self.keys.get(key)?.filter(|&value| value != 0.0))
    }
}
