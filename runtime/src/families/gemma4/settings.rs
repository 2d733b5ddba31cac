//! Gemma 4's settings and tensor names, in both formats.

use serde_json::json;

use super::{Gemma4, Layer};
use crate::{
    Result,
    blocks::{Attention, Experts, KeysAndValues, Mlp, Rope},
    checkpoint::{Naming, layer_prefix},
    error::{ensure, error},
    families::shared::{Architecture, Config, Decoder, Gguf, RopeKeys, all_but_every, limits::*, names},
    metadata::Metadata,
    plan::{Function, Pairing},
};

/// By default, the last of each six layers has global attention, and the others have a window.
const GLOBAL_INTERVAL: usize = 6;
const LOCAL_THETA: f64 = 1e4;

/// Ollama's names for some tensors.
const GGUF_SPELLINGS: &[(&str, &str)] = &[
    (".ffn_gate_inp.per_expert_scale.", ".ffn_down_exps.scale."),
    (".layer_scalar.", ".layer_output_scale.weight."),
    (".attn_post_norm.", ".post_attention_norm."),
    (".ffn_pre_norm.", ".ffn_norm."),
    (".ffn_pre_norm_2.", ".pre_ffw_norm_2."),
    (".ffn_post_norm.", ".post_ffw_norm."),
    (".ffn_post_norm_1.", ".post_ffw_norm_1."),
    (".ffn_post_norm_2.", ".post_ffw_norm_2."),
];

/// Gives each layer what all of Gemma 4's have. The last `shared` use the keys and values of the last earlier layer
/// that has the same window.
fn finish_attention(layers: &mut [Layer], decoder: &Decoder, shared: usize, keys: &Metadata) -> Result<()> {
    for Layer { attention, .. } in &mut *layers {
        attention.head_norm = Some(decoder.norm);
        attention.norms_values = true;
        attention.scale = 1.0;
    }
    let (earlier, sharing) = layers.split_at_mut(decoder.layers.saturating_sub(shared));
    for Layer { attention, .. } in sharing {
        let source = earlier.iter().rposition(|layer| layer.attention.window == attention.window);
        let source = source.ok_or_else(|| error!(InvalidModel, "{}: too many layers share their keys", keys.origin))?;
        attention.keys_and_values = KeysAndValues::OfLayer(source);
    }
    Ok(())
}

pub(super) fn from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    const SHARED: &str = "attention.shared_kv_layers";
    let activation = Function::GeluTanh;
    file.tensors.set_naming(Naming::default().respell(GGUF_SPELLINGS))?;
    let decoder = file.decoder()?;

    let widths = file.sizes_by_layer("feed_forward_length", MAX_WIDTH, decoder.layers)?;
    let attention = attention_from_gguf(file, &decoder)?;
    let layer = |(attention, width)| Layer { attention, mlp: Mlp::new(width, activation) };
    let mut layers: Vec<_> = attention.into_iter().zip(widths).map(layer).collect();
    let shared = file.keys.size_if_set(SHARED, MAX_LAYERS)?.unwrap_or(0);
    file.keys.remove(SHARED);
    finish_attention(&mut layers, &decoder, shared, &file.keys)?;

    let has_experts = file.has_experts()?;
    let experts = has_experts.then(|| file.experts("expert_feed_forward_length", activation)).transpose()?;
    let per_layer_width = file.keys.size_if_set("embedding_length_per_layer_input", MAX_WIDTH)?;
    Ok(Box::new(Gemma4 { decoder, layers, experts, per_layer_width, activation }))
}

