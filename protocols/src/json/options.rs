//! The options of a load, a reply, an embedding and a ranking, from JSON.

use std::slice;

use serde_json::Value;
use tokmill::{Draft, GenerateOptions, KvCache, ModelBuilder, Quantization, ReasoningEffort, ToolChoice};
#[cfg(feature = "encoders")]
use tokmill::{EmbedOptions, RerankOptions};

use super::{Fields, messages::unwrap_function, tools};
use crate::{Error, Result};

const KV_CACHES: [(&str, KvCache); 3] = [("f16", KvCache::F16), ("q8_0", KvCache::Q8_0), ("q4_0", KvCache::Q4_0)];
const QUANTIZATIONS: [(&str, Quantization); 2] = [("q8_0", Quantization::Q8_0), ("q4_0", Quantization::Q4_0)];
const DRAFTS: [(&str, Draft); 3] = [("none", Draft::None), ("mtp", Draft::Mtp), ("ngram", Draft::Ngram)];
pub(crate) const EFFORTS: [(&str, ReasoningEffort); 7] = [
    ("none", ReasoningEffort::None),
    ("minimal", ReasoningEffort::Minimal),
    ("low", ReasoningEffort::Low),
    ("medium", ReasoningEffort::Medium),
    ("high", ReasoningEffort::High),
    ("xhigh", ReasoningEffort::XHigh),
    ("max", ReasoningEffort::Max),
];
/// Each token is compared with every stop string, on the thread that all of a server's replies share.
const MAX_STOP_BYTES: usize = 16 << 10;

/// Applies `context`, `cache_memory`, `kv_cache`, `quantize`, `draft`, `draft_tokens`, `chat_template` and
/// `max_image_tokens`, and refuses any other member.
///
/// Outside a browser it also applies `gpu_layers` and `cpu_experts`. A front end takes its own options out of `fields` first.
pub fn load_options(mut builder: ModelBuilder, mut fields: Fields) -> Result<ModelBuilder> {
    if let Some(tokens) = fields.count("context")? {
        builder = builder.context(tokens);
    }
    if let Some(bytes) = fields.convert("cache_memory", "a whole number of bytes", Value::as_u64)? {
        builder = builder.cache_memory(bytes);
    }
    if let Some(kind) = fields.choice("kv_cache", &KV_CACHES)? {
        builder = builder.kv_cache(kind);
    }
    if let Some(quantization) = fields.choice("quantize", &QUANTIZATIONS)? {
        builder = builder.quantize(quantization);
    }
    if let Some(draft) = fields.choice("draft", &DRAFTS)? {
        builder = builder.draft(draft);
    }
    if let Some(tokens) = fields.count("draft_tokens")? {
        builder = builder.draft_tokens(tokens);
    }
    if let Some(source) = fields.text("chat_template")? {
        builder = builder.chat_template(source);
    }
    #[cfg(not(target_family = "wasm"))]
    if let Some(layers) = fields.count("gpu_layers")? {
        builder = builder.gpu_layers(layers);
    }
    #[cfg(not(target_family = "wasm"))]
    if let Some(on_cpu) = fields.flag("cpu_experts")? {
        builder = builder.cpu_experts(on_cpu);
    }
    if let Some(tokens) = fields.count("max_image_tokens")? {
        builder = builder.max_image_tokens(tokens);
    }
    fields.refuse_rest()?;
    Ok(builder)
}

/// Applies `prompt_name` and `dimensions`, and refuses any other member.
#[cfg(feature = "encoders")]
pub fn embed_options(options: EmbedOptions, mut fields: Fields) -> Result<EmbedOptions> {
    let options = take_embed_options(options, &mut fields)?;
    fields.refuse_rest()?;
    Ok(options)
}

#[cfg(feature = "encoders")]
pub(crate) fn take_embed_options(mut options: EmbedOptions, fields: &mut Fields) -> Result<EmbedOptions> {
    if let Some(name) = fields.text("prompt_name")? {
        options = options.prompt_name(name);
    }
    if let Some(dimensions) = fields.count("dimensions")? {
        options = options.dimensions(dimensions);
    }
    Ok(options)
}

/// Applies `instruction`, and refuses any other member.
#[cfg(feature = "encoders")]
pub fn rerank_options(mut options: RerankOptions, mut fields: Fields) -> Result<RerankOptions> {
    if let Some(instruction) = fields.text("instruction")? {
        options = options.instruction(instruction);
    }
    fields.refuse_rest()?;
    Ok(options)
}

/// Applies a member for each setter of [`GenerateOptions`], and refuses any other.
pub fn generate_options(mut options: GenerateOptions, mut fields: Fields) -> Result<GenerateOptions> {
    options = sampling_options(options, &mut fields)?;
    options = tool_options(options, &mut fields)?;
    options = template_options(options, &mut fields, "template_variables")?;
    let schema = fields.value("json_schema");
    let regex = fields.text("regex")?;
    match (schema, regex) {
        (Some(_), Some(_)) => return Err(Error::invalid("give a schema or a regex, not both")),
        (Some(schema), None) => options = super::with_schema(options, schema),
        (None, Some(regex)) => options = options.regex(regex),
        (None, None) => {}
    }
    if let Some(thinks) = fields.flag("thinking")? {
        options = options.thinking(thinks);
    }
    if let Some(top) = fields.count("logprobs")? {
        options = options.logprobs(top);
    }
    fields.refuse_rest()?;
    Ok(options)
}

