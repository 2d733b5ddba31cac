//! The part of a grammar that describes a call's arguments in the XML form, where strings have no quotes.

use serde_json::Value;

use super::{ANY_TEXT, Grammar, quote};
use crate::{
    Result,
    error::ensure,
    text::{Tool, schema},
};

const CLOSE_PARAMETER: &str = "\n</parameter>\n";
/// The keywords that this form cannot enforce on the object of the arguments, or on a string.
const UNENFORCED_KEYWORDS: [&str; 7] = ["$ref", "allOf", "anyOf", "dependentRequired", "if", "not", "oneOf"];

impl Grammar {
    /// The parameters of `tool`, in the order of its schema.
    pub(super) fn xml_arguments(&mut self, tool: &Tool) -> Result<String> {
        let parameters = tool.resolved_parameters();
        check_enforceable(parameters, tool)?;
        let mut arguments = String::new();
        for (key, property) in schema::members(parameters, "properties") {
            let opening_tag = quote(&format!("<parameter={key}>\n"));
            let value = self.xml_value(property, tool)?;
            let is_required = schema::required_properties(parameters).any(|name| name == key);
            let quantifier = if is_required { "" } else { "?" };
            arguments += &format!("({opening_tag} ({value})){quantifier} ");
        }
        Ok(arguments)
    }

    /// A value of `property` and its closing tag. A string has no quotes, and any other value is JSON.
    fn xml_value(&mut self, property: &Value, tool: &Tool) -> Result<String> {
        let mut alternatives = schema::alternatives(property, &tool.parameters);
        if !alternatives.iter().any(|one| schema::allows_strings(one)) {
            // With no strings to set apart, llguidance can take the schema whole.
            alternatives = vec![property];
        }
        let mut choices = Vec::new();
        for alternative in alternatives {
            self.check_size()?;
            if !schema::allows_strings(alternative) {
                choices.push(self.xml_json(alternative, tool)?);
                continue;
            }
            choices.push(self.xml_string(alternative, tool)?);
            if let Some(other_values) = without_strings(alternative) {
                choices.push(self.xml_json(&other_values, tool)?);
            }
        }
        Ok(choices.join(" | "))
    }

    fn xml_json(&mut self, part: &Value, tool: &Tool) -> Result<String> {
        let json = self.json(schema::standalone(part, &tool.parameters), tool.strict)?;
        Ok(format!("{json} {}", quote(CLOSE_PARAMETER)))
    }

    /// The string and its closing tag are one terminal, because llguidance's lexer never takes back a byte.
    fn xml_string(&mut self, part: &Value, tool: &Tool) -> Result<String> {
        check_enforceable(part, tool)?;
        let text = self.unquoted_string(part);
        Ok(self.define("VALUE", "", &format!("({text}) {}", quote(CLOSE_PARAMETER))))
    }

    fn unquoted_string(&mut self, part: &Value) -> String {
        let listed: Vec<_> = schema::listed_values(part).filter_map(Value::as_str).map(quote).collect();
        if !listed.is_empty() {
            return listed.join(" | ");
        }
        let mut conditions = vec![self.regex(length_regex(part))];
        if let Some(pattern) = part["pattern"].as_str() {
            conditions.push(self.regex(whole_text_regex(pattern)));
        }
        let holds_closing_tag = self.regex(format!("{ANY_TEXT}</parameter>{ANY_TEXT}"));
        conditions.push(format!("~{holds_closing_tag}"));
        conditions.join(" & ")
    }
}

/// Refuses a keyword that would be passed over, if the tool is strict.
fn check_enforceable(part: &Value, tool: &Tool) -> Result<()> {
    if !tool.strict {
        return Ok(());
    }
    let name = &tool.name;
    for keyword in UNENFORCED_KEYWORDS {
        ensure!(
            part.get(keyword).is_none(),
            InvalidInput,
            "{keyword} in the tool {name} cannot be enforced for this model"
        );
    }
    Ok(())
}

/// The schema of the values that `part` allows besides strings, if there are any.
fn without_strings(part: &Value) -> Option<Value> {
    let keyword;
    let others: Vec<Value>;
    if schema::lists_values(part) {
        keyword = "enum";
        others = schema::listed_values(part).filter(|value| !value.is_string()).cloned().collect();
    } else {
        keyword = "type";
        others = schema::types(part).filter(|&name| name != "string").map(Value::from).collect();
    }
    if others.is_empty() {
        return None;
    }
    let mut narrowed = part.clone();
    narrowed[keyword] = others.into();
    Some(narrowed)
}

/// A regex for any text whose length `part` allows.
fn length_regex(part: &Value) -> String {
    let min = part["minLength"].as_u64().unwrap_or(0);
    match part["maxLength"].as_u64() {
        Some(max) => format!("(?s:.{{{min},{max}}})"),
        None => format!("(?s:.{{{min},}})"),
    }
}

/// A schema's pattern may match anywhere in a string unless it is anchored, but a terminal must match all of it.
fn whole_text_regex(mut pattern: &str) -> String {
    let mut before = ANY_TEXT;
    if let Some(unanchored) = pattern.strip_prefix('^') {
        pattern = unanchored;
        before = "";
    }
    let mut after = ANY_TEXT;
    if let Some(unanchored) = pattern.strip_suffix('$')
        && !unanchored.ends_with('\\')
    {
        pattern = unanchored;
        after = "";
    }
    format!("{before}(?:{pattern}){after}")
}
