//! Mixtral: Mistral with experts. Its GGUF files have the architecture `llama`.

use serde_json::json;

use super::{
    llama::Llama,
    registry::Name,
    shared::{Architecture, Config, Gguf, names},
};
use crate::{
    Result,
    blocks::{Experts, FeedForward},
    checkpoint::Naming,
    plan::Function,
};

pub(super) const NAMES: &[Name] = &[Name::ModelType("mixtral", from_config)];

/// The released checkpoints' names, and those that transformers 5 has for them.
const SPELLINGS: &[(&str, &str)] =
    &[(".block_sparse_moe.", ".mlp."), (".w1.", ".gate_proj."), (".w2.", ".down_proj."), (".w3.", ".up_proj.")];

/// Early GGUF files store each expert apart.
const SINGLE_EXPERTS: &[(&str, &str)] = &[
    ("ffn_gate_exps", "ffn_gate.{expert}"),
    ("ffn_up_exps", "ffn_up.{expert}"),
    ("ffn_down_exps", "ffn_down.{expert}"),
];

pub(super) fn experts_from_gguf(file: &mut Gguf) -> Result<Experts> {
    if !file.tensors.has("blk.0.ffn_down_exps.weight") {
        file.tensors.set_naming(Naming::default().rename_by_expert(SINGLE_EXPERTS))?;
    }
    file.experts("feed_forward_length", Function::Silu)
}

fn from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    config.set_defaults(&json!({
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
    }));
    config.tensors.set_naming(names::with_experts().respell(SPELLINGS))?;
    let decoder = config.decoder()?;
    let attention = config.with_windows(&decoder, config.window()?, vec![true; decoder.layers])?;
    let experts = Experts { normalized: true, ..config.experts("intermediate_size")? };
    Ok(Box::new(Llama::new(decoder, attention, FeedForward::Mixture(experts))))
}
