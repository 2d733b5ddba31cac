//! The tensor names that most Hugging Face checkpoints have taken over from Llama and Qwen.

use crate::checkpoint::Naming;

/// What multimodal checkpoints put before a text tensor's name, and what a text-only one has there.
const WRAPPERS: &[(&str, &str)] =
    &[("model.language_model.", "model."), ("model.text_model.", "model."), ("language_model.", "")];

const AROUND_LAYERS: &[(&str, &str)] =
    &[("token_embd", "model.embed_tokens"), ("output_norm", "model.norm"), ("output", "lm_head")];

const IN_LAYERS: &[(&str, &str)] = &[
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];

/// transformers 5 stacks the experts, with gate and up joined, in parameters that have no suffix.
const EXPERTS: &[(&str, &str)] = &[
    ("ffn_gate_inp", "mlp.gate"),
    ("ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"),
    ("ffn_down_exps.weight", "mlp.experts.down_proj"),
    ("ffn_gate_exps", "mlp.experts.gate_proj"),
    ("ffn_up_exps", "mlp.experts.up_proj"),
    ("ffn_gate_inp_shexp", "mlp.shared_expert_gate"),
    ("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
    ("ffn_up_shexp", "mlp.shared_expert.up_proj"),
    ("ffn_down_shexp", "mlp.shared_expert.down_proj"),
];

const SINGLE_EXPERTS: &[(&str, &str)] = &[
    ("ffn_gate_exps", "mlp.experts.{expert}.gate_proj"),
    ("ffn_up_exps", "mlp.experts.{expert}.up_proj"),
    ("ffn_down_exps", "mlp.experts.{expert}.down_proj"),
];

/// The names of a dense decoder, which may be the text part of a multimodal checkpoint.
pub(crate) fn dense() -> Naming {
    Naming::with_layers_in("model.layers").unwrap_prefixes(WRAPPERS).rename(AROUND_LAYERS).rename_in_layers(IN_LAYERS)
}

/// The same, and the names of experts, stacked or stored one by one.
pub(crate) fn with_experts() -> Naming {
    dense().rename_in_layers(EXPERTS).rename_by_expert(SINGLE_EXPERTS)
}

/// The transform of a norm weight that is stored as its difference from 1.
pub(crate) fn plus_one(weight: f32) -> f32 {
    weight + 1.0
}

/// The transform of a decay rate that is stored as the logarithm of its magnitude.
pub(crate) fn rate_from_logarithm(a_log: f32) -> f32 {
    -a_log.exp()
}
