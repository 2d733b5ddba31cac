//! gpt-oss: Llama's graph with sinks, a window in every other layer, and experts with biases and a clamped gate.

use serde_json::json;

use super::{
    llama::Llama,
    registry::Name,
    shared::{Architecture, Config, Decoder, Gguf, all_but_every, names},
};
use crate::{
    Result,
    blocks::{Attention, Experts, FeedForward, Mlp},
    checkpoint::{Naming, Stored, Tensors, layer_prefix},
    error::{ensure, error},
    plan::{Function, Gate, Pairing},
};

pub(super) const NAMES: &[Name] = &[
    Name::Gguf("gpt-oss", from_gguf),
    Name::Gguf("gptoss", from_ollama_gguf),
    Name::ModelType("gpt_oss", from_config),
];

/// The second of each two layers has full attention.
const FULL_INTERVAL: usize = 2;
const WINDOW: usize = 128;
const ORIGINAL_CONTEXT: usize = 4096;
const GATE_SLOPE: f32 = 1.702;
const GATE_LIMIT: f32 = 7.0;

fn gpt_oss(decoder: Decoder, mut attention: Vec<Attention>, experts: Experts, gate: Gate) -> Box<dyn Architecture> {
    for layer in &mut attention {
        layer.has_sinks = true;
    }
    let experts = Experts { expert: Mlp { gate, ..experts.expert }, normalized: true, ..experts };
    Box::new(Llama::new(decoder, attention, FeedForward::Mixture(experts)))
}

fn from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    // The last two are Ollama's.
    let spellings = &[
        (".post_attention_norm.", ".ffn_norm."),
        (".attn_out.", ".attn_output."),
        (".attn_sinks.", ".attn_sinks.weight."),
    ];
    file.tensors.set_naming(Naming::default().respell(spellings))?;
    // Most files do not say that the ends of YaRN's ramp are not rounded, and Ollama's do not name YaRN.
    file.keys.set_defaults(&json!({
        "rope.scaling.type": "yarn",
        "rope.scaling.yarn_truncate": false,
        "rope.scaling.original_context_length": ORIGINAL_CONTEXT,
        "attention.sliding_window": WINDOW,
    }));

    let decoder = file.decoder()?;
    let attention = file.attention(&decoder, Pairing::Halves)?;
    let attention = file.full_or_sliding(attention, attention, all_but_every(FULL_INTERVAL, decoder.layers))?;
    let experts = file.experts("expert_feed_forward_length", Function::Silu)?;
    Ok(gpt_oss(decoder, attention, experts, Gate::Clamped { slope: GATE_SLOPE, limit: GATE_LIMIT }))
}

/// Ollama's first files keep the released order of the experts' rows and of MXFP4's codes.
fn from_ollama_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    let model = from_gguf(file)?;
    let tensors = &mut *file.tensors;
    for layer in (0..model.outline().layers).map(layer_prefix) {
        let name = |rest: &str| format!("{layer}{rest}");
        let Some(weight) = tensors.take(&name("ffn_gate_up_exps.weight")) else { continue };
        let bias = take(tensors, &name("ffn_gate_up_exps.bias"))?;
        put_gate_and_up(tensors, &layer, weight.with_usual_code_order()?, bias)?;
        let down = take(tensors, &name("ffn_down_exps.weight"))?;
        tensors.put(&name("ffn_down_exps.weight"), down.with_usual_code_order()?);
    }
    Ok(model)
}

fn from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    config.set_defaults(&json!({
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "sliding_window": WINDOW,
        "rms_norm_eps": 1e-5,
        "rope_theta": 150000,
        "num_experts_per_tok": 4,
    }));
    if !config.keys.has("rope_scaling") {
        let yarn = json!({ "rope_type": "yarn", "factor": 32, "original_max_position_embeddings": ORIGINAL_CONTEXT, "truncate": false });
        config.set_defaults(&json!({ "rope_parameters": yarn }));
    }
    let renames = [("attn_sinks.weight", "self_attn.sinks"), ("ffn_gate_inp", "mlp.router")];
    config.tensors.set_naming(names::dense().rename_in_layers(&renames))?;

    let decoder = config.decoder()?;
    let attention = config.with_windows(&decoder, config.window()?, all_but_every(FULL_INTERVAL, decoder.layers))?;
    let experts = config.experts("intermediate_size")?;
    for layer in 0..decoder.layers {
        unpack_experts(config.tensors, &layer_prefix(layer))?;
    }

    let slope: f32 = config.keys.get("swiglu_alpha")?.unwrap_or(GATE_SLOPE);
    let limit: f32 = config.keys.get("swiglu_limit")?.unwrap_or(GATE_LIMIT);
    let is_sound = [slope, limit].iter().all(|value| value.is_normal() && *value > 0.0);
    ensure!(is_sound, InvalidModel, "{}: swiglu_alpha and swiglu_limit must be positive", config.keys.origin);
    Ok(gpt_oss(decoder, attention, experts, Gate::Clamped { slope, limit }))
}

/// Gives one layer's experts GGUF's names and order.
fn unpack_experts(tensors: &mut Tensors, layer: &str) -> Result<()> {
    let name = |rest: &str| format!("{layer}{rest}");
    let weight = take_matrices(tensors, &name("mlp.experts.gate_up_proj"))?;
    let bias = take(tensors, &name("mlp.experts.gate_up_proj_bias"))?;
    put_gate_and_up(tensors, layer, weight, bias)?;

    let weight = take_matrices(tensors, &name("mlp.experts.down_proj"))?;
    let bias = take(tensors, &name("mlp.experts.down_proj_bias"))?;
    tensors.put(&name("ffn_down_exps.weight"), weight);
    tensors.put(&name("ffn_down_exps.bias"), bias);
    Ok(())
}

/// Parts gate and up, whose outputs alternate.
fn put_gate_and_up(tensors: &mut Tensors, layer: &str, weight: Stored, bias: Stored) -> Result<()> {
    for (suffix, joined) in [("weight", weight), ("bias", bias.into_column())] {
        let [gate, up] = joined.alternate_rows()?;
        tensors.put(&format!("{layer}ffn_gate_exps.{suffix}"), gate);
        tensors.put(&format!("{layer}ffn_up_exps.{suffix}"), up);
    }
    Ok(())
}

/// The released checkpoints have MXFP4 in two tensors. Those of floats have a row for each input.
fn take_matrices(tensors: &mut Tensors, name: &str) -> Result<Stored> {
    match tensors.take(&format!("{name}_blocks")) {
        Some(codes) => codes.with_mxfp4_scales(take(tensors, &format!("{name}_scales"))?),
        None => take(tensors, name)?.transposed(),
    }
}

fn take(tensors: &mut Tensors, name: &str) -> Result<Stored> {
    tensors.take(name).ok_or_else(|| error!(InvalidModel, "{}: tensor {name} is missing", tensors.origin))
}
