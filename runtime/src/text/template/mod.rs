//! A model's chat template, which turns a conversation into a prompt.

mod bytecode;
mod escape;
mod guards;
mod jinja;
mod messages;
mod preprocess;
mod strftime;
#[cfg(test)]
mod tests;
mod tojson;

pub(crate) use jinja::render_template;
use serde_json::{Value, json};

use super::{
    CallForm, Message, Thought, Tokenizer, Tool,
    special_tokens::{self, SpecialTokens},
    splitter::{CLOSE_THOUGHT, OPEN_THOUGHT},
    tools::MAX_NAME_BYTES,
};
use crate::{
    Result,
    error::{bail, ensure},
    metadata::Metadata,
    source::Folder,
};

pub(crate) struct ChatTemplate {
    /// The source is compiled on each use, so that a faulty template does not stop raw prompts.
    source: String,
    /// Some models have a second template for conversations with tools.
    source_for_tools: Option<String>,
    special_tokens: SpecialTokens,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Conversation<'a> {
    pub messages: &'a [Message],
    pub tools: &'a [Tool],
    /// Whether the model should reason before it answers. `None` leaves that to the template.
    pub thinking: Option<bool>,
}

pub(crate) struct EncodedPrompt {
    pub tokens: Vec<u32>,
    /// Whether the reply to these tokens begins with reasoning.
    pub thought: Thought,
}

impl ChatTemplate {
    pub fn from_gguf(metadata: &Metadata) -> Result<Option<Self>> {
        let source = metadata.get("tokenizer.chat_template")?;
        let source_for_tools = metadata.get("tokenizer.chat_template.tool_use")?;
        let Some(source) = source else { return Ok(None) };
        Ok(Some(Self { source, source_for_tools, special_tokens: special_tokens::from_gguf(metadata) }))
    }

    pub async fn from_folder(folder: &dyn Folder) -> Result<Option<Self>> {
        let config = Metadata::read_json(folder, "tokenizer_config.json").await?.unwrap_or_default();
        let Some(source) = default_source(folder, &config).await? else { return Ok(None) };
        let source_for_tools = source_named("tool_use", &config).unwrap_or_default();
        let special_tokens = special_tokens::from_folder(folder, &config).await?;
        Ok(Some(Self { source, source_for_tools, special_tokens }))
    }

    /// The form in which the model has learnt to call tools, if it is one that tokmill reads.
    pub fn call_form(&self) -> Option<CallForm> {
        CallForm::of_template(self.source_for_tools.as_ref().unwrap_or(&self.source))
    }

    /// Renders and tokenizes a conversation. Only the template's own text can give control tokens.
    ///
    /// With `for_reply`, the prompt ends with the opening of the model's turn.
    pub fn encode(&self, tokenizer: &Tokenizer, conversation: Conversation, for_reply: bool) -> Result<EncodedPrompt> {
        check_call_names(conversation.messages)?;
        let source = match &self.source_for_tools {
            Some(source) if !conversation.tools.is_empty() => source,
            _ => &self.source,
        };
        let variables = conversation_variables(source, conversation, for_reply);
        let mark = escape::unused_mark(&[source, &variables.to_string()])?;
        let mut variables = escape::escape_strings(variables, tokenizer, mark);
        // The special tokens join the variables after the escaping, because they must be parsed.
        for (&name, text) in &self.special_tokens {
            variables[name] = text.as_str().into();
        }
        if let Some(thinking) = conversation.thinking {
            variables["enable_thinking"] = thinking.into();
        }

        let mut text = render_template(source, &variables)?;
        let thought = settle_thought(&mut text, source, conversation.thinking, for_reply);
        let mut tokens = tokenizer.encode_escaped(&text, Some(mark))?;
        tokenizer.add_bos(&mut tokens);
        Ok(EncodedPrompt { tokens, thought })
    }
}

/// Every result repeats the name of its call, so a long name would multiply the size of the variables.
fn check_call_names(messages: &[Message]) -> Result<()> {
    for call in messages.iter().flat_map(Message::tool_calls) {
        let fits = call.name.len() <= MAX_NAME_BYTES;
        ensure!(fits, InvalidInput, "the name in a tool call can have {MAX_NAME_BYTES} bytes");
    }
    Ok(())
}

/// The variables that hold the caller's text, in the shape that the template `source` expects.
fn conversation_variables(source: &str, conversation: Conversation, for_reply: bool) -> Value {
    let Conversation { messages, tools, .. } = conversation;
    let form = CallForm::of_template(source);
    let turns = match form {
        Some(form) => messages::with_tool_fields(messages, form),
        None => messages::with_tools_as_text(messages, tools),
    };
    let passes_tools = form.is_some() && !tools.is_empty();
    let tools = if passes_tools { tools.iter().map(Tool::to_json).collect() } else { Value::Null };
    json!({ "messages": turns, "add_generation_prompt": for_reply, "tools": tools, "documents": null })
}

/// Says whether the reply to `prompt` begins with reasoning, and closes any that was opened against the caller's wish.
fn settle_thought(prompt: &mut String, source: &str, thinking: Option<bool>, for_reply: bool) -> Thought {
    let ends_with = |marker| for_reply && prompt.trim_end().ends_with(marker);
    let is_opened = ends_with(OPEN_THOUGHT);
    let is_closed = ends_with(CLOSE_THOUGHT);
    let is_allowed = thinking != Some(false);
    if is_opened && !is_allowed {
        // This template ignores `enable_thinking`.
        *prompt += &format!("\n{CLOSE_THOUGHT}\n\n");
        Thought::Never
    } else if is_opened {
        Thought::Open
    } else if is_allowed && !is_closed && source.contains(CLOSE_THOUGHT) {
        Thought::Possible
    } else {
        Thought::Never
    }
}

/// The default template from the first file of `folder` that has one. `config` is its `tokenizer_config.json`.
async fn default_source(folder: &dyn Folder, config: &Metadata) -> Result<Option<String>> {
    if let Some(source) = folder.read_text("chat_template.jinja").await? {
        return Ok(Some(source));
    }
    let template_file = Metadata::read_json(folder, "chat_template.json").await?.unwrap_or_default();
    if let Some(source) = source_named("default", &template_file)? {
        return Ok(Some(source));
    }
    source_named("default", config)
}

/// The template called `name` in the file's list. A file's only template is its default.
fn source_named(name: &str, file: &Metadata) -> Result<Option<String>> {
    let template = match file.values.get("chat_template") {
        None | Some(Value::Null) => None,
        Some(Value::Array(list)) => list.iter().find(|entry| entry["name"] == name).map(|entry| &entry["template"]),
        Some(Value::Object(by_name)) => by_name.get(name),
        Some(only) if name == "default" => Some(only),
        Some(_) => None,
    };
    match template {
        None => Ok(None),
        Some(Value::String(source)) => Ok(Some(source.clone())),
        Some(_) => bail!(InvalidModel, "{}: chat_template is not text", file.origin),
    }
}
