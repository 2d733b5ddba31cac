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
    error::ensure,
    plan::{Function, Pairing},
};

pub(super) const NAMES: &[Name] = &[Name::Gguf("gemma3", from_gguf), Name::ModelType("gemma3", from_config)];

/// By default, the last of each six layers has global attention, and the others have a window.
const GLOBAL_INTERVAL: usize = 6;
const GLOBAL_THETA: f64 = 1e6;
const LOCAL_THETA: f64 = 1e4;
/// Only the models with a longer context than this scale their RoPE.
const UNSCALED_CONTEXT: usize = 32768;
const LAYERS_OF_27B: usize = 62;

struct Gemma3 {
    decoder: Decoder,
    /// The attention of each layer.
    attention: Vec<Attention>,
    mlp: Mlp,
}

impl Architecture for Gemma3 {
    fn outline(&self) -> Outline {
        self.decoder.outline(&self.attention[0], &FeedForward::Dense(self.mlp))
    }

    fn build(&self, model: &mut Builder) -> Result<()> {
        let Decoder { width, norm, .. } = self.decoder;
        let x = Embedding { width, scale: (width as f32).sqrt() }.apply(model)?;
        let x = model.layers(&self.attention, x, |model, attention, x| {
            let normed = norm.apply(model, "attn_norm", x)?;
            let update = attention.apply(model, normed)?;
            let update = norm.formula(model, "post_attention_norm", update)?;
            let x = model.graph.residual(x + update);

            let normed = norm.apply(model, "ffn_norm", x)?;
            let update = self.mlp.apply(model, normed)?;
            let update = norm.formula(model, "post_ffw_norm", update)?;
            Ok(model.graph.residual(x + update))
        })?;
        self.decoder.norm_and_head(model, x)
    }
}

fn from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    let decoder = file.decoder()?;
    if !file.keys.has("rope.freq_base") {
        adopt_ollama_base(file, &decoder)?;
    }
    let mut global = file.attention(&decoder, Pairing::Halves)?;
    global.head_norm = Some(decoder.norm);
    // The 27B model scales by another width than its heads', which GGUF does not record.
    if decoder.layers == LAYERS_OF_27B && file.attention_scale()?.is_none() {
        global.scale = Attention::scale_for((decoder.width / global.heads) as f32);
    }

    let keys = &file.keys;
    let local_theta = keys.get("rope.freq_base_swa")?.or(keys.get("rope.local.freq_base")?).unwrap_or(LOCAL_THETA);
    let local_rope =
        global.rope.map(|rope| Rope { divisors: rope.divisors, ..Rope::plain(local_theta, rope.width, rope.pairing) });
    let local = Attention { rope: local_rope, ..global };

    let attention = file.full_or_sliding(global, local, all_but_every(GLOBAL_INTERVAL, decoder.layers))?;
    Ok(Box::new(Gemma3 { decoder, attention, mlp: file.mlp(Function::GeluTanh)? }))
}

/// Ollama's files have a key of their own for RoPE's base, and its early ones leave out the larger models' scaling.
fn adopt_ollama_base(file: &mut Gguf, decoder: &Decoder) -> Result<()> {
    let keys = &mut file.keys;
    let origin = &keys.origin;
    let is_complete = decoder.context <= UNSCALED_CONTEXT || keys.has("rope.scaling.factor");
    ensure!(is_complete, Unsupported, "{origin} lacks rope.freq_base and rope.scaling.factor; get a newer GGUF file");
    let theta = keys.get("rope.global.freq_base")?.unwrap_or(GLOBAL_THETA);
    keys.values.insert("rope.freq_base".into(), theta.into());
    Ok(())
}

fn from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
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
    Ok(Box::new(Gemma3 { decoder, attention, mlp }))
}

fn attention_from_config(config: &Config, decoder: &Decoder, rope_keys: RopeKeys) -> Result<Attention> {
    let mut attention = config.attention(decoder, rope_keys)?;
    attention.head_norm = Some(decoder.norm);
    if let Some(width) = config.keys.get("query_pre_attn_scalar")? {
        attention.scale = Attention::scale_for(width);
    }
    Ok(attention)
}

fn naming() -> Naming {
    let renames = [
        ("post_attention_norm", "post_attention_layernorm"),
        ("ffn_norm", "pre_feedforward_layernorm"),
        ("post_ffw_norm", "post_feedforward_layernorm"),
    ];
    let norms =
        ["attn_norm", "attn_q_norm", "attn_k_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm", "output_norm"];
    names::dense().rename_in_layers(&renames).transform(&norms, names::plus_one)
}
