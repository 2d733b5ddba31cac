//! Generating a reply, with a pause after each step in which the worker can hear of an abort.

use js_sys::{Function, Promise};
use serde::Deserialize;
use serde_json::{Value, json};
use tokmill::{Cancel, Event, GenerateOptions, Model, Reply};
use tokmill_glue_wasm::errors::{Result, parse};
use tokmill_protocols::{
    Endpoint, Request,
    json::{self, Case, Fields},
};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::{
    guides,
    vision::{self, SeenImage},
};

#[wasm_bindgen(typescript_custom_section)]
const TYPES: &str = "
/** It also gets how many of the prompt's tokens have been read, and says whether to go on. */
export type OnStep = (json: string, promptRead: number, promptTotal: number) => Promise<boolean>;";

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Prompt {
    Text(String),
    /// Messages of which the oldest may be dropped.
    History(Value),
}

#[wasm_bindgen]
pub struct Session {
    pub(crate) model: Model,
    pub(crate) session: tokmill::Session,
    load_grammar: Function,
}

impl Session {
    pub async fn new(model: &Model, load_grammar: Function) -> Result<Self> {
        Ok(Self { session: model.session().await?, model: model.clone(), load_grammar })
    }
}

#[wasm_bindgen]
impl Session {
    /// `on_step` gets a `Step`, and says whether to go on.
    pub async fn generate(
        &mut self,
        prompt: &str,
        images: Vec<SeenImage>,
        options: &str,
        #[wasm_bindgen(unchecked_param_type = "OnStep")] on_step: Function,
    ) -> Result<()> {
        let options = json::generate_options(defaults(), Fields::parse(options.as_bytes(), "options", Case::Camel)?)?;
        guides::provide(&self.model, &options, &self.load_grammar).await?;
        let reply = match parse(prompt)? {
            Prompt::Text(text) => self.session.complete(&text, &options)?,
            Prompt::History(list) => {
                let mut messages = json::messages_with_images(&list, Case::Camel, &vision::reader(&images))?;
                self.session.respond_trimming(&mut messages, &options)?
            }
        };
        let step = |reply: &Reply, event: Option<Event>| {
            json!({
                "event": event.and_then(describe),
                "dropped": reply.dropped_messages(),
                "finishReason": reply.finish().map(json::finish_reason),
                "usage": json::usage(reply.usage()),
            })
        };
        run(reply, step, &on_step).await?;
        Ok(())
    }

    /// Answers an OpenAI request. `on_step` gets a list of the objects that are due, and says whether to go on.
    pub async fn complete(
        &mut self,
        request: &str,
        images: Vec<SeenImage>,
        #[wasm_bindgen(unchecked_param_type = "OnStep")] on_step: Function,
    ) -> Result<()> {
        let mut request =
            Request::parse_with_images(Endpoint::Chat, request.as_bytes(), defaults(), &vision::reader(&images))?;
        // The npm package's types promise whole calls.
        request.options = request.options.stream_tool_calls(false);
        guides::provide(&self.model, &request.options, &self.load_grammar).await?;
        for name in &request.passed_over {
            log::warn!("the parameter {name} is unknown, and was passed over");
        }
        let name = request.model.as_deref().unwrap_or("tokmill");
        let (replies, mut response) = request.begin(&self.model, name, random(), &Cancel::new())?;
        for (choice, prepared) in replies.into_iter().enumerate() {
            let step = |reply: &Reply, event: Option<Event>| {
                response.write(choice, event.into_iter().collect(), reply.usage(), reply.finish()).into()
            };
            let wants_more = run(self.session.start(prepared)?, step, &on_step).await?;
            if !wants_more {
                break;
            }
        }
        Ok(())
    }
}

/// After each step of the reply, `on_step` gets what `describe_step` makes of it. Says whether it wants more.
pub async fn run(
    mut reply: Reply<'_>,
    mut describe_step: impl FnMut(&Reply, Option<Event>) -> Value,
    on_step: &Function,
) -> tokmill::Result<bool> {
    while reply.finish().is_none() {
        let event = reply.step().await?;
        let step = describe_step(&reply, event);
        let prompt = reply.usage().prompt;
        // A prompt that fills the context ends its reply without a token.
        let read = if reply.finish().is_some() { prompt } else { reply.prompt_tokens_read() };
        let answer = on_step.call3(&JsValue::NULL, &step.to_string().into(), &read.into(), &prompt.into());
        if !wants_more(answer).await {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A callback that throws or rejects wants no more.
pub async fn wants_more(answer: std::result::Result<JsValue, JsValue>) -> bool {
    let Ok(answer) = answer else { return false };
    JsFuture::from(Promise::resolve(&answer)).await.is_ok_and(|go_on| go_on.is_truthy())
}

fn describe(event: Event) -> Option<Value> {
    Some(match event {
        Event::Text(text) => json!({ "type": "text", "text": text }),
        Event::Reasoning(text) => json!({ "type": "reasoning", "text": text }),
        Event::ToolCall(call) => json!({ "type": "tool-call", "call": json::tool_call(&call) }),
        Event::Logprob(entry) => json!({ "type": "logprob", "logprob": json::logprob(&entry, Case::Camel) }),
        _ => return None,
    })
}

fn defaults() -> GenerateOptions {
    GenerateOptions::new().seed(random())
}

/// The standard library has no randomness in a browser.
fn random() -> u64 {
    js_sys::Math::random().to_bits()
}
