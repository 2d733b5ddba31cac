//! From a conversation and its settings to the tokens of a prompt.

use serde_json::{Map, Value};

use super::{
    ChatTemplate, ReasoningEffort, escape,
    images::{ImageSpan, Images, Sight, write_parts},
    jinja::{Budget, is_exhausted, render_and_charge},
    repairs::count_opening_instructions,
    reshape::{Rendered, Reshaped, reshape},
};
use crate::{
    Result,
    error::{ensure, error},
    text::{Message, ReplyForm, Thought, Tokenizer, Tool, forms::settle_thought, tools::MAX_NAME_BYTES},
};

/// These come from the conversation, so a caller cannot give them as variables.
const RESERVED_VARIABLES: [&str; 3] = ["messages", "tools", "add_generation_prompt"];
/// Follows a message that is to be continued, and shows where to cut the prompt.
const CONTINUE_HERE: &str = "tokmillContinueHere";
/// Stands for the first question of any conversation, and shows where conversations begin to differ.
const ANY_QUESTION: &str = "tokmillAnyQuestion";

#[derive(Clone, Default)]
pub(crate) struct Conversation<'a> {
    pub messages: &'a [Message],
    pub tools: &'a [Tool],
    /// Whether the model should reason before it answers. `None` leaves that to the template.
    pub thinking: Option<bool>,
    pub effort: Option<ReasoningEffort>,
    /// The caller's own variables.
    pub variables: Map<String, Value>,
    /// Whether the reply goes on from the last message, and opens no turn of its own.
    pub continues: bool,
    /// It is given if the messages have images, and only then.
    pub sight: Option<Sight>,
}

pub(crate) struct EncodedPrompt {
    pub tokens: Vec<u32>,
    pub spans: Vec<ImageSpan>,
    /// Whether the reply to these tokens begins with reasoning.
    pub thought: Thought,
}

/// A conversation in a shape that its template takes.
pub(crate) struct FittedConversation<'a> {
    renderer: Renderer<'a>,
    /// The system messages at its start, before any repair.
    instructions: Vec<Message>,
    shape: Reshaped,
}

/// A template, with all that it is given but the messages.
struct Renderer<'a> {
    template: &'a ChatTemplate,
    source: &'a str,
    tokenizer: &'a Tokenizer,
    conversation: Conversation<'a>,
    images: Option<Images>,
    /// Whether messages with no images are lists of parts too.
    always_parts: bool,
    budget: Budget,
}

impl ChatTemplate {
    /// Reshapes the messages, and chooses the level of effort, so that the template takes them.
    pub fn fit<'a>(
        &'a self,
        tokenizer: &'a Tokenizer,
        conversation: Conversation<'a>,
    ) -> Result<FittedConversation<'a>> {
        conversation.check()?;
        let source = match &self.source_for_tools {
            Some(source) if !conversation.tools.is_empty() => source,
            _ => &self.source,
        };
        let mut messages = conversation.messages.to_vec();
        let form = ReplyForm::of_template(source);
        let mut images = None;
        if let Some(sight) = &conversation.sight {
            let texts = form.variables(&messages, conversation.tools).to_string();
            images = Some(Images::take_from(&mut messages, &texts, sight)?);
        }
        let instructions = messages[..count_opening_instructions(&messages)].to_vec();
        let continues = conversation.continues;
        if continues && let Some(last) = messages.pop() {
            let content = [last.content(), CONTINUE_HERE].concat();
            messages.push(last.with_content(content));
        }
        let always_parts = *self.takes_only_parts.get_or_init(|| self.drops_strings(tokenizer));
        let mut renderer = Renderer { source, conversation, images, always_parts, ..Renderer::plain(self, tokenizer) };
        renderer.choose_effort();
        let render = |messages: &[Message]| renderer.render(messages, !continues);
        let shape = reshape(&messages, renderer.image_count(), form, &renderer.budget, &render)?;
        Ok(FittedConversation { renderer, instructions, shape })
    }

    /// Whether it writes a question that is a list of parts, but not one that is a string.
    fn drops_strings(&self, tokenizer: &Tokenizer) -> bool {
        let writes_question = |always_parts| {
            let renderer = Renderer { always_parts, ..Renderer::plain(self, tokenizer) };
            let rendered = renderer.render(&[Message::user(ANY_QUESTION)], true);
            rendered.is_ok_and(|rendered| rendered.text.contains(ANY_QUESTION))
        };
        // A template that reads parts has to name their field. That spares most templates the trial.
        self.mentions("text") && !writes_question(false) && writes_question(true)
    }
}

impl Conversation<'_> {
    fn check(&self) -> Result<()> {
        // Every result repeats the name of its call, so a long name would multiply the size of the variables.
        for call in self.messages.iter().flat_map(Message::tool_calls) {
            let fits = call.name.len() <= MAX_NAME_BYTES;
            ensure!(fits, InvalidInput, "the name in a tool call can have {MAX_NAME_BYTES} bytes");
        }
        for name in RESERVED_VARIABLES {
            ensure!(!self.variables.contains_key(name), InvalidInput, "{name} cannot be set as a template's variable");
        }
        if self.continues {
            let is_open = |last: &Message| last.role() == "assistant" && last.tool_calls().is_empty();
            ensure!(
                self.messages.last().is_some_and(is_open),
                InvalidInput,
                "only a final message of the assistant, with no tool calls, can be continued"
            );
        }
        Ok(())
    }
}

