//! A [`Config`] from `config.json`, as transformers 4 and 5 write it.

use serde_json::{Value, json};

use super::{
    Metadata, Rope,
    config::*,
    rope::{Scaling, yarn_gain},
};
use crate::{
    Result,
    error::{bail, ensure, error},
    plan::Function,
};

pub(super) fn read(file: &Metadata) -> Result<Config> {
    let (origin, name) = (&file.origin, file.require::<&str>("model_type")?);
    let text = file.nested("text_config")?.unwrap_or_default();
    let name = match name.strip_suffix("_text").unwrap_or(name) {
        "mistral3" => text.get("model_type")?.unwrap_or("mistral"),
        name => name,
    };
    // transformers gives this name to a Mistral model that lists its layer types.
    let name = if name == "ministral" { "mistral" } else { name };
    let (architecture, defaults) =
        family(name).ok_or_else(|| error!(Unsupported, "{origin}: the architecture {name} is not supported"))?;
    // A multimodal checkpoint nests its text model, and leaves out what has the default value.
    let mut keys = Metadata { origin: origin.clone(), values: defaults.as_object().cloned().unwrap_or_default() };
    keys.values.extend(file.values.clone());
    keys.values.extend(text.values.clone());
    let keys = &keys;
    refuse_unknown_maths(keys)?;

    let (width, heads) = (keys.size("hidden_size", MAX_WIDTH)?, keys.size("num_attention_heads", MAX_HEADS)?);
    let head_width = keys.size_or("head_dim", MAX_WIDTH, width / heads)?;
    let gemma = architecture == Architecture::Gemma3;
    let flash = architecture == Architecture::FlashNext;
    let hybrid = flash || architecture == Architecture::Qwen35;
    let scaled_width = keys.get("query_pre_attn_scalar")?.filter(|_| gemma).unwrap_or(head_width as f32);
    let has_ngrams = flash && keys.get::<Vec<usize>>("ple_layer_ids")?.is_some_and(|layers| !layers.is_empty());
    let config = Config {
        name: name.to_owned(),
        architecture,
        mixers: mixers(keys, name, hybrid)?,
        width,
        ffn_width: keys.size_if_set("intermediate_size", MAX_WIDTH)?.unwrap_or(0),
        heads,
        kv_heads: keys.size_or("num_key_value_heads", MAX_HEADS, heads)?,
        head_width,
        context: keys.size("max_position_embeddings", u32::MAX as usize)?,
        epsilon: keys.get("rms_norm_eps")?.unwrap_or(1e-6),
        activation: function(keys, if gemma { "hidden_activation" } else { "hidden_act" })?,
        attention_scale: scaled_width.sqrt().recip(),
        head_norms: !matches!(name, "llama" | "mistral" | "qwen2"),
        rope: rope(keys, "full_attention", head_width, gemma)?,
        window_rope: rope(keys, "sliding_attention", head_width, gemma)?,
        logit_cap: keys.get("final_logit_softcapping")?,
        tied: Some(file.get("tie_word_embeddings")?.or(keys.get("tie_word_embeddings")?).unwrap_or(false)),

        experts: (flash || name.ends_with("moe")).then(|| experts(keys, hybrid)).transpose()?,
        delta: hybrid.then(|| delta(keys)).transpose()?,
        streams: flash.then(|| streams(keys)).transpose()?,
        indexer: (flash && keys.has("indexer_n_heads")).then(|| indexer(keys)).transpose()?,
        ngrams: has_ngrams.then(|| ngrams(keys)).transpose()?,
    };
    config.checked(origin)
}

/// The graph for a model type, and the defaults of its config class.
fn family(name: &str) -> Option<(Architecture, Value)> {
    let qwen35 = json!({"head_dim": 256, "partial_rotary_factor": 0.25, "max_position_embeddings": 32768});
    Some(match name {
        "llama" => (Architecture::Llama, json!({"max_position_embeddings": 2048})),
        "mistral" => (Architecture::Llama, json!({"max_position_embeddings": 131072, "sliding_window": 4096})),
        "qwen2" | "qwen3_moe" => {
            (Architecture::Llama, json!({"max_position_embeddings": 32768, "sliding_window": 4096}))
        }
        "qwen3" => {
            (Architecture::Llama, json!({"max_position_embeddings": 32768, "sliding_window": 4096, "head_dim": 128}))
        }
        "gemma3" => (
            Architecture::Gemma3,
            json!({
                "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
                "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096,
                "max_position_embeddings": 131072, "hidden_activation": "gelu_pytorch_tanh",
                "tie_word_embeddings": true, "rope_theta": 1e6,
            }),
        ),
        "qwen3_5" | "qwen3_5_moe" => (Architecture::Qwen35, qwen35),
        "qwen4_exp" => (Architecture::FlashNext, qwen35),
        _ => return None,
    })
}

