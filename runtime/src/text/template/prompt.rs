//! From a conversation and its settings to the tokens of a prompt.

use serde_json::{Map, Value};

use super::{
    ChatTemplate, ReasoningEffort, escape,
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
}

pub(crate) struct EncodedPrompt {
    pub tokens: Vec<u32>,
    /// Whether the reply to these tokens begins with reasoning.
    pub thought: Thought,
}

/// A conversation in a shape that its template takes.
pub(crate) struct FittedConversation<'a> {
    renderer: Renderer<'a>,
    shape: Reshaped,
}

/// A template, with all that it is given but the messages.
struct Renderer<'a> {
    template: &'a ChatTemplate,
    source: &'a str,
    tokenizer: &'a Tokenizer,
    conversation: Conversation<'a>,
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
        let continues = conversation.continues;
        if continues && let Some(last) = messages.pop() {
            let content = [last.content(), CONTINUE_HERE].concat();
            messages.push(last.with_content(content));
        }
        let mut renderer = Renderer { template: self, source, tokenizer, conversation, budget: Budget::default() };
        renderer.choose_effort();
        let form = ReplyForm::of_template(source);
        let shape = reshape(&messages, form, &renderer.budget, &|messages| renderer.render(messages, !continues))?;
        Ok(FittedConversation { renderer, shape })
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
        Ok(EncodedPrompt { tokens: self.encode(&rendered)?, thought })
    }

    /// The tokens of the conversation with no turn opened for a reply.
    pub fn history(&self) -> Result<Vec<u32>> {
        self.encode(&self.renderer.render(&self.shape.messages, false)?)
    }

    /// The tokens that a new conversation with the same opening system messages and tools starts with.
    ///
    /// They are cut from a prompt that has a question, since a template may need one, or put the instructions in it.
    pub fn preamble(&self) -> Result<Vec<u32>> {
        let messages = self.renderer.conversation.messages;
        let opening = [&messages[..count_opening_instructions(messages)], &[Message::user(ANY_QUESTION)]].concat();
        let opening = self.shape.repairs.iter().fold(opening, |messages, repair| repair(messages));
        let mut rendered = self.renderer.render(&opening, true)?;
        rendered.text.truncate(rendered.text.find(ANY_QUESTION).unwrap_or(0));
        let mut tokens = self.encode(&rendered)?;
        // The last token may merge with the start of a question.
        tokens.pop();
        Ok(tokens)
    }

    /// Whether the template writes every text of the conversation.
    pub fn is_whole(&self) -> bool {
        self.shape.is_whole
    }

    fn encode(&self, rendered: &Rendered) -> Result<Vec<u32>> {
        let tokenizer = self.renderer.tokenizer;
        let mut tokens = tokenizer.encode_escaped(&rendered.text, Some(rendered.mark))?;
        tokenizer.add_bos(&mut tokens);
        Ok(tokens)
    }
}

impl Renderer<'_> {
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
        let mut variables = escape::escape_strings(variables, self.tokenizer, mark);
        form.write_past_calls(&mut variables);
        // The special tokens join the variables after the escaping, because they must be parsed.
        for (&name, text) in &self.template.special_tokens {
            if !self.conversation.variables.contains_key(name) {
                variables[name] = text.as_str().into();
            }
        }
        Ok(Rendered { text: render_and_charge(self.source, &variables, &self.budget)?, mark })
    }
}
