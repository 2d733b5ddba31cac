//! Rewrites what Zod and Pydantic ordinarily put in a schema into keywords that llguidance enforces.
//!
//! A value that follows the rewritten schema follows the original. What has no such rewrite stays, and is refused.

use serde_json::{Map, Value, json};

use super::schema;

/// The keywords whose value is a schema or a list of schemas.
const HOLD_SCHEMAS: [&str; 8] =
    ["items", "prefixItems", "additionalItems", "additionalProperties", "anyOf", "oneOf", "allOf", FORMER_KEYS];
/// Where a `propertyNames` that has been rewritten is kept, since a `$ref` may name it. llguidance passes over it.
const FORMER_KEYS: &str = "x-propertyNames";
/// The keywords whose schemas may move, each with where to. All other schemas keep their places.
const MOVES: [(&str, &str); 2] = [("oneOf", "anyOf"), ("propertyNames", FORMER_KEYS)];
/// The keywords whose value is an object of schemas.
const NAME_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
/// These only describe a value.
const ANNOTATIONS: [&str; 7] =
    ["title", "description", "examples", "default", "$comment", "deprecated", "contentSchema"];
/// The formats that llguidance knows. As JSON Schema says, any other only describes a value.
const FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];
/// Zod's formats whose patterns have look-around, each with one that has none and, in that format, matches nothing more.
const PLAINER_PATTERNS: [(&str, &str, &str); 4] = [
    (
        "email",
        r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
        r"^([\w'+-]+\.)*[\w'+-]*[\w+-]@([A-Za-z0-9][A-Za-z0-9-]*\.)+[A-Za-z]{2,}$",
    ),
    (
        "duration",
        r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$",
        // Zod writes it beside the format, which allows no more than it does.
        "^P",
    ),
    (
        "hostname",
        r"^(?=.{1,253}\.?$)[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?(?:\.[a-zA-Z0-9](?:[-0-9a-zA-Z]{0,61}[0-9a-zA-Z])?)*\.?$",
        "^.{1,253}$",
    ),
    (
        "emoji",
        r"^(?=[\s\S]*[\p{Extended_Pictographic}\p{Regional_Indicator}\u20E3])[\p{Extended_Pictographic}\p{Emoji_Component}]+$",
        r"^\p{Extended_Pictographic}[\p{Extended_Pictographic}\p{Emoji_Component}]*$",
    ),
];
const WIDEST_BOUND: f64 = 1e18;
/// The schema of an object's keys may refer to a large part of the root, so only this many are looked into.
const MAX_KEY_SCHEMAS: usize = 500;
/// A record's `minProperties` may become as many required keys, so one with more is not rewritten.
const MAX_LEAST_KEYS: u64 = 100;

pub(super) fn rewrite(root: &Value) -> Value {
    let mut rewritten = root.clone();
    Rewriter { root, key_schemas: 0 }.visit(&mut rewritten);
    let moved = rewritten.clone();
    schema::retain_keyword(&mut rewritten, "$ref", &mut |path| {
        if let Some(followed) = follow_moves(path, &moved) {
            *path = followed;
        }
        true
    });
    rewritten
}

/// The path that leads to the same part in the `rewritten` root, if there is one.
fn follow_moves(path: &str, rewritten: &Value) -> Option<String> {
    let mut followed = String::from("#");
    let mut part = rewritten;
    for mut step in path.strip_prefix("#/")?.split('/') {
        if part.get(step).is_none()
            && let Some(&(_, new)) = MOVES.iter().find(|(old, _)| step == *old)
        {
            step = new;
        }
        let pointer = format!("/{step}");
        part = part.pointer(&pointer)?;
        followed += &pointer;
    }
    Some(followed)
}

struct Rewriter<'a> {
    /// References are followed in the schema as it was given.
    root: &'a Value,
    key_schemas: usize,
}