/// Applies the members that say how tokens are drawn and where a reply ends.
pub(crate) fn sampling_options(mut options: GenerateOptions, fields: &mut Fields) -> Result<GenerateOptions> {
    if let Some(temperature) = fields.number("temperature")? {
        options = options.temperature(temperature);
    }
    if let Some(count) = fields.count("top_k")? {
        options = options.top_k(count as u32);
    }
    if let Some(probability) = fields.number("top_p")? {
        options = options.top_p(probability);
    }
    if let Some(share) = fields.number("min_p")? {
        options = options.min_p(share);
    }
    if let Some(penalty) = fields.number("repetition_penalty")? {
        options = options.repetition_penalty(penalty);
    }
    if let Some(tokens) = fields.count("repetition_window")? {
        options = options.repetition_window(tokens);
    }
    if let Some(penalty) = fields.number("presence_penalty")? {
        options = options.presence_penalty(penalty);
    }
    if let Some(penalty) = fields.number("frequency_penalty")? {
        options = options.frequency_penalty(penalty);
    }
    let expected = "token ids, each with a number or with false for a ban, as an object or a list of pairs";
    for (token, bias) in fields.convert("logit_bias", expected, biases)?.unwrap_or_default() {
        options = options.logit_bias(token, bias);
    }
    if let Some(tokens) = fields.count("max_tokens")? {
        options = options.max_tokens(tokens);
    }
    if let Some(seed) = fields.convert("seed", "a whole number", seed)? {
        options = options.seed(seed);
    }
    let stops = fields.convert("stop", "a string or a list of strings, of up to 16 KiB in all", stops)?;
    for stop in stops.unwrap_or_default() {
        options = options.stop(stop);
    }
    Ok(options)
}

/// OpenAI's `{"15043": 1.5}`, or llama.cpp's `[[15043, 1.5]]`.
fn biases(value: &Value) -> Option<Vec<(u32, f32)>> {
    let mut biases = Vec::new();
    if let Some(members) = value.as_object() {
        for (token, amount) in members {
            biases.push((token.parse().ok()?, bias(amount)?));
        }
    } else {
        for pair in value.as_array()? {
            let [token, amount] = &pair.as_array()?[..] else { return None };
            biases.push((token.as_u64()?.try_into().ok()?, bias(amount)?));
        }
    }
    Some(biases)
}

fn bias(value: &Value) -> Option<f32> {
    if *value == false { Some(f32::NEG_INFINITY) } else { Some(value.as_f64()? as f32) }
}

/// A negative seed stands for the unsigned one with the same bits.
fn seed(value: &Value) -> Option<u64> {
    value.as_u64().or(value.as_i64().map(i64::cast_unsigned))
}

pub(crate) fn stops(value: &Value) -> Option<Vec<String>> {
    let listed = value.as_array().map_or(slice::from_ref(value), Vec::as_slice);
    let stops: Vec<_> = listed.iter().map(|stop| stop.as_str().map(str::to_owned)).collect::<Option<_>>()?;
    let bytes: usize = stops.iter().map(String::len).sum();
    (bytes <= MAX_STOP_BYTES).then_some(stops)
}

/// Applies `reasoning_effort`, `continue_final_message`, and the template's variables, which are in `variables_name`.
pub(crate) fn template_options(
    mut options: GenerateOptions,
    fields: &mut Fields,
    variables_name: &str,
) -> Result<GenerateOptions> {
    if let Some(effort) = fields.choice("reasoning_effort", &EFFORTS)? {
        options = options.reasoning_effort(effort);
    }
    let as_text = |variables: &Value| variables.is_object().then(|| variables.to_string());
    if let Some(variables) = fields.convert(variables_name, "an object", as_text)? {
        options = options.template_variables(variables);
    }
    if let Some(continues) = fields.flag("continue_final_message")? {
        options = options.continue_final_message(continues);
    }
    Ok(options)
}

/// Applies `tools`, `tool_choice` and `parallel_tool_calls`.
pub(crate) fn tool_options(mut options: GenerateOptions, fields: &mut Fields) -> Result<GenerateOptions> {
    let expected = "auto, none, required or an object that names a tool";
    if let Some(choice) = fields.convert("tool_choice", expected, tool_choice)? {
        options = options.tool_choice(choice);
    }
    if let Some(list) = fields.value("tools") {
        for tool in tools(&list)? {
            options = options.tool(tool);
        }
    }
    if let Some(allowed) = fields.flag("parallel_tool_calls")? {
        options = options.parallel_tool_calls(allowed);
    }
    Ok(options)
}

fn tool_choice(value: &Value) -> Option<ToolChoice> {
    match value.as_str() {
        Some("auto") => Some(ToolChoice::Auto),
        Some("none") => Some(ToolChoice::None),
        Some("required") => Some(ToolChoice::Required),
        _ => {
            let name = unwrap_function(value)?.get("name")?.as_str()?;
            Some(ToolChoice::Named(name.into()))
        }
    }
}
