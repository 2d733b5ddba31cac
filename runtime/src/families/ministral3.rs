//! Ministral 3: Mistral with YaRN, and with queries that grow at positions past the original context.

use serde_json::json;

use super::{
    llama::{self, Llama},
    registry::Name,
    shared::{Architecture, Config, Gguf, limits::*},
};
use crate::{Result, plan::QueryGrowth};

pub(super) const NAMES: &[Name] = &[Name::Gguf("mistral3", from_gguf), Name::ModelType("ministral3", from_config)];

fn with_growth(mut model: Llama, growth: Option<QueryGrowth>) -> Box<dyn Architecture> {
    for rope in model.ropes() {
        rope.query_growth = growth;
    }
    Box::new(model)
}

fn from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    let model = llama::read_gguf(file)?;
    let Some(strength) = file.take_nonzero("attention.temperature_scale")? else { return Ok(Box::new(model)) };
    let period = file.keys.size_or("rope.scaling.original_context_length", MAX_POSITIONS, model.decoder.context)?;
    Ok(with_growth(model, Some(QueryGrowth { strength, period })))
}

fn from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    const STRENGTH: &str = "llama_4_scaling_beta";
    config.set_defaults(&json!({
        "max_position_embeddings": 262144,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "rms_norm_eps": 1e-5,
    }));
    if !config.keys.has("rope_scaling") {
        config.set_defaults(&json!({ "rope_parameters": {
            "type": "yarn",
            "rope_theta": 1e6,
            "factor": 16,
            "original_max_position_embeddings": 16384,
            "mscale": 1,
            "mscale_all_dim": 1,
            STRENGTH: 0.1,
        }}));
    }
    let mut growth = None;
    config.edit_rope_parameters(|parameters| {
        if let Some(strength) = parameters.get(STRENGTH)?.filter(|&strength| strength != 0.0) {
            let period = parameters.size("original_max_position_embeddings", MAX_POSITIONS)?;
            growth = Some(QueryGrowth { strength, period });
        }
        parameters.remove(STRENGTH);
        Ok(())
    })?;
    let window = config.window()?;
    Ok(with_growth(llama::read_config(config, window)?, growth))
}