impl Rewriter<'_> {
    fn visit(&mut self, schema: &mut Value) {
        if schema["not"] == json!({}) {
            *schema = false.into();
        }
        let Some(keywords) = schema.as_object_mut() else { return };
        keywords.retain(|keyword, value| {
            let asks_for_nothing = keyword == "uniqueItems" && *value == false;
            !asks_for_nothing && !ANNOTATIONS.contains(&keyword.as_str())
        });
        rewrite_string(keywords);
        rewrite_bounds(keywords);
        rewrite_unions(keywords);
        self.rewrite_keys(keywords);

        for (keyword, value) in keywords {
            let holds_schemas = HOLD_SCHEMAS.contains(&keyword.as_str());
            match value {
                Value::Array(schemas) if holds_schemas => schemas.iter_mut().for_each(|inner| self.visit(inner)),
                Value::Object(schemas) if NAME_SCHEMAS.contains(&keyword.as_str()) => {
                    schemas.values_mut().for_each(|inner| self.visit(inner));
                }
                inner if holds_schemas => self.visit(inner),
                _ => {}
            }
        }
    }

    /// Turns the `propertyNames` of a record into `patternProperties`.
    fn rewrite_keys(&mut self, keywords: &mut Map<String, Value>) {
        let Some(keys) = keywords.get("propertyNames").cloned() else { return };
        if keys == true || has_only(&keys, &[]) {
            return set_keys_aside(keywords);
        }
        self.key_schemas += 1;
        let is_record = !keywords.contains_key("properties") && !keywords.contains_key("patternProperties");
        let least = keywords.get("minProperties").and_then(Value::as_u64).unwrap_or(0);
        if !is_record || least > MAX_LEAST_KEYS || self.key_schemas > MAX_KEY_SCHEMAS {
            return;
        }
        let Some(pattern) = key_pattern(&keys, self.root) else { return };
        if let Some(listed) = listed_keys(&keys, self.root) {
            bound_listed_keys(keywords, &listed, least);
        }
        set_keys_aside(keywords);
        if let Value::Array(all) = keywords.entry("allOf").or_insert(json!([])) {
            all.push(json!({ "patternProperties": { pattern: true }, "additionalProperties": false }));
        }
    }
}

fn set_keys_aside(keywords: &mut Map<String, Value>) {
    if let Some(keys) = keywords.shift_remove("propertyNames") {
        keywords.insert(FORMER_KEYS.into(), keys);
    }
}

fn bound_listed_keys(keywords: &mut Map<String, Value>, listed: &[&Value], least: u64) {
    // Once every listed key has been written, llguidance would still allow a comma, and then nothing.
    let most = keywords.get("maxProperties").and_then(Value::as_u64).unwrap_or(u64::MAX).min(listed.len() as u64);
    keywords.insert("maxProperties".into(), most.into());
    // llguidance lets a key that is not required come again, and counts it again. So only one of the least is free.
    if let Value::Array(required) = keywords.entry("required").or_insert(json!([])) {
        for &key in listed {
            if required.len() as u64 + 1 < least && !required.contains(key) {
                required.push(key.clone());
            }
        }
    }
}

fn rewrite_string(keywords: &mut Map<String, Value>) {
    let Some(format) = keywords.get("format").and_then(Value::as_str).map(str::to_owned) else { return };
    if let Some(pattern) = keywords.get_mut("pattern")
        && let Some(&(.., plainer)) = PLAINER_PATTERNS.iter().find(|(name, zods, _)| format == *name && pattern == zods)
    {
        *pattern = plainer.into();
    }
    // Pydantic puts a UUID's version in its format.
    if let Some(version @ ("1" | "3" | "4" | "5" | "6" | "7" | "8")) = format.strip_prefix("uuid") {
        keywords.insert("format".into(), "uuid".into());
        keywords.entry("pattern").or_insert(format!("^.{{14}}{version}.{{4}}[89ab]").into());
    } else if !FORMATS.contains(&format.as_str()) {
        keywords.shift_remove("format");
    }
}

