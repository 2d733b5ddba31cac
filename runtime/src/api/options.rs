//! The settings of one reply.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::sampling::Sampling;
use crate::{
    Cancel, Message, ReasoningEffort, Result, Tool, ToolChoice,
    backend::Bias,
    error::{ensure, error},
    text::{AnswerFormat, Conversation},
};

/// The variables that the options for thinking and for effort stand for.
const THINKING_VARIABLES: [&str; 2] = ["enable_thinking", "reasoning_effort"];

/// This is the limit of OpenAI's API too.
const MAX_TOP_LOGPROBS: usize = 20;

/// How a reply is generated. What is not set takes the model's own default.
///
/// A model with no defaults is greedy. For a greedy model, top-k, top-p or min-p implies a temperature of 1.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GenerateOptions {
    pub(super) sampling: Sampling,
    /// A later one for a token overrides an earlier.
    pub(super) biases: Vec<Bias>,
    pub(super) seed: Option<u64>,
    pub(super) max_tokens: Option<usize>,
    pub(super) stops: Vec<String>,
    pub(super) reports_stop_string: bool,
    pub(super) cancel: Cancel,
    pub(super) format: Option<AnswerFormat>,
    tools: Vec<Tool>,
    pub(super) tool_choice: ToolChoice,
    pub(super) parallel_tool_calls: Option<bool>,
    pub(super) streams_tool_calls: bool,
    thinking: Option<bool>,
    reasoning_effort: Option<ReasoningEffort>,
    /// JSON objects, of which a later one overrides an earlier.
    template_variables: Vec<String>,
    pub(super) continues_final_message: bool,
    pub(super) logprobs: Option<usize>,
    pub(super) prompt_logprobs: Option<usize>,
}

impl GenerateOptions {
    /// The model's own defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Divides the logits. Zero always takes the most likely token.
    pub fn temperature(mut self, temperature: f32) -> Self {
        self.sampling.temperature = Some(temperature);
        self
    }

    /// Keeps this many of the most likely tokens. Zero keeps all.
    pub fn top_k(mut self, count: u32) -> Self {
        self.sampling.top_k = Some(count);
        self
    }

    /// Keeps the most likely tokens that together have this probability, from 0 to 1.
    pub fn top_p(mut self, probability: f32) -> Self {
        self.sampling.top_p = Some(probability);
        self
    }

    /// Keeps the tokens that have at least this share of the top probability, from 0 to 1.
    pub fn min_p(mut self, share: f32) -> Self {
        self.sampling.min_p = Some(share);
        self
    }

    /// Above 1, makes each token of the prompt and the reply so far less likely.
    pub fn repetition_penalty(mut self, penalty: f32) -> Self {
        self.sampling.repetition_penalty = Some(penalty);
        self
    }

    /// Has the [repetition penalty](Self::repetition_penalty) look at only this many of the latest tokens.
    pub fn repetition_window(mut self, tokens: usize) -> Self {
        self.sampling.repetition_window = Some(tokens);
        self
    }

    /// Takes this from the logit of each token that is in the reply so far. The prompt does not count.
    ///
    /// It can be from −100 to 100, and is usually from 0 to 2.
    pub fn presence_penalty(mut self, penalty: f32) -> Self {
        self.sampling.presence_penalty = Some(penalty);
        self
    }

    /// As [`Self::presence_penalty`], but it is taken once for each time that the token is in the reply.
    pub fn frequency_penalty(mut self, penalty: f32) -> Self {
        self.sampling.frequency_penalty = Some(penalty);
        self
    }

    /// Adds `bias` to a token's logit, before any penalty. It replaces an earlier bias of that token.
    ///
    /// [`f32::NEG_INFINITY`] bans the token, unless a format allows only banned ones. The tokens that a model's files
    /// suppress are banned by default.
    pub fn logit_bias(mut self, token: u32, bias: f32) -> Self {
        self.biases.push(Bias { token, amount: bias });
        self
    }

    /// Makes sampling repeatable, for one release on one device.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// The most tokens in the reply. The default is 32,768, so that a model that loops still ends.
    ///
    /// If the model was loaded with a [context](crate::ModelBuilder::context), the default is all that it has room for.
    pub fn max_tokens(mut self, tokens: usize) -> Self {
        self.max_tokens = Some(tokens);
        self
    }

