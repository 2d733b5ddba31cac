//! A [`Config`] from GGUF metadata.

use serde_json::{Value, json};

use super::{
    Metadata, Rope,
    config::*,
    rope::{Scaling, yarn_gain},
};
use crate::{
    Result,
    error::{bail, ensure},
    plan::Function,
};

pub(super) fn read(metadata: &Metadata) -> Result<Config> {
    let (origin, name) = (&metadata.origin, metadata.require::<&str>("general.architecture")?);
    let architecture = match name {
        "llama" | "qwen2" | "qwen3" | "qwen3moe" => Architecture::Llama,
        "gemma3" => Architecture::Gemma3,
        "qwen35" | "qwen35moe" => Architecture::Qwen35,
        "qwen4exp" => Architecture::FlashNext,
        "clip" => bail!(Unsupported, "{origin} is a vision projector (mmproj); give the language model beside it"),
        _ => bail!(Unsupported, "{origin}: the architecture {name} is not supported"),
    };
    let own = metadata.values.iter().filter_map(|(key, value)| {
        let key = key.strip_prefix(name)?.strip_prefix('.')?;
        Some((key.to_owned(), value.clone()))
    });
    let keys = &Metadata { origin: origin.clone(), values: own.collect() };

    let (width, heads) = (keys.size("embedding_length", MAX_WIDTH)?, keys.size("attention.head_count", MAX_HEADS)?);
    let head_width = keys.size_or("attention.key_length", MAX_WIDTH, width / heads)?;
    let mtp_layers = keys.size_if_set("nextn_predict_layers", MAX_LAYERS)?.unwrap_or(0);
    let layers = keys.size("block_count", MAX_LAYERS)?.saturating_sub(mtp_layers);
    ensure!(layers > 0, InvalidModel, "{origin}: block_count leaves no layers beside nextn_predict_layers");
    let context = keys.size("context_length", u32::MAX as usize)?;
    refuse_unknown_maths(keys, name, head_width)?;

    let gemma = architecture == Architecture::Gemma3;
    let flash = architecture == Architecture::FlashNext;
    let hybrid = flash || architecture == Architecture::Qwen35;
    let mut rope = Rope { adjacent: name == "llama", ..rope(keys, head_width, context)? };
    if gemma && !keys.has("rope.freq_base") {
        // Ollama's files have keys of their own, and its early ones leave out the larger models' scaling.
        let complete = context <= 32768 || keys.has("rope.scaling.factor");
        ensure!(complete, Unsupported, "{origin} lacks rope.freq_base and rope.scaling.factor; get a newer GGUF file");
        rope.theta = keys.get("rope.global.freq_base")?.unwrap_or(1e6);
    }
    let window_theta = keys.get("rope.freq_base_swa")?.or(keys.get("rope.local.freq_base")?).unwrap_or(1e4);
    let window_rope = if gemma { Rope::plain(window_theta, rope.width) } else { rope.clone() };
    // Gemma 3 27B scales by another width, which GGUF does not record.
    let scaled_width = if gemma && layers == 62 { width / heads } else { head_width };
    let stored_scale = keys.get::<f32>("attention.scale")?.filter(|&scale| scale != 0.0);
    let config = Config {
        name: name.to_owned(),
        architecture,
        mixers: mixers(keys, layers, hybrid, gemma)?,
        width,
        ffn_width: keys.size_if_set("feed_forward_length", MAX_WIDTH)?.unwrap_or(0),
        heads,
        kv_heads: keys.size_or("attention.head_count_kv", MAX_HEADS, heads)?,
        head_width,
        context,
        epsilon: keys.require("attention.layer_norm_rms_epsilon")?,
        activation: if gemma { Function::Gelu } else { Function::Silu },
        attention_scale: stored_scale.unwrap_or((scaled_width as f32).sqrt().recip()),
        head_norms: !matches!(name, "llama" | "qwen2"),
        rope,
        window_rope,
        logit_cap: keys.get("final_logit_softcapping")?.filter(|&cap| cap != 0.0),
        tied: None,

        experts: (flash || name.ends_with("moe")).then(|| experts(keys, hybrid)).transpose()?,
        delta: hybrid.then(|| delta(keys, flash)).transpose()?,
        streams: flash.then(|| streams(keys)).transpose()?,
        indexer: (flash && keys.has("attention.indexer.head_count")).then(|| indexer(keys)).transpose()?,
        ngrams: (flash && keys.has("ple.layers")).then(|| ngrams(keys)).transpose()?,
    };
    config.checked(origin)
}

fn refuse_unknown_maths(keys: &Metadata, name: &str, head_width: usize) -> Result<()> {
    if matches!(name, "llama" | "qwen2" | "qwen3" | "gemma3" | "qwen35") {
        keys.refuse_unless(&[("expert_count", json!(0))])?;
    }
    keys.refuse_unless(&[
        ("attention.value_length", json!(head_width)),
        ("attention.causal", json!(true)),
        ("attention.max_alibi_bias", json!(0)),
        ("attention.clamp_kqv", json!(0)),
        ("attention.temperature_scale", json!(0)),
        ("attention.output_scale", json!(1)),
        ("attention.value_scale", json!(1)),
        ("attention.shared_kv_layers", json!(0)),
        ("attention.rope_pattern", Value::Null),
        ("attn_logit_softcapping", json!(0)),
        ("router_logit_softcapping", json!(0)),
        ("embedding_scale", json!(1)),
        ("residual_scale", json!(1)),
        ("logit_scale", json!(1)),
        ("use_parallel_residual", json!(false)),
        ("pooling_type", json!(0)),
        ("expert_weights_scale", json!(1)),
        ("expert_gating_func", json!(1)),
        ("expert_group_count", json!(1)),
        ("rope.scaling.alpha", json!(1)),
        ("rope.scaling.yarn_log_multiplier", json!(0)),
        ("rope.scaling.yarn_ext_factor", json!(1)),
    ])
}

