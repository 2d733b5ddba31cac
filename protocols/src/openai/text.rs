//! `/v1/completions`.

use std::mem;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokmill::{Event, GenerateOptions, Logprob};

use super::{
    completion::{Choice, Completion, Names},
    options, spellings,
};
use crate::{
    Error, Request, Result,
    json::Fields,
    parameters::{self, Harmless},
    request::OwnedPrompt,
    response::{Dialect, Heading, Writer},
};

/// OpenAI's default length of a text completion.
const DEFAULT_TOKENS: usize = 16;

pub(crate) fn read(fields: &mut Fields, defaults: GenerateOptions) -> Result<Request> {
    spellings::translate(fields)?;
    if fields.peek("max_tokens").is_none() {
        fields.set("max_tokens", DEFAULT_TOKENS.into());
    }
    let mut options = options::read(fields, defaults)?;
    parameters::check(fields, &[("echo", Harmless::False)])?;
    let prompts = fields.convert("prompt", "a string, a list of tokens, or a list of either", prompts)?;
    let prompts = prompts.ok_or_else(|| Error::invalid("the request has no prompt").about("prompt"))?;
    let top_logprobs = fields.count("logprobs")?.or(options::n_probs(fields)?);
    if let Some(top) = top_logprobs {
        options = options.logprobs(top);
    }
    let settings = Settings { includes_usage: options::includes_usage(fields)?, has_logprobs: top_logprobs.is_some() };
    Request::new(prompts, options, settings).with_choices(fields)
}

fn prompts(value: &Value) -> Option<Vec<OwnedPrompt>> {
    match value {
        Value::Array(several) if !value[0].is_number() => several.iter().map(prompt).collect(),
        one => Some(vec![prompt(one)?]),
    }
}

fn prompt(value: &Value) -> Option<OwnedPrompt> {
    match value {
        Value::String(text) => Some(OwnedPrompt::Text(text.clone())),
        _ => Vec::deserialize(value).ok().map(OwnedPrompt::Tokens),
    }
}

#[derive(Debug)]
struct Settings {
    includes_usage: bool,
    has_logprobs: bool,
}

impl Dialect for Settings {
    fn writer(&self, heading: Heading) -> Box<dyn Writer> {
        let names = Names { id_prefix: "cmpl", object: "text_completion" };
        let choice = |_| TextChoice { has_logprobs: self.has_logprobs, ..TextChoice::default() };
        Box::new(Completion::new(&heading, names, self.includes_usage, choice))
    }
}

#[derive(Debug, Default)]
struct TextChoice {
    has_logprobs: bool,
    text: String,
    logprobs: Vec<Logprob>,
    characters_written: usize,
}

impl TextChoice {
    /// A text completion has its log-probabilities as parallel lists. Offsets count from the start of the choice's text.
    fn take_logprobs(&mut self) -> Value {
        let logprobs = mem::take(&mut self.logprobs);
        let mut offsets = Vec::new();
        for entry in &logprobs {
            offsets.push(self.characters_written);
            self.characters_written += entry.bytes.iter().filter(|&&byte| starts_character(byte)).count();
        }
        json!({
            "tokens": logprobs.iter().map(token_text).collect::<Value>(),
            "token_logprobs": logprobs.iter().map(|entry| entry.logprob).collect::<Value>(),
            "top_logprobs": logprobs.iter().map(alternatives_by_text).collect::<Value>(),
            "text_offset": offsets,
        })
    }
}

impl Choice for TextChoice {
    fn add(&mut self, event: Event) {
        match event {
            Event::Text(piece) => self.text += &piece,
            Event::Logprob(logprob) => self.logprobs.push(logprob),
            _ => {}
        }
    }

    fn is_worth_a_chunk(&self) -> bool {
        !self.text.is_empty()
    }

    fn write_into(&mut self, choice: &mut Value) {
        choice["text"] = mem::take(&mut self.text).into();
        choice["logprobs"] = if self.has_logprobs { self.take_logprobs() } else { Value::Null };
    }
}

/// In UTF-8, every byte of a character but the first starts with the bits `10`.
fn starts_character(byte: u8) -> bool {
    byte >> 6 != 0b10
}

fn token_text(entry: &Logprob) -> String {
    String::from_utf8_lossy(&entry.bytes).into_owned()
}

/// Of several tokens with the same text, the likeliest is kept.
fn alternatives_by_text(entry: &Logprob) -> Map<String, Value> {
    let mut by_text = Map::new();
    for other in &entry.top {
        by_text.entry(token_text(other)).or_insert(other.logprob.into());
    }
    by_text
}
