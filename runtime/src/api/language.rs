//! What a model's files say about text: its tokenizer, template, end tokens and sampling defaults.

use std::sync::OnceLock;

use super::{Guides, options::Sampling};
use crate::{
    Result,
    checkpoint::Files,
    metadata::Metadata,
    text::{ChatTemplate, Tokenizer},
};

pub(crate) struct Language {
    pub tokenizer: Tokenizer,
    pub template: Option<ChatTemplate>,
    pub end_tokens: Vec<u32>,
    pub(super) defaults: Sampling,
    pub guides: OnceLock<Result<Box<dyn Guides>>>,
}

pub(crate) async fn read_tokenizer(files: &Files) -> Result<Tokenizer> {
    match files {
        Files::Gguf { metadata, .. } => Tokenizer::from_gguf(metadata),
        Files::Safetensors { folder, .. } => Tokenizer::from_folder(&**folder).await,
    }
}

impl Language {
    pub async fn read(files: &Files) -> Result<Self> {
        let tokenizer = read_tokenizer(files).await?;
        let mut end_tokens = tokenizer.end_tokens().to_vec();
        let (template, defaults) = match files {
            Files::Gguf { metadata, .. } => {
                let keys =
                    ["temp", "top_k", "top_p", "min_p", "penalty_repeat"].map(|key| format!("general.sampling.{key}"));
                (ChatTemplate::from_gguf(metadata)?, sampling(metadata, keys.each_ref().map(String::as_str))?)
            }
            Files::Safetensors { folder, config } => {
                let generation = Metadata::read_json(&**folder, "generation_config.json").await?.unwrap_or_default();
                for file in [&generation, config, &config.nested("text_config")?.unwrap_or_default()] {
                    end_tokens.extend(file.token_ids("eos_token_id")?);
                }
                (ChatTemplate::from_folder(&**folder).await?, generation_defaults(&generation)?)
            }
        };
        Ok(Self { tokenizer, template, end_tokens, defaults, guides: OnceLock::new() })
    }
}

fn generation_defaults(file: &Metadata) -> Result<Sampling> {
    let others = [("typical_p", 1.0), ("no_repeat_ngram_size", 0.0), ("num_beams", 1.0), ("presence_penalty", 0.0)];
    for (key, neutral) in others {
        if file.get::<f64>(key)?.is_some_and(|value| value != neutral) {
            log::warn!("{}: {key} is not implemented, so replies are sampled without it", file.origin);
        }
    }
    let mut defaults = sampling(file, ["temperature", "top_k", "top_p", "min_p", "repetition_penalty"])?;
    match file.get("do_sample")? {
        Some(true) => _ = defaults.temperature.get_or_insert(1.0),
        Some(false) => defaults.temperature = Some(0.0),
        None => {}
    }
    Ok(defaults)
}

fn sampling(file: &Metadata, [temperature, top_k, top_p, min_p, penalty]: [&str; 5]) -> Result<Sampling> {
    Ok(Sampling {
        temperature: file.get(temperature)?,
        // Some files write −1 for no limit.
        top_k: file.get::<i64>(top_k)?.map(|count| u32::try_from(count).unwrap_or(0)),
        top_p: file.get(top_p)?,
        min_p: file.get(min_p)?,
        repetition_penalty: file.get(penalty)?,
    })
}
