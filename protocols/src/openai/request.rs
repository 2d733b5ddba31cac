//! Reads a request. A parameter that cannot be honoured is refused, unless its value asks for nothing.

use serde_json::{Value, json};
use tokmill::{ErrorKind, GenerateOptions, Message, Model, PreparedReply, Prompt};

use crate::{
    Error, Result,
    json::{self, Case, Fields, images},
};

/// These parameters say who is asking, and do not affect the reply.
const IGNORED: [&str; 4] = ["user", "metadata", "safety_identifier", "prompt_cache_key"];
/// OpenAI's default length of a text completion.
const DEFAULT_TEXT_TOKENS: usize = 16;

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Endpoint {
    /// `/v1/chat/completions`
    Chat,
    /// `/v1/completions`
    Text,
}

/// A request's own copy of its [`Prompt`].
#[derive(Debug)]
enum OwnedPrompt {
    Messages(Vec<Message>),
    Text(String),
    Tokens(Vec<u32>),
}

/// A request whose parameters have been read.
#[derive(Debug)]
pub struct Request {
    pub(super) endpoint: Endpoint,
    prompt: OwnedPrompt,
    /// Its sampling, format and tools.
    pub options: GenerateOptions,
    /// The name of the model, as the client gave it.
    pub model: Option<String>,
    /// Whether the response comes in chunks.
    pub stream: bool,
    pub(super) include_usage: bool,
    pub(super) wants_logprobs: bool,
}

impl Request {
    /// Reads a request's body. `defaults` holds what the request does not set.
    pub fn parse(endpoint: Endpoint, body: &[u8], defaults: GenerateOptions) -> Result<Self> {
        Self::parse_with_images(endpoint, body, defaults, &images::from_data_url)
    }

    /// As [`Self::parse`], for a front end that has its own way from a URL to an image.
    pub fn parse_with_images(
        endpoint: Endpoint,
        body: &[u8],
        defaults: GenerateOptions,
        read_image: images::Reader,
    ) -> Result<Self> {
        let mut fields = Fields::parse(body, "the request", Case::Snake)?;
        let mut options = defaults;
        if endpoint == Endpoint::Text {
            options = options.max_tokens(DEFAULT_TEXT_TOKENS);
        }
        options = json::sampling_options(options, &mut fields)?;
        options = format_options(options, &mut fields)?;

        let prompt;
        let top_logprobs;
        match endpoint {
            Endpoint::Chat => {
                options = chat_options(options, &mut fields)?;
                top_logprobs = chat_logprobs(&mut fields)?;
                let list = fields.value("messages").unwrap_or_default();
                #[cfg(feature = "image")]
                images::refuse_too_many(&list)?;
                prompt = OwnedPrompt::Messages(json::messages_with_images(&list, Case::Snake, read_image)?);
            }
            Endpoint::Text => {
                let given = fields.convert("prompt", "one string, or one list of tokens", raw_prompt)?;
                prompt = given.ok_or_else(|| Error::invalid("the request has no prompt").about("prompt"))?;
                top_logprobs = fields.count("logprobs")?;
            }
        }
        if let Some(top) = top_logprobs {
            options = options.logprobs(top);
        }

        let model = fields.text("model")?;
        let stream = fields.flag("stream")?.unwrap_or(false);
        let include_usage = fields.convert("stream_options", "an object", includes_usage)?.unwrap_or(false);
        refuse_unsupported(fields)?;
        Ok(Self { endpoint, prompt, options, model, stream, include_usage, wants_logprobs: top_logprobs.is_some() })
    }

    /// Renders and checks the prompt, and compiles any grammar.
    pub fn prepare(&self, model: &Model) -> tokmill::Result<PreparedReply> {
        let prompt = match &self.prompt {
            OwnedPrompt::Messages(messages) => Prompt::Messages(messages),
            OwnedPrompt::Text(text) => Prompt::Text(text),
            OwnedPrompt::Tokens(tokens) => Prompt::Tokens(tokens),
        };
        model.prepare(prompt, &self.options)
    }
}