    /// Adds a text before which the answer ends. Reasoning and tool calls may contain it.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stops.push(text.into());
        self
    }

    /// With `true`, a reply that a [stop string](Self::stop) ends says which in an [`Event::StopString`](crate::Event::StopString).
    pub fn report_stop_string(mut self, reports: bool) -> Self {
        self.reports_stop_string = reports;
        self
    }

    /// Ends the reply when `cancel` is signalled.
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.cancel = cancel.clone();
        self
    }

    /// Makes the answer JSON that follows this JSON Schema, given as text or as a `serde_json::Value`.
    ///
    /// The model does not see the schema, so say in the prompt what it should write. It replaces a regex.
    pub fn json_schema(mut self, schema: impl ToString) -> Self {
        self.format = Some(AnswerFormat::JsonSchema(schema.to_string()));
        self
    }

    /// Makes the whole answer match this regular expression. It replaces a schema.
    pub fn regex(mut self, pattern: impl Into<String>) -> Self {
        self.format = Some(AnswerFormat::Regex(pattern.into()));
        self
    }

    /// Adds a function that the model may call.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Whether the reply calls tools.
    pub fn tool_choice(mut self, choice: ToolChoice) -> Self {
        self.tool_choice = choice;
        self
    }

    /// With `false`, the reply ends at its first call.
    pub fn parallel_tool_calls(mut self, allowed: bool) -> Self {
        self.parallel_tool_calls = Some(allowed);
        self
    }

    /// With `true`, a call's arguments also come as they are made, in [`Event::ToolCallPiece`](crate::Event::ToolCallPiece).
    pub fn stream_tool_calls(mut self, streams: bool) -> Self {
        self.streams_tool_calls = streams;
        self
    }

    /// Whether a model that can reason before it answers does so. The default is its template's.
    pub fn thinking(mut self, thinks: bool) -> Self {
        self.thinking = Some(thinks);
        self
    }

    /// How much the model reasons. It also switches [thinking](Self::thinking) on or off, unless that is set.
    ///
    /// The template gets the level as `reasoning_effort`. If it refuses that level, it gets the nearest that it takes.
    pub fn reasoning_effort(mut self, effort: ReasoningEffort) -> Self {
        self.reasoning_effort = Some(effort);
        self
    }

    /// Gives the chat template the members of a JSON object as variables, from text or from a `serde_json::Value`.
    ///
    /// They join those of earlier calls. Their strings are only ever text, as a message's are.
    pub fn template_variables(mut self, variables: impl ToString) -> Self {
        self.template_variables.push(variables.to_string());
        self
    }

    /// With `true`, the reply goes on from the end of the last message, which must be the assistant's.
    ///
    /// The reply has only the new text. A [`Chat`](crate::Chat) adds it to that message.
    pub fn continue_final_message(mut self, continues: bool) -> Self {
        self.continues_final_message = continues;
        self
    }

    /// Reports the log-probability of each token, and of the `top` likeliest in its place, from 0 to 20.
    pub fn logprobs(mut self, top: usize) -> Self {
        self.logprobs = Some(top);
        self
    }

    /// As [`Self::logprobs`], for each token of the prompt but the first. They come as
    /// [`Event::PromptLogprob`](crate::Event::PromptLogprob).
    ///
    /// The whole prompt is then computed, even what is cached. To score a text and generate nothing, set
    /// [`Self::max_tokens`] to 0. Together with [`Self::logprobs`] it reports the end token too, so that no token of the
    /// sequence is left out.
    pub fn prompt_logprobs(mut self, top: usize) -> Self {
        self.prompt_logprobs = Some(top);
        self
    }

    /// The [seed](Self::seed), if one has been set.
    pub fn get_seed(&self) -> Option<u64> {
        self.seed
    }

    /// The [most tokens](Self::max_tokens) in the reply, if that has been set.
    pub fn get_max_tokens(&self) -> Option<usize> {
        self.max_tokens
    }

    pub(super) fn check_logprobs(&self) -> Result<()> {
        let top = self.logprobs.max(self.prompt_logprobs).unwrap_or(0);
        ensure!(top <= MAX_TOP_LOGPROBS, InvalidInput, "logprobs can list 0 to {MAX_TOP_LOGPROBS} tokens, not {top}");
        Ok(())
    }

    pub(super) fn requires_call(&self) -> bool {
        matches!(self.tool_choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    pub(super) fn needs_grammar(&self) -> bool {
        let offers_strict_tool = self.tool_choice != ToolChoice::None && self.tools.iter().any(|tool| tool.strict);
        self.format.is_some() || self.requires_call() || offers_strict_tool
    }

    /// All that the chat template is given for `messages`.
    pub(super) fn conversation<'a>(&'a self, messages: &'a [Message]) -> Result<Conversation<'a>> {
        let mut variables = Map::new();
        for text in &self.template_variables {
            let members: Map<String, Value> = serde_json::from_str(text).map_err(|cause| {
                error!(InvalidInput, "a template's variables must be a JSON object: {cause}").with_source(cause)
            })?;
            variables.extend(members);
        }
        // Clients send null for a setting that they leave open, but a template would take it for a choice.
        variables.retain(|name, value| !(value.is_null() && THINKING_VARIABLES.contains(&name.as_str())));
        let thinks_by_effort = self.reasoning_effort.map(|effort| effort != ReasoningEffort::None);
        let thinks_by_variable = variables.get("enable_thinking").and_then(Value::as_bool);
        Ok(Conversation {
            messages,
            tools: self.offered_tools()?,
            thinking: self.thinking.or(thinks_by_effort).or(thinks_by_variable),
            effort: self.reasoning_effort,
            variables,
            continues: self.continues_final_message,
            sight: None,
        })
    }

    /// The tools that the model is shown.
    pub(super) fn offered_tools(&self) -> Result<&[Tool]> {
        if self.requires_call() {
            ensure!(!self.tools.is_empty(), InvalidInput, "a call is required, but there are no tools");
        }
        let mut names = HashSet::new();
        for Tool { name, .. } in &self.tools {
            let is_new = names.insert(name);
            ensure!(is_new, InvalidInput, "two tools are called {name}");
        }
        Ok(if self.tool_choice == ToolChoice::None { &[] } else { &self.tools })
    }
}