/// Zod bounds a float by its type's range, which is more than llguidance can spell out.
fn rewrite_bounds(keywords: &mut Map<String, Value>) {
    for (keyword, sign) in [("minimum", -1.0), ("maximum", 1.0)] {
        if let Some(bound) = keywords.get_mut(keyword)
            && bound.as_f64().is_some_and(|bound| bound * sign > u64::MAX as f64)
        {
            *bound = (sign * WIDEST_BOUND).into();
        }
    }
}

fn rewrite_unions(keywords: &mut Map<String, Value>) {
    // llguidance takes a `oneOf` only if it sees that no value fits two branches, and it does not look through a `$ref`.
    // A discriminator says that one property tells them apart.
    if let Some(tag) =
        keywords.get("discriminator").and_then(|discriminator| discriminator.get("propertyName")).cloned()
        && !keywords.contains_key("anyOf")
        && let Some(branches) = keywords.shift_remove("oneOf")
    {
        keywords.insert("anyOf".into(), branches);
        keywords.entry("required").or_insert(json!([tag]));
    }
    // Some versions of Pydantic allow a decimal as a number, or as a string whose pattern has look-around.
    if let Some(Value::Array(branches)) = keywords.get_mut("anyOf") {
        let is_enforceable = |branch: &Value| {
            branch.get("format").is_some() || branch["pattern"].as_str().is_none_or(schema::is_supported_pattern)
        };
        if branches.iter().any(|branch| is_enforceable(branch) && branch["type"] != "null") {
            // The other branches keep their places, since a `$ref` may name them.
            branches.iter_mut().filter(|branch| !is_enforceable(branch)).for_each(|branch| *branch = false.into());
        }
    }
}

/// Whether a schema is for strings, and constrains them by no more than these keywords.
fn has_only(schema: &Value, keywords: &[&str]) -> bool {
    let is_allowed = |(keyword, value): (&String, &Value)| match keyword.as_str() {
        "type" => value == "string",
        keyword => keywords.contains(&keyword) || ANNOTATIONS.contains(&keyword),
    };
    schema.as_object().is_some_and(|members| members.iter().all(is_allowed))
}

/// A pattern for the strings that follow `keys`, if it is easy to give one.
fn key_pattern(keys: &Value, root: &Value) -> Option<String> {
    let mut patterns = Vec::new();
    for alternative in schema::alternatives(keys, root) {
        patterns.push(string_pattern(alternative)?);
    }
    let pattern = patterns.join("|");
    (!patterns.is_empty() && schema::is_supported_pattern(&pattern)).then_some(pattern)
}

/// The strings that follow `keys`, if it lists them all.
fn listed_keys<'a>(keys: &'a Value, root: &'a Value) -> Option<Vec<&'a Value>> {
    let mut listed = Vec::new();
    for string in schema::alternatives(keys, root) {
        if !schema::lists_values(string) {
            return None;
        }
        listed.extend(schema::listed_values(string));
    }
    Some(listed)
}

fn string_pattern(string: &Value) -> Option<String> {
    if schema::lists_values(string) && has_only(string, &["enum", "const"]) {
        let literals = schema::listed_values(string).map(|value| value.as_str().map(escape));
        return Some(format!("^({})$", literals.collect::<Option<Vec<_>>>()?.join("|")));
    }
    if has_only(string, &["minLength", "maxLength"]) {
        let shortest = string["minLength"].as_u64().unwrap_or(0);
        let longest = string["maxLength"].as_u64().map(|length| length.to_string()).unwrap_or_default();
        return Some(format!("^.{{{shortest},{longest}}}$"));
    }
    // Zod spells a format out in the pattern beside it, and Pydantic does not.
    match (string["pattern"].as_str(), string["format"].as_str()) {
        _ if !has_only(string, &["pattern", "format"]) => None,
        (Some(pattern), _) => Some(pattern.into()),
        (None, Some("uuid")) => Some("^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$".into()),
        // This leaves out the 29th of February.
        (None, Some("date")) => Some(
            r"^[1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)$".into(),
        ),
        _ => None,
    }
}

fn escape(literal: &str) -> String {
    let mut escaped = String::new();
    for character in literal.chars() {
        if r"\.+*?()|[]{}^$".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