/// Applies `response_format`, or our own `regex`.
fn format_options(options: GenerateOptions, fields: &mut Fields) -> Result<GenerateOptions> {
    let expected = "of the type text, json_object, or json_schema with a json_schema.schema";
    let schema = fields.convert("response_format", expected, response_schema)?.flatten();
    let regex = fields.text("regex")?;
    match (schema, regex) {
        (Some(_), Some(_)) => Err(Error::invalid("give a response_format or a regex, not both")),
        (Some(schema), None) => Ok(options.json_schema(schema)),
        (None, Some(regex)) => Ok(options.regex(regex)),
        (None, None) => Ok(options),
    }
}

/// The schema that a sound `response_format` asks for. Plain text has none.
fn response_schema(format: &Value) -> Option<Option<Value>> {
    match format["type"].as_str()? {
        "text" => Some(None),
        "json_object" if format.get("schema").is_none() => Some(Some(json!({ "type": "object" }))),
        "json_schema" => Some(Some(format["json_schema"].get("schema")?.clone())),
        _ => None,
    }
}

/// Applies the parameters that only a chat completion has.
fn chat_options(mut options: GenerateOptions, fields: &mut Fields) -> Result<GenerateOptions> {
    if let Some(tokens) = fields.count("max_completion_tokens")? {
        options = options.max_tokens(tokens);
    }
    options = json::tool_options(options, fields)?;
    // vLLM's clients send this beside `continue_final_message`, which decides alone.
    if fields.flag("add_generation_prompt")? == Some(fields.is_true("continue_final_message")) {
        let message = "add_generation_prompt must be false with continue_final_message, and true without it";
        return Err(Error::invalid(message).about("add_generation_prompt"));
    }
    json::template_options(options, fields, "chat_template_kwargs")
}

/// How many alternatives a chat completion wants for each token, if it wants log-probabilities at all.
fn chat_logprobs(fields: &mut Fields) -> Result<Option<usize>> {
    let is_wanted = fields.flag("logprobs")?.unwrap_or(false);
    let top = fields.count("top_logprobs")?.unwrap_or(0);
    if top > 0 && !is_wanted {
        return Err(Error::invalid("top_logprobs needs logprobs to be true"));
    }
    Ok(is_wanted.then_some(top))
}

/// A string or a list of tokens. Clients also send either as a list of one prompt.
fn raw_prompt(value: &Value) -> Option<OwnedPrompt> {
    match value {
        Value::String(text) => Some(OwnedPrompt::Text(text.clone())),
        Value::Array(only) if only.len() == 1 && !only[0].is_number() => raw_prompt(&only[0]),
        _ => serde_json::from_value(value.clone()).ok().map(OwnedPrompt::Tokens),
    }
}

fn includes_usage(stream_options: &Value) -> Option<bool> {
    stream_options.is_object().then(|| stream_options["include_usage"] == true)
}

/// Fails on the first parameter that has not been read and that asks for something.
pub(crate) fn refuse_unsupported(fields: Fields) -> Result<()> {
    for (name, value) in fields.rest() {
        if !asks_for_nothing(&name, &value) {
            let message = format!("the parameter {name:.100} is not supported with {:.100}", value.to_string());
            return Err(Error::from(tokmill::Error::new(ErrorKind::Unsupported, message)).about(&name));
        }
    }
    Ok(())
}

fn asks_for_nothing(name: &str, value: &Value) -> bool {
    match name {
        "n" | "best_of" => value == 1,
        "frequency_penalty" | "presence_penalty" => value.as_f64() == Some(0.0),
        "store" | "echo" => value == false,
        "logit_bias" => *value == json!({}),
        "modalities" => *value == json!(["text"]),
        "service_tier" => value == "auto" || value == "default",
        "suffix" => value == "",
        _ => IGNORED.contains(&name),
    }
}
