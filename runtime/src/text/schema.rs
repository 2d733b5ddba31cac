//! Checks, inspects and adjusts a JSON Schema before llguidance compiles it.

use std::collections::HashSet;

use regex_automata::util::syntax;
use serde_json::{Value, json};

use super::regex::Regex;
use crate::{Result, error::ensure};

const MAX_BYTES: usize = 256 << 10;
// llguidance's time and memory grow with the square of a pattern's length, and of an object's count of properties.
const MAX_PATTERN_BYTES: usize = 4096;
const MAX_PROPERTIES: usize = 500;
/// llguidance recurses through each reference once, so the depths of their targets add up to a bound on its stack.
const MAX_REFERRED_DEPTH: usize = 2000;

pub(super) fn check_pattern(pattern: &str) -> Result<()> {
    let bytes = pattern.len();
    ensure!(bytes <= MAX_PATTERN_BYTES, InvalidInput, "a regex can have {MAX_PATTERN_BYTES} bytes, not {bytes}");
    Ok(())
}

/// Refuses a schema that would take too much time, memory or stack to compile.
pub(super) fn check(root: &Value) -> Result<()> {
    ensure!(root.to_string().len() <= MAX_BYTES, InvalidInput, "a schema can have {MAX_BYTES} bytes");
    let mut waiting = vec![root];
    let mut seen_references = HashSet::new();
    let mut referred_depth = 0;
    while let Some(schema) = waiting.pop() {
        check_own_keywords(schema)?;
        if let Some(reference) = schema["$ref"].as_str()
            && seen_references.insert(reference)
        {
            referred_depth += depth(referred(schema, root).unwrap_or(root));
            ensure!(referred_depth <= MAX_REFERRED_DEPTH, InvalidInput, "a schema has too many different $refs");
        }
        waiting.extend(children(schema));
    }
    Ok(())
}

/// Checks the properties and patterns of one schema, but not of those inside it.
fn check_own_keywords(schema: &Value) -> Result<()> {
    let properties = members(schema, "properties").count().max(list(schema, "required").len());
    ensure!(properties <= MAX_PROPERTIES, InvalidInput, "an object can have {MAX_PROPERTIES} properties");
    for (pattern, _) in members(schema, "patternProperties") {
        check_pattern(pattern)?;
    }
    if let Some(pattern) = schema["pattern"].as_str() {
        check_pattern(pattern)?;
    }
    Ok(())
}

/// The items of an array, or the values of an object.
fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let items = value.as_array().into_iter().flatten();
    let members = value.as_object().into_iter().flat_map(|members| members.values());
    items.chain(members)
}

fn depth(value: &Value) -> usize {
    1 + children(value).map(depth).max().unwrap_or(0)
}

/// Calls `edit` with the text of each `keyword`, at any depth, and removes those for which it returns `false`.
pub(super) fn retain_keyword(value: &mut Value, keyword: &str, edit: &mut impl FnMut(&mut String) -> bool) {
    match value {
        Value::Array(items) => {
            for item in items {
                retain_keyword(item, keyword, edit);
            }
        }
        Value::Object(members) => members.retain(|key, member| match member {
            Value::String(text) if key == keyword => edit(text),
            _ => {
                retain_keyword(member, keyword, edit);
                true
            }
        }),
        _ => {}
    }
}

/// Some patterns are known not to be enforceable: those that are too long, or have look-around or `\b`.
pub(super) fn is_supported_pattern(pattern: &str) -> bool {
    check_pattern(pattern).is_ok()
        && syntax::parse(pattern).is_ok_and(|hir| !hir.properties().look_set().contains_word())
}

pub(super) fn drop_unsupported_patterns(schema: &mut Value) {
    retain_keyword(schema, "pattern", &mut |pattern| is_supported_pattern(pattern));
}

pub(super) fn drop_patterns(schema: &mut Value) {
    retain_keyword(schema, "pattern", &mut |_| false);
}

/// An object's schema with only the names of its properties, which of them are required, and which are strings.
pub(super) fn outline(object: &Value) -> Value {
    let kind = |property| if allows_only_strings(property) { json!({ "type": "string" }) } else { json!({}) };
    let properties: Value = members(object, "properties").map(|(key, property)| (key, kind(property))).collect();
    json!({ "properties": properties, "required": required_properties(object).collect::<Value>() })
}

/// Rewrites the references in `schema` for a root that has moved to `$defs/NAME`. Says whether there were any.
fn rebase_references(schema: &mut Value, name: &str) -> bool {
    let mut has_references = false;
    retain_keyword(schema, "$ref", &mut |path| {
        *path = path.replacen('#', &format!("#/$defs/{name}"), 1);
        has_references = true;
        true
    });
    has_references
}

