//! A JSON Schema, out of the wrappers that OpenAI's API puts around one.

use serde_json::Value;

/// The schema in `value`, which may be bare, or wrapped as `{name, schema}` or `{type: "json_schema", json_schema}`.
///
/// A wrapper has none of JSON Schema's keywords, so taken for a schema it would allow anything.
pub fn schema(mut value: Value) -> Value {
    // `json_schema` and `schema` are not keywords either, and no schema has the wrappers' types.
    let is_wrapper = |value: &Value| {
        let has_own_type = value.get("type").is_some_and(|kind| kind != "json_schema" && kind != "json_object");
        !has_own_type && value.get("properties").is_none()
    };
    for wrapper in ["response_format", "json_schema", "schema"] {
        if is_wrapper(&value) && (value[wrapper].is_object() || value[wrapper].is_boolean()) {
            value = value[wrapper].take();
        }
    }
    if value["type"] == "json_object" {
        value["type"] = "object".into();
    }
    value
}
