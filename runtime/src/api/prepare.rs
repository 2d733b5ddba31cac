//! From a prompt and its options to a reply that is ready to run. Whatever can be wrong with either fails here.

use std::{fmt, slice, sync::Arc};

use super::{GenerateOptions, Generation, Model, sampling};
use crate::{
    Message, Result, ToolChoice,
    engine::Engine,
    error::{bail, ensure, error, native_or_npm},
    scheduler::{Request, Steering},
    text::{
        AllowedCalls, Conversation, EncodedPrompt, FittedConversation, ReplyForm, Sight, Splitter, TextStream, Thought,
    },
};

/// What a reply follows.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Prompt<'a> {
    /// Text to continue, with no chat template. Control tokens that it spells are read as such.
    Text(&'a str),
    /// Tokens to continue, exactly as they are given.
    Tokens(&'a [u32]),
    /// A conversation to answer, through the model's chat template.
    Messages(&'a [Message]),
}

/// A reply whose prompt has been tokenized and whose options have been checked, from [`Model::prepare`].
///
/// Nothing has run on the device yet. Give it to [`Session::start`](crate::Session::start) or
/// [`Batch::add`](crate::Batch::add).
#[must_use = "nothing is generated until a session or a batch takes the reply"]
pub struct PreparedReply {
    /// The engine whose vocabulary and context the prompt was checked against.
    engine: Arc<Engine>,
    pub(crate) generation: Generation,
}

impl PreparedReply {
    /// The prompt as the model will read it. An image has a placeholder token for each of its embeddings.
    pub fn prompt_tokens(&self) -> &[u32] {
        self.generation.prompt()
    }

    /// Lowers the [most tokens](GenerateOptions::max_tokens) in the reply to `tokens`, and says whether that was higher.
    pub fn shorten(&mut self, tokens: usize) -> bool {
        let request = self.generation.request.as_mut().filter(|request| request.max_tokens > tokens);
        request.map(|request| request.max_tokens = tokens).is_some()
    }

    pub(super) fn into_generation(self, model: &Model) -> Result<Generation> {
        ensure!(Arc::ptr_eq(&self.engine, &model.engine), InvalidInput, "the reply was prepared by another model");
        Ok(self.generation)
    }
}

impl fmt::Debug for PreparedReply {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("PreparedReply").field("prompt", &self.prompt_tokens().len()).finish_non_exhaustive()
    }
}

impl Model {
    /// Renders and tokenizes a prompt, checks it and the options, and compiles any grammar.
    ///
    /// It works on the calling thread and does not use the device, so a server can prepare requests on other threads
    /// than the one that steps its [`Batch`](crate::Batch). The first prompt with an image waits for
    /// [`Self::load_vision`], unless that has been called. The options' cancel then ends that load, with its error.
    pub fn prepare(&self, prompt: Prompt<'_>, options: &GenerateOptions) -> Result<PreparedReply> {
        let generation = match prompt {
            Prompt::Text(text) => self.prepare_raw(self.encode_prompt(text)?, options)?,
            Prompt::Tokens(tokens) => self.prepare_raw(tokens.to_vec(), options)?,
            Prompt::Messages(messages) => self.prepare_chat(messages, options)?,
        };
        Ok(PreparedReply { engine: self.engine.clone(), generation })
    }

    fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        let tokenizer = &self.language()?.tokenizer.inner;
        tokenizer.refuse_overflow(text, None, self.context())?;
        tokenizer.encode(text, true)
    }

    fn prepare_raw(&self, tokens: Vec<u32>, options: &GenerateOptions) -> Result<Generation> {
        ensure!(options.offered_tools()?.is_empty(), InvalidInput, "tools need a chat, not a raw prompt");
        let prompt = EncodedPrompt { tokens, spans: Vec::new(), thought: Thought::Never };
        self.prepare_encoded(prompt, None, ReplyForm::PLAIN, options)
    }

    fn prepare_chat(&self, messages: &[Message], options: &GenerateOptions) -> Result<Generation> {
        let conversation = self.fit_chat(messages, options)?;
        let prompt = conversation.prompt()?;
        if !conversation.is_whole() {
            log::warn!("the chat template leaves a part of the conversation out of the prompt");
        }
        let is_within_turn = messages.last().is_some_and(|message| message.role() == "tool");
        let marks = Marks { is_within_turn, ..Marks::of(&conversation, &prompt.tokens) };
        let has_tools = !options.offered_tools()?.is_empty() || messages.iter().any(|message| message.role() == "tool");
        let form = self.language()?.reply_form();
        let form = if has_tools { form } else { form.without_tools() };
        self.prepare_encoded(prompt, Some(marks), form, options)
    }

    pub(crate) fn fit_chat<'a>(
        &'a self,
        messages: &'a [Message],
        options: &'a GenerateOptions,
    ) -> Result<FittedConversation<'a>> {
        let fitted = self.fit_chat_of_any_length(messages, options)?;
        fitted.refuse_overflow(self.context())?;
        Ok(fitted)
    }

    pub(super) fn fit_chat_of_any_length<'a>(
        &'a self,
        messages: &'a [Message],
        options: &'a GenerateOptions,
    ) -> Result<FittedConversation<'a>> {
        let language = self.language()?;
        let vision = self.vision_for(messages, &options.cancel)?;
        let Some(template) = &language.template else {
            let option = native_or_npm("--chat-template", "the option chatTemplate");
            bail!(Template, "the model has no chat template; give one when it loads, as {option} does")
        };
        let sight = vision.map(|vision| Sight { vision, context: self.context() });
        template.fit(&language.tokenizer.inner, Conversation { sight, ..options.conversation(messages)? })
    }

    /// A raw prompt has no `marks`.
    pub(super) fn prepare_encoded(
        &self,
        prompt: EncodedPrompt,
        marks: Option<Marks>,
        form: ReplyForm,
        options: &GenerateOptions,
    ) -> Result<Generation> {
        let EncodedPrompt { tokens, spans, mut thought } = prompt;
        let opens_turn = marks.is_some() && !options.continues_final_message;
        let language = self.language()?;
        let sampler = options.sampling.sampler(language.defaults, options.seed)?;
        let biases = sampling::biases(&options.biases, &language.suppressed_tokens, self.vocabulary())?;
        options.check_logprobs()?;
        self.engine.check(&tokens)?;
        let calls = allowed_calls(form, options)?;

        let mut guide = None;
        if options.needs_grammar() {
            guide = Some(self.guide(thought, options.format.as_ref(), calls)?);
        } else if opens_turn && thought == Thought::Never {
            // A fine-tuned model may think though its template never says so.
            thought = Thought::Possible;
        }
        // A grammar counts every byte, so under one a leading space must stay, and so must the model's own markers.
        let keeps_leading_space = !opens_turn || guide.is_some();
        let spelled_form = if guide.is_some() { language.reply_form() } else { form };

        let before_last_token = tokens.len() - 1;
        let raw = Marks { preamble: 0, stable: before_last_token, is_within_turn: false };
        let Marks { preamble, stable, is_within_turn } = marks.unwrap_or(raw);
        let request = Request {
            preamble: preamble.min(before_last_token),
            stable: stable.min(before_last_token),
            is_within_turn,
            prompt: tokens,
            spans: self.spans_of(spans)?,
            most_reused: usize::MAX,
            max_tokens: options.max_tokens.unwrap_or(self.default_max_tokens),
            sampler,
            steering: Steering { guide, alternatives: options.logprobs, biases },
            prompt_alternatives: options.prompt_logprobs,
        };
        let stream = TextStream::new(keeps_leading_space).with_markers_of(spelled_form);
        let splitter = Splitter::new(thought, form, calls.tools, options.format.is_some());
        let splitter = splitter.streaming_calls(options.streams_tool_calls);
        Ok(Generation::new(language.clone(), request, stream, splitter, options))
    }
}