fn refuse_unknown_maths(keys: &Metadata) -> Result<()> {
    if let Some(packed) = keys.nested("quantization_config")? {
        let method = packed.get("quant_method")?.unwrap_or("unnamed");
        bail!(Unsupported, "{}: {method} weights are not supported; use a float or GGUF checkpoint", packed.origin);
    }
    keys.refuse_unless(&[
        ("attn_logit_softcapping", Value::Null),
        ("use_bidirectional_attention", json!(false)),
        ("is_causal", json!(true)),
        ("rope_interleaved", json!(false)),
        ("dual_chunk_attention_config", Value::Null),
        ("attention_chunk_size", Value::Null),
        ("clip_qkv", Value::Null),
        ("attn_output_gate", json!(true)),
        ("mlp_only_layers", json!([])),
        ("decoder_sparse_step", json!(1)),
        ("indexer_kv_heads", json!(1)),
    ])
}

fn function(keys: &Metadata, key: &str) -> Result<Function> {
    match keys.get(key)?.unwrap_or("silu") {
        "silu" | "swish" => Ok(Function::Silu),
        "gelu_pytorch_tanh" | "gelu_new" => Ok(Function::Gelu),
        "sigmoid" => Ok(Function::Sigmoid),
        other => bail!(Unsupported, "{}: {key} = {other} is not supported", keys.origin),
    }
}

fn mixers(keys: &Metadata, name: &str, hybrid: bool) -> Result<Vec<Mixer>> {
    let (origin, layers) = (&keys.origin, keys.size("num_hidden_layers", MAX_LAYERS)?);
    let slides = matches!(name, "mistral" | "gemma3") || keys.get("use_sliding_window")?.unwrap_or(false);
    let window = keys.size_if_set("sliding_window", u32::MAX as usize)?.filter(|_| slides);
    let window = window.map_or(Mixer::Attention, Mixer::Window);
    if let Some(types) = keys.get::<Vec<&str>>("layer_types")? {
        ensure!(types.len() == layers, InvalidModel, "{origin}: layer_types does not list {layers} layers");
        let mixer = |kind| match kind {
            "full_attention" | "indexed_attention" => Ok(Mixer::Attention),
            "sliding_attention" => Ok(window),
            "linear_attention" if hybrid => Ok(Mixer::Delta),
            other => bail!(Unsupported, "{origin}: layer_types has {other}, which is not supported"),
        };
        return types.into_iter().map(mixer).collect();
    }
    Ok(match name {
        _ if hybrid => interleave(layers, keys.size_or("full_attention_interval", MAX_LAYERS, 4)?, Mixer::Delta),
        "gemma3" => interleave(layers, keys.size_or("sliding_window_pattern", MAX_LAYERS, 6)?, window),
        "qwen2" | "qwen3" => {
            let full = keys.get("max_window_layers")?.unwrap_or(28);
            (0..layers).map(|layer| if layer < full { Mixer::Attention } else { window }).collect()
        }
        _ => vec![window; layers],
    })
}