/// The file's usual keys describe the global layers, and those that end in `_swa` the local ones.
fn attention_from_gguf(file: &mut Gguf, decoder: &Decoder) -> Result<Vec<Attention>> {
    const KV_HEADS: &str = "attention.head_count_kv";
    let kv_heads = file.sizes_by_layer(KV_HEADS, MAX_HEADS, decoder.layers)?;
    file.keys.remove(KV_HEADS);
    let global = file.attention(decoder, Pairing::Halves)?;

    let keys = &file.keys;
    // Only this tensor says which of a global head's pairs stand still.
    let has_divisors = global.rope.is_some_and(|rope| rope.divisors.is_some());
    ensure!(has_divisors, InvalidModel, "{}: tensor rope_freqs.weight is missing", keys.origin);
    let global_kv_heads = keys.size_if_set("attention.global_head_count_kv", MAX_HEADS)?;
    let head_width = keys.size("attention.key_length_swa", MAX_WIDTH)?;
    keys.refuse_unless(&[("attention.value_length_swa", json!(head_width))])?;
    let theta = keys.get("rope.freq_base_swa")?.unwrap_or(LOCAL_THETA);
    let rotated = keys.size_or("rope.dimension_count_swa", MAX_WIDTH, head_width)?;
    let local = Attention { head_width, rope: Some(Rope::plain(theta, rotated, Pairing::Halves)), ..global };

    let mut layers = file.full_or_sliding(global, local, all_but_every(GLOBAL_INTERVAL, decoder.layers))?;
    for (index, attention) in layers.iter_mut().enumerate() {
        attention.kv_heads = global_kv_heads.filter(|_| attention.window.is_none()).unwrap_or(kv_heads[index]);
        let has = |stem: &str| file.tensors.has(&format!("{}{stem}.weight", layer_prefix(index)));
        if has("attn_k") && !has("attn_v") {
            attention.keys_and_values = KeysAndValues::Tied;
        }
    }
    Ok(layers)
}

pub(super) fn unified_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    config.set_defaults(&json!({
        "max_position_embeddings": 262144,
        "sliding_window": 1024,
        "hidden_size_per_layer_input": 0,
    }));
    from_config(config)
}

pub(super) fn from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    set_defaults(config);
    // The tokens of an image see one another, but text is causal.
    if config.keys.values.get("use_bidirectional_attention").is_some_and(|kind| kind == "vision") {
        config.keys.remove("use_bidirectional_attention");
    }
    config.tensors.set_naming(naming())?;
    let decoder = config.decoder()?;
    let activation = config.activation("hidden_activation")?;
    let keys = &config.keys;
    let shared = keys.size_if_set("num_kv_shared_layers", MAX_LAYERS)?.unwrap_or(0);
    let widens = keys.get("use_double_wide_mlp")?.unwrap_or(false);
    let width = keys.size("intermediate_size", MAX_WIDTH)?;

    let listed = config.layers_of_types(&["sliding_attention"], &["full_attention"], decoder.layers)?;
    let slides = listed.unwrap_or_else(|| all_but_every(GLOBAL_INTERVAL, decoder.layers));
    let mut layers = Vec::new();
    for (index, slides) in slides.into_iter().enumerate() {
        // transformers makes the last layer global, whatever the list says.
        let is_local = slides && index + 1 < decoder.layers;
        let attention = attention_from_config(config, &decoder, index, is_local)?;
        let is_wide = widens && index + shared >= decoder.layers;
        layers.push(Layer { attention, mlp: Mlp::new(if is_wide { 2 * width } else { width }, activation) });
    }
    let keys = &config.keys;
    finish_attention(&mut layers, &decoder, shared, keys)?;

    let has_experts = keys.get("enable_moe_block")?.unwrap_or(false);
    let experts = has_experts.then(|| experts_from_config(keys, activation)).transpose()?;
    let per_layer_width = keys.size_if_set("hidden_size_per_layer_input", MAX_WIDTH)?;
    Ok(Box::new(Gemma4 { decoder, layers, experts, per_layer_width, activation }))
}

