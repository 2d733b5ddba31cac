//! The grammar of a reply that has a format or must call a tool, in llguidance's dialect of Lark.

use serde_json::{Map, Value, json};

use super::{
    CallForm, Thought, Tool,
    calls::{CLOSE_CALL, OPEN_CALL},
    schema,
    splitter::{CLOSE_THOUGHT, OPEN_THOUGHT},
};
use crate::{
    Result,
    error::{bail, ensure, error},
};

/// What an answer's text must be.
#[derive(Clone, Debug)]
pub(crate) enum AnswerFormat {
    JsonSchema(String),
    Regex(String),
}

/// The calls that may take the answer's place.
#[derive(Clone, Copy)]
pub(crate) struct AllowedCalls<'a> {
    pub form: CallForm,
    pub tools: &'a [Tool],
    pub required: bool,
    pub several: bool,
}

#[derive(Default)]
pub(crate) struct Grammar {
    pub lark: String,
    /// `REGEX_0` and so on. They are kept apart, so that no pattern can end its terminal early.
    pub regexes: Vec<String>,
    rules: usize,
}

const ANY_TEXT: &str = "(?s:.*)";
const MAX_BYTES: usize = 4 << 20;
const MAX_REGEXES: usize = 4096;
const CLOSE_PARAMETER: &str = "\n</parameter>\n";
/// What narrows a value in ways that the XML form does not follow.
const BEYOND_XML: [&str; 7] = ["$ref", "allOf", "anyOf", "dependentRequired", "if", "not", "oneOf"];

impl Grammar {
    pub fn new(thought: Thought, format: Option<&AnswerFormat>, mut calls: AllowedCalls) -> Result<Self> {
        let mut grammar = Self::default();
        let answer = match format.filter(|_| !calls.required) {
            Some(AnswerFormat::JsonSchema(text)) => {
                let not_json = |cause| error!(InvalidInput, "the schema is not JSON: {cause}");
                let mut schema = serde_json::from_str(text).map_err(not_json)?;
                if calls.form == CallForm::Llama && !calls.tools.is_empty() {
                    schema = or_bare_call(&schema, std::mem::take(&mut calls.tools));
                }
                schema::check(&schema)?;
                Some(grammar.json(schema, true)?)
            }
            Some(AnswerFormat::Regex(pattern)) => {
                schema::check_pattern(pattern)?;
                let mut answer = grammar.regex(pattern.clone());
                if thought == Thought::Possible {
                    // Or the answer would be taken for reasoning.
                    answer += &format!(" & ~{}", grammar.regex(format!(r"\s*{OPEN_THOUGHT}{ANY_TEXT}")));
                }
                Some(grammar.define("ANSWER", "", &answer))
            }
            None => None,
        };
        let is_free = answer.is_none() && !calls.required;
        let body = if is_free {
            grammar.prose_or_calls(calls)?
        } else {
            let calls = (!calls.tools.is_empty()).then(|| grammar.calls(calls)).transpose()?;
            answer.into_iter().chain(calls).collect::<Vec<_>>().join(" | ")
        };
        let reasoning = match thought {
            Thought::Open => grammar.reasoning(),
            // Free text includes it.
            Thought::Possible if !is_free => format!("({} {})?", quote(OPEN_THOUGHT), grammar.reasoning()),
            _ => String::new(),
        };
        grammar.lark += &format!("start: {reasoning} ({body})");
        Ok(grammar)
    }

    fn check_size(&self) -> Result<()> {
        let fits = self.lark.len() <= MAX_BYTES && self.regexes.len() <= MAX_REGEXES;
        ensure!(fits, InvalidInput, "the tools' schemas are too large together");
        Ok(())
    }

    /// Adds a rule, or with an upper-case `kind` a terminal, and gives its name.
    fn define(&mut self, kind: &str, options: &str, body: &str) -> String {
        let name = format!("{kind}_{}", self.rules);
        self.lark += &format!("{name}{options}: {body}\n");
        self.rules += 1;
        name
    }

    fn regex(&mut self, pattern: String) -> String {
        self.regexes.push(pattern);
        format!("REGEX_{}", self.regexes.len() - 1)
    }

