//! What the makers of some models say about sampling, for files that carry no settings of their own.

use super::{GenerateOptions, Model};
use crate::{Result, checkpoint::Files, text::ChatTemplate};

// These follow the model cards of Qwen3 and QwQ, and the README of DeepSeek-R1.
const QWEN: &str = "the model's files have no sampling settings, so it decodes greedily. Qwen advises against that, \
                    since replies can repeat without end; try temperature 0.6, top-p 0.95 and top-k 20";
const DEEPSEEK: &str = "the model's files have no sampling settings, so it decodes greedily. DeepSeek advises against \
                        that, since replies can repeat without end; try temperature 0.6";

/// The advice of the model's makers, if it is not to decode greedily.
pub(super) fn against_greedy(files: &Files, template: Option<&ChatTemplate>) -> Result<Option<&'static str>> {
    let architecture: Option<&str> = match files {
        Files::Gguf { metadata, .. } => metadata.get("general.architecture")?,
        Files::Safetensors { config, .. } => config.get("model_type")?,
    };
    let is_of = |family| architecture.is_some_and(|name| name.starts_with(family));
    // QwQ and the models that were distilled from R1 differ from their base models only in their templates.
    let template_has = |text| template.is_some_and(|template| template.mentions(text));
    let reasons = template_has("</think>");
    Ok(if reasons && template_has("<｜Assistant｜>") {
        Some(DEEPSEEK)
    } else if is_of("qwen3") || is_of("qwen4") || (reasons && is_of("qwen2")) {
        Some(QWEN)
    } else {
        None
    })
}

impl Model {
    /// A sentence for the user, if replies would be greedy only because neither `options` nor the model's files say
    /// how to sample, and the model's makers advise against that.
    pub fn sampling_advice(&self, options: &GenerateOptions) -> Option<&str> {
        let language = self.language.as_ref()?;
        let is_chosen = options.sampling.chooses_how_to_draw() || language.defaults.chooses_how_to_draw();
        language.advice_against_greedy.filter(|_| !is_chosen)
    }
}
