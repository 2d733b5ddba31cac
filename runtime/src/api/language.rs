//! What a model's files say about text: its tokenizer, template, end tokens and sampling defaults.

use std::sync::OnceLock;

use super::{Tokenizer, advice, guides::GuideCompiler, sampling::Sampling};
use crate::{Result, checkpoint::Files, metadata::Metadata, text::ChatTemplate};

pub(super) struct Language {
    pub tokenizer: Tokenizer,
    pub template: Option<ChatTemplate>,
    /// The tokens that end a reply.
    pub end_tokens: Vec<u32>,
    pub defaults: Sampling,
    /// The tokens that a reply should never have.
    pub suppressed_tokens: Vec<u32>,
    pub advice_against_greedy: Option<&'static str>,
    /// It indexes the whole vocabulary, so it is made for the first reply that needs a grammar.
    pub guide_compiler: OnceLock<Result<Box<dyn GuideCompiler>>>,
}

/// What a file format calls each setting of [`Sampling`] that both have.
struct SamplingKeys {
    temperature: &'static str,
    top_k: &'static str,
    top_p: &'static str,
    min_p: &'static str,
    repetition_penalty: &'static str,
}

const GGUF_KEYS: SamplingKeys = SamplingKeys {
    temperature: "general.sampling.temp",
    top_k: "general.sampling.top_k",
    top_p: "general.sampling.top_p",
    min_p: "general.sampling.min_p",
    repetition_penalty: "general.sampling.penalty_repeat",
};

const GENERATION_CONFIG_KEYS: SamplingKeys = SamplingKeys {
    temperature: "temperature",
    top_k: "top_k",
    top_p: "top_p",
    min_p: "min_p",
    repetition_penalty: "repetition_penalty",
};

/// The settings of `generation_config.json` that are not implemented, each with the value at which it does nothing.
const UNIMPLEMENTED_SETTINGS: [(&str, f64); 3] =
    [("typical_p", 1.0), ("no_repeat_ngram_size", 0.0), ("num_beams", 1.0)];

impl Language {
    /// `given_template` takes the place of the files' chat template.
    pub async fn read(files: &Files, given_template: Option<&str>) -> Result<Self> {
        let tokenizer = Tokenizer::read(files).await?;
        let mut end_tokens = tokenizer.inner.end_tokens().to_vec();
        let template;
        let defaults;
        let suppressed_tokens;
        match files {
            Files::Gguf { metadata, .. } => {
                template = ChatTemplate::from_gguf(metadata, given_template)?;
                defaults = read_sampling(metadata, &GGUF_KEYS)?;
                suppressed_tokens = metadata.token_ids("tokenizer.ggml.suppress_tokens")?;
            }
            Files::Safetensors { folder, config, .. } => {
                let generation = Metadata::read_json(&**folder, "generation_config.json").await?.unwrap_or_default();
                let text_config = config.nested("text_config")?.unwrap_or_default();
                for settings in [&generation, config, &text_config] {
                    end_tokens.extend(settings.token_ids("eos_token_id")?);
                }
                template = ChatTemplate::from_folder(&**folder, given_template).await?;
                defaults = read_generation_config(&generation)?;
                suppressed_tokens = generation.token_ids("suppress_tokens")?;
            }
        }
        let advice_against_greedy = advice::against_greedy(files, template.as_ref())?;
        Ok(Self {
            tokenizer,
            template,
            end_tokens,
            defaults,
            suppressed_tokens,
            advice_against_greedy,
            guide_compiler: OnceLock::new(),
        })
    }
}

fn read_generation_config(file: &Metadata) -> Result<Sampling> {
    for (key, neutral) in UNIMPLEMENTED_SETTINGS {
        if file.get::<f64>(key)?.is_some_and(|value| value != neutral) {
            log::warn!("{}: {key} is not implemented, so replies are sampled without it", file.origin);
        }
    }
    let mut defaults = read_sampling(file, &GENERATION_CONFIG_KEYS)?;
    defaults.temperature = match file.get("do_sample")? {
        Some(true) => defaults.temperature.or(Some(1.0)),
        Some(false) => Some(0.0),
        None => defaults.temperature,
    };
    defaults.presence_penalty = file.get("presence_penalty")?;
    defaults.frequency_penalty = file.get("frequency_penalty")?;
    Ok(defaults)
}

fn read_sampling(file: &Metadata, keys: &SamplingKeys) -> Result<Sampling> {
    Ok(Sampling {
        temperature: file.get(keys.temperature)?,
        // Some files write −1 for no limit.
        top_k: file.get::<i64>(keys.top_k)?.map(|count| u32::try_from(count).unwrap_or(0)),
        top_p: file.get(keys.top_p)?,
        min_p: file.get(keys.min_p)?,
        repetition_penalty: file.get(keys.repetition_penalty)?,
        ..Sampling::default()
    })
}
