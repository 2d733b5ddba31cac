//! The grammar of a reply that has a format or must call a tool, in llguidance's dialect of Lark.

mod calls;
mod xml;

use serde_json::{Map, Value, json};

use super::{
    CallForm, Thought, Tool, schema,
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
    /// Whether the reply must be a call.
    pub required: bool,
    /// Whether one call may follow another.
    pub several: bool,
}

/// A grammar and its builder. Each private method adds the rules that it needs, and returns a Lark expression.
#[derive(Default)]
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
        let mut grammar = Self::default();
        let body = match format {
            _ if calls.required => grammar.calls(calls)?,
            Some(format) => grammar.answer_or_calls(format, thought, calls)?,
            None => grammar.prose_or_calls(calls)?,
        };
        let is_prose = format.is_none() && !calls.required;
        let reasoning = match thought {
            Thought::Open => grammar.reasoning(),
            Thought::Possible if !is_prose => format!("({} {})?", quote(OPEN_THOUGHT), grammar.reasoning()),
            // Prose can be any text, so it covers reasoning too.
            Thought::Possible | Thought::Never => String::new(),
        };
        grammar.lark += &format!("start: {reasoning} ({body})");
        Ok(grammar)
    }

    fn answer_or_calls(&mut self, format: &AnswerFormat, thought: Thought, calls: AllowedCalls) -> Result<String> {
        let has_tools = !calls.tools.is_empty();
        let answer = match format {
            AnswerFormat::JsonSchema(text) => {
                let schema = parse_schema(text)?;
                if has_tools && calls.form == CallForm::Llama {
                    return self.json_answer(calls::answer_or_untagged_call(&schema, calls.tools));
                }
                self.json_answer(schema)?
            }
            AnswerFormat::Regex(pattern) => self.regex_answer(pattern, thought)?,
        };
        if has_tools { Ok(format!("{answer} | {}", self.calls(calls)?)) } else { Ok(answer) }
    }

    fn json_answer(&mut self, schema: Value) -> Result<String> {
        schema::check(&schema)?;
        self.json(schema, true)
    }

    fn regex_answer(&mut self, pattern: &str, thought: Thought) -> Result<String> {
        schema::check_pattern(pattern)?;
        let mut answer = self.regex(pattern.to_owned());
        if thought == Thought::Possible {
            // An answer that began with the opening tag would be taken for reasoning.
            let like_reasoning = self.regex(format!(r"\s*{OPEN_THOUGHT}{ANY_TEXT}"));
            answer += &format!(" & ~{like_reasoning}");
        }
        Ok(self.define("ANSWER", "", &answer))
    }

    /// Reasoning after its opening tag, up to where the answer begins.
    fn reasoning(&mut self) -> String {
        let thought = self.text_through(CLOSE_THOUGHT);
        format!("{thought} {}", quote("\n\n"))
    }

    /// Any text up to and including the first `marker`.
    fn text_through(&mut self, marker: &str) -> String {
        let pattern = self.regex(format!("{ANY_TEXT}{marker}"));
        self.define("through", "[lazy]", &pattern)
    }

    /// JSON that follows `schema`. Unless `strict` is set, keywords that cannot be enforced are passed over.
    fn json(&mut self, schema: Value, strict: bool) -> Result<String> {
        let mut schema = match schema {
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
        let name = format!("{kind}_{}", self.definitions);
        self.lark += &format!("{name}{options}: {body}\n");
        self.definitions += 1;
        name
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
