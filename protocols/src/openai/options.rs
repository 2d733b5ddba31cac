//! The parameters that chat and text completions share.

use serde_json::{Value, json};
use tokmill::GenerateOptions;

use super::unused;
use crate::{
    Error, Result,
    json::{self, Fields},
};

/// Applies the sampling settings and the format, from `fields` whose [spellings](super::spellings) are ours.
pub(super) fn read(fields: &mut Fields, defaults: GenerateOptions) -> Result<GenerateOptions> {
    let options = sampling(fields, defaults)?;
    format(options, fields)
}

/// As [`read`], for a dialect that has formats of its own.
pub(crate) fn sampling(fields: &mut Fields, defaults: GenerateOptions) -> Result<GenerateOptions> {
    unused::check(fields)?;
    // With -1 or -2, the clients of llama.cpp and Ollama leave the length to the server.
    if fields.peek("max_tokens").is_some_and(|tokens| tokens == -1 || tokens == -2) {
        fields.value("max_tokens");
    }
    json::sampling_options(defaults, fields)
}

/// Whether a stream ends with a chunk that has the usage.
pub(super) fn includes_usage(fields: &mut Fields) -> Result<bool> {
    let read = |options: &Value| options.is_object().then(|| options["include_usage"] == true);
    Ok(fields.convert("stream_options", "an object", read)?.unwrap_or(false))
}

/// llama.cpp's way to ask for log-probabilities, with this many alternatives. Zero asks for none.
pub(super) fn n_probs(fields: &mut Fields) -> Result<Option<usize>> {
    Ok(fields.count("n_probs")?.filter(|&top| top > 0))
}

/// Applies OpenAI's `response_format`, llama.cpp's `json_schema`, Ollama's `format` or our own `regex`.
fn format(options: GenerateOptions, fields: &mut Fields) -> Result<GenerateOptions> {
    let expected = "of the type text, json_object, or json_schema with a json_schema.schema";
    let mut schemas = Vec::new();
    schemas.extend(fields.convert("response_format", expected, response_schema)?.flatten());
    schemas.extend(fields.convert("format", "json or a schema", ollama_schema)?.flatten());
    schemas.extend(fields.value("json_schema"));
    let mut schemas: Vec<_> = schemas.into_iter().filter_map(json::schema).collect();
    schemas.dedup();
    // Clients ask for JSON in one parameter, and say which in another.
    if schemas.len() > 1 {
        schemas.retain(|schema| *schema != any_object());
    }
    match (&schemas[..], fields.text("regex")?) {
        ([], None) => Ok(options),
        ([], Some(regex)) => Ok(options.regex(regex)),
        ([schema], None) => Ok(options.json_schema(schema)),
        _ => Err(Error::invalid("give only one of response_format, json_schema, format and regex")),
    }
}

fn any_object() -> Value {
    json!({ "type": "object" })
}

/// The schema that a sound `response_format` asks for. Plain text has none.
fn response_schema(format: &Value) -> Option<Option<Value>> {
    // llama.cpp's clients put the schema beside the type.
    let schema = [&format["json_schema"]["schema"], &format["schema"]].into_iter().find(|schema| !schema.is_null());
    match format["type"].as_str()? {
        "text" => Some(None),
        "json_object" => Some(Some(schema.cloned().unwrap_or_else(any_object))),
        "json_schema" => Some(Some(schema?.clone())),
        _ => None,
    }
}

fn ollama_schema(format: &Value) -> Option<Option<Value>> {
    match format.as_str() {
        Some("") => Some(None),
        Some("json") => Some(Some(any_object())),
        _ => format.is_object().then(|| Some(format.clone())),
    }
}
