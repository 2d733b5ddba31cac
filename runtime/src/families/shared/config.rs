//! The keys that most families have in `config.json`, as transformers 4 and 5 write it.

use serde_json::{Value, json};

use super::{Decoder, by_layer, limits::*};
use crate::{
    Result,
    blocks::{Attention, Experts, Head, Mlp, Ramp, RmsNorm, Rope, Scaling},
    checkpoint::Tensors,
    error::{bail, ensure},
    metadata::Metadata,
    plan::{Function, Pairing},
};

const TIED: &str = "tie_word_embeddings";
const DEFAULT_EPSILON: f32 = 1e-6;

/// A Hugging Face checkpoint as a family reads it.
pub(crate) struct Config<'a> {
    /// The text model's keys, whether or not the file nests them.
    pub keys: Metadata,
    pub tensors: &'a mut Tensors,
}

/// Where a config has the RoPE settings of one type of layer.
#[derive(Clone, Copy)]
pub(crate) struct RopeKeys {
    /// transformers 5 has all settings in `rope_parameters`, perhaps under the layer's type.
    pub layer_type: &'static str,
    /// transformers 4 has the base and the scaling at the top level.
    pub base: &'static str,
    pub scaling: Option<&'static str>,
}

impl RopeKeys {
    pub const FULL: Self = Self { layer_type: "full_attention", base: "rope_theta", scaling: Some("rope_scaling") };
    pub const SLIDING: Self = Self { layer_type: "sliding_attention", ..Self::FULL };
}

impl<'a> Config<'a> {
    /// Refuses GPTQ, AWQ and the like. It needs no tensors, so that no shard is asked for in vain.
    pub fn refuse_packed_weights(file: &Metadata) -> Result<()> {
        let Some(packing) = packing(file)? else { return Ok(()) };
        let origin = &packing.origin;
        let method = match packing.get("quant_method")?.unwrap_or("unnamed") {
            // gpt-oss reads it, and any other family finds its tensors missing.
            "mxfp4" => return Ok(()),
            "fp8" if !packing.has("weight_block_size") => return Ok(()),
            "fp8" => "block-scaled fp8",
            other => other,
        };
        bail!(Unsupported, "{origin}: {method} weights are not supported; use a float or GGUF checkpoint")
    }

    pub fn new(file: &Metadata, tensors: &'a mut Tensors) -> Result<Self> {
        if packing(file)?.is_some() {
            tensors.widen_fp8()?;
        }
        let mut keys = file.clone();
        if let Some(text_config) = file.nested("text_config")? {
            keys.values.extend(text_config.values);
        }
        // The output matrix belongs to the outer model.
        if let Some(tied) = file.get::<bool>(TIED)? {
            keys.values.insert(TIED.into(), tied.into());
        }
        Ok(Self { keys, tensors })
    }

    /// Takes an object with the defaults of the family's config class, since a file may leave those out.
    pub fn set_defaults(&mut self, defaults: &Value) {
        self.keys.set_defaults(defaults);
    }

    /// Changes the RoPE settings that all layers share, wherever the file has them.
    pub fn edit_rope_parameters(&mut self, edit: impl FnOnce(&mut Metadata) -> Result<()>) -> Result<()> {
        let mut parameters = self.rope_parameters(RopeKeys::FULL)?;
        edit(&mut parameters)?;
        self.keys.remove("rope_scaling");
        self.keys.values.insert("rope_parameters".into(), parameters.values.into());
        Ok(())
    }

    /// Runs after the family has read the file. A family that implements one of these keys removes it from `keys`.
    pub fn refuse_unknown_maths(&self) -> Result<()> {
        self.keys.refuse_unless(&[
            ("attn_logit_softcapping", Value::Null),
            ("use_bidirectional_attention", json!(false)),
            ("is_causal", json!(true)),
            ("rope_interleaved", json!(false)),
            ("dual_chunk_attention_config", Value::Null),
            ("attention_chunk_size", Value::Null),
            ("clip_qkv", Value::Null),
            ("mlp_only_layers", json!([])),
            ("decoder_sparse_step", json!(1)),
        ])
    }

