//! Turns the tokens of one reply into events, whoever runs its steps.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use super::{Event, Finish, GenerateOptions, Language, Logprob, Usage};
use crate::{
    Cancel, Result, ToolCall,
    scheduler::{Counts, Odds, Request, Scheduler, Sequence},
    text::{ReplySegment, Splitter, Stops, TextStream},
};

/// A reply whose prompt and options have been checked.
pub struct Generation {
    language: Arc<Language>,
    /// Until it has a sequence.
    pub(crate) request: Option<Request>,
    stream: TextStream,
    splitter: Splitter,
    stops: Stops,
    cancel: Cancel,
    seed: u64,
    one_call: bool,
    has_called: bool,
    /// Those that have not been read.
    pub(crate) events: VecDeque<Event>,
    pub(crate) usage: Usage,
    pub(crate) finish: Option<Finish>,
}

impl Generation {
    pub(super) fn new(
        language: Arc<Language>,
        request: Request,
        stream: TextStream,
        splitter: Splitter,
        options: &GenerateOptions,
    ) -> Self {
        Self {
            language,
            stream,
            splitter,
            stops: Stops::new(&options.stops),
            cancel: options.cancel.clone(),
            seed: request.sampler.seed,
            one_call: options.parallel_tool_calls == Some(false),
            has_called: false,
            events: VecDeque::new(),
            usage: Usage { prompt: request.prompt.len(), ..Usage::default() },
            finish: None,
            request: Some(request),
        }
    }

    /// Takes one token from its slot, or finishes. `false` if it must wait for a step.
    pub(crate) fn read(&mut self, batch: &mut Scheduler, slot: usize) -> Result<bool> {
        if let Some(request) = self.request.take() {
            batch.begin(slot, request);
        }
        let sequence = &mut batch[slot];
        let Counts { reused, drafted, accepted } = sequence.counts;
        self.usage = Usage { cached: reused, drafted, accepted, ..self.usage };
        let outcome = self.take_from(sequence).inspect_err(|_| self.finish = Some(Finish::Failed));
        if self.finish.is_some() {
            sequence.stop();
        }
        outcome
    }

    fn take_from(&mut self, sequence: &mut Sequence) -> Result<bool> {
        match sequence.tokens().get(self.usage.prompt + self.usage.generated) {
            _ if self.cancel.is_cancelled() => self.sort("", Some(Finish::Cancelled)),
            Some(&token) => self.take(token, sequence.odds.get(self.usage.generated)),
            None if sequence.is_over() => {
                sequence.failure.take().map_or(Ok(()), Err)?;
                self.sort("", Some(Finish::Length));
            }
            None => return Ok(false),
        }
        Ok(true)
    }

    fn take(&mut self, token: u32, odds: Option<&Odds>) {
        self.usage.generated += 1;
        if self.language.end_tokens.contains(&token) {
            return self.sort("", Some(Finish::Stop));
        }
        let tokenizer = &self.language.tokenizer;
        if let Some(odds) = odds {
            let entry = |&(token, logprob)| Logprob { token, bytes: tokenizer.bytes(token), logprob, top: Vec::new() };
            let top = odds.best.iter().map(entry).collect();
            self.events.push_back(Event::Logprob(Logprob { top, ..entry(&(token, odds.drawn)) }));
        }
        let text = self.stream.push(tokenizer, token);
        self.sort(&text, None);
    }

    /// Makes events of `text`, and with a `finish` of all that was held back.
    fn sort(&mut self, text: &str, mut finish: Option<Finish>) {
        for part in self.splitter.push(text, finish.is_some()) {
            match part {
                ReplySegment::Reasoning(text) => self.events.push_back(Event::Reasoning(text)),
                ReplySegment::Text(text) => self.say(|stops| stops.push(&text)),
                ReplySegment::Call(call) => {
                    self.say(Stops::flush);
                    // A browser's `RandomState` is not random, but its seeds are.
                    let id = format!("call_{:016x}", RandomState::new().hash_one((self.seed, self.usage.prompt)));
                    self.events.push_back(Event::ToolCall(ToolCall { id, ..call }));
                    self.has_called = true;
                }
            }
            if self.stops.met() || self.has_called && self.one_call {
                finish = Some(Finish::Stop);
                break;
            }
        }
        if finish.is_some() {
            self.say(Stops::flush);
        }
        self.finish = if finish == Some(Finish::Stop) && self.has_called { Some(Finish::ToolCalls) } else { finish };
    }

    fn say(&mut self, text: impl FnOnce(&mut Stops) -> String) {
        self.events.extend(Some(text(&mut self.stops)).filter(|text| !text.is_empty()).map(Event::Text));
    }
}
