//! A model's chat template, which turns a conversation into a prompt.

mod guards;
mod jinja;
mod messages;
mod rewrite;
mod strftime;
#[cfg(test)]
mod tests;
mod tojson;

use std::collections::BTreeSet;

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
    error::{bail, ensure, error},
    metadata::Metadata,
    source::Folder,
};

/// The start of Unicode's private planes.
const FIRST_MARK: char = '\u{f0000}';

pub(crate) struct ChatTemplate {
    /// Compiled on each use, so that a faulty template does not stop raw prompts.
    source: String,
    /// Some models have a second one for conversations with tools.
    for_tools: Option<String>,
    special_tokens: SpecialTokens,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Conversation<'a> {
    pub messages: &'a [Message],
    pub tools: &'a [Tool],
    /// `None` leaves it to the template.
    pub thinking: Option<bool>,
}

pub(crate) struct EncodedPrompt {
    pub tokens: Vec<u32>,
    pub thought: Thought,
}

impl ChatTemplate {
    pub fn from_gguf(metadata: &Metadata) -> Result<Option<Self>> {
        let (source, for_tools) =
            (metadata.get("tokenizer.chat_template")?, metadata.get("tokenizer.chat_template.tool_use")?);
        Ok(source.map(|source| Self { source, for_tools, special_tokens: special_tokens::from_gguf(metadata) }))
    }

    pub async fn from_folder(folder: &dyn Folder) -> Result<Option<Self>> {
        let config = Metadata::read_json(folder, "tokenizer_config.json").await?.unwrap_or_default();
        let mut source = folder.read_text("chat_template.jinja").await?;
        if source.is_none() {
            source = named(&Metadata::read_json(folder, "chat_template.json").await?.unwrap_or_default(), "default")?;
        }
        if source.is_none() {
            source = named(&config, "default")?;
        }
        let Some(source) = source else { return Ok(None) };
        let for_tools = named(&config, "tool_use").unwrap_or_default();
        Ok(Some(Self { source, for_tools, special_tokens: special_tokens::from_folder(folder, &config).await? }))
    }

    /// How the model has learnt to call tools, if in a form that we read.
    pub fn call_form(&self) -> Option<CallForm> {
        CallForm::of_template(self.for_tools.as_ref().unwrap_or(&self.source))
    }

    /// Only the template's own text can give control tokens.
    pub fn encode(&self, tokenizer: &Tokenizer, conversation: Conversation, for_reply: bool) -> Result<EncodedPrompt> {
        let Conversation { messages, tools, thinking } = conversation;
        // Each result repeats its call's name.
        let names_fit = messages.iter().flat_map(Message::tool_calls).all(|call| call.name.len() <= MAX_NAME_BYTES);
        ensure!(names_fit, InvalidInput, "the name in a tool call can have {MAX_NAME_BYTES} bytes");
        let source = self.for_tools.as_ref().filter(|_| !tools.is_empty()).unwrap_or(&self.source);
        let (turns, tools) = match CallForm::of_template(source) {
            Some(form) => (messages::with_tools(messages, form), tools),
            None => (messages::spelled_out(messages, tools), &[][..]),
        };
        let tools = (!tools.is_empty()).then(|| tools.iter().map(Tool::to_json).collect::<Value>());
        let variables =
            json!({ "messages": turns, "add_generation_prompt": for_reply, "tools": tools, "documents": null });
        let mark = unused_character(&[source, &variables.to_string()])?;
        let mut variables = escape(variables, &|text| tokenizer.escape(text, mark));
        for (&name, text) in &self.special_tokens {
            variables[name] = text.as_str().into();
        }
        if let Some(thinking) = thinking {
            variables["enable_thinking"] = thinking.into();
        }

        let mut text = render_template(source, &variables)?;
        let ends_with = |marker| for_reply && text.trim_end().ends_with(marker);
        let thought = match (ends_with(OPEN_THOUGHT), thinking) {
            // The template has no switch.
            (true, Some(false)) => {
                text += &format!("\n{CLOSE_THOUGHT}\n\n");
                Thought::Never
            }
            (true, _) => Thought::Open,
            (false, None | Some(true)) if source.contains(CLOSE_THOUGHT) && !ends_with(CLOSE_THOUGHT) => {
                Thought::Possible
            }
            (false, _) => Thought::Never,
        };
        let mut tokens = tokenizer.encode_escaped(&text, Some(mark))?;
        tokenizer.add_bos(&mut tokens);
        Ok(EncodedPrompt { tokens, thought })
    }
}

/// A character that can be removed from the prompt again without taking any real text with it.
fn unused_character(texts: &[&str]) -> Result<char> {
    let used: BTreeSet<_> =
        texts.iter().flat_map(|text| text.chars()).filter(|&character| character >= FIRST_MARK).collect();
    let unused = (FIRST_MARK..=char::MAX).find(|character| !used.contains(character));
    unused.ok_or_else(|| error!(InvalidInput, "the conversation holds every private-use character"))
}

fn escape(value: Value, text: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::String(string) => text(&string).into(),
        Value::Array(items) => items.into_iter().map(|item| escape(item, text)).collect(),
        Value::Object(members) => members.into_iter().map(|(key, member)| (text(&key), escape(member, text))).collect(),
        other => other,
    }
}

/// The template called `name` in the file's list. A file's only template is its default.
fn named(file: &Metadata, name: &str) -> Result<Option<String>> {
    let template = match file.values.get("chat_template") {
        None | Some(Value::Null) => None,
        Some(Value::Array(list)) => list.iter().find(|entry| entry["name"] == name).map(|entry| &entry["template"]),
        Some(Value::Object(by_name)) => by_name.get(name),
        template => template.filter(|_| name == "default"),
    };
    match template {
        None => Ok(None),
        Some(Value::String(source)) => Ok(Some(source.clone())),
        Some(_) => bail!(InvalidModel, "{}: chat_template is not text", file.origin),
    }
}
