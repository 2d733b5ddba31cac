//! The grammar of a reply that has a format or must call a tool, in llguidance's dialect of Lark.

mod calls;
mod literals;
mod unquoted;
mod xml;

use serde_json::{Map, Value, json};

use self::calls::CallRule;
use super::{ReplyForm, Thought, Tool, forms::ThoughtForm, schema, schema_rewrite::rewrite};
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
    pub form: ReplyForm,
    pub tools: &'a [Tool],
    /// Whether the reply must be a call.
    pub required: bool,
    /// Whether one call may follow another.
    pub several: bool,
}

/// A grammar and its builder. Each private method adds the rules that it needs, and returns a Lark expression.
pub(crate) struct Grammar {
    pub lark: String,
    /// The patterns that `lark` names as `REGEX_0` and so on. Kept apart, none can end its terminal early.
    pub regexes: Vec<String>,
    /// The number of rules and terminals so far, which makes their names unique.
    definitions: usize,
}

const ANY_TEXT: &str = "(?s:.*)";
const MAX_BYTES: usize = 4 << 20;
const MAX_REGEXES: usize = 4096;

impl Grammar {
    pub fn new(thought: Thought, format: Option<&AnswerFormat>, calls: AllowedCalls) -> Result<Self> {
        let common_terminals = format!("ANY_TEXT: /{ANY_TEXT}/\nCOMMA: /, ?/\n");
        let mut grammar = Self { lark: common_terminals, regexes: Vec::new(), definitions: 0 };
        let rules = grammar.call_rules(calls)?;
        let is_prose = format.is_none() && !calls.required;
        let body = match format {
            _ if calls.required => grammar.calls(&rules, calls),
            Some(format) => grammar.answer_or_calls(format, thought, &rules, calls)?,
            None => grammar.prose_or_calls(&rules, calls),
        };
        let body = grammar.define("body", "", &body);

        let form = calls.form.thought;
        let gap = match format {
            _ if is_prose || form.gap.is_empty() => String::new(),
            // Such an answer can start with a line break of its own, so the gap must be all there.
            Some(AnswerFormat::Regex(_)) if !calls.required => quote(form.gap),
            _ => format!("({} | \"\\n\")?", quote(form.gap)),
        };
        let reply = match thought {
            Thought::Open => grammar.after_reasoning(form, &rules, &format!("{gap} {body}")),
            Thought::Possible => {
                // Prose can be any text too. A lazy rule ends as soon as it matches, and so takes precedence.
                let opening = grammar.define("opening", "[lazy]", &quote(form.open));
                format!("{opening} {} | {body}", grammar.after_reasoning(form, &rules, &format!("{gap} {body}")))
            }
            Thought::Never => body,
        };
        grammar.lark += &format!("start: {reply}");
        Ok(grammar)
    }

    fn answer_or_calls(
        &mut self,
        format: &AnswerFormat,
        thought: Thought,
        rules: &[CallRule],
        calls: AllowedCalls,
    ) -> Result<String> {
        let form = calls.form.thought;
        let mut answer = match format {
            AnswerFormat::JsonSchema(text) => {
                let schema = parse_schema(text)?;
                if !rules.is_empty() && calls::is_bare_object(calls) {
                    return self.json_answer(calls::answer_or_untagged_call(&schema, calls.tools));
                }
                self.json_answer(schema)?
            }
            AnswerFormat::Regex(pattern) => self.regex_answer(pattern, thought, form)?,
        };
        // Where no reasoning can come, the prompt has begun the answer.
        if let Some(headers) = form.headers.as_ref().filter(|_| thought != Thought::Never) {
            let choices: Vec<_> = headers.answers.iter().map(|header| quote(header)).collect();
            answer = format!("({}) {answer}", choices.join(" | "));
        }
        if rules.is_empty() { Ok(answer) } else { Ok(format!("{answer} | {}", self.calls(rules, calls))) }
    }

    fn json_answer(&mut self, schema: Value) -> Result<String> {
        schema::check(&schema)?;
        self.json(schema, true)
    }

    fn regex_answer(&mut self, pattern: &str, thought: Thought, form: &ThoughtForm) -> Result<String> {
        schema::check_pattern(pattern)?;
        let mut answer = self.regex(pattern.to_owned());
        if thought == Thought::Possible {
            // An answer that began with the opening tag would be taken for reasoning.
            answer += &format!(r" & ~(/\s*/ {} ANY_TEXT)", quote(form.open));
        }
        Ok(self.define("ANSWER", "", &answer))
    }

    /// Reasoning after its opening marker, and then `body`. A call can also end the reply before the reasoning is closed.
    fn after_reasoning(&mut self, form: &ThoughtForm, rules: &[CallRule], body: &str) -> String {
        let mut reasoning = self.text_through(form.close);
        if let Some(headers) = &form.headers {
            reasoning = format!("({reasoning} {} | {})", quote(headers.next), self.text_through(headers.next));
        }
        let closed = format!("{reasoning} {body}");
        // Reasoning may well mention a marker, so only the whole lead of a call counts as the start of one.
        let mut choices = Vec::new();
        for rule in rules.iter().filter(|rule| !rule.spelling.open.is_empty()) {
            choices.push(format!("{} {}", self.text_through(&rule.lead), rule.rest));
        }
        if choices.is_empty() {
            return closed;
        }
        let call = self.define("thought_call", "", &choices.join(" | "));
        format!("{call}* ({call} | {closed})")
    }

    /// Any text up to and including the first `marker`.
    fn text_through(&mut self, marker: &str) -> String {
        self.define("through", "[lazy]", &format!("ANY_TEXT {}", quote(marker)))
    }

    /// JSON that follows `schema`. Unless `strict` is set, keywords that cannot be enforced are passed over.
    fn json(&mut self, schema: Value, strict: bool) -> Result<String> {
        let mut schema = match rewrite(&schema) {
            Value::Object(schema) => schema,
            Value::Bool(true) => Map::new(),
            other => bail!(InvalidInput, "a schema must be a JSON object, not {other}"),
        };
        // White space is limited, because a small model that is free to write it may write nothing else.
        let options = json!({
            "whitespace_flexible": false, "item_separator": ", ?", "key_separator": ": ?",
            "lenient": !strict, "coerce_one_of": !strict,
        });
        schema.insert("x-guidance".into(), options);
        self.check_size()?;
        Ok(self.define("json", "", &format!("%json {}", Value::from(schema))))
    }

    fn regex(&mut self, pattern: String) -> String {
        let name = format!("REGEX_{}", self.regexes.len());
        self.regexes.push(pattern);
        name
    }

    /// Adds a rule, or a terminal if `kind` is in upper case, and returns its name.
    fn define(&mut self, kind: &str, options: &str, body: &str) -> String {
        let name = self.new_name(kind);
        self.lark += &format!("{name}{options}: {body}\n");
        name
    }

    fn new_name(&mut self, kind: &str) -> String {
        self.definitions += 1;
        format!("{kind}_{}", self.definitions)
    }

    fn check_size(&self) -> Result<()> {
        let fits = self.lark.len() <= MAX_BYTES && self.regexes.len() <= MAX_REGEXES;
        ensure!(fits, InvalidInput, "the tools' schemas are too large together");
        Ok(())
    }
}

fn parse_schema(text: &str) -> Result<Value> {
    serde_json::from_str(text)
        .map_err(|cause| error!(InvalidInput, "the schema is not JSON: {cause}").with_source(cause))
}

/// `text` as a Lark string, which has the syntax of a JSON one.
fn quote(text: &str) -> String {
    Value::from(text).to_string()
}
