//! The part of a grammar that describes a call's arguments as literals, in Python's manner or with raw strings.

use std::{collections::HashMap, ptr};

use serde_json::Value;

use super::{
    Grammar, quote,
    unquoted::{check_enforceable, refuse_if_strict},
};
use crate::{
    Result,
    sort::sort_by_key,
    text::{Tool, forms::Literals, schema},
};

const TYPES: [&str; 6] = ["string", "number", "boolean", "null", "array", "object"];
/// The keywords of lists and objects that are enforced only where llguidance reads the schema itself.
const UNENFORCED_KEYWORDS: [&str; 6] =
    ["contains", "maxProperties", "minProperties", "patternProperties", "propertyNames", "uniqueItems"];
static ANY_VALUE: Value = Value::Null;

impl Grammar {
    pub(super) fn literal_arguments(&mut self, literals: &Literals, tool: &Tool) -> Result<String> {
        let mut builder = Builder { grammar: self, literals, tool, names: HashMap::new(), waiting: Vec::new() };
        let mut choices = Vec::new();
        for parameters in alternatives(&tool.parameters, tool) {
            builder.check(parameters)?;
            // Only the listed parameters are allowed, unless the tool says otherwise.
            choices.push(builder.members(parameters, false));
        }
        // References can nest deeply and form cycles, so values wait in a list instead of on the stack.
        while let Some((part, name)) = builder.waiting.pop() {
            builder.grammar.check_size()?;
            let choices = match literals.raw_quote {
                Some(raw_quote) => builder.raw_values(part, raw_quote)?,
                None => builder.python_values(part)?,
            };
            builder.grammar.lark += &format!("{name}: {}\n", choices.join(" | "));
        }
        Ok(format!("{} ({}) {}", quote(literals.open), choices.join(" | "), quote(literals.close)))
    }
}

struct Builder<'a> {
    grammar: &'a mut Grammar,
    literals: &'a Literals,
    tool: &'a Tool,
    /// The rule of each part of the schema that has been met.
    names: HashMap<*const Value, String>,
    /// The parts whose rules have a name, but no definition yet.
    waiting: Vec<(&'a Value, String)>,
}

/// A key with its value, as an expression.
#[derive(Clone)]
struct Member<'a> {
    key: &'a str,
    expression: String,
    is_required: bool,
}

impl<'a> Builder<'a> {
    /// The name of the rule for a value of `part`.
    fn value(&mut self, part: &'a Value) -> String {
        let name = self.names.entry(ptr::from_ref(part)).or_insert_with(|| {
            let name = self.grammar.new_name("value");
            self.waiting.push((part, name.clone()));
            name
        });
        name.clone()
    }

    /// Python reads JSON, which llguidance can hold to the whole schema. Python's own constants and quotes are added.
    fn python_values(&mut self, part: &Value) -> Result<Vec<String>> {
        let part = if part.is_null() { &Value::Bool(true) } else { part };
        let mut choices = vec![self.grammar.json(schema::standalone(part, &self.tool.parameters), self.tool.strict)?];
        for alternative in alternatives(part, self.tool) {
            if check_enforceable(alternative, self.tool).is_err() {
                continue;
            }
            choices.extend(self.constants(alternative));
            if schema::allows_strings(alternative) && alternative.get("format").is_none() {
                let text = self.grammar.unquoted_string(alternative, &["'", "\\", "\n"]);
                choices.extend(text.map(|text| self.grammar.define("STRING", "", &format!("\"'\" ({text}) \"'\""))));
            }
        }
        Ok(choices)
    }

    /// Python's names for the booleans and the null that `part` allows.
    fn constants(&self, part: &Value) -> impl Iterator<Item = String> {
        let allowed = [true.into(), false.into(), Value::Null].into_iter().filter(move |constant: &Value| {
            if schema::lists_values(part) {
                return schema::listed_values(part).any(|value| value == constant);
            }
            types(part).contains(&if constant.is_null() { "null" } else { "boolean" })
        });
        allowed.map(|constant| quote(&self.literals.write_argument(&constant)))
    }

    fn raw_values(&mut self, part: &'a Value, raw_quote: &str) -> Result<Vec<String>> {
        let mut choices = Vec::new();
        for alternative in alternatives(part, self.tool) {
            self.check(alternative)?;
            if schema::lists_values(alternative) {
                choices.extend(
                    schema::listed_values(alternative).map(|value| quote(&self.literals.write_argument(value))),
                );
                continue;
            }
            for kind in types(alternative) {
                choices.push(match kind {
                    "string" => self.raw_string(alternative, raw_quote),
                    "array" => format!("\"[\" {} \"]\"", self.items(alternative)),
                    "object" => {
                        let is_free_form = alternative.get("properties").is_none();
                        format!("\"{{\" {} \"}}\"", self.members(alternative, is_free_form))
                    }
                    _ => self.scalar(alternative, kind)?,
                });
            }
        }
        Ok(choices)
    }