    pub fn decoder(&self) -> Result<Decoder> {
        let keys = &self.keys;
        let norm = RmsNorm { epsilon: keys.get("rms_norm_eps")?.unwrap_or(DEFAULT_EPSILON) };
        norm.check().map_err(|error| error.within(&keys.origin))?;
        Ok(Decoder {
            layers: keys.size("num_hidden_layers", MAX_LAYERS)?,
            width: keys.size("hidden_size", MAX_WIDTH)?,
            context: keys.size("max_position_embeddings", MAX_POSITIONS)?,
            norm,
            head: Head::new(keys.get(TIED)?.unwrap_or(false), keys.get("final_logit_softcapping")?),
        })
    }

    /// Attention with RoPE, and without a window.
    pub fn attention(&self, decoder: &Decoder, rope_keys: RopeKeys) -> Result<Attention> {
        let keys = &self.keys;
        let heads = keys.size("num_attention_heads", MAX_HEADS)?;
        let kv_heads = keys.size_or("num_key_value_heads", MAX_HEADS, heads)?;
        let head_width = keys.size_or("head_dim", MAX_WIDTH, decoder.width / heads)?;

        let mut attention = Attention::plain(heads, kv_heads, head_width);
        attention.rope = Some(self.rope(rope_keys, head_width)?);
        attention.check().map_err(|error| error.within(&keys.origin))?;
        Ok(attention)
    }

    pub fn window(&self) -> Result<Option<usize>> {
        self.keys.size_if_set("sliding_window", MAX_POSITIONS)
    }

    /// The window of a family that has one only if `use_sliding_window` is set.
    pub fn window_if_enabled(&self) -> Result<Option<usize>> {
        let window = self.window()?;
        let is_enabled = self.keys.get("use_sliding_window")?.unwrap_or(false);
        Ok(if is_enabled { window } else { None })
    }

    /// Attention for each layer, with `window` in the sliding ones. `slides` serves if there is no `layer_types`.
    pub fn with_windows(&self, decoder: &Decoder, window: Option<usize>, slides: Vec<bool>) -> Result<Vec<Attention>> {
        let full = self.attention(decoder, RopeKeys::FULL)?;
        let sliding = self.attention(decoder, RopeKeys::SLIDING)?;
        self.full_or_sliding(full, Attention { window, ..sliding }, slides)
    }

    /// For each layer, `full`, or `sliding` if that has a window. `slides` serves if there is no `layer_types`.
    pub fn full_or_sliding(&self, full: Attention, sliding: Attention, slides: Vec<bool>) -> Result<Vec<Attention>> {
        let listed = self.layers_of_types(&["sliding_attention"], &["full_attention"], slides.len())?;
        let sliding = if sliding.window.is_some() { sliding } else { full };
        Ok(by_layer(&listed.unwrap_or(slides), sliding, full))
    }

    /// Whether each layer has a type in `wanted`, if the file lists `layer_types`. The rest must have one of `others`.
    pub fn layers_of_types(&self, wanted: &[&str], others: &[&str], layers: usize) -> Result<Option<Vec<bool>>> {
        let origin = &self.keys.origin;
        let Some(types) = self.keys.get::<Vec<&str>>("layer_types")? else { return Ok(None) };
        ensure!(types.len() == layers, InvalidModel, "{origin}: layer_types does not list {layers} layers");
        for kind in &types {
            let is_known = wanted.contains(kind) || others.contains(kind);
            ensure!(is_known, Unsupported, "{origin}: layer_types has {kind}, which is not supported");
        }
        Ok(Some(types.into_iter().map(|kind| wanted.contains(&kind)).collect()))
    }

    /// The function that `key` names, or SiLU.
    pub fn activation(&self, key: &str) -> Result<Function> {
        match self.keys.get(key)?.unwrap_or("silu") {
            "silu" | "swish" => Ok(Function::Silu),
            "gelu_pytorch_tanh" | "gelu_new" => Ok(Function::GeluTanh),
            "gelu" => Ok(Function::GeluErf),
            "sigmoid" => Ok(Function::Sigmoid),
            other => bail!(Unsupported, "{}: {key} = {other} is not supported", self.keys.origin),
        }
    }

    /// A feed-forward block of the width that `width_key` gives.
    pub fn mlp(&self, width_key: &str) -> Result<Mlp> {
        Ok(Mlp::new(self.keys.size(width_key, MAX_WIDTH)?, self.activation("hidden_act")?))
    }

