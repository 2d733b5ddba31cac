//! `/v1/chat/completions`.

use std::mem;

use serde_json::{Value, json};
use tokmill::{Event, GenerateOptions, Logprob, ToolCall};

use super::{
    completion::{Choice, Completion, Names},
    options, spellings,
};
use crate::{
    Error, Request, Result,
    json::{self, Case, Fields, images},
    parameters::{self, Harmless},
    request::OwnedPrompt,
    response::{Dialect, Heading, Writer},
    scoring::Scoring,
};

/// An entry takes about 1 kB while it is written.
const MAX_LOGPROB_ENTRIES: usize = 250_000;

pub(crate) fn read(fields: &mut Fields, defaults: GenerateOptions, read_image: images::Reader) -> Result<Request> {
    spellings::translate(fields)?;
    let mut options = options::read(fields, defaults)?;
    parameters::check(fields, &[("echo", Harmless::False)])?;
    options = json::tool_options(options, fields)?;
    options = options.stream_tool_calls(fields.is_true("stream"));
    options = template_options(options, fields)?;
    let top_logprobs = top_logprobs(fields)?;
    if let Some(top) = top_logprobs {
        options = options.logprobs(top);
    }
    let settings = Settings { includes_usage: options::includes_usage(fields)?, has_logprobs: top_logprobs.is_some() };

    let list = fields.value("messages").unwrap_or_default();
    #[cfg(feature = "image")]
    images::refuse_too_many(&list)?;
    let messages = json::messages_with_images(&list, Case::Snake, read_image)?;
    let mut request = Request::new(vec![OwnedPrompt::Messages(messages)], options, settings);
    request.scoring = top_logprobs.map(|top| Scoring { top, has_prompts: false, max_entries: MAX_LOGPROB_ENTRIES });
    request.with_choices(fields)
}

fn template_options(mut options: GenerateOptions, fields: &mut Fields) -> Result<GenerateOptions> {
    // vLLM's clients send this beside `continue_final_message`, which decides alone.
    if fields.flag("add_generation_prompt")? == Some(fields.is_true("continue_final_message")) {
        let message = "add_generation_prompt must be false with continue_final_message, and true without it";
        return Err(Error::invalid(message).about("add_generation_prompt"));
    }
    // Ollama's `think` is a switch or a level, and its `reasoning`, like OpenRouter's, holds a level.
    if fields.peek("think").is_some_and(Value::is_string) {
        fields.rename("think", "reasoning_effort");
    }
    let reasoning = fields.convert("reasoning", "an object", |value| value.is_object().then(|| value.clone()))?;
    let reasoning = reasoning.unwrap_or_default();
    if fields.peek("reasoning_effort").is_none() {
        fields.set("reasoning_effort", reasoning["effort"].clone());
    }
    if let Some(thinks) = fields.convert("think", "true or false", switch)?.or(reasoning["enabled"].as_bool()) {
        options = options.thinking(thinks);
    }
    json::template_options(options, fields, "chat_template_kwargs")
}

/// DeepSeek's clients write a switch as Anthropic's do, in an object with a `type`.
fn switch(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| Some(value["type"].as_str()? != "disabled"))
}

/// How many alternatives the request wants for each token, if it wants log-probabilities at all.
fn top_logprobs(fields: &mut Fields) -> Result<Option<usize>> {
    let is_wanted = fields.flag("logprobs")?.unwrap_or(false);
    let top = fields.count("top_logprobs")?.unwrap_or(0);
    if top > 0 && !is_wanted {
        return Err(Error::invalid("top_logprobs needs logprobs to be true"));
    }
    Ok(is_wanted.then_some(top).or(options::n_probs(fields)?))
}

#[derive(Debug)]
struct Settings {
    includes_usage: bool,
    has_logprobs: bool,
}

