//! Turns the tokens of one reply into events, whether a session or a batch runs its steps.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use super::{Event, Finish, GenerateOptions, Language, Logprob, Usage};
use crate::{
    Cancel, Result, ToolCall,
    scheduler::{Logprobs, Request, Scheduler, Sequence},
    text::{ReplySegment, Splitter, Stops, TextStream},
};

/// The text side of one reply. Tokens pass through the stream, the splitter and the stop strings, in that order.
pub(crate) struct Generation {
    language: Arc<Language>,
    /// What to generate. The first read hands it to the scheduler.
    pub request: Option<Request>,
    stream: TextStream,
    splitter: Splitter,
    stops: Stops,
    reports_stop_string: bool,
    cancel: Cancel,
    seed: u64,
    ends_at_first_call: bool,
    reports_end_token: bool,
    calls_begun: usize,
    whole_calls: usize,
    /// The id of the latest call.
    call_id: String,
    /// The events that the caller has not taken yet.
    pub events: VecDeque<Event>,
    pub usage: Usage,
    /// It never falls, though a sequence that loses its pages computes them again.
    pub prompt_tokens_read: usize,
    pub finish: Option<Finish>,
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
            reports_stop_string: options.reports_stop_string,
            cancel: options.cancel.clone(),
            seed: request.sampler.seed,
            ends_at_first_call: options.parallel_tool_calls == Some(false),
            reports_end_token: options.prompt_logprobs.is_some(),
            calls_begun: 0,
            whole_calls: 0,
            call_id: String::new(),
            events: VecDeque::new(),
            usage: Usage { prompt: request.prompt.len(), ..Usage::default() },
            prompt_tokens_read: 0,
            finish: None,
            request: Some(request),
        }
    }

    /// The prompt of a reply that has not been read yet.
    pub fn prompt(&self) -> &[u32] {
        self.request.as_ref().map_or(&[], |request| &request.prompt)
    }

    /// Takes from the reply's slot the prompt's new scores or one token, or finishes the reply. It gives `false` if it must wait for a step.
    pub fn read(&mut self, scheduler: &mut Scheduler, slot: usize) -> Result<bool> {
        if let Some(request) = self.request.take() {
            scheduler.begin(slot, request);
        }
        let sequence = &mut scheduler[slot];
        self.usage.cached = sequence.counts.reused;
        self.usage.drafted = sequence.counts.drafted;
        self.usage.accepted = sequence.counts.accepted;

        let outcome = self.read_from(sequence);
        let read = if self.usage.generated > 0 { self.usage.prompt } else { sequence.confirmed() };
        self.prompt_tokens_read = self.prompt_tokens_read.max(read.min(self.usage.prompt));
        if outcome.is_err() {
            self.finish = Some(Finish::Failed);
        }
        if self.finish.is_some() {
            sequence.stop_after(self.usage.prompt + self.usage.generated);
        }
        outcome
    }

    /// Finishes the reply if it has been cancelled, and says whether it has.
    pub fn finish_if_cancelled(&mut self) -> bool {
        let is_cancelled = self.cancel.is_cancelled();
        if is_cancelled {
            self.finish_with(Finish::Cancelled);
        }
        is_cancelled
    }

    fn read_from(&mut self, sequence: &mut Sequence) -> Result<bool> {
        if self.finish_if_cancelled() {
            return Ok(true);
        }
        let scores = sequence.take_scores();
        for scored in &scores {
            self.events.push_back(Event::PromptLogprob(self.logprob_with_top(scored)));
        }
        if !scores.is_empty() {
            return Ok(true);
        }
        let position = self.usage.prompt + self.usage.generated;
        if let Some(&token) = sequence.tokens().get(position) {
            self.take_token(token, sequence.logprobs.get(self.usage.generated));
            return Ok(true);
        }
        if !sequence.is_over() {
            return Ok(false);
        }
        if let Some(error) = sequence.failure.take() {
            return Err(error);
        }
        self.finish_with(Finish::Length);
        Ok(true)
    }

    fn take_token(&mut self, token: u32, logprobs: Option<&Logprobs>) {
        self.usage.generated += 1;
        let is_end = self.language.end_tokens.contains(&token);
        if let Some(logprobs) = logprobs.filter(|_| !is_end || self.reports_end_token) {
            self.events.push_back(Event::Logprob(self.logprob_with_top(logprobs)));
        }
        if is_end {
            self.finish_with(Finish::Stop);
            return;
        }
        let text = self.stream.push(&self.language.tokenizer.inner, token);
        self.take_text(&text, None);
    }

    fn logprob_with_top(&self, logprobs: &Logprobs) -> Logprob {
        let top = logprobs.best.iter().map(|&(other, logprob)| self.logprob(other, logprob)).collect();
        Logprob { top, ..self.logprob(logprobs.token, logprobs.logprob) }
    }

    fn logprob(&self, token: u32, logprob: f32) -> Logprob {
        Logprob { token, bytes: self.language.tokenizer.token_bytes(token), logprob, top: Vec::new() }
    }

    fn finish_with(&mut self, finish: Finish) {
        self.take_text("", Some(finish));
    }

    /// Makes events of `text`. With a `finish`, it also makes events of all the text that was held back.
    fn take_text(&mut self, text: &str, mut finish: Option<Finish>) {
        for segment in self.splitter.push(text, finish.is_some()) {
            self.take_segment(segment);
            if self.stops.met().is_some() || (self.whole_calls > 0 && self.ends_at_first_call) {
                finish = Some(Finish::Stop);
                break;
            }
        }
        if finish.is_some() {
            self.flush_answer();
        }
        if let Some(stop) = self.stops.met().filter(|_| self.reports_stop_string) {
            self.events.push_back(Event::StopString(stop.into()));
        }
        // A client that is told of calls runs all that it has seen begin, a faulty one too.
        if finish == Some(Finish::Stop) && self.whole_calls > 0 && self.whole_calls == self.calls_begun {
            finish = Some(Finish::ToolCalls);
        }
        self.finish = finish;
    }

    fn take_segment(&mut self, segment: ReplySegment) {
        match segment {
            ReplySegment::Reasoning(text) => {
                self.usage.reasoning = self.usage.generated;
                self.events.push_back(Event::Reasoning(text));
            }
            ReplySegment::Text(text) => {
                let settled = self.stops.push(&text);
                self.emit_answer(settled);
            }
            ReplySegment::Call(call) => {
                self.begin_call();
                self.end_call(call);
            }
            ReplySegment::CallStart(start) => {
                self.begin_call();
                self.events.push_back(Event::ToolCallPiece(self.with_id(start)));
            }
            ReplySegment::CallPiece(piece) => self.events.push_back(Event::ToolCallPiece(self.with_id(piece))),
            ReplySegment::CallEnd(call) => self.end_call(call),
        }
    }

    fn begin_call(&mut self) {
        self.flush_answer();
        self.calls_begun += 1;
        self.call_id = self.new_call_id();
    }

    fn end_call(&mut self, call: ToolCall) {
        self.events.push_back(Event::ToolCall(self.with_id(call)));
        self.whole_calls += 1;
    }

    fn with_id(&self, call: ToolCall) -> ToolCall {
        ToolCall { id: self.call_id.clone(), ..call }
    }

    /// Gives up the text that was held back because it could have been the start of a stop string.
    fn flush_answer(&mut self) {
        let held_back = self.stops.flush();
        self.emit_answer(held_back);
    }

    fn emit_answer(&mut self, text: String) {
        if !text.is_empty() {
            self.events.push_back(Event::Text(text));
        }
    }

    fn new_call_id(&self) -> String {
        // In a browser `RandomState` is not random, so the reply's seed, which is, goes into the hash.
        format!("call_{:016x}", RandomState::new().hash_one((self.seed, self.usage.prompt)))
    }
}
