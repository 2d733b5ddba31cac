//! The part of a grammar that describes a call's arguments in the XML form, where strings have no quotes.

use serde_json::Value;

use super::{Grammar, quote, unquoted::check_enforceable};
use crate::{
    Result,
    text::{Tool, schema},
};

const CLOSE_PARAMETER: &str = "\n</parameter>\n";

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
        let text = self.unquoted_string(part, &["</parameter>"]).unwrap_or_default();
        Ok(self.define("VALUE", "", &format!("({text}) {}", quote(CLOSE_PARAMETER))))
    }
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
