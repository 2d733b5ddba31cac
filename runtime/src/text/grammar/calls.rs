//! The part of a grammar that describes tool calls.

use serde_json::{Value, json};

use super::{ANY_TEXT, AllowedCalls, Grammar, quote};
use crate::{
    Result,
    text::{
        Tool,
        forms::{Notation, Part, Spelling},
        schema,
    },
};

/// A schema that has one of these keywords may allow properties that it does not list.
const OPENING_KEYWORDS: [&str; 5] = ["additionalProperties", "allOf", "anyOf", "oneOf", "$ref"];

/// The calls that one opening marker introduces, in one spelling.
pub(super) struct CallRule {
    pub spelling: &'static Spelling,
    /// The text up to the first tool's name.
    pub lead: String,
    /// The rule for all that follows the lead.
    pub rest: String,
}

impl Grammar {
    /// A rule for each spelling of the form. There are none if there are no tools.
    pub(super) fn call_rules(&mut self, calls: AllowedCalls) -> Result<Vec<CallRule>> {
        if calls.tools.is_empty() {
            return Ok(Vec::new());
        }
        let form = calls.form.calls;
        let mut arguments = Vec::new();
        for tool in calls.tools {
            arguments.push(self.arguments(tool, form.notation)?);
        }
        Ok(form.spellings.iter().map(|spelling| self.call_rule(spelling, calls, &arguments)).collect())
    }

    /// A reply that consists only of calls.
    pub(super) fn calls(&mut self, rules: &[CallRule], calls: AllowedCalls) -> String {
        let between = quote(calls.form.calls.between);
        let mut choices = Vec::new();
        for rule in rules {
            let call = format!("{} {}", quote(&rule.lead), rule.rest);
            let repeats = calls.several && !rule.spelling.listed;
            choices.push(if repeats { format!("{call} ({between} {call})*") } else { call });
        }
        choices.join(" | ")
    }

    /// Any text, in which a call that has begun must follow its schema.
    pub(super) fn prose_or_calls(&mut self, rules: &[CallRule], calls: AllowedCalls) -> String {
        if is_bare_object(calls) {
            let prose_without_opening_brace = self.regex(format!(r"\s*[^{{\s]{ANY_TEXT}"));
            return format!("{} | {prose_without_opening_brace}", self.calls(rules, calls));
        }
        let mut choices = Vec::new();
        for CallRule { spelling, lead, rest } in rules {
            let opening = if spelling.open.is_empty() { lead } else { spelling.open.trim_end() };
            let prose_and_opening = self.text_through(opening.trim_start());
            choices.push(format!("{prose_and_opening} {} {rest}", quote(&lead[opening.len()..])));
        }
        format!("({})* ANY_TEXT", choices.join(" | "))
    }

    /// `arguments` has the rule for each tool's arguments.
    fn call_rule(&mut self, spelling: &'static Spelling, calls: AllowedCalls, arguments: &[String]) -> CallRule {
        let parts = spelling.parts();
        let mut before_name = String::new();
        let mut from_name = &parts[..];
        while let [Part::Text(text), later @ ..] = from_name {
            before_name += text;
            from_name = later;
        }
        let mut choices = Vec::new();
        for (tool, arguments) in calls.tools.iter().zip(arguments) {
            choices.push(self.call_of(tool, from_name, arguments));
        }
        let call = self.define("call", "", &choices.join(" | "));
        let mut rest = call.clone();
        if spelling.listed && calls.several {
            rest += &format!(" (COMMA {} {call})*", quote(&before_name));
        }
        let rest = self.define("calls", "", &format!("{rest} {}", quote(&spelling.closing())));
        CallRule { spelling, lead: spelling.opening() + &before_name, rest }
    }

    /// One call from its name on. All before the arguments is one terminal, as llguidance's lexer never takes back a byte.
    fn call_of(&mut self, tool: &Tool, parts: &[Part], arguments: &str) -> String {
        let mut pieces = Vec::new();
        for &part in parts {
            let piece = match part {
                Part::Text(text) => quote(text),
                Part::Name => quote(&tool.name),
                Part::Id(length) => format!("/[a-zA-Z0-9]{{{length}}}/"),
                Part::Filler { usual, end } => {
                    let choices: Vec<_> = usual.iter().map(|text| quote(text)).collect();
                    format!("({}) {}", choices.join(" | "), quote(end))
                }
                Part::Arguments | Part::Object(_) => {
                    let head = self.define("HEAD", "", &pieces.join(" "));
                    pieces.clear();
                    format!("{head} {arguments}")
                }
            };
            pieces.push(piece);
        }
        pieces.join(" ")
    }

    fn arguments(&mut self, tool: &Tool, notation: Notation) -> Result<String> {
        let mut tool = tool.clone();
        if !tool.strict {
            schema::drop_unsupported_patterns(&mut tool.parameters);
        }
        schema::check(&tool.parameters)?;
        let arguments = match notation {
            Notation::Json => return self.json(closed_parameters(&tool), tool.strict),
            Notation::Xml => self.xml_arguments(&tool)?,
            Notation::Literals(literals) => self.literal_arguments(literals, &tool)?,
        };
        Ok(self.define("arguments", "", &arguments))
    }
}

/// Whether a call is a JSON object with no marker before it, as in Llama's form.
pub(super) fn is_bare_object(calls: AllowedCalls) -> bool {
    matches!(calls.form.calls.spellings, [Spelling { open: "", call: [Part::Object(_)], .. }])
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
