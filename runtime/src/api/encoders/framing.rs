//! From a text, or a query and a document, to the tokens that the model takes.

use std::sync::Arc;

use super::settings::{TextSettings, Wrapping};
use crate::{
    Result, Task, Tokenizer,
    checkpoint::Files,
    error::{bail, ensure, error},
    families::QWEN3,
    text::{ChatTemplate, Excerpt, Framed, RoleTemplate, Roles},
};

/// A template is filled and tokenized anew for each document, so this bounds the work that each one repeats.
const MAX_REPEATED_BYTES: usize = 256 << 10;
const QWEN3_END: &str = "<|endoftext|>";

pub(super) struct Framing {
    pub tokenizer: Tokenizer,
    pub settings: TextSettings,
    /// The most tokens of one text or pair, with its special tokens.
    pub limit: usize,
    template: Option<RoleTemplate>,
    /// A token that the model needs after each text, though its tokenizer does not say so.
    pub missing_end: Option<u32>,
}

/// What all the documents of one call are paired with.
pub(super) struct Query {
    instruction: Option<String>,
    text: String,
    /// The tokens of both, for a model with no template.
    excerpt: Excerpt,
}

impl Framing {
    pub async fn read(
        files: &Files,
        task: Task,
        architecture: &str,
        settings: TextSettings,
        limit: usize,
    ) -> Result<Self> {
        let mut tokenizer = Tokenizer::read(files).await?;
        if settings.lowers_case
            && let Some(unshared) = Arc::get_mut(&mut tokenizer.inner)
        {
            unshared.lower_case()?;
        }
        let template = match (task, &settings.wrapping) {
            (_, Wrapping::Never) => None,
            (Task::Rerank, wrapping) => {
                let own = own_template(files, wrapping).await?;
                let own = own.filter(|template| template.takes_pairs(&tokenizer.inner));
                own.or_else(|| (architecture == QWEN3).then(RoleTemplate::qwen3_reranker))
            }
            (_, Wrapping::Unsaid) => None,
            (_, wrapping) => {
                let missing = || error!(InvalidModel, "{} lacks the chat template for its texts", files.origin());
                Some(own_template(files, wrapping).await?.ok_or_else(missing)?)
            }
        };
        // The first conversions of Qwen3-Embedding do not record the token whose row is the vector.
        let is_qwens_gguf = matches!(files, Files::Gguf { .. }) && Task::in_name_of(files)? == Some(Task::Embed);
        let lacks_end = is_qwens_gguf && task == Task::Embed && tokenizer.encode("", true)?.is_empty();
        let missing_end = tokenizer.inner.token_id(QWEN3_END).filter(|_| lacks_end);
        Ok(Self { tokenizer, settings, limit, template, missing_end })
    }

    /// The prompt with this name, or else the default one. An empty prompt is none.
    pub fn prompt(&self, name: Option<&str>) -> Result<Option<String>> {
        let TextSettings { prompts, default_prompt, .. } = &self.settings;
        let prompt = match name.map(|name| (name, prompts.get(name))) {
            None => default_prompt.as_ref(),
            Some((_, Some(prompt))) => Some(prompt),
            Some((name, None)) if prompts.is_empty() => {
                bail!(InvalidInput, "the model's files record no prompts, so put that for {name} before each text")
            }
            Some((name, None)) => {
                let known = prompts.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
                bail!(InvalidInput, "the model has no prompt {name}; the known ones are {known}")
            }
        };
        Ok(prompt.filter(|prompt| !prompt.is_empty()).cloned())
    }

    pub fn text(&self, prompt: Option<&str>, text: &str) -> Result<Framed> {
        let tokenizer = &self.tokenizer.inner;
        match (&self.template, prompt) {
            (Some(template), instruction) => {
                template.frame(tokenizer, Roles { instruction, query: None, document: text }, self.limit)
            }
            (None, Some(prompt)) => tokenizer.frame(&[prompt, text].concat(), self.limit).map(|text| self.ended(text)),
            (None, None) => tokenizer.frame(text, self.limit).map(|text| self.ended(text)),
        }
    }

    pub fn tokens(&self, tokens: &[u32]) -> Result<Framed> {
        self.tokenizer.inner.frame_tokens(tokens, self.limit).map(|text| self.ended(text))
    }

    fn ended(&self, mut text: Framed) -> Framed {
        let Some(end) = self.missing_end.filter(|end| text.tokens.last() != Some(end)) else { return text };
        if text.tokens.len() == self.limit {
            text.tokens.pop();
            text.dropped += 1;
        }
        text.tokens.push(end);
        text
    }

    /// How many of a text's first tokens sentence-transformers takes to be those of `prompt`.
    pub fn prompt_length(&self, prompt: &str) -> Result<usize> {
        if self.template.is_some() {
            return Ok(0);
        }
        let Framed { tokens, .. } = self.text(None, prompt)?;
        let ends_in_special_token = tokens.last().is_some_and(|&last| self.tokenizer.token_bytes(last).is_empty());
        Ok(tokens.len() - usize::from(ends_in_special_token))
    }

    pub fn query(&self, instruction: Option<&str>, text: &str) -> Result<Query> {
        let whole = [instruction.unwrap_or(""), text].concat();
        let mut excerpt = Excerpt::default();
        if self.template.is_none() {
            excerpt = self.tokenizer.inner.excerpt(&whole, self.limit)?;
        } else {
            let bytes = whole.len();
            let fits = bytes <= MAX_REPEATED_BYTES;
            ensure!(fits, InvalidInput, "a query and its instruction can have {MAX_REPEATED_BYTES} bytes, not {bytes}");
        }
        Ok(Query { instruction: instruction.map(String::from), text: text.into(), excerpt })
    }

    pub fn pair(&self, query: &Query, document: &str) -> Result<Framed> {
        let tokenizer = &self.tokenizer.inner;
        let Some(template) = &self.template else {
            return tokenizer.frame_pair(&query.excerpt, &tokenizer.excerpt(document, self.limit)?, self.limit);
        };
        let roles = Roles { instruction: query.instruction.as_deref(), query: Some(&query.text), document };
        template.frame(tokenizer, roles, self.limit)
    }
}

async fn own_template(files: &Files, wrapping: &Wrapping) -> Result<Option<RoleTemplate>> {
    let folder = match files {
        Files::Gguf { metadata, .. } => {
            return Ok(metadata.get("tokenizer.chat_template.rerank")?.map(RoleTemplate::from_gguf));
        }
        Files::Safetensors { folder, .. } => folder,
    };
    let Some(template) = ChatTemplate::from_folder(&**folder, None).await? else { return Ok(None) };
    Ok(Some(match wrapping {
        Wrapping::Always { takes_parts, variables } => {
            RoleTemplate::Chat { template, takes_parts: *takes_parts, variables: variables.clone() }
        }
        _ => RoleTemplate::Chat { template, takes_parts: false, variables: Default::default() },
    }))
}
