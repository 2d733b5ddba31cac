//! Prompts in, replies out, on a cache that outlives each.

use std::fmt;

use super::{GenerateOptions, Reply};
use crate::{Message, Model, Result, scheduler::Scheduler, wait::Lendable};

/// A model with a cache of its own. Each prompt costs only what it does not share with the one before and its reply.
pub struct Session {
    pub(super) model: Model,
    pub(super) batch: Lendable<Scheduler>,
}

impl Session {
    pub(crate) async fn new(model: Model) -> Result<Self> {
        Ok(Self {
            batch: Lendable::new(Scheduler::new(model.engine.clone(), model.engine.speculation, 1).await?),
            model,
        })
    }

    /// Continues `text`, with no chat template. Control tokens that it spells are read as such.
    pub fn complete(&mut self, text: &str, options: &GenerateOptions) -> Result<Reply<'_>> {
        Ok(Reply::new(self.model.prepare_text(text, options)?, self))
    }

    /// Answers a conversation, through the model's chat template.
    pub fn respond(&mut self, messages: &[Message], options: &GenerateOptions) -> Result<Reply<'_>> {
        Ok(Reply::new(self.model.prepare_chat(messages, options)?, self))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Session").field("model", &self.model).finish_non_exhaustive()
    }
}