fn set_defaults(config: &mut Config) {
    config.keys.alias("expert_intermediate_size", "moe_intermediate_size");
    config.set_defaults(&json!({
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 30,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "global_head_dim": 512,
        "hidden_size_per_layer_input": 256,
        "sliding_window": 512,
        "max_position_embeddings": 131072,
        "hidden_activation": "gelu_pytorch_tanh",
        "tie_word_embeddings": true,
        "rope_parameters": {
            "sliding_attention": { "rope_theta": LOCAL_THETA },
            "full_attention": { "rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6 },
        },
    }));
}

fn attention_from_config(config: &Config, decoder: &Decoder, layer: usize, is_local: bool) -> Result<Attention> {
    let keys = &config.keys;
    let is_tied = !is_local && keys.get("attention_k_eq_v")?.unwrap_or(false);
    let own = own_keys(keys, layer, is_local, is_tied)?;
    let heads = keys.size("num_attention_heads", MAX_HEADS)?;
    let kv_heads = own.size_or("num_key_value_heads", MAX_HEADS, keys.size("num_key_value_heads", MAX_HEADS)?)?;
    let head_width = own.size_or("head_dim", MAX_WIDTH, keys.size_or("head_dim", MAX_WIDTH, decoder.width / heads)?)?;

    let mut attention = Attention::plain(heads, kv_heads, head_width);
    attention.rope = Some(config.rope(if is_local { RopeKeys::SLIDING } else { RopeKeys::FULL }, head_width)?);
    if is_local {
        attention.window = Some(keys.size("sliding_window", MAX_POSITIONS)?);
    }
    if is_tied {
        attention.keys_and_values = KeysAndValues::Tied;
    }
    attention.check().map_err(|error| error.within(&keys.origin))?;
    Ok(attention)
}

/// The settings in which a layer differs. A file either lists them by layer, or has keys for the global layers.
fn own_keys(keys: &Metadata, layer: usize, is_local: bool, is_tied: bool) -> Result<Metadata> {
    let mut own = Metadata { origin: keys.origin.clone(), ..Metadata::default() };
    if let Some(by_layer) = keys.nested("per_layer_config")? {
        // The numbers may be padded with zeros.
        if let Some(number) = by_layer.values.keys().find(|number| number.parse() == Ok(layer)) {
            own = by_layer.nested(number)?.unwrap_or(own);
        }
        for key in own.values.keys() {
            let is_known = key == "head_dim" || key == "num_key_value_heads";
            ensure!(is_known, Unsupported, "{}: {key} cannot differ by layer", own.origin);
        }
    } else if !is_local {
        own.set_defaults(&json!({ "head_dim": keys.values.get("global_head_dim") }));
        if is_tied {
            own.set_defaults(&json!({ "num_key_value_heads": keys.values.get("num_global_key_value_heads") }));
        }
    }
    Ok(own)
}

fn experts_from_config(keys: &Metadata, activation: Function) -> Result<Experts> {
    let expert = Mlp::new(keys.size("moe_intermediate_size", MAX_WIDTH)?, activation);
    let count = keys.size("num_experts", MAX_EXPERTS)?;
    let experts = Experts::plain(count, keys.size("top_k_experts", MAX_UNROLLED)?, expert);
    experts.check().map_err(|error| error.within(&keys.origin))?;
    Ok(experts)
}

/// Unlike Gemma 3's, the norms' weights are stored as they are used.
fn naming() -> Naming {
    let around_layers = [
        ("per_layer_token_embd", "model.embed_tokens_per_layer"),
        ("per_layer_model_proj", "model.per_layer_model_projection"),
        ("per_layer_proj_norm", "model.per_layer_projection_norm"),
    ];
    let in_layers = [
        ("post_attention_norm", "post_attention_layernorm"),
        ("ffn_norm", "pre_feedforward_layernorm"),
        ("post_ffw_norm", "post_feedforward_layernorm"),
        ("layer_output_scale.weight", "layer_scalar"),
        ("inp_gate", "per_layer_input_gate"),
        ("proj", "per_layer_projection"),
        ("post_norm", "post_per_layer_input_norm"),
        ("pre_ffw_norm_2", "pre_feedforward_layernorm_2"),
        ("post_ffw_norm_1", "post_feedforward_layernorm_1"),
        ("post_ffw_norm_2", "post_feedforward_layernorm_2"),
        ("ffn_gate_inp", "router.proj"),
        ("ffn_gate_inp.scale", "router.scale"),
        ("ffn_gate_up_exps.weight", "experts.gate_up_proj"),
        ("ffn_down_exps.weight", "experts.down_proj"),
        ("ffn_down_exps.scale", "router.per_expert_scale"),
    ];
    names::dense().rename(&around_layers).rename_in_layers(&in_layers)
}
