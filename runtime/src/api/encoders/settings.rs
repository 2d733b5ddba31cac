//! What the files of an embedder or a reranker say about its input and its result.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::{
    Result,
    checkpoint::Files,
    error::error,
    families::read_modules,
    metadata::Metadata,
    repository::{INPUT_SETTINGS, MODEL_SETTINGS},
    source::Folder,
};

/// sentence-transformers knows these prompts of every embedder. They are empty unless the files say otherwise.
const USUAL_PROMPTS: [&str; 2] = ["document", "query"];
const TRANSFORMER_TASKS: [&str; 3] = ["feature-extraction", "sequence-classification", "text-generation"];

/// GGUF records none of these.
#[derive(Default)]
pub(super) struct TextSettings {
    pub limit: Option<usize>,
    pub lowers_case: bool,
    pub prompts: BTreeMap<String, String>,
    pub default_prompt: Option<String>,
    /// Vectors are cut to this width, after any normalising.
    pub kept_dimensions: Option<usize>,
    pub wrapping: Wrapping,
}

/// Whether texts go through the model's chat template.
#[derive(Default)]
pub(super) enum Wrapping {
    #[default]
    Unsaid,
    Never,
    Always {
        /// Whether a message's content is a list of parts, and not a string.
        takes_parts: bool,
        variables: Map<String, Value>,
    },
}

impl TextSettings {
    pub async fn read(files: &Files) -> Result<Self> {
        let Files::Safetensors { folder, .. } = files else { return Ok(Self::default()) };
        let folder = &**folder;
        let mut settings = Self::default();
        if read_modules(files).await?.is_some() {
            settings.read_input(&input_file(folder).await?)?;
            settings.read_model(&Metadata::read_json(folder, MODEL_SETTINGS).await?.unwrap_or_default())?;
        }
        if settings.limit.is_none() {
            let tokenizer = Metadata::read_json(folder, "tokenizer_config.json").await?.unwrap_or_default();
            settings.limit = length(&tokenizer, "model_max_length")?;
        }
        Ok(settings)
    }

    fn read_input(&mut self, file: &Metadata) -> Result<()> {
        let no_changes = json!({});
        file.refuse_unless(&[
            ("query_expansion", Value::Null),
            ("config_args", no_changes.clone()),
            ("config_kwargs", no_changes),
        ])?;
        if !file.get("transformer_task")?.is_none_or(|task| TRANSFORMER_TASKS.contains(&task)) {
            file.refuse_unless(&[("transformer_task", Value::Null)])?;
        }
        self.lowers_case = file.get("do_lower_case")?.unwrap_or(false);

        let processing = object(file, "processing_kwargs")?;
        let text = object(&processing, "text")?;
        text.refuse_unless(&[("add_special_tokens", json!(true))])?;
        let limits = [
            length(&text, "max_length")?,
            length(&object(file, "tokenizer_args")?, "model_max_length")?,
            length(&object(file, "processor_kwargs")?, "model_max_length")?,
            length(file, "max_seq_length")?,
        ];
        self.limit = limits.into_iter().flatten().next();

        self.wrapping = match object(file, "modality_config")?.nested("message")? {
            Some(message) => Wrapping::Always {
                takes_parts: message.get("format")? == Some("structured"),
                variables: object(&processing, "chat_template")?.values,
            },
            None => Wrapping::Never,
        };
        Ok(())
    }

    fn read_model(&mut self, file: &Metadata) -> Result<()> {
        self.prompts.extend(USUAL_PROMPTS.map(|name| (name.to_owned(), String::new())));
        let prompts = object(file, "prompts")?;
        for name in prompts.values.keys() {
            self.prompts.insert(name.clone(), prompts.get(name)?.unwrap_or_default());
        }
        if let Some(name) = file.get::<&str>("default_prompt_name")? {
            let unknown = || error!(InvalidModel, "{}: there is no prompt {name} to be the default", file.origin);
            self.default_prompt = Some(self.prompts.get(name).ok_or_else(unknown)?.clone());
        }
        self.kept_dimensions = length(file, "truncate_dim")?;
        Ok(())
    }
}

async fn input_file(folder: &dyn Folder) -> Result<Metadata> {
    for name in INPUT_SETTINGS {
        if let Some(file) = Metadata::read_json(folder, name).await? {
            return Ok(file);
        }
    }
    Ok(Metadata::default())
}

/// The object under `key`, or an empty one.
fn object(file: &Metadata, key: &str) -> Result<Metadata> {
    Ok(file.nested(key)?.unwrap_or_default())
}

/// A tokenizer with no limit has 10³⁰ there, so it is read as a float.
fn length(file: &Metadata, key: &str) -> Result<Option<usize>> {
    Ok(file.get::<f64>(key)?.filter(|&length| length >= 1.0).map(|length| length as usize))
}