impl Dialect for Settings {
    fn writer(&self, heading: Heading) -> Box<dyn Writer> {
        let object = if heading.stream { "chat.completion.chunk" } else { "chat.completion" };
        let choice = |_| ChatChoice { stream: heading.stream, has_logprobs: self.has_logprobs, ..Default::default() };
        Box::new(Completion::new(&heading, Names { id_prefix: "chatcmpl", object }, self.includes_usage, choice))
    }
}

#[derive(Debug, Default)]
struct ChatChoice {
    stream: bool,
    has_logprobs: bool,
    has_role: bool,
    text: String,
    reasoning: String,
    /// The items of the next `tool_calls`.
    calls: Vec<Value>,
    calls_begun: usize,
    /// The id of the call that is coming in pieces, and how many bytes of its arguments have come.
    open_call: Option<(String, usize)>,
    logprobs: Vec<Logprob>,
}

impl ChatChoice {
    fn add_piece(&mut self, piece: ToolCall) {
        match &mut self.open_call {
            Some((id, bytes)) if *id == piece.id => {
                *bytes += piece.arguments.len();
                self.continue_call(&piece.arguments);
            }
            _ => {
                self.begin_call(&piece);
                self.open_call = Some((piece.id, piece.arguments.len()));
            }
        }
    }

    /// Adds whatever of a whole call has not come in pieces.
    fn end_call(&mut self, call: &ToolCall) {
        match self.open_call.take() {
            Some((id, bytes)) if id == call.id => self.continue_call(call.arguments.get(bytes..).unwrap_or_default()),
            _ => self.begin_call(call),
        }
    }

    /// A chunk has one item for each call, since OpenAI's client does not join the items within its first chunk.
    fn continue_call(&mut self, arguments: &str) {
        if let Some(Value::String(unwritten)) = self.calls.last_mut().map(|call| &mut call["function"]["arguments"]) {
            *unwritten += arguments;
        } else if !arguments.is_empty() {
            self.calls.push(json!({ "index": self.calls_begun - 1, "function": { "arguments": arguments } }));
        }
    }

    fn begin_call(&mut self, ToolCall { id, name, arguments, .. }: &ToolCall) {
        let mut call = json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } });
        if self.stream {
            call["index"] = self.calls_begun.into();
        }
        self.calls_begun += 1;
        self.calls.push(call);
    }

    fn take_message(&mut self) -> Value {
        let mut message = self.open().unwrap_or_else(|| json!({}));
        if !self.calls.is_empty() {
            message["content"] = Value::Null;
            message["tool_calls"] = mem::take(&mut self.calls).into();
        }
        if !self.text.is_empty() {
            message["content"] = mem::take(&mut self.text).into();
        }
        if !self.reasoning.is_empty() {
            message["reasoning_content"] = mem::take(&mut self.reasoning).into();
        }
        message
    }
}

impl Choice for ChatChoice {
    fn open(&mut self) -> Option<Value> {
        let had_role = mem::replace(&mut self.has_role, true);
        (!had_role).then(|| json!({ "role": "assistant", "content": "" }))
    }

    fn add(&mut self, event: Event) {
        match event {
            Event::Text(piece) => self.text += &piece,
            Event::Reasoning(piece) => self.reasoning += &piece,
            Event::ToolCallPiece(piece) => self.add_piece(piece),
            Event::ToolCall(call) => self.end_call(&call),
            Event::Logprob(logprob) => self.logprobs.push(logprob),
            _ => {}
        }
    }

    fn is_worth_a_chunk(&self) -> bool {
        !self.text.is_empty() || !self.reasoning.is_empty() || !self.calls.is_empty()
    }

    fn write_into(&mut self, choice: &mut Value) {
        choice[if self.stream { "delta" } else { "message" }] = self.take_message();
        choice["logprobs"] = Value::Null;
        if self.has_logprobs {
            let entries = self.logprobs.drain(..).map(|entry| json::logprob(&entry, Case::Snake));
            choice["logprobs"]["content"] = entries.collect();
        }
    }
}