    fn text_through(&mut self, marker: &str) -> String {
        let pattern = self.regex(format!("{ANY_TEXT}{marker}"));
        self.define("through", "[lazy]", &pattern)
    }

    fn reasoning(&mut self) -> String {
        format!("{} {}", self.text_through(CLOSE_THOUGHT), quote("\n\n"))
    }

    /// Unless `strict`, keywords that cannot be enforced are passed over.
    fn json(&mut self, schema: Value, strict: bool) -> Result<String> {
        let mut schema = match schema {
            Value::Object(schema) => schema,
            Value::Bool(true) => Map::new(),
            other => bail!(InvalidInput, "a schema must be a JSON object, not {other}"),
        };
        // Given free white space, a small model may write nothing else.
        let options = json!({
            "whitespace_flexible": false, "item_separator": ", ?", "key_separator": ": ?",
            "lenient": !strict, "coerce_one_of": !strict,
        });
        schema.insert("x-guidance".into(), options);
        self.check_size()?;
        Ok(self.define("json", "", &format!("%json {}", Value::from(schema))))
    }

    fn calls(&mut self, calls: AllowedCalls) -> Result<String> {
        let call = self.any_call(calls)?;
        if calls.form == CallForm::Llama {
            return Ok(call);
        }
        let more =
            if calls.several { format!(" ({} {call})*", quote(&format!("\n{OPEN_CALL}"))) } else { String::new() };
        Ok(format!("{} {call}{more}", quote(OPEN_CALL)))
    }

    fn prose_or_calls(&mut self, calls: AllowedCalls) -> Result<String> {
        let call = self.any_call(calls)?;
        Ok(match calls.form {
            CallForm::Llama => format!("{call} | {}", self.regex(format!(r"\s*[^{{\s]{ANY_TEXT}"))),
            _ => format!("({} {call})* {}", self.text_through(OPEN_CALL), self.regex(ANY_TEXT.into())),
        })
    }

    /// Without the opening tag.
    fn any_call(&mut self, calls: AllowedCalls) -> Result<String> {
        let each: Result<Vec<_>> = calls.tools.iter().map(|tool| self.call(calls.form, tool)).collect();
        Ok(self.define("call", "", &each?.join(" | ")))
    }

    fn call(&mut self, form: CallForm, tool: &Tool) -> Result<String> {
        schema::check(&tool.parameters)?;
        let (name, mut tool) = (&tool.name, tool.clone());
        if !tool.strict {
            schema::drop_foreign_patterns(&mut tool.parameters);
        }
        let (before, after) = match form {
            CallForm::Hermes => (format!("\n{{\"name\": \"{name}\", \"arguments\": "), format!("}}\n{CLOSE_CALL}")),
            CallForm::Xml => (format!("\n<function={name}>\n"), format!("</function>\n{CLOSE_CALL}")),
            CallForm::Llama => (format!("{{\"name\": \"{name}\", \"parameters\": "), "}".into()),
        };
        let arguments =
            if form == CallForm::Xml { self.xml_arguments(&tool) } else { self.json(closed(&tool), tool.strict) };
        Ok(format!("{} {} {}", quote(&before), arguments?, quote(&after)))
    }

    fn xml_arguments(&mut self, tool: &Tool) -> Result<String> {
        let (object, mut arguments) = (tool.object(), String::new());
        check_xml(object, tool)?;
        for (key, schema) in object["properties"].as_object().into_iter().flatten() {
            let (value, open) = (self.xml_value(schema, tool)?, quote(&format!("<parameter={key}>\n")));
            let optional = if required(object).any(|name| name == key) { "" } else { "?" };
            arguments += &format!("({open} ({value})){optional} ");
        }
        Ok(arguments)
    }

