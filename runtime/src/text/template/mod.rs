//! A model's chat template, which turns a conversation into a prompt.

mod guards;
mod jinja;
mod rewrite;
mod strftime;
#[cfg(test)]
mod tests;
mod tojson;

use std::collections::BTreeSet;

pub(crate) use jinja::render_template;
use serde_json::{Value, json};

use super::{
    Message, Tokenizer,
    special_tokens::{self, SpecialTokens},
};
use crate::{
    Result,
    checkpoint::Metadata,
    error::{bail, error},
    source::Folder,
};

/// The start of Unicode's private planes.
const FIRST_MARK: char = '\u{f0000}';

pub(crate) struct ChatTemplate {
    /// Compiled on each use, so that a faulty template does not stop raw prompts.
    source: String,
    special_tokens: SpecialTokens,
}

impl ChatTemplate {
    pub fn from_gguf(metadata: &Metadata) -> Result<Option<Self>> {
        let source = metadata.get("tokenizer.chat_template")?;
        Ok(source.map(|source| Self { source, special_tokens: special_tokens::from_gguf(metadata) }))
    }

    pub async fn from_folder(folder: &dyn Folder) -> Result<Option<Self>> {
        let config = Metadata::read_json(folder, "tokenizer_config.json").await?.unwrap_or_default();
        let mut source = folder.read_text("chat_template.jinja").await?;
        if source.is_none() {
            source = default_template(&Metadata::read_json(folder, "chat_template.json").await?.unwrap_or_default())?;
        }
        if source.is_none() {
            source = default_template(&config)?;
        }
        let Some(source) = source else { return Ok(None) };
        Ok(Some(Self { source, special_tokens: special_tokens::from_folder(folder, &config).await? }))
    }

    /// The prompt for `messages`. Only the template's own text can give control tokens.
    pub fn encode(&self, tokenizer: &Tokenizer, messages: &[Message], add_generation_prompt: bool) -> Result<Vec<u32>> {
        let mark = self.unused_character(messages)?;
        let escaped =
            |message: &Message| json!({"role": message.role(), "content": tokenizer.escape(message.content(), mark)});
        let mut variables = json!({
            "messages": messages.iter().map(escaped).collect::<Value>(),
            "add_generation_prompt": add_generation_prompt,
            "tools": null,
            "documents": null,
        });
        for (&name, text) in &self.special_tokens {
            variables[name] = text.as_str().into();
        }
        let mut ids = tokenizer.encode_escaped(&render_template(&self.source, &variables)?, Some(mark))?;
        tokenizer.add_bos(&mut ids);
        Ok(ids)
    }

    /// A character that can be removed from the prompt again without taking any real text with it.
    fn unused_character(&self, messages: &[Message]) -> Result<char> {
        let texts = messages.iter().map(Message::content).chain([self.source.as_str()]);
        let used: BTreeSet<_> = texts.flat_map(str::chars).filter(|&character| character >= FIRST_MARK).collect();
        let unused = (FIRST_MARK..=char::MAX).find(|character| !used.contains(character));
        unused.ok_or_else(|| error!(InvalidInput, "the conversation holds every private-use character"))
    }
}

/// The file's one template, or the one called "default" in its list.
fn default_template(file: &Metadata) -> Result<Option<String>> {
    let template = match file.values.get("chat_template") {
        None | Some(Value::Null) => None,
        Some(Value::Array(list)) => {
            list.iter().find(|entry| entry["name"] == "default").map(|entry| &entry["template"])
        }
        Some(Value::Object(by_name)) => by_name.get("default"),
        template => template,
    };
    match template {
        None => Ok(None),
        Some(Value::String(source)) => Ok(Some(source.clone())),
        Some(_) => bail!(InvalidModel, "{}: chat_template is not text", file.origin),
    }
}
