//! The keys that Ollama's converter writes in its own way, whatever the family.

use serde_json::Value;

use crate::metadata::Metadata;

/// Pairs of Ollama's key and llama.cpp's.
const KEYS: &[(&str, &str)] = &[
    ("rope.global.freq_base", "rope.freq_base"),
    ("rope.local.freq_base", "rope.freq_base_swa"),
    ("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"),
    ("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"),
    ("rope.scaling.extrapolation_factor", "rope.scaling.yarn_ext_factor"),
    ("rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier"),
    ("rope.scaling_beta", "attention.temperature_scale"),
];

/// It writes zero or an empty string where a model has no such setting.
const NEVER_EMPTY: &[&str] = &[
    "attention.key_length",
    "attention.value_length",
    "rope.dimension_count",
    "rope.scaling.type",
    "rope.scaling.mscale",
    "rope.scaling.original_context_length",
    "expert_weights_scale",
];

/// Adds llama.cpp's keys where they are missing, and removes those that say nothing.
pub(super) fn translate_keys(keys: &mut Metadata) {
    let is_empty = |value: &Value| value.as_f64() == Some(0.0) || value == "";
    for &(own, usual) in KEYS {
        if !keys.has(usual) && !keys.values.get(own).is_some_and(is_empty) {
            keys.alias(own, usual);
        }
    }
    for &key in NEVER_EMPTY {
        if keys.values.get(key).is_some_and(is_empty) {
            keys.remove(key);
        }
    }
}