    /// Routed experts of the width that `width_key` gives, without a shared one.
    pub fn experts(&self, width_key: &str) -> Result<Experts> {
        let keys = &self.keys;
        let count_key = if keys.has("num_experts") { "num_experts" } else { "num_local_experts" };
        let count = keys.size(count_key, MAX_EXPERTS)?;
        let used = keys.size("num_experts_per_tok", MAX_UNROLLED)?;
        let mut experts = Experts::plain(count, used, self.mlp(width_key)?);
        experts.normalized = keys.get("norm_topk_prob")?.unwrap_or(false);
        experts.check().map_err(|error| error.within(&keys.origin))?;
        Ok(experts)
    }

    pub fn rope(&self, rope_keys: RopeKeys, head_width: usize) -> Result<Rope> {
        let outer = &self.keys;
        let own = self.rope_parameters(rope_keys)?;
        own.refuse_unless(&[("llama_4_scaling_beta", json!(0))])?;

        let theta = own.get("rope_theta")?.or(outer.get(rope_keys.base)?).unwrap_or(Rope::DEFAULT_THETA);
        let share: f64 = own.get("partial_rotary_factor")?.or(outer.get("partial_rotary_factor")?).unwrap_or(1.0);
        let mut rope = Rope::plain(theta, (head_width as f64 * share) as usize, Pairing::Halves);

        const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";
        let context: f64 = outer.require("max_position_embeddings")?;
        let original_context = outer.get(ORIGINAL_CONTEXT)?.or(own.get(ORIGINAL_CONTEXT)?).unwrap_or(context);
        match own.get("rope_type")?.or(own.get("type")?).unwrap_or("default") {
            "default" | "mrope" => {}
            "linear" => rope.scaling = Scaling::Linear { factor: own.require("factor")? },
            "proportional" => {
                ensure!((0.0..=1.0).contains(&share), InvalidModel, "{}: partial_rotary_factor is {share}", own.origin);
                rope = Rope::plain(theta, head_width, Pairing::Halves);
                rope.turning_pairs = (head_width as f64 * share) as usize / 2;
                rope.scaling = Scaling::Linear { factor: own.get("factor")?.unwrap_or(1.0) };
            }
            "llama3" => {
                rope.scaling = Scaling::Llama3(Ramp {
                    factor: own.require("factor")?,
                    original_context,
                    low: own.require("low_freq_factor")?,
                    high: own.require("high_freq_factor")?,
                });
            }
            "yarn" => {
                let ramp = Ramp {
                    factor: own.get("factor")?.unwrap_or(context / original_context),
                    original_context,
                    low: own.get("beta_slow")?.unwrap_or(Ramp::YARN_LOW),
                    high: own.get("beta_fast")?.unwrap_or(Ramp::YARN_HIGH),
                };
                rope.scaling = Scaling::Yarn { ramp, truncate: own.get("truncate")?.unwrap_or(true) };
                rope.gain = yarn_gain(&own, ramp.factor)?;
            }
            other => bail!(Unsupported, "{}: rope_type = {other} is not supported", own.origin),
        }
        Ok(rope)
    }

    /// The object with the RoPE settings of one type of layer, from either version of transformers.
    pub fn rope_parameters(&self, rope_keys: RopeKeys) -> Result<Metadata> {
        let of_all_layers = self.keys.nested("rope_parameters")?.unwrap_or_default();
        let mut parameters = of_all_layers.nested(rope_keys.layer_type)?.unwrap_or(of_all_layers);
        if let Some(key) = rope_keys.scaling
            && let Some(scaling) = self.keys.nested(key)?
        {
            parameters.values.extend(scaling.values);
            parameters.origin = scaling.origin;
        }
        Ok(parameters)
    }
}

/// How a checkpoint's weights are quantised, if they are.
fn packing(file: &Metadata) -> Result<Option<Metadata>> {
    const KEY: &str = "quantization_config";
    Ok(file.nested(KEY)?.or(file.nested("text_config")?.unwrap_or_default().nested(KEY)?))
}

fn yarn_gain(parameters: &Metadata, factor: f64) -> Result<f64> {
    if let Some(gain) = parameters.get("attention_factor")? {
        return Ok(gain);
    }
    let strength: f64 = parameters.get("mscale")?.unwrap_or(0.0);
    let overall_strength: f64 = parameters.get("mscale_all_dim")?.unwrap_or(0.0);
    // transformers uses these two only if both are set.
    if strength == 0.0 || overall_strength == 0.0 {
        return Ok(Rope::yarn_gain(factor, 1.0));
    }
    Ok(Rope::yarn_gain(factor, strength) / Rope::yarn_gain(factor, overall_strength))
}
