//! Generating a reply, with a pause after each step in which the worker can hear of an abort.

use js_sys::{Function, Promise};
use serde::Deserialize;
use serde_json::json;
use tokmill::{Finish, Message, Usage, unstable::web};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::{
    errors::{Result, parse},
    settings::Options,
};

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Prompt {
    Text(String),
    Messages(Vec<Turn>),
    /// Messages of which the oldest may be dropped.
    History(Vec<Turn>),
}

#[derive(Deserialize)]
#[serde(tag = "role", content = "content", rename_all = "lowercase")]
enum Turn {
    System(String),
    User(String),
    Assistant(String),
}

fn messages(turns: Vec<Turn>) -> Vec<Message> {
    let message = |turn| match turn {
        Turn::System(text) => Message::system(text),
        Turn::User(text) => Message::user(text),
        Turn::Assistant(text) => Message::assistant(text),
    };
    turns.into_iter().map(message).collect()
}

#[wasm_bindgen]
pub struct Session(tokmill::Session);

impl From<tokmill::Session> for Session {
    fn from(session: tokmill::Session) -> Self {
        Self(session)
    }
}

#[wasm_bindgen]
impl Session {
    /// `on_step` gets a `Step`, and says whether to go on.
    pub async fn generate(
        &mut self,
        prompt: &str,
        options: &str,
        #[wasm_bindgen(unchecked_param_type = "(step: string) => Promise<boolean>")] on_step: Function,
    ) -> Result<()> {
        let (options, mut dropped) = (parse::<Options>(options)?.for_reply()?, 0);
        let mut reply = match parse(prompt)? {
            Prompt::Text(text) => self.0.complete(&text, &options)?,
            Prompt::Messages(turns) => self.0.respond(&messages(turns), &options)?,
            Prompt::History(turns) => {
                let (given, mut history) = (turns.len(), messages(turns));
                web::converse(&mut self.0, &mut history, &options).inspect(|_| dropped = given - history.len())?
            }
        };
        while reply.finish().is_none() {
            let text = web::step(&mut reply).await?;
            let Usage { prompt, cached, generated, drafted, accepted, .. } = reply.usage();
            let step = json!({
                "text": text,
                "dropped": dropped,
                "finishReason": reply.finish().map(|finish| if finish == Finish::Length { "length" } else { "stop" }),
                "usage": { "prompt": prompt, "cached": cached, "generated": generated, "drafted": drafted, "accepted": accepted },
            });
            let Ok(answer) = on_step.call1(&JsValue::NULL, &step.to_string().into()) else { break };
            if !JsFuture::from(Promise::resolve(&answer)).await.is_ok_and(|go_on| go_on.is_truthy()) {
                break;
            }
        }
        Ok(())
    }
}
