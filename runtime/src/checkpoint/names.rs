//! Models name tensors as GGUF does. This gives the names in a Hugging Face checkpoint.

use super::{Architecture, Config};

/// What multimodal checkpoints put before a text tensor's name, and what a text-only one has there.
const PREFIXES: [(&str, &str); 2] = [("model.language_model.", "model."), ("language_model.", "")];

/// A stored name as a text-only checkpoint spells it.
pub(super) fn text_only(name: &str) -> String {
    let plain = PREFIXES.iter().find_map(|(prefix, plain)| Some(format!("{plain}{}", name.strip_prefix(prefix)?)));
    plain.unwrap_or_else(|| name.to_owned())
}

pub(super) fn hugging_face(name: &str, config: &Config) -> String {
    let (stem, suffix) = match name.rsplit_once('.') {
        Some((stem, "weight" | "bias")) => name.split_at(stem.len()),
        _ => (name, ""),
    };
    let Some((layer, stem)) = stem.strip_prefix("blk.").and_then(|rest| rest.split_once('.')) else {
        return match stem.strip_prefix("output_hc_") {
            Some(part) => format!("model.hyper_connection_mixer.{}{suffix}", hyper_connection(part)),
            None => format!("{}{suffix}", outside_layers(stem)),
        };
    };
    if let Some(stem) = stem.strip_prefix("nextn.") {
        return format!("mtp.{}{suffix}", mtp(stem));
    }
    let is_head = layer.parse() == Ok(config.mixers.len());
    let layer = if is_head { "mtp.layers.0".to_owned() } else { format!("model.layers.{layer}") };
    match stem.split_at_checked(3).filter(|(kind, _)| *kind == "hc_").and_then(|(_, rest)| rest.split_once('_')) {
        Some(("ffn", part)) => format!("{layer}.mlp_hyper_connection.{}{suffix}", hyper_connection(part)),
        Some((_, part)) => format!("{layer}.attn_hyper_connection.{}{suffix}", hyper_connection(part)),
        // These are bare parameters.
        None if stem == "ssm_dt" => format!("{layer}.linear_attn.dt_bias"),
        None if stem == "ffn_gate_up_exps" => format!("{layer}.mlp.experts.gate_up_proj"),
        None if stem == "ffn_down_exps" => format!("{layer}.mlp.experts.down_proj"),
        None => format!("{layer}.{}{suffix}", in_layer(stem, config.architecture)),
    }
}

/// The name of one expert's matrix, where `all` would hold every expert's.
pub(super) fn one_expert(all: &str, expert: usize) -> String {
    format!("{}.weight", all.trim_end_matches(".weight").replace(".experts.", &format!(".experts.{expert}.")))
}

fn outside_layers(stem: &str) -> &str {
    match stem {
        "token_embd" => "model.embed_tokens",
        "output_norm" => "model.norm",
        "output" => "lm_head",
        other => other,
    }
}

fn mtp(stem: &str) -> &str {
    match stem {
        "enorm" => "pre_fc_norm_embedding",
        "hnorm" => "pre_fc_norm_hidden",
        "eh_proj" => "fc",
        "shared_head_norm" => "norm",
        other => other,
    }
}

fn hyper_connection(part: &str) -> &str {
    match part {
        "norm" => "hc_norm",
        "down" => "input_mix_weight_down",
        "up" => "input_mix_weight_up",
        "inject" => "block_inject_weight",
        other => other,
    }
}

fn in_layer(stem: &str, architecture: Architecture) -> &str {
    match stem {
        "attn_norm" => "input_layernorm",
        "ffn_norm" if architecture == Architecture::Gemma3 => "pre_feedforward_layernorm",
        "ffn_norm" | "post_attention_norm" => "post_attention_layernorm",
        "post_ffw_norm" => "post_feedforward_layernorm",
        "attn_q" => "self_attn.q_proj",
        "attn_k" => "self_attn.k_proj",
        "attn_v" => "self_attn.v_proj",
        "attn_output" => "self_attn.o_proj",
        "attn_q_norm" => "self_attn.q_norm",
        "attn_k_norm" => "self_attn.k_norm",
        "indexer.qk_proj" => "self_attn.indexer.index_qk_proj",
        "indexer.q_norm" => "self_attn.indexer.q_layernorm",
        "indexer.k_norm" => "self_attn.indexer.k_layernorm",
        "attn_qkv" => "linear_attn.in_proj_qkv",
        "attn_gate" => "linear_attn.in_proj_z",
        "ssm_alpha" => "linear_attn.in_proj_a",
        "ssm_beta" => "linear_attn.in_proj_b",
        "ssm_conv1d" => "linear_attn.conv1d",
        "ssm_a" => "linear_attn.A_log",
        "ssm_norm" => "linear_attn.norm",
        "ssm_out" => "linear_attn.out_proj",
        "ffn_gate" => "mlp.gate_proj",
        "ffn_up" => "mlp.up_proj",
        "ffn_down" => "mlp.down_proj",
        "ffn_gate_inp" => "mlp.gate",
        "ffn_gate_exps" => "mlp.experts.gate_proj",
        "ffn_up_exps" => "mlp.experts.up_proj",
        "ffn_gate_inp_shexp" => "mlp.shared_expert_gate",
        "ffn_gate_shexp" => "mlp.shared_expert.gate_proj",
        "ffn_up_shexp" => "mlp.shared_expert.up_proj",
        "ffn_down_shexp" => "mlp.shared_expert.down_proj",
        "ple_key" => "ple.key_proj",
        "ple_value" => "ple.value_proj",
        "ple_norm_key" => "ple.norm_key",
        "ple_norm_query" => "ple.norm_query",
        "ple_norm_conv" => "ple.norm_conv",
        "ple_conv1d" => "ple.conv1d",
        other => other,
    }
}
