//! The files that sentence-transformers adds to a model's folder.

use serde::Deserialize;

use crate::{
    Result,
    error::{ensure, error},
};

/// It lists the steps from a text to its vector, each with a subfolder for its settings and weights.
pub(crate) const MODULES: &str = "modules.json";
/// It has the named prompts, and says whether the model embeds or reranks.
pub(crate) const MODEL_SETTINGS: &str = "config_sentence_transformers.json";
/// The first of these that a folder has gives the length limit. Early versions named it after the architecture.
pub(crate) const INPUT_SETTINGS: [&str; 4] = [
    "sentence_bert_config.json",
    "sentence_roberta_config.json",
    "sentence_camembert_config.json",
    "sentence_xlm-roberta_config.json",
];
/// The files beside the weights that an embedder or a reranker may have, and a model that generates has not.
pub(crate) const ENCODER_COMPANIONS: [&str; 6] =
    [MODULES, MODEL_SETTINGS, INPUT_SETTINGS[0], INPUT_SETTINGS[1], INPUT_SETTINGS[2], INPUT_SETTINGS[3]];
/// A WordPiece vocabulary, which serves where there is no `tokenizer.json`.
pub(crate) const VOCABULARY: &str = "vocab.txt";
/// The tokens that were added to that vocabulary.
pub(crate) const ADDED_TOKENS: &str = "added_tokens.json";

/// Released models have at most five.
const MAX_MODULES: usize = 32;

/// One entry of [`MODULES`].
#[derive(Deserialize)]
pub(crate) struct Module {
    /// It is empty for the transformer, whose files lie in the model's own folder.
    pub path: String,
    /// The full name of a Python class.
    #[serde(rename = "type")]
    pub class: String,
}

impl Module {
    pub fn parse_list(json: &[u8]) -> Result<Vec<Self>> {
        let modules: Vec<Self> = serde_json::from_slice(json)
            .map_err(|cause| error!(InvalidModel, "{MODULES}: {cause}").with_source(cause))?;
        ensure!(modules.len() <= MAX_MODULES, Unsupported, "{MODULES} lists more than {MAX_MODULES} modules");
        for Self { path, .. } in &modules {
            let leaves_folder = path.starts_with('/') || path.contains(['\\', ':']) || path.contains("..");
            ensure!(!leaves_folder, InvalidModel, "{MODULES} names a path outside the model's folder: {path}");
        }
        Ok(modules)
    }

    /// The class without its package, which differs between versions. It is `None` for a publisher's own code.
    pub fn kind(&self) -> Option<&str> {
        self.class.strip_prefix("sentence_transformers.")?.rsplit('.').next()
    }

    pub fn config_file(&self) -> String {
        format!("{}/config.json", self.path)
    }

    pub fn weights_file(&self) -> String {
        format!("{}/model.safetensors", self.path)
    }
}

/// The files that the modules listed in `json` may have in their subfolders.
pub(crate) fn module_files(json: &[u8]) -> Result<Vec<String>> {
    let modules = Module::parse_list(json)?;
    let in_subfolders = modules.iter().filter(|module| !module.path.is_empty());
    Ok(in_subfolders.flat_map(|module| [module.config_file(), module.weights_file()]).collect())
}