impl FittedConversation<'_> {
    /// Fails quickly if the prompt is far past `context`. One that passes may still not fit.
    pub fn refuse_overflow(&self, context: usize) -> Result<()> {
        let Rendered { text, mark, .. } = &self.shape.rendered;
        self.renderer.tokenizer.refuse_overflow(text, Some(*mark), context)
    }

    /// The prompt up to where the model's reply begins. Only the template's own text can give control tokens.
    pub fn prompt(&self) -> Result<EncodedPrompt> {
        let Renderer { source, conversation, .. } = &self.renderer;
        let mut rendered = self.shape.rendered.clone();
        let mut thought = Thought::Never;
        if conversation.continues {
            let end = rendered.text.rfind(CONTINUE_HERE);
            let end = end.ok_or_else(|| error!(Template, "the chat template leaves out the message to continue"))?;
            rendered.text.truncate(end);
            let start = conversation.messages.last().map_or("", Message::content);
            if ReplyForm::of_template(source).split_open_thought(start).is_some() {
                thought = Thought::Open;
            }
        } else {
            thought = settle_thought(&mut rendered.text, source, conversation.thinking, !conversation.tools.is_empty());
        }
        let images = self.renderer.image_count();
        let written = if rendered.images.len() == images { rendered.placeholders } else { rendered.images.len() };
        ensure!(
            written == images,
            Template,
            "the chat template writes {written} images where the messages have {images}"
        );
        let (tokens, spans) = self.encode(&rendered)?;
        Ok(EncodedPrompt { tokens, spans, thought })
    }

    /// The tokens of the conversation with no turn opened for a reply.
    pub fn history(&self) -> Result<Vec<u32>> {
        Ok(self.encode(&self.renderer.render(&self.shape.messages, false)?)?.0)
    }

    /// The tokens that a new conversation with the same opening system messages and tools starts with.
    ///
    /// They are cut from a prompt that has a question, since a template may need one, or put the instructions in it.
    pub fn preamble(&self) -> Result<Vec<u32>> {
        let opening = [&self.instructions[..], &[Message::user(ANY_QUESTION)]].concat();
        let opening = self.shape.repairs.iter().fold(opening, |messages, repair| repair(messages));
        let mut rendered = self.renderer.render(&opening, true)?;
        rendered.text.truncate(rendered.text.find(ANY_QUESTION).unwrap_or(0));
        let (mut tokens, _) = self.encode(&rendered)?;
        // The last token may merge with the start of a question.
        tokens.pop();
        Ok(tokens)
    }

    /// Whether the template writes every text of the conversation.
    pub fn is_whole(&self) -> bool {
        self.shape.is_whole
    }

    fn encode(&self, rendered: &Rendered) -> Result<(Vec<u32>, Vec<ImageSpan>)> {
        let tokenizer = self.renderer.tokenizer;
        let encode_text = |text: &str| {
            let mut tokens = tokenizer.encode_escaped(text, Some(rendered.mark))?;
            tokenizer.add_bos(&mut tokens);
            Ok(tokens)
        };
        match &self.renderer.images {
            Some(images) => images.encode(&rendered.text, &rendered.images, &encode_text, tokenizer),
            None => Ok((encode_text(&rendered.text)?, Vec::new())),
        }
    }
}

impl<'a> Renderer<'a> {
    /// The default template, with no tools, images or variables.
    fn plain(template: &'a ChatTemplate, tokenizer: &'a Tokenizer) -> Self {
        Self {
            template,
            source: &template.source,
            tokenizer,
            conversation: Conversation::default(),
            images: None,
            always_parts: false,
            budget: Budget::default(),
        }
    }

    fn image_count(&self) -> usize {
        self.images.as_ref().map_or(0, Images::count)
    }

    /// Sets the variable `reasoning_effort`. Templates know different levels, and some refuse the others.
    fn choose_effort(&mut self) {
        const VARIABLE: &str = "reasoning_effort";
        let Some(effort) = self.conversation.effort.filter(|_| self.source.contains(VARIABLE)) else { return };
        for name in effort.names_by_nearness() {
            self.conversation.variables.insert(VARIABLE.into(), name.into());
            match self.render(&[Message::user("?")], true) {
                Ok(_) => return,
                Err(error) if is_exhausted(&error) => break,
                Err(_) => {}
            }
        }
        self.conversation.variables.remove(VARIABLE);
    }

    /// With `opens_reply`, the text ends with the opening of the model's turn.
    fn render(&self, messages: &[Message], opens_reply: bool) -> Result<Rendered> {
        let form = ReplyForm::of_template(self.source);
        let mut variables = form.variables(messages, self.conversation.tools);
        variables["add_generation_prompt"] = opens_reply.into();
        variables["documents"] = Value::Null;
        for (name, value) in &self.conversation.variables {
            variables[name] = value.clone();
        }
        if let Some(thinking) = self.conversation.thinking {
            variables["enable_thinking"] = thinking.into();
        }

        let mark = escape::unused_mark(&[self.source, &variables.to_string()])?;
        let placeholder = self.images.as_ref().map(|images| images.placeholder.as_str());
        let escape = |text: &str| escape::escape(text, self.tokenizer, placeholder, mark);
        let mut variables = escape::escape_strings(variables, &escape);
        form.write_past_calls(&mut variables);
        let images = write_parts(&mut variables, self.images.as_ref(), self.always_parts);
        // The special tokens join the variables after the escaping, because they must be parsed.
        for (&name, text) in &self.template.special_tokens {
            if !self.conversation.variables.contains_key(name) {
                variables[name] = text.as_str().into();
            }
        }
        let text = render_and_charge(self.source, &variables, &self.budget)?;
        let placeholders = placeholder.map_or(0, |placeholder| text.matches(placeholder).count());
        Ok(Rendered { text, mark, images, placeholders })
    }
}
