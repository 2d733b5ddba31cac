//! A model's chat template, which turns a conversation into a prompt.

mod bytecode;
mod effort;
mod escape;
mod guards;
mod images;
#[cfg(test)]
mod images_tests;
mod jinja;
mod preprocess;
mod prompt;
mod repairs;
mod reshape;
#[cfg(test)]
mod reshape_tests;
#[cfg(feature = "encoders")]
mod roles;
mod strftime;
#[cfg(test)]
mod tests;
mod tojson;

use std::sync::OnceLock;

pub use effort::ReasoningEffort;
pub(super) use escape::unused_mark;
pub(crate) use images::{ImageSpan, Sight};
pub(crate) use jinja::{is_exhausted, render_template};
pub(crate) use prompt::{Conversation, EncodedPrompt, FittedConversation};
pub(crate) use repairs::count_opening_instructions;
#[cfg(feature = "encoders")]
pub(crate) use roles::{RoleTemplate, Roles};
use serde_json::Value;

use super::{
    ReplyForm,
    special_tokens::{self, SpecialTokens},
};
use crate::{Result, error::bail, metadata::Metadata, source::Folder};

pub(crate) struct ChatTemplate {
    /// The source is compiled on each use, so that a faulty template does not stop raw prompts.
    source: String,
    /// Some models have a second template for conversations with tools.
    source_for_tools: Option<String>,
    special_tokens: SpecialTokens,
    /// Whether it takes even plain text only as a list of parts. The first conversation finds that out.
    takes_only_parts: OnceLock<bool>,
}

impl ChatTemplate {
    fn new(source: String, source_for_tools: Option<String>, special_tokens: SpecialTokens) -> Self {
        Self { source, source_for_tools, special_tokens, takes_only_parts: OnceLock::new() }
    }

    /// The file's template, or the `replacement` for it, which must be sound.
    pub fn from_gguf(metadata: &Metadata, replacement: Option<&str>) -> Result<Option<Self>> {
        let special_tokens = special_tokens::from_gguf(metadata);
        if let Some(source) = replacement {
            return Self::given(source, special_tokens).map(Some);
        }
        let source = metadata.get("tokenizer.chat_template")?;
        let source_for_tools = metadata.get("tokenizer.chat_template.tool_use")?;
        Ok(source.map(|source| Self::new(source, source_for_tools, special_tokens)))
    }

    /// The folder's template, or the `replacement` for it, which must be sound.
    pub async fn from_folder(folder: &dyn Folder, replacement: Option<&str>) -> Result<Option<Self>> {
        let config = Metadata::read_json(folder, "tokenizer_config.json").await?.unwrap_or_default();
        let special_tokens = special_tokens::from_folder(folder, &config).await?;
        if let Some(source) = replacement {
            return Self::given(source, special_tokens).map(Some);
        }
        let source = default_source(folder, &config).await?;
        let source_for_tools = source_named("tool_use", &config).unwrap_or_default();
        Ok(source.map(|source| Self::new(source, source_for_tools, special_tokens)))
    }

    fn given(source: &str, special_tokens: SpecialTokens) -> Result<Self> {
        jinja::check_syntax(source).map_err(|cause| cause.within("the given template must be Jinja"))?;
        Ok(Self::new(source.into(), None, special_tokens))
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.source.contains(text)
    }

    /// The form in which the model has learnt to reason and to call tools.
    pub fn reply_form(&self) -> ReplyForm {
        ReplyForm::of_template(self.source_for_tools.as_ref().unwrap_or(&self.source))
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
