//! A JSON Schema, out of the wrappers that clients put around one.

use serde_json::Value;
use tokmill::GenerateOptions;

const WRAPPERS: [&str; 3] = ["response_format", "json_schema", "schema"];

/// Applies the schema in `value`, which may be bare, a string of JSON, or wrapped as `{name, schema}` or as a whole
/// `response_format`. One that asks for plain text changes nothing.
pub fn with_schema(options: GenerateOptions, value: Value) -> GenerateOptions {
    match schema(value) {
        Some(schema) => options.json_schema(schema),
        None => options,
    }
}

/// A wrapper has none of JSON Schema's keywords, so taken for a schema it would allow anything.
pub(crate) fn schema(mut value: Value) -> Option<Value> {
    if let Some(parsed) = value.as_str().and_then(|text| serde_json::from_str(text).ok()) {
        value = parsed;
    }
    while let Some(wrapper) = wrapping_member(&value) {
        value = value[wrapper].take();
    }
    if value["type"] == "json_object" {
        value["type"] = "object".into();
    }
    (value["type"] != "text").then_some(value)
}

/// The wrappers' members are not keywords either, and no schema has their types.
fn wrapping_member(value: &Value) -> Option<&'static str> {
    let has_own_type = value.get("type").is_some_and(|kind| kind != "json_schema" && kind != "json_object");
    if has_own_type || value.get("properties").is_some() || value.get("$ref").is_some() {
        return None;
    }
    WRAPPERS.into_iter().find(|&name| value[name].is_object() || value[name].is_boolean())
}
