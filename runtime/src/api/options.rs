//! The settings of one reply.

use std::hash::{BuildHasher, RandomState};

use crate::{Cancel, Result, Tool, ToolChoice, backend::Sampler, error::ensure, text::AnswerFormat};

/// As in OpenAI's API.
const MAX_TOP_LOGPROBS: usize = 20;

/// How a reply is generated. What is not set takes the model's own default.
///
/// A model with no defaults is greedy. For a greedy model, top-k, top-p or min-p implies a temperature of 1.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GenerateOptions {
    sampling: Sampling,
    seed: Option<u64>,
    pub(super) max_tokens: Option<usize>,
    pub(super) stops: Vec<String>,
    pub(super) cancel: Cancel,
    pub(super) format: Option<AnswerFormat>,
    tools: Vec<Tool>,
    pub(super) tool_choice: ToolChoice,
    pub(super) parallel_tool_calls: Option<bool>,
    pub(super) thinking: Option<bool>,
    logprobs: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sampling {
    pub temperature: Option<f32>,
    pub top_k: Option<u32>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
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

    /// Makes sampling repeatable, for one release on one device.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// The most tokens in the reply. The default is what the context has room for.
    pub fn max_tokens(mut self, tokens: usize) -> Self {
        self.max_tokens = Some(tokens);
        self
    }

    /// Adds a text before which the answer ends. Reasoning and tool calls may contain it.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stops.push(text.into());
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

    /// Whether a model that can reason before it answers does so. The default is its template's.
    pub fn thinking(mut self, thinks: bool) -> Self {
        self.thinking = Some(thinks);
        self
    }

    /// Reports the log-probability of each token, and of the `top` likeliest in its place, from 0 to 20.
    pub fn logprobs(mut self, top: usize) -> Self {
        self.logprobs = Some(top);
        self
    }

    pub(super) fn top_logprobs(&self) -> Result<Option<usize>> {
        let top = self.logprobs.unwrap_or(0);
        ensure!(top <= MAX_TOP_LOGPROBS, InvalidInput, "logprobs can list 0 to {MAX_TOP_LOGPROBS} tokens, not {top}");
        Ok(self.logprobs)
    }

    pub(super) fn requires_call(&self) -> bool {
        matches!(self.tool_choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    pub(crate) fn needs_grammar(&self) -> bool {
        let is_strict = self.tool_choice != ToolChoice::None && self.tools.iter().any(|tool| tool.strict);
        self.format.is_some() || self.requires_call() || is_strict
    }

    /// The tools that the model is shown.
    pub(super) fn offered_tools(&self) -> Result<&[Tool]> {
        ensure!(
            !self.tools.is_empty() || !self.requires_call(),
            InvalidInput,
            "a call is required, but there are no tools"
        );
        let mut names = std::collections::HashSet::new();
        for Tool { name, .. } in &self.tools {
            ensure!(names.insert(name), InvalidInput, "two tools are called {name}");
        }
        Ok(if self.tool_choice == ToolChoice::None { &[] } else { &self.tools })
    }

    pub(super) fn sampler(&self, defaults: Sampling) -> Result<Sampler> {
        let own = self.sampling;
        let (top_k, top_p, min_p) =
            (own.top_k.or(defaults.top_k), own.top_p.or(defaults.top_p), own.min_p.or(defaults.min_p));
        let filters =
            |sampling: Sampling| sampling.top_k.is_some() || sampling.top_p.is_some() || sampling.min_p.is_some();
        let default = defaults.temperature.unwrap_or(if filters(defaults) { 1.0 } else { 0.0 });
        let temperature = own.temperature.unwrap_or(if default == 0.0 && filters(own) { 1.0 } else { default });
        let (top_p, min_p) = (top_p.unwrap_or(1.0), min_p.unwrap_or(0.0));
        let penalty = own.repetition_penalty.or(defaults.repetition_penalty).unwrap_or(1.0);
        let ranges = [
            ("temperature", temperature, 0.0..=1e6),
            ("top-p", top_p, 0.0..=1.0),
            ("min-p", min_p, 0.0..=1.0),
            ("repetition penalty", penalty, 1e-6..=1e6),
        ];
        for (name, value, range) in ranges {
            ensure!(
                range.contains(&value),
                InvalidInput,
                "{name} must be from {} to {}, not {value}",
                range.start(),
                range.end()
            );
        }
        Ok(Sampler {
            // Dividing by less could overflow, and would choose the best token anyway.
            temperature: if temperature < 1e-6 { 0.0 } else { temperature },
            top_k: top_k.unwrap_or(0),
            top_p,
            min_p,
            repetition_penalty: penalty,
            seed: self.seed.unwrap_or_else(|| RandomState::new().hash_one(())),
        })
    }
}
