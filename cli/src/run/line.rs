//! A line of `--batch`. It is put in the form of a chat completion request, so it has all of that one's parameters.

use std::collections::HashSet;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};
use tokmill::{Cancel, GenerateOptions, Model, PreparedReply, Prompt};
use tokmill_protocols::{Endpoint, Request};

use super::{NO_TEMPLATE, Run};
use crate::report::say;

/// The members by which a line names itself. Its result repeats them.
const IDS: [&str; 2] = ["id", "custom_id"];
const CHAT_URL: &str = "/v1/chat/completions";

type Object = Map<String, Value>;

/// What tells which line a result is for.
pub struct Label {
    /// It counts from 1, as an editor does.
    pub number: usize,
    pub ids: Object,
}

pub struct LineReader<'a> {
    model: &'a Model,
    system: Option<&'a str>,
    is_raw: bool,
    defaults: GenerateOptions,
    /// The warnings that have been given, since the lines of a file tend to be alike.
    warnings: HashSet<String>,
}

impl<'a> LineReader<'a> {
    pub fn new(model: &'a Model, args: &'a Run, defaults: GenerateOptions) -> Self {
        let system = args.generation.system.as_deref();
        Self { model, system, is_raw: args.raw, defaults, warnings: HashSet::new() }
    }

    pub fn read(&mut self, number: usize, line: &str) -> (Label, Result<PreparedReply>) {
        let mut label = Label { number, ids: Object::new() };
        let prepared = parse(line).and_then(|mut members| {
            label.ids.extend(IDS.iter().filter_map(|&name| members.shift_remove_entry(name)));
            self.prepare(unwrap_body(members)?)
        });
        (label, prepared)
    }

    fn prepare(&mut self, mut members: Object) -> Result<PreparedReply> {
        let mut take = |name| members.shift_remove(name).filter(|value| !value.is_null());
        let own_system = take("system");
        let system = own_system.or(self.system.map(Value::from));
        let (prompt, mut messages) = match (take("prompt"), take("messages")) {
            (Some(Value::String(text)), None) => (Some(text.clone()), vec![message("user", text.into())]),
            (None, Some(Value::Array(messages))) if !messages.is_empty() => (None, messages),
            _ => {
                bail!("it must have either a prompt, which is a string, or messages, which are a list of at least one")
            }
        };
        let text_alone = prompt.filter(|_| system.is_none());
        ensure!(!self.is_raw || text_alone.is_some(), "--raw takes a prompt, with no messages and no system message");
        let raw_text = text_alone.filter(|_| self.is_raw || !self.model.has_chat_template());
        messages.splice(..0, system.map(|content| message("system", content)));
        members.insert("messages".into(), messages.into());

        ensure!(members.get("n").is_none_or(|n| n.is_null() || n == 1), "a line gets one reply, so n must be 1");
        let request = Request::parse(Endpoint::Chat, &serde_json::to_vec(&members)?, self.defaults.clone())?;
        for name in &request.passed_over {
            self.warn_once(format!("warning: the member {name} is no parameter, and is passed over"));
        }
        let Some(text) = raw_text else { return Ok(request.prepare(self.model, &Cancel::new())?.swap_remove(0)) };
        if !self.is_raw {
            self.warn_once(NO_TEMPLATE.into());
        }
        Ok(self.model.prepare(Prompt::Text(&text), &request.options)?)
    }

    fn warn_once(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            say(&warning);
            self.warnings.insert(warning);
        }
    }
}

fn parse(line: &str) -> Result<Object> {
    // serde's own message would call every line the first.
    match serde_json::from_str(line).map_err(|cause| anyhow!("it is not JSON, at column {}", cause.column()))? {
        Value::Object(members) => Ok(members),
        prompt @ Value::String(_) => Ok(Object::from_iter([("prompt".into(), prompt)])),
        messages @ Value::Array(_) => Ok(Object::from_iter([("messages".into(), messages)])),
        _ => bail!("it must be a string, a list of messages or an object"),
    }
}

/// A line of OpenAI's batch files has its request in `body`.
fn unwrap_body(mut members: Object) -> Result<Object> {
    let Some(Value::Object(body)) = members.get_mut("body").filter(|body| body.is_object()).map(Value::take) else {
        return Ok(members);
    };
    ensure!(members.get("url").is_none_or(|url| url == CHAT_URL), "its url must be {CHAT_URL}");
    Ok(body)
}

fn message(role: &str, content: Value) -> Value {
    json!({ "role": role, "content": content })
}
