//! Rewrites what the clients of llama.cpp, Ollama and vLLM send as the parameters that we read.

use serde_json::Value;

use crate::{Result, json::Fields};

/// Other names, each with ours. If a request has both, ours counts.
const ALIASES: [(&str, &str); 9] = [
    ("n_predict", "max_tokens"),
    ("num_predict", "max_tokens"),
    ("n_cmpl", "n"),
    ("repeat_penalty", "repetition_penalty"),
    ("repeat_last_n", "repetition_window"),
    ("guided_json", "json_schema"),
    ("guided_regex", "regex"),
    ("enable_thinking", "think"),
    ("thinking", "think"),
];

pub(crate) fn translate(fields: &mut Fields) -> Result<()> {
    // Ollama's clients keep the sampling settings in an object of their own.
    fields.flatten("options")?;
    // OpenAI has replaced `max_tokens` with this, so it counts where a request has both.
    if fields.peek("max_completion_tokens").is_some() {
        fields.value("max_tokens");
        fields.rename("max_completion_tokens", "max_tokens");
    }
    for (alias, name) in ALIASES {
        fields.rename(alias, name);
    }

    let number = |fields: &Fields, name| fields.peek(name).and_then(Value::as_f64);
    if number(fields, "top_k").is_some_and(|count| count < 0.0) {
        fields.set("top_k", 0.into());
    }
    // This asks for a random seed.
    if number(fields, "seed") == Some(-1.0) {
        fields.value("seed");
    }
    // This asks for all tokens.
    if number(fields, "repetition_window") == Some(-1.0) {
        fields.set("repetition_window", u32::MAX.into());
    }
    Ok(())
}
