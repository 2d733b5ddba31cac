//! `/v1/completions`.

use serde::Deserialize;
use serde_json::Value;
use tokmill::GenerateOptions;

use super::{
    completion::{Completion, Names},
    options, spellings,
    text_choice::{Echo, TextChoice},
};
use crate::{
    Error, Request, Result,
    json::Fields,
    parameters::{self, Harmless},
    request::OwnedPrompt,
    response::{Dialect, Heading, Writer},
    scoring::Scoring,
};

/// OpenAI's default length of a text completion.
const DEFAULT_TOKENS: usize = 16;
/// An entry takes about 400 bytes while it is written. This holds 64 prompts of 4,096 tokens with one alternative.
const MAX_LOGPROB_ENTRIES: usize = 800_000;

pub(crate) fn read(fields: &mut Fields, defaults: GenerateOptions) -> Result<Request> {
    spellings::translate(fields)?;
    if fields.peek("max_tokens").is_none() && defaults.get_max_tokens().is_none() {
        fields.set("max_tokens", DEFAULT_TOKENS.into());
    }
    let mut options = options::read(fields, defaults)?;
    parameters::check(fields, &[("tools", Harmless::Empty), ("add_special_tokens", Harmless::True)])?;
    let prompts = fields.convert("prompt", "a string, a list of tokens, or a list of either", prompts)?;
    let prompts = prompts.ok_or_else(|| Error::invalid("the request has no prompt").about("prompt"))?;
    let top_logprobs = fields.count("logprobs")?.or(options::n_probs(fields)?);
    let echoes = fields.flag("echo")?.unwrap_or(false);
    if let Some(top) = top_logprobs {
        options = options.logprobs(top);
        if echoes {
            options = options.prompt_logprobs(top);
        }
    }
    let echo = |prompt: &OwnedPrompt| match prompt {
        _ if !echoes => Echo::Nothing,
        OwnedPrompt::Text(text) => Echo::Text(text.clone()),
        _ => Echo::Tokens,
    };
    let settings = Settings {
        includes_usage: options::includes_usage(fields)?,
        has_logprobs: top_logprobs.is_some(),
        echoes: prompts.iter().map(echo).collect(),
    };
    let mut request = Request::new(prompts, options, settings);
    request.scoring = top_logprobs.map(|top| Scoring { top, has_prompts: echoes, max_entries: MAX_LOGPROB_ENTRIES });
    request.with_choices(fields)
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
    /// One for each prompt.
    echoes: Vec<Echo>,
}

impl Dialect for Settings {
    fn writer(&self, heading: Heading) -> Box<dyn Writer> {
        let names = Names { id_prefix: "cmpl", object: "text_completion" };
        let choice = |prompt: usize| TextChoice::new(self.echoes[prompt].clone(), self.has_logprobs);
        Box::new(Completion::new(&heading, names, self.includes_usage, choice))
    }
}