/// A copy of the root `schema` that can be put under `name` in the `$defs` of another.
pub(super) fn as_definition(schema: &Value, name: &str) -> Value {
    let mut schema = schema.clone();
    rebase_references(&mut schema, name);
    schema
}

/// A part of `root` as a schema of its own, whose references still hold.
pub(super) fn standalone(part: &Value, root: &Value) -> Value {
    let mut part = part.clone();
    let has_references = rebase_references(&mut part, "root");
    if has_references && part.is_object() {
        part["$defs"] = json!({ "root": as_definition(root, "root") });
    }
    part
}

/// The items of `keyword`. There are none if it is absent or not an array.
fn list<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema[keyword].as_array().map_or(&[], Vec::as_slice)
}

/// The members of `keyword`. There are none if it is absent or not an object.
pub(super) fn members<'a>(schema: &'a Value, keyword: &str) -> impl Iterator<Item = (&'a String, &'a Value)> {
    schema[keyword].as_object().into_iter().flatten()
}

pub(super) fn has_any(schema: &Value, keywords: &[&str]) -> bool {
    keywords.iter().any(|keyword| schema.get(keyword).is_some())
}

/// The part of `root` that the `$ref` of `schema` names.
fn referred<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    let pointer = schema["$ref"].as_str()?.strip_prefix('#')?;
    root.pointer(pointer)
}

/// The schemas of which a value must match one, with references followed and unions taken apart.
pub(super) fn alternatives<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let mut waiting = vec![schema];
    let mut found = Vec::new();
    // References may form a cycle.
    let mut seen = HashSet::new();
    while let Some(schema) = waiting.pop() {
        let is_new = seen.insert(std::ptr::from_ref(schema));
        if !is_new {
            continue;
        }
        let branches = branches(schema, root);
        let has_own_constraints = has_any(schema, &["type", "enum", "const", "properties"]);
        if has_own_constraints || branches.is_empty() {
            found.push(schema);
        } else {
            // The stack is filled in reverse, so that the result keeps the schema's order.
            waiting.extend(branches.into_iter().rev());
        }
    }
    found
}

/// The schemas to which `schema` defers: the members of its unions, a lone `allOf`, and what it refers to.
fn branches<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let mut branches = Vec::new();
    branches.extend(list(schema, "anyOf"));
    branches.extend(list(schema, "oneOf"));
    if let [only] = list(schema, "allOf") {
        branches.push(only);
    }
    branches.extend(referred(schema, root));
    branches
}

pub(super) fn required_properties(schema: &Value) -> impl Iterator<Item = &str> {
    list(schema, "required").iter().filter_map(Value::as_str)
}

/// The values of an `enum` or a `const`. Most schemas have none.
pub(super) fn listed_values(schema: &Value) -> impl Iterator<Item = &Value> {
    list(schema, "enum").iter().chain(schema.get("const"))
}

pub(super) fn lists_values(schema: &Value) -> bool {
    listed_values(schema).next().is_some()
}

/// The names in `type`, which is either one name or a list of them.
pub(super) fn types(schema: &Value) -> impl Iterator<Item = &str> {
    list(schema, "type").iter().chain([&schema["type"]]).filter_map(Value::as_str)
}

pub(super) fn allows_null(schema: &Value) -> bool {
    types(schema).any(|name| name == "null") || listed_values(schema).any(Value::is_null)
}

/// Whether the schema allows strings by name. One that says nothing about its values does not count.
pub(super) fn allows_strings(schema: &Value) -> bool {
    if lists_values(schema) {
        listed_values(schema).any(Value::is_string)
    } else {
        types(schema).any(|name| name == "string")
    }
}

pub(super) fn allows_only_strings(schema: &Value) -> bool {
    allows_strings(schema) && types(schema).count() <= 1 && listed_values(schema).all(Value::is_string)
}

pub(super) fn allows_every_string(schema: &Value) -> bool {
    allows_strings(schema) && !has_any(schema, &["enum", "const", "minLength", "maxLength", "pattern"])
}

/// Whether the string `text` follows a schema that [`allows_strings`]. A pattern that cannot be run counts as met.
pub(super) fn fits_string(text: &str, schema: &Value) -> bool {
    if lists_values(schema) && !listed_values(schema).any(|value| value == text) {
        return false;
    }
    let min_length = schema["minLength"].as_u64().unwrap_or(0);
    let max_length = schema["maxLength"].as_u64().unwrap_or(u64::MAX);
    if !(min_length..=max_length).contains(&(text.chars().count() as u64)) {
        return false;
    }
    compiled_pattern(schema).is_none_or(|regex| regex.is_match(text))
}

fn compiled_pattern(schema: &Value) -> Option<Regex> {
    let pattern = schema["pattern"].as_str()?;
    check_pattern(pattern).ok()?;
    Regex::new(&[pattern], syntax::Config::new()).ok()
}