/// How many tokens of a chat's prompt later prompts are likely to start with.
pub(super) struct Marks {
    /// For another conversation with the same system messages and tools.
    preamble: usize,
    /// For this conversation's next turn. A template may write a past reply differently from its first token on, for
    /// example without its reasoning.
    stable: usize,
    is_within_turn: bool,
}

impl Marks {
    /// Marks only save work, so a template that refuses to show one gets 0.
    pub fn of(conversation: &FittedConversation, prompt: &[u32]) -> Self {
        let shared_with = |other: Result<Vec<u32>>| {
            other.unwrap_or_default().iter().zip(prompt).take_while(|(theirs, ours)| theirs == ours).count()
        };
        Self {
            preamble: shared_with(conversation.preamble()),
            stable: shared_with(conversation.history()),
            is_within_turn: false,
        }
    }
}

/// The calls that a reply may or must make, and the form in which the model writes them.
fn allowed_calls(form: ReplyForm, options: &GenerateOptions) -> Result<AllowedCalls<'_>> {
    let required = options.requires_call();
    // A model that was not trained to call tools does not know when to stop, once it has been made to call one.
    let would_go_on = form.is_prompted() && (required || options.format.is_some());
    let several = form.allows_several_calls() && !would_go_on && options.parallel_tool_calls != Some(false);
    let mut calls = AllowedCalls { form, tools: options.offered_tools()?, required, several };
    if let ToolChoice::Named(name) = &options.tool_choice {
        let named = calls.tools.iter().find(|tool| tool.name == *name);
        let named = named.ok_or_else(|| error!(InvalidInput, "there is no tool called {name:?}"))?;
        calls.tools = slice::from_ref(named);
        calls.several = false;
    }
    Ok(calls)
}
