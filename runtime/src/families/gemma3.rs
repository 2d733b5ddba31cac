//! Gemma 3's text model: a scaled embedding, a norm after each block as well as before it, and mostly local attention.

use serde_json::json;

use super::{
    registry::Name,
    shared::{Architecture, Config, Decoder, Gguf, Outline, RopeKeys, all_but_every, limits::*, names},
};
use crate::{
    Result,
    blocks::{Attention, Builder, Embedding, FeedForward, Mlp, Rope},
    checkpoint::Naming,
    metadata::Metadata,
    plan::{Function, Pairing, Value},
};

pub(super) const NAMES: &[Name] = &[Name::Gguf("gemma3", from_gguf), Name::ModelType("gemma3", from_config)];

/// By default, the last of each six layers has global attention, and the others have a window.
const GLOBAL_INTERVAL: usize = 6;
const GLOBAL_THETA: f64 = 1e6;
const LOCAL_THETA: f64 = 1e4;
/// Only the models with a longer context than this scale their RoPE.
const UNSCALED_CONTEXT: usize = 32768;
const LAYERS_OF_27B: usize = 62;
/// The layers of the released models that scale it, and their factor.
const SCALED_LAYERS: [usize; 3] = [34, 48, LAYERS_OF_27B];
const ROPE_FACTOR: f64 = 8.0;

pub(super) struct Gemma3 {
    pub decoder: Decoder,
    /// The attention of each layer.
    pub attention: Vec<Attention>,
    mlp: Mlp,
}

impl Architecture for Gemma3 {
    fn outline(&self) -> Outline {
        self.decoder.outline(&self.attention[0], &FeedForward::Dense(self.mlp))
    }

    fn build(&self, model: &mut Builder) -> Result<()> {
        let x = self.layers(model)?;
        self.decoder.norm_and_head(model, x)
    }
}

impl Gemma3 {
    /// The residual stream after the last layer.
    pub fn layers(&self, model: &mut Builder) -> Result<Value> {
        let Decoder { width, norm, .. } = self.decoder;
        let x = Embedding { width, scale: (width as f32).sqrt() }.apply(model)?;
        model.layers(&self.attention, x, |model, attention, x| {
            let normed = norm.apply(model, "attn_norm", x)?;
            let update = attention.apply(model, normed)?;
            let update = norm.formula(model, "post_attention_norm", update)?;
            let x = model.graph.residual(x + update);

            let normed = norm.apply(model, "ffn_norm", x)?;
            let update = self.mlp.apply(model, normed)?;
            let update = norm.formula(model, "post_ffw_norm", update)?;
            Ok(model.graph.residual(x + update))
        })
    }
}

fn from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    Ok(Box::new(read_gguf(file)?))
}

pub(super) fn read_gguf(file: &mut Gguf) -> Result<Gemma3> {
    let is_ollamas = ["rope.global.freq_base", "rope.local.freq_base"].iter().any(|key| file.keys.has(key))
        || ["rope.freq_base", "attention.layer_norm_rms_epsilon"].iter().any(|key| !file.keys.has(key));
    if is_ollamas {
        complete_ollama_keys(&mut file.keys)?;
    }
    let decoder = file.decoder()?;
    let mut global = file.attention(&decoder, Pairing::Halves)?;
    global.head_norm = Some(decoder.norm);
    // The 27B model scales by another width than its heads', which GGUF does not record.
    if decoder.layers == LAYERS_OF_27B && file.attention_scale()?.is_none() {
        global.scale = Attention::scale_for((decoder.width / global.heads) as f32);
    }

    let local_theta = file.keys.get("rope.freq_base_swa")?.unwrap_or(LOCAL_THETA);
    let local_rope =
        global.rope.map(|rope| Rope { divisors: rope.divisors, ..Rope::plain(local_theta, rope.width, rope.pairing) });
    let local = Attention { rope: local_rope, ..global };

    let attention = file.full_or_sliding(global, local, all_but_every(GLOBAL_INTERVAL, decoder.layers))?;
    Ok(Gemma3 { decoder, attention, mlp: file.mlp(Function::GeluTanh)? })
}

/// Ollama's files leave out what every released model of their size has.
fn complete_ollama_keys(keys: &mut Metadata) -> Result<()> {
    const LOGIT_CAP: &str = "final_logit_softcapping";
    /// Its converter writes Gemma 2's cap for a model that has none.
    const SPURIOUS_CAP: f32 = 30.0;
    keys.set_defaults(&json!({ "rope.freq_base": GLOBAL_THETA, "attention.layer_norm_rms_epsilon": 1e-6 }));
    let is_long = keys.size("context_length", MAX_POSITIONS)? > UNSCALED_CONTEXT;
    if is_long || SCALED_LAYERS.contains(&keys.size("block_count", MAX_LAYERS)?) {
        keys.set_defaults(&json!({ "rope.scaling.factor": ROPE_FACTOR }));
    }
    if keys.get(LOGIT_CAP)? == Some(SPURIOUS_CAP) {
        keys.remove(LOGIT_CAP);
    }
    Ok(())
}

fn from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    Ok(Box::new(read_config(config)?))
}

pub(super) fn read_config(config: &mut Config) -> Result<Gemma3> {
    config.set_defaults(&json!({
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "max_position_embeddings": 131072,
        "hidden_activation": "gelu_pytorch_tanh",
        "tie_word_embeddings": true,
        "rope_theta": GLOBAL_THETA,
        "rope_local_base_freq": LOCAL_THETA,
    }));
    config.tensors.set_naming(naming())?;
    let decoder = config.decoder()?;

    // transformers 4 scales the RoPE of the global layers alone.
    let local_rope_keys = RopeKeys { base: "rope_local_base_freq", scaling: None, ..RopeKeys::SLIDING };
    let global = attention_from_config(config, &decoder, RopeKeys::FULL)?;
    let mut local = attention_from_config(config, &decoder, local_rope_keys)?;
    local.window = config.window()?;
    let mut interval = GLOBAL_INTERVAL;
    if !config.keys.has("layer_types") {
        interval = config.keys.size_or("sliding_window_pattern", MAX_LAYERS, interval)?;
    }
    let attention = config.full_or_sliding(global, local, all_but_every(interval, decoder.layers))?;

    let width = config.keys.size("intermediate_size", MAX_WIDTH)?;
    let mlp = Mlp::new(width, config.activation("hidden_activation")?);
    Ok(Gemma3 { decoder, attention, mlp })
}

fn attention_from_config(config: &Config, decoder: &Decoder, rope_keys: RopeKeys) -> Result<Attention> {
    let mut attention = config.attention(decoder, rope_keys)?;
    attention.head_norm = Some(decoder.norm);
    if let Some(width) = config.keys.get("query_pre_attn_scalar")? {
        attention.scale = Attention::scale_for(width);
    }
    Ok(attention)
}

pub(super) fn naming() -> Naming {
    let renames = [
        ("post_attention_norm", "post_attention_layernorm"),
        ("ffn_norm", "pre_feedforward_layernorm"),
        ("post_ffw_norm", "post_feedforward_layernorm"),
    ];
    let norms =
        ["attn_norm", "attn_q_norm", "attn_k_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm", "output_norm"];
    names::dense().rename_in_layers(&renames).transform(&norms, names::plus_one)
}
