//! Prompts in, replies out, on a cache that outlives each.

use std::fmt;

use super::{GenerateOptions, Reply};
use crate::{
    Message, Model, Result,
    error::error,
    session::{Request, Sequence},
};

/// A model with a cache of its own. Each prompt costs only what it does not share with the one before and its reply.
pub struct Session {
    pub(super) model: Model,
    pub(super) sequence: Sequence,
}

impl Session {
    pub(crate) async fn new(model: Model) -> Result<Self> {
        Ok(Self { sequence: Sequence::new(model.engine.clone(), model.engine.speculation).await?, model })
    }

    /// Continues `text`, with no chat template. Control tokens that it spells are read as such.
    pub fn complete(&mut self, text: &str, options: &GenerateOptions) -> Result<Reply<'_>> {
        let prompt = self.model.language.tokenizer.encode(text, true)?;
        let request = self.request(prompt.len().saturating_sub(1), prompt, options)?;
        Ok(Reply::new(self, request, options, true))
    }

    /// Answers a conversation, through the model's chat template.
    pub fn respond(&mut self, messages: &[Message], options: &GenerateOptions) -> Result<Reply<'_>> {
        let request = self.chat_request(messages, self.encode(messages, true)?, options)?;
        Ok(Reply::new(self, request, options, false))
    }

    pub(super) fn encode(&self, messages: &[Message], for_reply: bool) -> Result<Vec<u32>> {
        let language = &self.model.language;
        let template = language.template.as_ref().ok_or_else(|| error!(Template, "the model has no chat template"))?;
        template.encode(&language.tokenizer, messages, for_reply)
    }

    pub(super) fn chat_request(
        &self,
        messages: &[Message],
        prompt: Vec<u32>,
        options: &GenerateOptions,
    ) -> Result<Request> {
        // A template may write a past reply differently from its first token on, for example without its reasoning.
        let history = self.encode(messages, false).unwrap_or_default();
        let stable = history.iter().zip(&prompt).take_while(|(past, now)| past == now).count();
        self.request(stable.min(prompt.len().saturating_sub(1)), prompt, options)
    }

    fn request(&self, stable: usize, prompt: Vec<u32>, options: &GenerateOptions) -> Result<Request> {
        self.sequence.check(&prompt)?;
        let sampler = options.sampler(self.model.language.defaults)?;
        Ok(Request { prompt, stable, max_tokens: options.max_tokens.unwrap_or(usize::MAX), sampler })
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Session").field("model", &self.model).finish_non_exhaustive()
    }
}
