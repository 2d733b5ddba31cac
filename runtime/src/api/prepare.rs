//! From a prompt and its options to a [`Generation`]. Whatever can be wrong with either fails here.

use super::{GenerateOptions, Generation};
use crate::{
    Message, Model, Result, ToolChoice,
    error::{ensure, error},
    scheduler::{Request, Steering},
    text::{AllowedCalls, CallForm, ChatTemplate, Conversation, EncodedPrompt, Grammar, Splitter, TextStream, Thought},
};

impl Model {
    /// Continues `text`, with no chat template.
    pub(crate) fn prepare_text(&self, text: &str, options: &GenerateOptions) -> Result<Generation> {
        self.prepare_tokens(self.language.tokenizer.encode(text, true)?, options)
    }

    pub(crate) fn prepare_tokens(&self, tokens: Vec<u32>, options: &GenerateOptions) -> Result<Generation> {
        ensure!(options.offered_tools()?.is_empty(), InvalidInput, "tools need a chat, not a raw prompt");
        self.prepare(EncodedPrompt { tokens, thought: Thought::Never }, None, options)
    }

    /// Answers `messages`, through the chat template.
    pub(crate) fn prepare_chat(&self, messages: &[Message], options: &GenerateOptions) -> Result<Generation> {
        let prompt = self.encode(messages, options, true)?;
        // A template may write a past reply differently from its first token on, for example without its reasoning.
        let history = self.encode(messages, options, false).map(|prompt| prompt.tokens).unwrap_or_default();
        let stable = history.iter().zip(&prompt.tokens).take_while(|(past, now)| past == now).count();
        self.prepare(prompt, Some(stable), options)
    }

    pub(crate) fn encode(
        &self,
        messages: &[Message],
        options: &GenerateOptions,
        for_reply: bool,
    ) -> Result<EncodedPrompt> {
        let template =
            self.language.template.as_ref().ok_or_else(|| error!(Template, "the model has no chat template"))?;
        let conversation = Conversation { messages, tools: options.offered_tools()?, thinking: options.thinking };
        template.encode(&self.language.tokenizer, conversation, for_reply)
    }

    /// `history` is how many of a chat's tokens the next turn will repeat.
    fn prepare(&self, prompt: EncodedPrompt, history: Option<usize>, options: &GenerateOptions) -> Result<Generation> {
        let (EncodedPrompt { tokens, mut thought }, sampler) = (prompt, options.sampler(self.language.defaults)?);
        self.engine.check(&tokens)?;
        let calls = self.calls(options)?;
        let guide = match options.needs_grammar() {
            true => Some(self.guide(&Grammar::new(thought, options.format.as_ref(), calls)?)?),
            false => None,
        };
        // A fine-tuned model may think though its template never says so.
        if guide.is_none() && history.is_some() && thought == Thought::Never {
            thought = Thought::Possible;
        }
        // A grammar counts every byte, so a leading space must stay.
        let stream = TextStream::new(history.is_none() || guide.is_some());
        let request = Request {
            stable: history.unwrap_or(usize::MAX).min(tokens.len() - 1),
            prompt: tokens,
            max_tokens: options.max_tokens.unwrap_or(usize::MAX),
            sampler,
            steering: Steering { guide, alternatives: options.top_logprobs()? },
        };
        Ok(Generation::new(
            self.language.clone(),
            request,
            stream,
            Splitter::new(thought, calls.form, calls.tools),
            options,
        ))
    }

    fn calls<'a>(&self, options: &'a GenerateOptions) -> Result<AllowedCalls<'a>> {
        let (mut tools, form) =
            (options.offered_tools()?, self.language.template.as_ref().and_then(ChatTemplate::call_form));
        if let ToolChoice::Named(name) = &options.tool_choice {
            let named = tools.iter().find(|tool| tool.name == *name);
            tools =
                std::slice::from_ref(named.ok_or_else(|| error!(InvalidInput, "there is no tool called {name:?}"))?);
        }
        // A model that was not trained to call tools does not know when to stop.
        let several = form.is_some() && !matches!(options.tool_choice, ToolChoice::Named(_));
        Ok(AllowedCalls { form: form.unwrap_or(CallForm::Hermes), tools, required: options.requires_call(), several })
    }
}
