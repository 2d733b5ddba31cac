//! SmolLM3: Llama's graph, in which some layers have no position embedding at all.

use serde_json::json;

use super::{
    llama::Llama,
    registry::Name,
    shared::{Architecture, Config, Decoder, Gguf, all_but_every, limits::MAX_LAYERS, names},
};
use crate::{
    Result,
    blocks::{Attention, FeedForward, Mlp},
    error::ensure,
    metadata::Metadata,
    plan::{Function, Pairing},
};

pub(super) const NAMES: &[Name] = &[Name::Gguf("smollm3", from_gguf), Name::ModelType("smollm3", from_config)];

/// By default, the last of each four layers has no RoPE.
const NO_ROPE_INTERVAL: usize = 4;
/// The GGUF key that says whether each layer has RoPE.
const ROPE_PATTERN: &str = "attention.rope_pattern";

fn smollm3(decoder: Decoder, mut attention: Vec<Attention>, has_rope: &[bool], mlp: Mlp) -> Box<dyn Architecture> {
    for (layer, &has_rope) in attention.iter_mut().zip(has_rope) {
        if !has_rope {
            layer.rope = None;
        }
    }
    Box::new(Llama::new(decoder, attention, FeedForward::Dense(mlp)))
}

fn from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    let decoder = file.decoder()?;
    // The converter is Llama's, which makes RoPE's pairs neighbours.
    let attention = vec![file.attention(&decoder, Pairing::Adjacent)?; decoder.layers];

    // The files that were converted at the model's release have no pattern.
    let listed = file.listed_flags(ROPE_PATTERN, decoder.layers)?;
    let has_rope = listed.unwrap_or_else(|| all_but_every(NO_ROPE_INTERVAL, decoder.layers));
    file.keys.remove(ROPE_PATTERN);
    Ok(smollm3(decoder, attention, &has_rope, file.mlp(Function::Silu)?))
}

fn from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    config.set_defaults(&json!({
        "hidden_size": 2048,
        "intermediate_size": 11008,
        "num_hidden_layers": 36,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "max_position_embeddings": 32768,
        "rope_theta": 2e6,
        "tie_word_embeddings": true,
    }));
    config.tensors.set_naming(names::dense())?;
    let decoder = config.decoder()?;
    let has_rope = layers_with_rope(&config.keys, decoder.layers)?;

    // Unless `layer_types` says otherwise, `use_sliding_window` gives the window to the layers without RoPE.
    let uses_window = config.window_if_enabled()?.is_some();
    let slides = has_rope.iter().map(|&has_rope| uses_window && !has_rope).collect();
    let attention = config.with_windows(&decoder, config.window()?, slides)?;
    Ok(smollm3(decoder, attention, &has_rope, config.mlp("intermediate_size")?))
}

fn layers_with_rope(keys: &Metadata, layers: usize) -> Result<Vec<bool>> {
    let Some(flags) = keys.get::<Vec<u8>>("no_rope_layers")? else {
        let interval = keys.size_or("no_rope_layer_interval", MAX_LAYERS, NO_ROPE_INTERVAL)?;
        return Ok(all_but_every(interval, layers));
    };
    ensure!(flags.len() >= layers, InvalidModel, "{}: no_rope_layers does not cover all {layers} layers", keys.origin);
    // Despite the key's name, a 1 marks a layer that has RoPE.
    Ok(flags[..layers].iter().map(|&flag| flag != 0).collect())
}
