//! What the responses of chat and text completions share: choices, whole or in chunks, and their usage.

use std::fmt::Debug;

use serde_json::{Value, json};
use tokmill::{Event, Finish, PreparedReply, Tokenizer, Usage};

use crate::{
    json,
    response::{Heading, Writer},
};

/// Keeps the events of one choice until they are written.
pub(super) trait Choice: Debug + Send {
    fn see_prompt(&mut self, _tokenizer: &Tokenizer, _tokens: &[u32]) {}

    /// The `delta` of a chunk that has nothing of the reply, if clients need one to tell several choices apart.
    fn open(&mut self) -> Option<Value> {
        None
    }

    fn add(&mut self, event: Event);

    /// Log-probabilities do not count, because they wait for the text that they belong to.
    fn is_worth_a_chunk(&self) -> bool;

    /// Moves all that has not been written into `choice`.
    fn write_into(&mut self, choice: &mut Value);
}

#[derive(Debug)]
struct Progress<C> {
    unwritten: C,
    has_begun: bool,
    usage: Usage,
    finish: Option<Finish>,
}

#[derive(Debug)]
pub(super) struct Completion<C> {
    /// The members that every object of the response has, with no choices.
    envelope: Value,
    stream: bool,
    includes_usage: bool,
    choices_per_prompt: usize,
    choices: Vec<Progress<C>>,
}

/// How a kind of completion starts its ids, and what it calls its objects.
pub(super) struct Names {
    pub id_prefix: &'static str,
    pub object: &'static str,
}

impl<C: Choice> Completion<C> {
    /// `new_choice` is given the index of the choice's prompt.
    pub fn new(heading: &Heading, names: Names, includes_usage: bool, new_choice: impl Fn(usize) -> C) -> Self {
        let Heading { model, nonce, created, stream, prompts, choices_per_prompt } = heading;
        let id = format!("{}-{nonce:016x}", names.id_prefix);
        let start = |index| Progress {
            unwritten: new_choice(index / choices_per_prompt),
            has_begun: false,
            usage: Usage::default(),
            finish: None,
        };
        Self {
            envelope: json!({ "id": id, "object": names.object, "created": created, "model": model, "choices": [] }),
            stream: *stream,
            includes_usage,
            choices_per_prompt: *choices_per_prompt,
            choices: (0..prompts * choices_per_prompt).map(start).collect(),
        }
    }

    fn chunks(&mut self, index: usize) -> Vec<Value> {
        let mut parts = self.open_choices();
        let Progress { ref unwritten, has_begun, finish, .. } = self.choices[index];
        // Even an empty reply opens with a chunk of its own, ahead of the one that has the finish.
        if unwritten.is_worth_a_chunk() || (finish.is_some() && !has_begun) {
            parts.push(self.next_part(index, None));
        }
        if finish.is_some() {
            parts.push(self.next_part(index, finish));
        }
        parts.into_iter().map(|part| self.object(vec![part])).collect()
    }

    /// OpenAI's client needs several choices to appear in order, and counts the log-probabilities twice if they are in
    /// a later choice's first chunk. So all are opened at the start.
    fn open_choices(&mut self) -> Vec<Value> {
        let mut parts = Vec::new();
        if self.choices.len() == 1 {
            return parts;
        }
        for (index, progress) in self.choices.iter_mut().enumerate() {
            if !progress.has_begun
                && let Some(delta) = progress.unwritten.open()
            {
                progress.has_begun = true;
                parts.push(json!({ "index": index, "delta": delta, "logprobs": null, "finish_reason": null }));
            }
        }
        parts
    }

    /// An item of `choices` that holds all of one choice that has not been written.
    fn next_part(&mut self, index: usize, finish: Option<Finish>) -> Value {
        let progress = &mut self.choices[index];
        progress.has_begun = true;
        let mut part = json!({ "index": index });
        progress.unwritten.write_into(&mut part);
        part["finish_reason"] = finish.map(json::finish_reason).into();
        part
    }

    fn object(&self, choices: Vec<Value>) -> Value {
        let mut object = self.envelope.clone();
        object["choices"] = choices.into();
        object
    }

    /// A prompt counts once, however many choices follow it. The first of them tells how much of it was cached.
    fn with_usage(&self, mut object: Value) -> Value {
        let firsts = self.choices.iter().step_by(self.choices_per_prompt);
        let prompt: usize = firsts.clone().map(|choice| choice.usage.prompt).sum();
        let cached: usize = firsts.map(|choice| choice.usage.cached).sum();
        let generated: usize = self.choices.iter().map(|choice| choice.usage.generated).sum();
        let reasoning: usize = self.choices.iter().map(|choice| choice.usage.reasoning).sum();
        object["usage"] = json!({
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
            "prompt_tokens_details": { "cached_tokens": cached },
            "completion_tokens_details": { "reasoning_tokens": reasoning },
        });
        object
    }
}

impl<C: Choice> Writer for Completion<C> {
    fn see_prompts(&mut self, tokenizer: &Tokenizer, replies: &[PreparedReply]) {
        for (choice, reply) in self.choices.iter_mut().zip(replies) {
            choice.unwritten.see_prompt(tokenizer, reply.prompt_tokens());
        }
    }

    fn write(&mut self, index: usize, events: Vec<Event>, usage: Usage, finish: Option<Finish>) -> Vec<Value> {
        let Some(progress) = self.choices.get_mut(index) else { return Vec::new() };
        progress.usage = usage;
        progress.finish = finish;
        for event in events {
            progress.unwritten.add(event);
        }

        let is_over = self.choices.iter().all(|choice| choice.finish.is_some());
        let mut objects = if self.stream { self.chunks(index) } else { Vec::new() };
        if is_over && !self.stream {
            let whole =
                (0..self.choices.len()).map(|index| self.next_part(index, self.choices[index].finish)).collect();
            objects.push(self.with_usage(self.object(whole)));
        } else if is_over && self.includes_usage {
            objects.push(self.with_usage(self.object(Vec::new())));
        }
        objects
    }
}
