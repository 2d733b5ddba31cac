//! The tokens of a prompt, for a caller that wants no reply to it.

use super::{GenerateOptions, Model, Prompt};
use crate::Result;

impl Model {
    /// The tokens that [`Self::prepare`] would make of a prompt, even if they do not fit in the context.
    pub fn prompt_tokens(&self, prompt: Prompt<'_>, options: &GenerateOptions) -> Result<Vec<u32>> {
        match prompt {
            Prompt::Text(text) => self.tokenizer()?.encode(text, true),
            Prompt::Tokens(tokens) => Ok(tokens.to_vec()),
            Prompt::Messages(messages) => Ok(self.fit_chat_of_any_length(messages, options)?.prompt()?.tokens),
        }
    }

    /// The source of the chat template, if the model has one.
    pub fn chat_template(&self) -> Option<&str> {
        Some(self.language.as_ref()?.template.as_ref()?.source())
    }
}
