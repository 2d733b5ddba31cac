//! Embedders and rerankers.

use js_sys::{Array, Float32Array, Function, Object, Reflect};
use serde_json::json;
use tokmill::{EmbedOptions, Embedding, Relevance, RerankOptions, Task, browser};
use tokmill_glue_wasm::{
    errors::Result,
    files::ModelFolder,
    settings::{builder, report_to},
};
use tokmill_protocols::json::{self, Case, Fields};
use wasm_bindgen::prelude::*;

/// The files that the subfolders named by a `modules.json` may have, for a folder that cannot be listed.
#[wasm_bindgen(js_name = moduleFiles)]
pub fn module_files(modules: &[u8]) -> Result<Vec<String>> {
    Ok(browser::module_files(modules)?)
}

/// Reads only the headers. It throws if the model would run nowhere, or is for another task.
#[wasm_bindgen(js_name = checkEncoder)]
pub async fn check_encoder(
    model: ModelFolder,
    #[wasm_bindgen(unchecked_param_type = "'embed' | 'rerank'")] task: &str,
    options: &str,
) -> Result<()> {
    let task = if task == "embed" { Task::Embed } else { Task::Rerank };
    Ok(browser::check_encoder(builder(&model, options)?, task).await?)
}

#[wasm_bindgen]
pub struct Embedder(tokmill::Embedder);

#[wasm_bindgen]
impl Embedder {
    pub async fn load(model: ModelFolder, options: &str, on_progress: Function) -> Result<Self> {
        Ok(Self(builder(&model, options)?.on_progress(report_to(on_progress)).load_embedder().await?))
    }

    pub fn describe(&self) -> String {
        let description = json!({
            "maxTokens": self.0.max_tokens(),
            "dimensions": self.0.dimensions(),
            "promptNames": self.0.prompt_names(),
        });
        description.to_string()
    }

    #[wasm_bindgen(unchecked_return_type = "import('../../types.js').Embedding[]")]
    pub async fn embed(&self, texts: Vec<String>, options: &str) -> Result<Array> {
        let options = json::embed_options(EmbedOptions::new(), fields(options)?)?;
        let describe = |Embedding { vector, tokens, dropped_tokens, .. }| {
            object([
                ("vector", Float32Array::from(&vector[..]).into()),
                ("tokens", tokens.into()),
                ("droppedTokens", dropped_tokens.into()),
            ])
        };
        Ok(self.0.embed(&texts, &options).await?.into_iter().map(describe).collect())
    }
}

#[wasm_bindgen]
pub struct Reranker(tokmill::Reranker);

#[wasm_bindgen]
impl Reranker {
    pub async fn load(model: ModelFolder, options: &str, on_progress: Function) -> Result<Self> {
        Ok(Self(builder(&model, options)?.on_progress(report_to(on_progress)).load_reranker().await?))
    }

    pub fn describe(&self) -> String {
        json!({ "maxTokens": self.0.max_tokens() }).to_string()
    }

    #[wasm_bindgen(unchecked_return_type = "import('../../types.js').Relevance[]")]
    pub async fn score(&self, query: &str, documents: Vec<String>, options: &str) -> Result<Array> {
        let options = json::rerank_options(RerankOptions::new(), fields(options)?)?;
        let describe = |Relevance { score, logit, tokens, dropped_tokens, .. }| {
            object([
                ("score", score.into()),
                ("logit", logit.into()),
                ("tokens", tokens.into()),
                ("droppedTokens", dropped_tokens.into()),
            ])
        };
        Ok(self.0.score(query, &documents, &options).await?.into_iter().map(describe).collect())
    }
}

fn fields(options: &str) -> Result<Fields> {
    Ok(Fields::parse(options.as_bytes(), "options", Case::Camel)?)
}

fn object<const N: usize>(members: [(&str, JsValue); N]) -> Object {
    let object = Object::new();
    for (key, value) in members {
        _ = Reflect::set(&object, &key.into(), &value);
    }
    object
}