fn mixers(keys: &Metadata, layers: usize, hybrid: bool, gemma: bool) -> Result<Vec<Mixer>> {
    const PATTERN: &str = "attention.sliding_window_pattern";
    let window = keys.size_if_set("attention.sliding_window", u32::MAX as usize)?;
    let (special, flags_key, interval_key, interval) = match window {
        Some(_) if hybrid => bail!(Unsupported, "{}: attention.sliding_window in a hybrid model", keys.origin),
        Some(window) => (Mixer::Window(window), PATTERN, PATTERN, if gemma { 6 } else { usize::MAX }),
        None if hybrid => (Mixer::Delta, "attention.recurrent_layers", "full_attention_interval", 4),
        None => return Ok(vec![Mixer::Attention; layers]),
    };
    if !keys.values.get(flags_key).is_some_and(Value::is_array) {
        return Ok(interleave(layers, keys.size_or(interval_key, MAX_LAYERS, interval)?, special));
    }
    let flags: Vec<bool> = keys.require(flags_key)?;
    ensure!(flags.len() >= layers, InvalidModel, "{}: {flags_key} does not cover all {layers} layers", keys.origin);
    Ok(flags[..layers].iter().map(|&flag| if flag { special } else { Mixer::Attention }).collect())
}

fn rope(keys: &Metadata, head_width: usize, context: usize) -> Result<Rope> {
    let width = keys.size_or("rope.dimension_count", MAX_WIDTH, head_width)?;
    let mut rope = Rope::plain(keys.get("rope.freq_base")?.unwrap_or(1e4), width);
    let factor = keys.get("rope.scaling.factor")?.or(keys.get("rope.scale_linear")?).filter(|&factor| factor != 0.0);
    let factor = factor.unwrap_or(1.0);
    match keys.get("rope.scaling.type")?.unwrap_or("linear") {
        "none" => {}
        "linear" => rope.scaling = Scaling::Linear { factor },
        "yarn" => {
            rope.gain = keys.get("rope.scaling.yarn_attn_factor")?.unwrap_or(yarn_gain(factor, 1.0));
            rope.scaling = Scaling::Yarn {
                factor,
                original: keys.get("rope.scaling.original_context_length")?.unwrap_or(context as f64),
                low: keys.get("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0),
                high: keys.get("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0),
                truncate: keys.get("rope.scaling.yarn_truncate")?.unwrap_or(true),
            };
        }
        other => bail!(Unsupported, "{}: rope.scaling.type = {other} is not supported", keys.origin),
    }
    rope.gain *= keys.get("rope.scaling.attn_factor")?.unwrap_or(1.0);
    Ok(rope)
}

fn experts(keys: &Metadata, shared: bool) -> Result<Experts> {
    Ok(Experts {
        count: keys.size("expert_count", MAX_EXPERTS)?,
        used: keys.size("expert_used_count", MAX_SMALL)?,
        width: keys.size("expert_feed_forward_length", MAX_WIDTH)?,
        shared_width: shared.then(|| keys.size("expert_shared_feed_forward_length", MAX_WIDTH)).transpose()?,
        normalized: keys.get("expert_weights_norm")?.unwrap_or(true),
    })
}

fn delta(keys: &Metadata, flash: bool) -> Result<Delta> {
    let value_heads = keys.size("ssm.time_step_rank", MAX_HEADS)?;
    Ok(Delta {
        key_heads: keys.size("ssm.group_count", MAX_HEADS)?,
        value_heads,
        key_width: keys.size("ssm.state_size", MAX_HEAD_WIDTH)?,
        value_width: keys.size("ssm.inner_size", MAX_WIDTH)? / value_heads,
        taps: keys.size("ssm.conv_kernel", MAX_SMALL)?,
        gate: if flash { Function::Sigmoid } else { Function::Silu },
        tiled: true,
    })
}

fn streams(keys: &Metadata) -> Result<Streams> {
    let count = keys.size("hyper_connection.count", MAX_SMALL)?;
    Ok(Streams { count, rank: keys.size("hyper_connection.low_rank", MAX_WIDTH)? })
}

fn indexer(keys: &Metadata) -> Result<Indexer> {
    let mut ratios: Vec<usize> = keys.require("attention.compress_ratios")?;
    ratios.retain(|&ratio| ratio > 0);
    ratios.dedup();
    let [block @ 1..=MAX_SMALL] = ratios[..] else {
        bail!(Unsupported, "{}: attention.compress_ratios = {ratios:?} is not supported", keys.origin)
    };
    Ok(Indexer {
        heads: keys.size("attention.indexer.head_count", MAX_SMALL)?,
        width: keys.size("attention.indexer.key_length", MAX_HEAD_WIDTH)?,
        block,
        budget: keys.size("attention.indexer.top_k", u32::MAX as usize)?,
    })
}

fn ngrams(keys: &Metadata) -> Result<Ngrams> {
    let list = |key| keys.require(key);
    Ok(Ngrams {
        layers: keys.require("ple.layers")?,
        length: keys.size("ple.ngram_size", MAX_SMALL)?,
        heads_per_length: keys.size("ple.heads_per_ngram", MAX_HEADS)?,
        taps: keys.size("ple.conv_kernel", MAX_SMALL)?,
        boundary_token: keys.require("ple.eos_token_id")?,
        hashing: Some([list("ple.layer_multipliers")?, list("ple.head_offsets")?, list("ple.head_vocab_sizes")?]),
    })
}