    /// With its closing tag. Strings are bare, and all else is JSON.
    fn xml_value(&mut self, whole: &Value, tool: &Tool) -> Result<String> {
        let (mut choices, close) = (Vec::new(), quote(CLOSE_PARAMETER));
        let alternatives = schema::alternatives(whole, &tool.parameters);
        let has_strings = alternatives.iter().any(|one| schema::has_strings(one));
        for one in if has_strings { alternatives } else { vec![whole] } {
            self.check_size()?;
            let mut rest = one.clone();
            if schema::has_strings(one) {
                check_xml(one, tool)?;
                // One terminal with its closing tag, since the lexer never takes back a byte.
                let text = self.bare_string(one);
                choices.push(self.define("VALUE", "", &format!("({text}) {close}")));
                let (keyword, others): (_, Vec<Value>) = match schema::listed(one).next() {
                    Some(_) => ("enum", schema::listed(one).filter(|value| !value.is_string()).cloned().collect()),
                    None => ("type", schema::types(one).filter(|&kind| kind != "string").map(Value::from).collect()),
                };
                if others.is_empty() {
                    continue;
                }
                rest[keyword] = others.into();
            }
            choices.push(format!("{} {close}", self.json(schema::standalone(&rest, &tool.parameters), tool.strict)?));
        }
        Ok(choices.join(" | "))
    }

    fn bare_string(&mut self, schema: &Value) -> String {
        let choices: Vec<_> = schema::listed(schema).filter_map(Value::as_str).map(quote).collect();
        if !choices.is_empty() {
            return choices.join(" | ");
        }
        let (least, most) = (schema["minLength"].as_u64().unwrap_or(0), schema["maxLength"].as_u64());
        let mut text =
            self.regex(format!("(?s:.{{{least},{}}})", most.map(|most| most.to_string()).unwrap_or_default()));
        if let Some(pattern) = schema["pattern"].as_str() {
            let (before, pattern) = pattern.strip_prefix('^').map_or((ANY_TEXT, pattern), |rest| ("", rest));
            let anchored = pattern.strip_suffix('$').filter(|rest| !rest.ends_with('\\'));
            let (pattern, after) = anchored.map_or((pattern, ANY_TEXT), |rest| (rest, ""));
            text += &format!(" & {}", self.regex(format!("{before}(?:{pattern}){after}")));
        }
        format!("{text} & ~{}", self.regex(format!("{ANY_TEXT}</parameter>{ANY_TEXT}")))
    }
}

fn quote(text: &str) -> String {
    Value::from(text).to_string()
}

fn required(object: &Value) -> impl Iterator<Item = &str> {
    schema::list(object, "required").iter().filter_map(Value::as_str)
}

fn check_xml(schema: &Value, tool: &Tool) -> Result<()> {
    match BEYOND_XML.iter().find(|keyword| tool.strict && schema.get(keyword).is_some()) {
        Some(keyword) => bail!(InvalidInput, "{keyword} in the tool {} cannot be enforced for this model", tool.name),
        None => Ok(()),
    }
}

/// An answer and a call both start with `{`, and the lexer never takes back a byte. So they must be one schema.
fn or_bare_call(answer: &Value, tools: &[Tool]) -> Value {
    let mut whole = json!({ "$defs": { "answer": schema::rebased(answer, "answer").0 } });
    let mut choices = vec![json!({ "$ref": "#/$defs/answer" })];
    for (index, tool) in tools.iter().enumerate() {
        let key = index.to_string();
        whole["$defs"][&key] =
            if tool.strict { schema::rebased(&closed(tool), &key).0 } else { json!({ "type": "object" }) };
        choices.push(json!({
            "type": "object", "required": ["name", "parameters"], "additionalProperties": false,
            "properties": { "name": { "const": tool.name }, "parameters": { "$ref": format!("#/$defs/{key}") } },
        }));
    }
    whole["anyOf"] = choices.into();
    whole
}

/// A function takes only the parameters that it lists, unless its schema says otherwise.
fn closed(tool: &Tool) -> Value {
    let mut schema = tool.parameters.clone();
    let lists_more =
        ["additionalProperties", "allOf", "anyOf", "oneOf", "$ref"].iter().any(|key| schema.get(key).is_some());
    if !lists_more && required(&schema).all(|name| schema["properties"].get(name).is_some()) {
        schema["additionalProperties"] = false.into();
    }
    schema["type"] = "object".into();
    schema
}
