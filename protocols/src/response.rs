//! The one response, which a dialect writes from the events of a request's replies.

use std::fmt::Debug;

use serde_json::Value;
use tokmill::{Event, Finish, PreparedReply, Tokenizer, Usage};
use web_time::{SystemTime, UNIX_EPOCH};

use crate::Request;

/// What a dialect's reader has learnt about how the response is to be written.
pub(crate) trait Dialect: Debug + Send + Sync {
    fn writer(&self, heading: Heading) -> Box<dyn Writer>;
}

/// Writes one response in one dialect. [`Response`] says what the methods do.
pub(crate) trait Writer: Debug + Send {
    /// It is shown each choice's reply before any event.
    fn see_prompts(&mut self, _tokenizer: &Tokenizer, _replies: &[PreparedReply]) {}

    fn write(&mut self, choice: usize, events: Vec<Event>, usage: Usage, finish: Option<Finish>) -> Vec<Value>;

    fn fail(&mut self, body: Value) -> Vec<Value> {
        vec![body]
    }
}

/// What a response has in any dialect.
#[derive(Debug)]
pub(crate) struct Heading {
    pub model: String,
    /// What its ids are made from.
    pub nonce: u64,
    /// In seconds since 1970.
    pub created: u64,
    pub stream: bool,
    pub prompts: usize,
    pub choices_per_prompt: usize,
}

impl Heading {
    pub fn new(request: &Request, model: &str, nonce: u64) -> Self {
        Self {
            model: model.into(),
            nonce,
            created: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
            stream: request.stream,
            prompts: request.prompts.len(),
            choices_per_prompt: request.choices_per_prompt,
        }
    }
}

/// The response to one [`Request`], as its events arrive.
#[derive(Debug)]
pub struct Response {
    pub(crate) writer: Box<dyn Writer>,
    unfinished_choices: usize,
}

impl Response {
    pub(crate) fn new(writer: Box<dyn Writer>, choices: usize) -> Self {
        Self { writer, unfinished_choices: choices }
    }

    /// The objects to send after these events of one choice.
    ///
    /// Without streaming there is only one, which comes with the `finish` of the last choice to end.
    pub fn write(&mut self, choice: usize, events: Vec<Event>, usage: Usage, finish: Option<Finish>) -> Vec<Value> {
        if finish.is_some() {
            self.unfinished_choices = self.unfinished_choices.saturating_sub(1);
        }
        self.writer.write(choice, events, usage, finish)
    }

    /// The objects that end a stream with an error, from the error's [body](crate::Endpoint::error_body).
    pub fn fail(&mut self, body: Value) -> Vec<Value> {
        self.unfinished_choices = 0;
        self.writer.fail(body)
    }

    /// Whether every choice has ended, or the response has failed.
    pub fn is_over(&self) -> bool {
        self.unfinished_choices == 0
    }
}
