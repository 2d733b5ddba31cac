//! The prompts of embedders and rerankers that wrap their texts in a template.

use serde_json::{Map, Value, json};

use super::{ChatTemplate, escape, render_template};
use crate::{
    Result,
    error::{ensure, error},
    text::{Framed, Tokenizer},
};

/// What Qwen3-Reranker was trained on. Its first copies do not have it in their files.
const QWEN3_RERANKER: &str = "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query \
    and the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n\
    <Instruct>: {instruction}\n<Query>: {query}\n<Document>: {document}<|im_end|>\n\
    <|im_start|>assistant\n<think>\n\n</think>\n\n";
const DEFAULT_INSTRUCTION: &str = "Given a web search query, retrieve relevant passages that answer the query";
const INSTRUCTION_SLOT: &str = "{instruction}";

/// These stand for any text, and show whether and where a template writes it.
const ANY_QUERY: &str = "tokmillAnyQuery";
const ANY_DOCUMENT: &str = "tokmillAnyDocument";

pub(crate) enum RoleTemplate {
    /// A chat template that is given messages with the roles that sentence-transformers uses.
    Chat {
        template: ChatTemplate,
        /// Whether a message's content is a list of parts, and not a string.
        takes_parts: bool,
        variables: Map<String, Value>,
    },
    /// A text with `{query}` and `{document}` in it, and perhaps `{instruction}`.
    Slots(String),
}

/// What goes into one prompt. An embedder has no query.
#[derive(Clone, Copy)]
pub(crate) struct Roles<'a> {
    pub instruction: Option<&'a str>,
    pub query: Option<&'a str>,
    pub document: &'a str,
}

impl RoleTemplate {
    pub fn qwen3_reranker() -> Self {
        Self::Slots(QWEN3_RERANKER.into())
    }

    /// GGUF's template for reranking, which has the default instruction written into it.
    pub fn from_gguf(source: &str) -> Self {
        Self::Slots(source.replace(DEFAULT_INSTRUCTION, INSTRUCTION_SLOT))
    }

    /// Whether it writes both a query and a document. Most templates for chats drop roles that they do not know.
    pub fn takes_pairs(&self, tokenizer: &Tokenizer) -> bool {
        let roles = Roles { instruction: None, query: Some(ANY_QUERY), document: ANY_DOCUMENT };
        self.render(tokenizer, roles).is_ok_and(|(text, _)| text.contains(ANY_QUERY) && text.contains(ANY_DOCUMENT))
    }

    /// Only the template's own text can give control tokens. A prompt over the limit loses the end of its texts, and
    /// keeps what the template writes after them, since that is where the model answers.
    pub fn frame(&self, tokenizer: &Tokenizer, roles: Roles, limit: usize) -> Result<Framed> {
        let (text, mark) = self.render(tokenizer, roles)?;
        let opening = tokenizer.opening(&text, Some(mark), limit)?;
        let dropped = opening.length().saturating_sub(limit);
        let mut tokens = opening.tokens;
        if dropped > 0 {
            let ending = self.ending(tokenizer, roles, limit)?;
            tokens.truncate(limit - ending.len());
            tokens.extend(ending);
            tokens.shrink_to_fit();
        }
        Ok(Framed { second_segment: tokens.len(), tokens, dropped })
    }

    /// The tokens after the document. It fails if none of the document would be left, since all would then score alike.
    fn ending(&self, tokenizer: &Tokenizer, roles: Roles, limit: usize) -> Result<Vec<u32>> {
        let (text, mark) = self.render(tokenizer, Roles { document: ANY_DOCUMENT, ..roles })?;
        let parts = text.rsplit_once(ANY_DOCUMENT);
        let (before, after) = parts.ok_or_else(|| error!(Template, "the model's template leaves out the text"))?;
        let ending = tokenizer.encode_escaped(after, Some(mark))?;
        let taken = tokenizer.opening(before, Some(mark), limit)?.length() + ending.len();
        ensure!(
            taken < limit,
            InvalidInput,
            "the model's prompt, with any query, takes {taken} of {limit} tokens and leaves no room for the text"
        );
        Ok(ending)
    }

    /// Gives the prompt, and the mark with which the control tokens in `roles` are escaped there.
    fn render(&self, tokenizer: &Tokenizer, roles: Roles) -> Result<(String, char)> {
        let (Self::Chat { template: ChatTemplate { source, .. }, .. } | Self::Slots(source)) = self;
        let Roles { instruction, query, document } = roles;
        let mark = escape::unused_mark(&[source, instruction.unwrap_or(""), query.unwrap_or(""), document])?;
        let escaped = |text| tokenizer.escape(text, mark);

        let Self::Chat { template, takes_parts, variables } = self else {
            let has_slot = instruction.is_none() || source.contains(INSTRUCTION_SLOT);
            ensure!(has_slot, InvalidInput, "the model's template takes no instruction");
            let slots = [
                ("instruction}", escaped(instruction.unwrap_or(DEFAULT_INSTRUCTION))),
                ("query}", escaped(query.unwrap_or(""))),
                ("document}", escaped(document)),
            ];
            return Ok((fill(source, &slots), mark));
        };
        let last_role = if query.is_some() { "document" } else { "user" };
        let mut messages = Vec::new();
        for (role, text) in [("system", instruction), ("query", query), (last_role, Some(document))] {
            let Some(text) = text.map(escaped) else { continue };
            let content = if *takes_parts { json!([{ "type": "text", "text": text }]) } else { text.into() };
            messages.push(json!({ "role": role, "content": content }));
        }
        let mut all = json!({ "messages": messages, "add_generation_prompt": false });
        for (&name, text) in &template.special_tokens {
            all[name] = text.as_str().into();
        }
        for (name, value) in variables {
            all[name] = value.clone();
        }
        Ok((render_template(source, &all)?, mark))
    }
}

/// Each slot is given as what follows its opening brace. A slot that a text itself spells stays as it is.
fn fill(source: &str, slots: &[(&str, String)]) -> String {
    let mut pieces = source.split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let slot = slots.iter().find_map(|(name, text)| Some([text.as_str(), piece.strip_prefix(name)?]));
        filled.extend(slot.unwrap_or(["{", piece]));
    }
    filled
}
