//! Checking and loading a model.

use std::num::NonZero;

use js_sys::Function;
use serde_json::json;
use tokmill::{Error, ErrorKind, ModelBuilder, browser};
use tokmill_glue_wasm::{
    errors::{Result, code},
    files::{ModelFolder, model_files},
    settings::{self, report_to},
};
use wasm_bindgen::prelude::*;

use crate::{
    reply::Session,
    vision::{self, Tower},
};

fn builder(model: &ModelFolder, mtp_head: Option<ModelFolder>, options: &str) -> Result<ModelBuilder> {
    let mut builder = ModelBuilder::from_files(model_files(model));
    if let Some(head) = mtp_head {
        builder = builder.draft_model_files(model_files(&head));
    }
    settings::configure(builder, options)
}

/// Reads only the headers. It throws if the model would run nowhere, and gives a `failure` if not on this back end.
#[wasm_bindgen]
pub async fn check(model: ModelFolder, mtp_head: Option<ModelFolder>, options: &str) -> Result<String> {
    let found = builder(&model, mtp_head, options)?.dry_run().await?;
    let mut verdict = match found.backend {
        Ok(_) => json!({}),
        Err(error) => json!({ "failure": { "code": code(&error), "message": error.to_string() } }),
    };
    verdict["needs"] =
        json!({ "weightBytes": found.weight_bytes, "stateBytes": found.state_bytes, "context": found.context });
    Ok(verdict.to_string())
}

#[wasm_bindgen]
pub struct Model(tokmill::Model);

#[wasm_bindgen]
impl Model {
    pub async fn load(
        model: ModelFolder,
        mtp_head: Option<ModelFolder>,
        options: &str,
        #[wasm_bindgen(unchecked_param_type = "(stage: 'upload' | 'compile', done: number, total: number) => void")]
        on_progress: Function,
    ) -> Result<Self> {
        Ok(Self(builder(&model, mtp_head, options)?.on_progress(report_to(on_progress)).load().await?))
    }

    pub fn describe(&self) -> String {
        let description = json!({
            "context": self.0.context(),
            "hasChatTemplate": self.0.has_chat_template(),
            "takesImages": browser::is_made_for_images(&self.0),
        });
        description.to_string()
    }

    #[wasm_bindgen(js_name = installVision)]
    pub fn install_vision(&self, tower: Tower) {
        vision::install(&self.0, tower);
    }

    pub fn tokenize(&self, text: &str, add_special: bool) -> Result<Vec<u32>> {
        Ok(self.0.tokenizer()?.encode(text, add_special)?)
    }

    /// `load_grammar` gives the class `Compiler` of the second module.
    pub async fn session(&self, load_grammar: Function) -> Result<Session> {
        Session::new(&self.0, load_grammar).await
    }
}

/// The logits of every token, once for each size of chunk. The tests judge the released module by it.
#[wasm_bindgen]
pub async fn logits(model: ModelFolder, options: &str, tokens: &[u32], chunks: &[usize]) -> Result<Vec<f32>> {
    // A self-check could hide a wrong kernel by passing over it.
    let model = builder(&model, None, options)?.without_self_check().without_tokenizer().load().await?;
    let mut session = model.session().await?;
    let mut rows = Vec::new();
    for &chunk in chunks {
        let empty = || Error::new(ErrorKind::InvalidInput, "a chunk must have at least one token");
        let mut logits = session.logits(tokens)?.tokens_per_step(NonZero::new(chunk).ok_or_else(empty)?);
        while let Some(row) = logits.next().await? {
            rows.extend_from_slice(row);
        }
    }
    Ok(rows)
}