fn rope(keys: &Metadata, layer_type: &str, head_width: usize, gemma: bool) -> Result<Rope> {
    // transformers 4 keeps the base outside, and scales only Gemma's full layers.
    let local = gemma && layer_type == "sliding_attention";
    let outer_theta = keys.get(if local { "rope_local_base_freq" } else { "rope_theta" })?.unwrap_or(1e4);
    let all = keys.nested("rope_parameters")?.unwrap_or_default();
    let mut own = all.nested(layer_type)?.unwrap_or(all);
    if let Some(scaling) = keys.nested("rope_scaling")?.filter(|_| !local) {
        own.values.extend(scaling.values);
        own.origin = scaling.origin;
    }
    own.refuse_unless(&[("llama_4_scaling_beta", json!(0))])?;

    let share = own.get("partial_rotary_factor")?.or(keys.get("partial_rotary_factor")?).unwrap_or(1.0);
    let mut rope = Rope::plain(own.get("rope_theta")?.unwrap_or(outer_theta), (head_width as f64 * share) as usize);
    let context: f64 = keys.require("max_position_embeddings")?;
    let original = keys.get("original_max_position_embeddings")?.or(own.get("original_max_position_embeddings")?);
    let original = original.unwrap_or(context);
    match own.get("rope_type")?.or(own.get("type")?).unwrap_or("default") {
        "default" | "mrope" => {}
        "linear" => rope.scaling = Scaling::Linear { factor: own.require("factor")? },
        "llama3" => {
            let (low, high) = (own.require("low_freq_factor")?, own.require("high_freq_factor")?);
            rope.scaling = Scaling::Llama3 { factor: own.require("factor")?, original, low, high };
        }
        "yarn" => {
            let factor = own.get("factor")?.unwrap_or(context / original);
            let gain = match (own.get::<f64>("mscale")?, own.get::<f64>("mscale_all_dim")?) {
                (Some(some), Some(all)) if some * all != 0.0 => yarn_gain(factor, some) / yarn_gain(factor, all),
                _ => yarn_gain(factor, 1.0),
            };
            let (low, high) = (own.get("beta_slow")?.unwrap_or(1.0), own.get("beta_fast")?.unwrap_or(32.0));
            rope.gain = own.get("attention_factor")?.unwrap_or(gain);
            rope.scaling =
                Scaling::Yarn { factor, original, low, high, truncate: own.get("truncate")?.unwrap_or(true) };
        }
        other => bail!(Unsupported, "{}: rope_type = {other} is not supported", own.origin),
    }
    Ok(rope)
}

fn experts(keys: &Metadata, hybrid: bool) -> Result<Experts> {
    Ok(Experts {
        count: keys.size(if keys.has("num_experts") { "num_experts" } else { "num_local_experts" }, MAX_EXPERTS)?,
        used: keys.size("num_experts_per_tok", MAX_SMALL)?,
        width: keys.size("moe_intermediate_size", MAX_WIDTH)?,
        shared_width: hybrid.then(|| keys.size("shared_expert_intermediate_size", MAX_WIDTH)).transpose()?,
        normalized: keys.get("norm_topk_prob")?.unwrap_or(hybrid),
    })
}

fn delta(keys: &Metadata) -> Result<Delta> {
    Ok(Delta {
        key_heads: keys.size("linear_num_key_heads", MAX_HEADS)?,
        value_heads: keys.size("linear_num_value_heads", MAX_HEADS)?,
        key_width: keys.size("linear_key_head_dim", MAX_HEAD_WIDTH)?,
        value_width: keys.size("linear_value_head_dim", MAX_HEAD_WIDTH)?,
        taps: keys.size("linear_conv_kernel_dim", MAX_SMALL)?,
        gate: function(keys, "output_gate_type")?,
        tiled: false,
    })
}

fn streams(keys: &Metadata) -> Result<Streams> {
    Ok(Streams { count: keys.size("hc_count", MAX_SMALL)?, rank: keys.size("hc_lowrank", MAX_WIDTH)? })
}

fn indexer(keys: &Metadata) -> Result<Indexer> {
    Ok(Indexer {
        heads: keys.size("indexer_n_heads", MAX_SMALL)?,
        width: keys.size("indexer_head_dim", MAX_HEAD_WIDTH)?,
        block: keys.size("indexer_compress_ratio", MAX_SMALL)?,
        budget: keys.size("indexer_budget", u32::MAX as usize)?,
    })
}

fn ngrams(keys: &Metadata) -> Result<Ngrams> {
    let counted_from_one: Vec<usize> = keys.require("ple_layer_ids")?;
    let boundary_token = keys.token_ids("eos_token_id")?.first().copied();
    Ok(Ngrams {
        layers: counted_from_one.iter().map(|layer| layer.wrapping_sub(1)).collect(),
        length: keys.size("ngram_size", MAX_SMALL)?,
        heads_per_length: keys.size("heads_per_ngram", MAX_HEADS)?,
        taps: keys.size("ple_conv_kernel_size", MAX_SMALL)?,
        boundary_token: boundary_token
            .ok_or_else(|| error!(InvalidModel, "{}: eos_token_id is missing", keys.origin))?,
        hashing: None,
    })
}
