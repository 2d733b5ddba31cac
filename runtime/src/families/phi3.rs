//! Phi-3, Phi-3.5, Phi-4 and Phi-4-mini: Llama's graph with joined projections, and perhaps LongRoPE.

use serde_json::json;

use super::{
    llama::{self, Llama},
    registry::Name,
    shared::{Architecture, Config, Gguf, Outline, limits::*, names},
};
use crate::{
    Result,
    blocks::{Builder, FeedForward},
    checkpoint::{Naming, Stored},
    error::ensure,
    metadata::Metadata,
    plan::{Function, Pairing},
};

pub(super) const NAMES: &[Name] = &[Name::Gguf("phi3", from_gguf), Name::ModelType("phi3", from_config)];

const SHORT_DIVISORS: &str = "rope_factors_short.weight";
const LONG_DIVISORS: &str = "rope_factors_long.weight";
const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";

/// A model with LongRoPE, which divides its frequencies by one list in a short sequence and by another in a long one.
struct LongRope {
    model: Llama,
    original_context: usize,
}

impl Architecture for LongRope {
    fn outline(&self) -> Outline {
        self.model.outline()
    }

    /// A context that the user has chosen decides for all sequences. Otherwise each one's length does.
    fn build(&self, builder: &mut Builder) -> Result<()> {
        let can_be_long = builder.settings.context > self.original_context;
        let is_always_long = can_be_long && builder.settings.is_context_chosen;
        let mut model = self.model.clone();
        for rope in model.ropes() {
            rope.divisors = Some(if is_always_long { LONG_DIVISORS } else { SHORT_DIVISORS });
            rope.long_divisors = (can_be_long && !is_always_long).then_some(LONG_DIVISORS);
        }
        builder.graph.long_rope_after = can_be_long.then_some(if is_always_long { 0 } else { self.original_context });
        builder.ignore(SHORT_DIVISORS);
        builder.ignore(LONG_DIVISORS);
        model.build(builder)
    }
}

fn from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    // The matrix called `ffn_up` has the gate's rows first.
    file.tensors.set_naming(Naming::default().rename_in_layers(&[("ffn_gate_up", "ffn_up")]))?;
    let decoder = file.decoder()?;
    let attention = file.attention(&decoder, Pairing::Halves)?;
    let attention = file.with_windows(attention, decoder.layers)?;
    let model = Llama::new(decoder, attention, FeedForward::Dense(file.mlp(Function::Silu)?));

    // Ollama writes empty lists for a model that has none.
    let is_absent = |name| file.tensors.shape(name).is_none_or(|shape| shape.contains(&0));
    if is_absent(SHORT_DIVISORS) && is_absent(LONG_DIVISORS) {
        file.tensors.ignore(SHORT_DIVISORS);
        file.tensors.ignore(LONG_DIVISORS);
        return Ok(Box::new(model));
    }
    let original_context = file.keys.size("rope.scaling.original_context_length", MAX_POSITIONS)?;
    Ok(Box::new(LongRope { model, original_context }))
}

fn from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    config.set_defaults(&json!({ "max_position_embeddings": 4096, ORIGINAL_CONTEXT: 4096, "rms_norm_eps": 1e-5 }));
    let mut long_rope = None;
    config.edit_rope_parameters(|parameters| {
        // Early checkpoints have other names for it.
        if let Some("longrope" | "su" | "yarn") = parameters.get("rope_type")?.or(parameters.get("type")?) {
            long_rope = Some(parameters.clone());
            parameters.values.insert("rope_type".into(), "default".into());
        }
        Ok(())
    })?;
    let window = config.window()?;
    let mut model = llama::read_config(config, window)?;
    let joined = [("attn_qkv", "self_attn.qkv_proj"), ("ffn_gate_up", "mlp.gate_up_proj")];
    config.tensors.set_naming(names::dense().rename_in_layers(&joined))?;

    let Some(parameters) = long_rope else { return Ok(Box::new(model)) };
    for (key, name) in [("short_factor", SHORT_DIVISORS), ("long_factor", LONG_DIVISORS)] {
        let divisors: Vec<f32> = parameters.require(key)?;
        let are_sound = divisors.iter().all(|divisor| divisor.is_normal() && *divisor > 0.0);
        ensure!(are_sound, InvalidModel, "{}: {key} must be positive", parameters.origin);
        config.tensors.put(name, Stored::of_values(key, &parameters.origin, &divisors)?);
    }
    let original_context = config.keys.size(ORIGINAL_CONTEXT, MAX_POSITIONS)?;
    let gain = long_rope_gain(&parameters, model.decoder.context as f64, original_context as f64)?;
    for rope in model.ropes() {
        rope.gain = gain;
    }
    Ok(Box::new(LongRope { model, original_context }))
}

fn long_rope_gain(parameters: &Metadata, context: f64, original_context: f64) -> Result<f64> {
    let factor = parameters.get("factor")?.unwrap_or(context / original_context);
    let usual = if factor > 1.0 { (1.0 + factor.ln() / original_context.ln()).sqrt() } else { 1.0 };
    Ok(parameters.get("attention_factor")?.unwrap_or(usual))
}
