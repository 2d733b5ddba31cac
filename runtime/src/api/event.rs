//! What a reply gives.

use crate::ToolCall;

/// The next part of a reply. Text is whole UTF-8, and never empty.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// A piece of the answer.
    Text(String),
    /// A piece of what the model thinks before it answers.
    Reasoning(String),
    /// A whole call.
    ToolCall(ToolCall),
    /// The id and name of a call that is being made, with the next piece of its arguments, if
    /// [`GenerateOptions::stream_tool_calls`](crate::GenerateOptions::stream_tool_calls) asks.
    ///
    /// The pieces join to the arguments of the [`Event::ToolCall`] that follows them. None follows if the call is cut
    /// short or proves faulty, and the reply then does not end with [`Finish::ToolCalls`]. A call may also come with no pieces before it.
    ToolCallPiece(ToolCall),
    /// A generated token, ahead of its text, if [`GenerateOptions::logprobs`](crate::GenerateOptions::logprobs) asks.
    Logprob(Logprob),
    /// A token of the prompt, if [`GenerateOptions::prompt_logprobs`](crate::GenerateOptions::prompt_logprobs) asks.
    /// Each but the first has one, in order, and they come before any other event.
    PromptLogprob(Logprob),
    /// The stop string that ended the reply, as its last event, if
    /// [`GenerateOptions::report_stop_string`](crate::GenerateOptions::report_stop_string) asks.
    StopString(String),
}

/// A token, and how likely the model found it before any bias, penalty, temperature or format.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprob {
    /// Its id.
    pub token: u32,
    /// Its text, which need not be whole characters. A control token has none.
    pub bytes: Vec<u8>,
    /// The natural logarithm of its probability.
    pub logprob: f32,
    /// The likeliest tokens in its place, from the top. Their own lists are empty.
    pub top: Vec<Logprob>,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model ended it, or a stop string did.
    Stop,
    /// It reached its most tokens, or filled the context.
    Length,
    /// It was cancelled.
    Cancelled,
    /// Reading it gave an error.
    Failed,
    /// The model ended it, and waits for the results of its calls.
    ToolCalls,
}

/// What a reply has cost so far, in tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The whole prompt.
    pub prompt: usize,
    /// The part of the prompt that was already in the session's cache.
    pub cached: usize,
    /// The reply, with its reasoning and its end token.
    pub generated: usize,
    /// The part of the reply up to the end of its reasoning.
    pub reasoning: usize,
    /// Drafts that were verified.
    pub drafted: usize,
    /// Drafts that proved right.
    pub accepted: usize,
}
