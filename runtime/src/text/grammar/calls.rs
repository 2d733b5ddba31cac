//! The part of a grammar that describes tool calls.

use serde_json::{Value, json};

use super::{ANY_TEXT, AllowedCalls, Grammar, quote};
use crate::{
    Result,
    text::{
        CallForm, Tool,
        calls::{CLOSE_CALL, OPEN_CALL},
        schema,
    },
};

/// A schema that has one of these keywords may allow properties that it does not list.
const OPENING_KEYWORDS: [&str; 5] = ["additionalProperties", "allOf", "anyOf", "oneOf", "$ref"];

impl Grammar {
    /// A reply that consists only of calls.
    pub(super) fn calls(&mut self, calls: AllowedCalls) -> Result<String> {
        if calls.tools.is_empty() {
            return Ok(String::new());
        }
        let call = self.call_of_any_tool(calls)?;
        if calls.form == CallForm::Llama {
            return Ok(call);
        }
        let mut expression = format!("{} {call}", quote(OPEN_CALL));
        if calls.several {
            let open_next_call = quote(&format!("\n{OPEN_CALL}"));
            expression += &format!(" ({open_next_call} {call})*");
        }
        Ok(expression)
    }

    /// Any text, in which a call that has begun must follow its schema.
    pub(super) fn prose_or_calls(&mut self, calls: AllowedCalls) -> Result<String> {
        let call = self.call_of_any_tool(calls)?;
        if calls.form == CallForm::Llama {
            let prose_without_opening_brace = self.regex(format!(r"\s*[^{{\s]{ANY_TEXT}"));
            return Ok(format!("{call} | {prose_without_opening_brace}"));
        }
        let prose_and_opening_tag = self.text_through(OPEN_CALL);
        let last_prose = self.regex(ANY_TEXT.into());
        Ok(format!("({prose_and_opening_tag} {call})* {last_prose}"))
    }

    /// One call, after its opening tag.
    fn call_of_any_tool(&mut self, calls: AllowedCalls) -> Result<String> {
        let mut choices = Vec::new();
        for tool in calls.tools {
            choices.push(self.call_of(tool, calls.form)?);
        }
        Ok(self.define("call", "", &choices.join(" | ")))
    }

    fn call_of(&mut self, tool: &Tool, form: CallForm) -> Result<String> {
        schema::check(&tool.parameters)?;
        let mut tool = tool.clone();
        if !tool.strict {
            schema::drop_unsupported_patterns(&mut tool.parameters);
        }
        let name = &tool.name;
        let opening = match form {
            CallForm::Hermes => format!("\n{{\"name\": \"{name}\", \"arguments\": "),
            CallForm::Xml => format!("\n<function={name}>\n"),
            CallForm::Llama => format!("{{\"name\": \"{name}\", \"parameters\": "),
        };
        let arguments = match form {
            CallForm::Xml => self.xml_arguments(&tool)?,
            CallForm::Hermes | CallForm::Llama => self.json(closed_parameters(&tool), tool.strict)?,
        };
        let closing = match form {
            CallForm::Hermes => format!("}}\n{CLOSE_CALL}"),
            CallForm::Xml => format!("</function>\n{CLOSE_CALL}"),
            CallForm::Llama => "}".into(),
        };
        Ok(format!("{} {arguments} {}", quote(&opening), quote(&closing)))
    }
}

/// The schema of a reply that is either `answer` or a call in Llama's form.
///
/// Both start with `{`, and llguidance's lexer never takes back a byte, so they cannot be two rules.
pub(super) fn answer_or_untagged_call(answer: &Value, tools: &[Tool]) -> Value {
    let mut definitions = json!({ "answer": schema::as_definition(answer, "answer") });
    let mut choices = vec![json!({ "$ref": "#/$defs/answer" })];
    for (index, tool) in tools.iter().enumerate() {
        let key = index.to_string();
        definitions[&key] = if tool.strict {
            schema::as_definition(&closed_parameters(tool), &key)
        } else {
            json!({ "type": "object" })
        };
        choices.push(json!({
            "type": "object", "required": ["name", "parameters"], "additionalProperties": false,
            "properties": { "name": { "const": tool.name }, "parameters": { "$ref": format!("#/$defs/{key}") } },
        }));
    }
    json!({ "$defs": definitions, "anyOf": choices })
}

/// The schema of a tool's arguments. It allows only the listed parameters, unless the tool says otherwise.
fn closed_parameters(tool: &Tool) -> Value {
    let mut parameters = tool.parameters.clone();
    let may_allow_more = schema::has_any(&parameters, &OPENING_KEYWORDS);
    let requires_unlisted =
        schema::required_properties(&parameters).any(|name| parameters["properties"].get(name).is_none());
    if !may_allow_more && !requires_unlisted {
        parameters["additionalProperties"] = false.into();
    }
    parameters["type"] = "object".into();
    parameters
}
