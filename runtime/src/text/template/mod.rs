//! A model's chat template, which turns a conversation into a prompt.

mod bytecode;
mod escape;
mod guards;
mod jinja;
mod preprocess;
mod strftime;
#[cfg(test)]
mod tests;
mod tojson;

pub(crate) use jinja::render_template;
use serde_json::Value;

use super::{
    Message, ReplyForm, Thought, Tokenizer, Tool,
    forms::settle_thought,
    special_tokens::{self, SpecialTokens},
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

    /// The form in which the model has learnt to reason and to call tools.
    pub fn reply_form(&self) -> ReplyForm {
        ReplyForm::of_template(self.source_for_tools.as_ref().unwrap_or(&self.source))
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
        let form = ReplyForm::of_template(source);
        let mut variables = form.variables(conversation.messages, conversation.tools);
        variables["add_generation_prompt"] = for_reply.into();
        variables["documents"] = Value::Null;
        let mark = escape::unused_mark(&[source, &variables.to_string()])?;
        let mut variables = escape::escape_strings(variables, tokenizer, mark);
        form.write_past_calls(&mut variables);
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
