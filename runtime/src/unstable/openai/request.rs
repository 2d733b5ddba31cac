//! Reads a request. A parameter that cannot be honoured is refused, unless its value asks for nothing.

use serde_json::{Value, json};

use crate::{
    GenerateOptions, Message, Model, Result,
    api::Generation,
    error::{ensure, error},
    unstable::json::{self, Case, Fields, set},
};

/// What a request asks for.
#[derive(Clone, Copy, PartialEq)]
pub enum Endpoint {
    /// `/v1/chat/completions`
    Chat,
    /// `/v1/completions`
    Text,
}

enum Prompt {
    Messages(Vec<Message>),
    Text(String),
    Tokens(Vec<u32>),
}

/// A request whose parameters have been read.
pub struct Request {
    pub(super) endpoint: Endpoint,
    prompt: Prompt,
    /// Its sampling, format and tools.
    pub options: GenerateOptions,
    /// The name that the client gave. Any will do.
    pub model: Option<String>,
    /// Whether the response comes in chunks.
    pub stream: bool,
    pub(super) include_usage: bool,
    pub(super) logprobs: bool,
}

/// These say who asks, and change no reply.
const IGNORED: [&str; 4] = ["user", "metadata", "safety_identifier", "prompt_cache_key"];
/// OpenAI's default for a text completion.
const TEXT_TOKENS: usize = 16;

impl Request {
    /// `defaults` holds what the request does not set.
    pub fn parse(endpoint: Endpoint, body: &[u8], defaults: GenerateOptions) -> Result<Self> {
        let mut fields = Fields::parse(body, "the request", Case::Snake)?;
        let defaults = if endpoint == Endpoint::Text { defaults.max_tokens(TEXT_TOKENS) } else { defaults };
        let mut options = format(json::sampling(defaults, &mut fields)?, &mut fields)?;
        let (prompt, top_logprobs) = match endpoint {
            Endpoint::Chat => {
                options = set(options, fields.count("max_completion_tokens")?, GenerateOptions::max_tokens);
                options =
                    set(json::tool_options(options, &mut fields)?, thinking(&mut fields)?, GenerateOptions::thinking);
                let (wanted, top) =
                    (fields.flag("logprobs")? == Some(true), fields.count("top_logprobs")?.unwrap_or(0));
                ensure!(wanted || top == 0, InvalidInput, "top_logprobs needs logprobs to be true");
                let messages = json::messages(&fields.value("messages").unwrap_or_default(), Case::Snake)?;
                (Prompt::Messages(messages), wanted.then_some(top))
            }
            Endpoint::Text => {
                let prompt = fields.convert("prompt", "one string, or one list of tokens", raw_prompt)?;
                let missing = || error!(InvalidInput, "the request has no prompt").about("prompt");
                (prompt.ok_or_else(missing)?, fields.count("logprobs")?)
            }
        };
        let include_usage = |value: &Value| value.as_object().map(|_| value["include_usage"] == true);
        let request = Self {
            endpoint,
            prompt,
            options: set(options, top_logprobs, GenerateOptions::logprobs),
            model: fields.text("model")?,
            stream: fields.flag("stream")? == Some(true),
            include_usage: fields.convert("stream_options", "an object", include_usage)? == Some(true),
            logprobs: top_logprobs.is_some(),
        };
        match fields.rest().iter().find(|(name, value)| !asks_for_nothing(name, value)) {
            Some((name, value)) => {
                let refusal =
                    error!(Unsupported, "the parameter {name:.100} is not supported with {:.100}", value.to_string());
                Err(refusal.about(name))
            }
            None => Ok(request),
        }
    }

    /// Renders and checks the prompt, and compiles any grammar.
    pub fn prepare(&self, model: &Model) -> Result<Generation> {
        match &self.prompt {
            Prompt::Messages(messages) => model.prepare_chat(messages, &self.options),
            Prompt::Text(text) => model.prepare_text(text, &self.options),
            Prompt::Tokens(tokens) => model.prepare_tokens(tokens.clone(), &self.options),
        }
    }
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

fn format(options: GenerateOptions, fields: &mut Fields) -> Result<GenerateOptions> {
    let schema = |format: &Value| match format["type"].as_str()? {
        "text" => Some(None),
        "json_object" if format.get("schema").is_none() => Some(Some(json!({ "type": "object" }))),
        "json_schema" => Some(Some(format["json_schema"].get("schema")?.clone())),
        _ => None,
    };
    let expected = "of the type text, json_object, or json_schema with a json_schema.schema";
    let (schema, regex) = (fields.convert("response_format", expected, schema)?.flatten(), fields.text("regex")?);
    ensure!(schema.is_none() || regex.is_none(), InvalidInput, "give a response_format or a regex, not both");
    Ok(set(set(options, schema, GenerateOptions::json_schema), regex, GenerateOptions::regex))
}

/// By OpenAI's switch, or by the one that other servers share.
fn thinking(fields: &mut Fields) -> Result<Option<bool>> {
    let only_switch = |value: &Value| {
        let mut members = Fields::new(value.clone(), "", Case::Snake).ok()?;
        members.flag("enable_thinking").and_then(|switch| members.finish(switch)).ok()
    };
    let switch = fields.convert("chat_template_kwargs", "an object with only enable_thinking", only_switch)?;
    Ok(fields.choice("reasoning_effort", &[("none", false), ("medium", true)])?.or(switch.flatten()))
}

fn raw_prompt(value: &Value) -> Option<Prompt> {
    match value {
        Value::String(text) => Some(Prompt::Text(text.clone())),
        Value::Array(only) if only.len() == 1 && !only[0].is_number() => raw_prompt(&only[0]),
        _ => serde_json::from_value(value.clone()).ok().map(Prompt::Tokens),
    }
}
