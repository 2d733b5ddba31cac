//! What we read from a JSON Schema ourselves, before llguidance does.

use std::collections::HashSet;

use regex_automata::{meta::Regex, util::syntax};
use serde_json::{Value, json};

use crate::{Result, error::ensure};

const MAX_BYTES: usize = 256 << 10;
/// llguidance's time and memory grow with the square of these two.
const MAX_PATTERN_BYTES: usize = 4096;
const MAX_PROPERTIES: usize = 500;
/// It recurses through each reference once, so the depths of their targets add up to a bound on its stack.
const MAX_REFERRED_DEPTH: usize = 2000;

pub(super) fn check_pattern(pattern: &str) -> Result<()> {
    let bytes = pattern.len();
    ensure!(bytes <= MAX_PATTERN_BYTES, InvalidInput, "a regex can have {MAX_PATTERN_BYTES} bytes, not {bytes}");
    Ok(())
}

/// Refuses a schema that would take too much to compile.
pub(super) fn check(root: &Value) -> Result<()> {
    ensure!(root.to_string().len() <= MAX_BYTES, InvalidInput, "a schema can have {MAX_BYTES} bytes");
    let (mut waiting, mut references, mut referred) = (vec![root], HashSet::new(), 0);
    while let Some(schema) = waiting.pop() {
        let keys = |name: &str| schema[name].as_object().into_iter().flat_map(|members| members.keys());
        let listed = keys("properties").count().max(list(schema, "required").len());
        ensure!(listed <= MAX_PROPERTIES, InvalidInput, "an object can have {MAX_PROPERTIES} properties");
        keys("patternProperties").map(String::as_str).chain(schema["pattern"].as_str()).try_for_each(check_pattern)?;
        if schema["$ref"].as_str().is_some_and(|path| references.insert(path)) {
            referred += depth(target(schema, root).unwrap_or(root));
            ensure!(referred <= MAX_REFERRED_DEPTH, InvalidInput, "a schema has too many different $refs");
        }
        waiting.extend(children(schema));
    }
    Ok(())
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|members| members.values()))
}

fn depth(value: &Value) -> usize {
    1 + children(value).map(depth).max().unwrap_or(0)
}

/// Calls `edit` with the text of each `keyword`, at any depth, and removes those for which it says `false`.
fn retain(value: &mut Value, keyword: &str, edit: &mut impl FnMut(&mut String) -> bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| retain(item, keyword, edit)),
        Value::Object(members) => members.retain(|key, member| match member {
            Value::String(text) => key != keyword || edit(text),
            _ => {
                retain(member, keyword, edit);
                true
            }
        }),
        _ => {}
    }
}

/// Removes the patterns that have look-around, or anything else that cannot be enforced.
pub(super) fn drop_foreign_patterns(schema: &mut Value) {
    retain(schema, "pattern", &mut |pattern| syntax::parse(pattern).is_ok());
}

/// `schema` for when its root has moved to `$defs` under `name`, and whether that changed anything.
pub(super) fn rebased(schema: &Value, name: &str) -> (Value, bool) {
    let (mut schema, mut refers) = (schema.clone(), false);
    retain(&mut schema, "$ref", &mut |path| {
        (*path, refers) = (path.replacen('#', &format!("#/$defs/{name}"), 1), true);
        true
    });
    (schema, refers)
}

/// A part of `root` as a schema of its own, whose references still hold.
pub(super) fn standalone(part: &Value, root: &Value) -> Value {
    let (mut part, refers) = rebased(part, "root");
    if refers && part.is_object() {
        part["$defs"] = json!({ "root": rebased(root, "root").0 });
    }
    part
}

pub(super) fn list<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema[keyword].as_array().map_or(&[], Vec::as_slice)
}

fn target<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

/// The schemas of which a value must match one, with references followed and unions taken apart.
pub(super) fn alternatives<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let (mut waiting, mut found) = (vec![schema], Vec::new());
    // References may form a cycle.
    let mut seen = HashSet::new();
    while let Some(schema) = waiting.pop() {
        if !seen.insert(std::ptr::from_ref(schema)) {
            continue;
        }
        let only = Some(list(schema, "allOf")).filter(|all| all.len() == 1).unwrap_or_default();
        let parts = [list(schema, "anyOf"), list(schema, "oneOf"), only].into_iter().flatten();
        let parts: Vec<_> = parts.chain(target(schema, root)).collect();
        let says_more = ["type", "enum", "const", "properties"].iter().any(|key| schema.get(key).is_some());
        if says_more || parts.is_empty() { found.push(schema) } else { waiting.extend(parts.into_iter().rev()) }
    }
    found
}

/// The values of an `enum` or a `const`. Most schemas have none.
pub(super) fn listed(schema: &Value) -> impl Iterator<Item = &Value> {
    list(schema, "enum").iter().chain(schema.get("const"))
}

pub(super) fn types(schema: &Value) -> impl Iterator<Item = &str> {
    list(schema, "type").iter().chain([&schema["type"]]).filter_map(Value::as_str)
}

pub(super) fn has_strings(schema: &Value) -> bool {
    listed(schema).any(Value::is_string)
        || listed(schema).next().is_none() && types(schema).any(|kind| kind == "string")
}

/// Whether `text`, as a string, follows a schema that [`has_strings`].
pub(super) fn fits(text: &str, schema: &Value) -> bool {
    let lengths = schema["minLength"].as_u64().unwrap_or(0)..=schema["maxLength"].as_u64().unwrap_or(u64::MAX);
    let pattern = schema["pattern"].as_str().filter(|pattern| check_pattern(pattern).is_ok());
    (listed(schema).next().is_none() || listed(schema).any(|value| value == text))
        && lengths.contains(&(text.chars().count() as u64))
        && pattern.and_then(|pattern| Regex::new(pattern).ok()).is_none_or(|regex| regex.is_match(text))
}
