//! The parameters of completions that OpenAI, llama.cpp, Ollama and vLLM have, and that we do not act on.

use serde_json::Value;

use crate::{
    Result,
    json::Fields,
    parameters::{
        self,
        Harmless::{self, Always, Among, Empty, False, Never, NotPositive, One, True, Zero, ZeroOrOne},
    },
};

const OPENAI: &[(&str, Harmless)] = &[
    // These are hints, which a model is free to pass over.
    ("verbosity", Always),
    ("prediction", Always),
    ("modalities", Among(&["text"])),
    ("audio", Never),
    ("web_search_options", Never),
    ("functions", Empty),
    ("function_call", Among(&["none", "auto"])),
    ("suffix", Empty),
];

/// Those of llama.cpp's samplers that we lack. Ollama and vLLM have some of them too.
const SAMPLERS: &[(&str, Harmless)] = &[
    ("typical_p", One),
    ("tfs_z", One),
    ("top_n_sigma", NotPositive),
    ("min_keep", ZeroOrOne),
    ("mirostat", Zero),
    ("dry_multiplier", Zero),
    ("xtc_probability", Zero),
    ("dynatemp_range", Zero),
    ("adaptive_target", NotPositive),
    ("ignore_eos", False),
    // These only tune a sampler above, which must be off.
    ("mirostat_tau", Always),
    ("mirostat_eta", Always),
    ("dry_base", Always),
    ("dry_allowed_length", Always),
    ("dry_penalty_last_n", Always),
    ("dry_sequence_breakers", Always),
    ("xtc_threshold", Always),
    ("dynatemp_exponent", Always),
    ("adaptive_decay", Always),
];

const LLAMA_CPP: &[(&str, Harmless)] = &[
    ("grammar", Empty),
    ("lora", Empty),
    ("n_indent", Zero),
    ("post_sampling_probs", False),
    ("reasoning_format", Among(&["auto", "deepseek"])),
    ("id_slot", Always),
    ("n_cache_reuse", Always),
    ("backend_sampling", Always),
    ("timings_per_token", Always),
    ("return_progress", Always),
    // These say what to drop from a full context, and we drop nothing.
    ("n_keep", Always),
    ("n_discard", Always),
];

/// These say how to load the model, which is the operator's choice here.
const OLLAMA: &[(&str, Harmless)] = &[
    ("num_ctx", Always),
    ("num_keep", Always),
    ("num_batch", Always),
    ("num_gpu", Always),
    ("num_thread", Always),
    ("main_gpu", Always),
    ("use_mmap", Always),
    ("use_mlock", Always),
];

const VLLM: &[(&str, Harmless)] = &[
    ("min_tokens", Zero),
    ("stop_token_ids", Empty),
    ("allowed_token_ids", Never),
    ("bad_words", Empty),
    ("use_beam_search", False),
    // Only a beam search reads it.
    ("length_penalty", Always),
    ("include_stop_str_in_output", False),
    ("skip_special_tokens", True),
    ("truncate_prompt_tokens", Never),
    ("prompt_logprobs", Never),
    ("guided_choice", Never),
    ("guided_grammar", Never),
    ("structured_outputs", Empty),
    ("chat_template", Never),
];

/// Takes all of these parameters, and fails on the first whose value asks for something.
pub(super) fn check(fields: &mut Fields) -> Result<()> {
    for known in [OPENAI, SAMPLERS, LLAMA_CPP, OLLAMA, VLLM] {
        parameters::check(fields, known)?;
    }
    let number = |fields: &Fields, name| fields.peek(name).and_then(Value::as_f64).unwrap_or(1.0);
    // To give the best n of n choices is to give them all.
    let best_of = if number(fields, "best_of") == number(fields, "n") { Always } else { One };
    parameters::check(fields, &[("best_of", best_of)])
}