    fn raw_string(&mut self, part: &Value, raw_quote: &str) -> String {
        let text = self.grammar.unquoted_string(part, &[raw_quote]).unwrap_or_default();
        self.grammar.define("STRING", "", &format!("{0} ({text}) {0}", quote(raw_quote)))
    }

    /// A number, a boolean or null, which are written as in JSON.
    fn scalar(&mut self, part: &Value, kind: &str) -> Result<String> {
        let mut narrowed = Value::from(part.as_object().cloned().unwrap_or_default());
        narrowed["type"] = kind.into();
        self.grammar.json(schema::standalone(&narrowed, &self.tool.parameters), self.tool.strict)
    }

    fn items(&mut self, list: &'a Value) -> String {
        if let Some(tuple) = list["prefixItems"].as_array().or(list["items"].as_array()) {
            let items: Vec<_> = tuple.iter().map(|item| self.value(item)).collect();
            return items.join(" COMMA ");
        }
        let min = list["minItems"].as_u64().unwrap_or(0);
        let max = list["maxItems"].as_u64();
        if max == Some(0) {
            return String::new();
        }
        let item = self.value(&list["items"]);
        let more = match max {
            Some(1) => String::new(),
            Some(max) => format!("(COMMA {item}){{{},{}}}", min.saturating_sub(1), max - 1),
            None => format!("(COMMA {item}){{{},}}", min.saturating_sub(1)),
        };
        let optional = if min == 0 { "?" } else { "" };
        format!("({item} {more}){optional}")
    }

    /// The members of `object`. `is_open` says whether it takes keys that it does not list, if it does not say itself.
    fn members(&mut self, object: &'a Value, is_open: bool) -> String {
        let mut members = self.listed_members(object);
        let others = &object["additionalProperties"];
        let takes_others = if others.is_null() { is_open } else { *others != false };
        let other = takes_others.then(|| self.other_member(&members, others));

        let mut expression = self.in_order(&members, other.as_deref());
        if self.literals.sorts_keys && !members.is_sorted_by_key(|member| member.key.to_lowercase()) {
            sort_by_key(&mut members, |member| member.key.to_lowercase());
            expression = format!("({expression} | {})", self.in_order(&members, other.as_deref()));
        }
        expression
    }

    fn listed_members(&mut self, object: &'a Value) -> Vec<Member<'a>> {
        let described = schema::members(object, "properties").map(|(key, part)| (key.as_str(), part));
        let only_required = schema::required_properties(object).filter(|&key| object["properties"].get(key).is_none());
        let mut members = Vec::new();
        for (key, part) in described.chain(only_required.map(|key| (key, &object["additionalProperties"]))) {
            let is_required = schema::required_properties(object).any(|name| name == key);
            if *part != false || is_required {
                let key_rule =
                    self.grammar.define("KEY", "", &format!("{} \" \"?", quote(&self.literals.write_key(key))));
                members.push(Member { key, expression: format!("{key_rule} {}", self.value(part)), is_required });
            }
        }
        members
    }

    /// A member whose key is none of the `listed` ones.
    fn other_member(&mut self, listed: &[Member], part: &'a Value) -> String {
        let mut key = "/[a-zA-Z_][a-zA-Z0-9_]*/".to_owned();
        for member in listed {
            key += &format!(" & ~{}", quote(member.key));
        }
        let key_rule = self.grammar.define("KEY", "", &format!("({key}) {} \" \"?", quote(self.literals.assign)));
        format!("{key_rule} {}", self.value(part))
    }

    /// The `members` in their order and then any number of `other`, with commas between them.
    fn in_order(&mut self, members: &[Member], other: Option<&str>) -> String {
        // Both are for the members from some point on: one for when none has come before, and one for when some have.
        let mut as_later = other.map_or(quote(""), |other| format!("(COMMA {other})*"));
        let mut as_first = other.map_or(quote(""), |other| format!("({other} {as_later})?"));
        for Member { expression, is_required, .. } in members.iter().rev() {
            let optional = if *is_required { "" } else { "?" };
            let or_skipped = if *is_required { String::new() } else { format!(" | {as_first}") };
            as_first = self.grammar.define("first", "", &format!("{expression} {as_later}{or_skipped}"));
            as_later = self.grammar.define("later", "", &format!("(COMMA {expression}){optional} {as_later}"));
        }
        as_first
    }

    fn check(&self, part: &Value) -> Result<()> {
        check_enforceable(part, self.tool)?;
        refuse_if_strict(&UNENFORCED_KEYWORDS, part, self.tool)
    }
}

/// References that only go round in a cycle say nothing about a value.
fn alternatives<'a>(part: &'a Value, tool: &'a Tool) -> Vec<&'a Value> {
    let found = schema::alternatives(part, &tool.parameters);
    if found.is_empty() { vec![&ANY_VALUE] } else { found }
}

/// The types that `part` allows. One that names none allows all.
fn types(part: &Value) -> Vec<&str> {
    let named: Vec<_> = schema::types(part).collect();
    if named.is_empty() { TYPES.to_vec() } else { named }
}
